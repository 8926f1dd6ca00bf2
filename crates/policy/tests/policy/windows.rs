use funicular_policy::{Hours, Window, Windows, zone};
use jiff::civil::Weekday::{self, Saturday, Sunday};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const QUARTER: SignedDuration = SignedDuration::from_mins(15);

fn window(days: &[Weekday], hours: &str, name: &str) -> Window {
    Window { days: days.into(), hours: hours.parse().unwrap(), zone: zone::find(name).unwrap() }
}

fn berlin(days: &[Weekday], hours: &str) -> Windows {
    Windows::from_iter([window(days, hours, "Europe/Berlin")])
}

fn at(time: &str) -> Timestamp {
    time.parse().unwrap()
}

fn next(windows: &Windows, now: &str) -> Timestamp {
    windows.next_opening(at(now)).unwrap().timestamp()
}

#[test]
fn no_windows_means_always() {
    let none = Windows::default();
    assert!(none.is_empty() && none.is_open(Timestamp::UNIX_EPOCH));
    assert_eq!(none.next_opening(Timestamp::UNIX_EPOCH), None);
}

#[test]
fn a_night_belongs_to_the_day_it_starts_on() {
    let nights = berlin(&[Saturday], "22:00-04:00");
    for (time, open) in [
        ("2025-01-04T03:00+01", false),
        ("2025-01-04T21:59:59+01", false),
        ("2025-01-04T22:00+01", true),
        ("2025-01-05T03:59:59+01", true),
        ("2025-01-05T04:00+01", false),
        ("2025-01-05T23:00+01", false),
    ] {
        assert_eq!(nights.is_open(at(time)), open, "{time}");
    }
    assert_eq!(next(&nights, "2025-01-05T04:00+01"), at("2025-01-11T22:00+01"));
}

#[test]
fn a_skipped_hour_is_never_open_and_a_repeated_one_twice() {
    let short = berlin(&[Sunday], "02:00-02:30");
    assert_eq!(next(&short, "2025-03-23T03:00+01"), at("2025-04-06T02:00+02"));
    assert_eq!(next(&short, "2025-10-26T02:45+02"), at("2025-10-26T02:00+01"));
    let long = berlin(&[Sunday], "02:30-04:00");
    assert_eq!(next(&long, "2025-03-30T00:00+01"), at("2025-03-30T03:00+02"));
}

#[test]
fn the_earliest_of_several_opens_in_its_own_zone() {
    let both = ["UTC", "Asia/Tokyo"].map(|name| window(&[], "09:00-10:00", name));
    let opening = Windows::from_iter(both).next_opening(at("2025-01-01T12:00Z")).unwrap();
    assert_eq!(opening.to_string(), "2025-01-02T09:00:00+09:00[Asia/Tokyo]");
}

#[test]
fn the_ends_of_time_do_not_panic() {
    for now in [Timestamp::MIN, Timestamp::MAX] {
        berlin(&[Sunday], "22:00-00:00").next_opening(now);
    }
}

#[test]
fn bad_hours_are_refused() {
    for hours in
        ["", "22-04", "22:00", "24:00-01:00", "01:00-24:01", "1:60-3:00", "1:5-2:00", "3:00-03:00"]
    {
        assert!(hours.parse::<Hours>().is_err(), "{hours}");
    }
    assert_eq!("0:00 – 24:00".parse(), Ok(Hours::ALL_DAY));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// These zones change by an hour, by half of one, at midnight, and by a whole day.
    #[test]
    fn windows_agree_with_watching_the_clock_around_its_changes(
        name in prop::sample::select(&["Europe/Berlin", "Australia/Lord_Howe", "America/Santiago", "Pacific/Apia"][..]),
        change in 0..12_usize,
        before in prop_oneof![0..12, 0..800],
        day in prop_oneof![5..7_i64, 0..7_i64],
        start in prop_oneof![0..16_i64, 0..96_i64],
        length in prop_oneof![1..6_i64, 1..96_i64],
    ) {
        let clock = |quarters: i64| format!("{}:{:02}", quarters % 96 / 4, quarters % 4 * 15);
        let hours = format!("{}-{}", clock(start), clock(start + length));
        let window = window(&[Weekday::Monday.wrapping_add(day)], &hours, name);
        let (zone, windows) = (window.zone.clone(), Windows::from_iter([window]));
        let is_open = |time| {
            let shown = zone.to_datetime(time);
            let days = i64::from(shown.weekday().to_monday_zero_offset());
            let quarter = days * 96 + i64::from(shown.hour()) * 4 + i64::from(shown.minute()) / 15;
            (quarter - day * 96 - start).rem_euclid(7 * 96) < length
        };

        let change = zone.following(at("2011-01-01T00:00Z")).nth(change).unwrap().timestamp();
        let now = change - QUARTER * before;
        let mut time = now;
        while !is_open(time) {
            prop_assert!(!windows.is_open(time));
            time += QUARTER;
        }
        prop_assert!(windows.is_open(time));
        prop_assert_eq!(windows.next_opening(now).unwrap().timestamp(), time);
    }
}
