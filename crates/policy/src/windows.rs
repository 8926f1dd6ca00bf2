//! When disruptive steps may start.
//!
//! A window is open whenever its zone's clocks show a time inside it. So an hour that summer time
//! skips is never open, and one that it repeats is open twice.

use std::fmt;
use std::str::FromStr;

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

const DAY_MINUTES: i16 = 24 * 60;
/// Two weeks, because a change of clocks can swallow one week's opening.
const DAYS_AHEAD: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Windows(Vec<Window>);

#[derive(Clone, Debug)]
pub struct Window {
    /// The days on which it starts. Empty means every day.
    pub days: Vec<Weekday>,
    pub hours: Hours,
    pub zone: TimeZone,
}

/// Minutes from midnight, the end excluded. An end before the start is on the next day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hours {
    start: i16,
    end: i16,
}

impl Windows {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// True when there are none.
    pub fn is_open(&self, now: Timestamp) -> bool {
        self.is_empty() || self.0.iter().any(|window| window.is_open(now))
    }

    /// The first open moment from `now` on, in its window's zone: `now` itself if one is open.
    /// `None` when there are no windows.
    pub fn next_opening(&self, now: Timestamp) -> Option<Zoned> {
        self.0.iter().filter_map(|window| window.next_opening(now)).min()
    }

    pub(crate) fn describe(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|Window { days, hours, zone }| {
            let days: Vec<_> = days.iter().map(|day| format!("{day:?}")[..3].to_owned()).collect();
            let days = if days.is_empty() { "every day".into() } else { days.join(" ") };
            format!("window: {days}, {hours}, {}", zone.iana_name().unwrap_or("UTC"))
        })
    }
}

impl FromIterator<Window> for Windows {
    fn from_iter<I: IntoIterator<Item = Window>>(windows: I) -> Self {
        Self(windows.into_iter().collect())
    }
}

impl Window {
    fn is_open(&self, now: Timestamp) -> bool {
        let clock = self.zone.to_datetime(now);
        let minute = i16::from(clock.hour()) * 60 + i16::from(clock.minute());
        let starts_on = |day| self.days.is_empty() || self.days.contains(&day);
        let Hours { start, end } = self.hours;
        if minute >= start {
            starts_on(clock.weekday()) && (minute < end || end < start)
        } else {
            starts_on(clock.weekday().previous()) && end < start && minute < end
        }
    }

    /// It can open only as the clocks reach its start, or as they jump.
    fn next_opening(&self, now: Timestamp) -> Option<Zoned> {
        let Hours { start, .. } = self.hours;
        let start =
            Time::new((start / 60).try_into().ok()?, (start % 60).try_into().ok()?, 0, 0).ok()?;
        let today = self.zone.to_datetime(now).date();
        let first = today.yesterday().unwrap_or(today);
        let dates = std::iter::successors(Some(first), |date: &Date| date.tomorrow().ok());
        let starts = dates.take(DAYS_AHEAD).flat_map(|date| {
            let start = self.zone.to_ambiguous_timestamp(date.to_datetime(start));
            [start.earlier(), start.later()].into_iter().flatten()
        });
        let jumps = self.zone.following(now).take(2).map(|jump| jump.timestamp());
        let moments = starts.chain(jumps).chain([now]);
        let opening = moments.filter(|&moment| moment >= now && self.is_open(moment)).min()?;
        Some(opening.to_zoned(self.zone.clone()))
    }
}

impl Hours {
    pub const ALL_DAY: Self = Self { start: 0, end: DAY_MINUTES };
}

impl FromStr for Hours {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let minutes = |clock: &str| {
            let (hour, minute) = clock.trim().split_once(':').filter(|(_, it)| it.len() == 2)?;
            let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok()?);
            let minutes = i16::from(hour) * 60 + i16::from(minute);
            (minute < 60 && minutes <= DAY_MINUTES).then_some(minutes)
        };
        let ends = text.split_once(['-', '–']);
        match ends.and_then(|(start, end)| Some((minutes(start)?, minutes(end)?))) {
            None | Some((DAY_MINUTES, _)) => {
                Err("expected hours such as 09:00-17:00 or 22:00-04:00")
            }
            Some((start, end)) if start == end => {
                Err("the hours start and end at the same time; leave them out to mean all day")
            }
            Some((start, end)) => Ok(Self { start, end }),
        }
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { start, end } = *self;
        if *self == Self::ALL_DAY {
            return f.write_str("all day");
        }
        write!(f, "{:02}:{:02}-{:02}:{:02}", start / 60, start % 60, end / 60, end % 60)
    }
}
