//! The `windows` section.

use funicular_policy::{Hours, Window, zone};
use jiff::civil::Weekday;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::shape::{OneOrMany, schema};
use crate::values::Parsed;
use funicular_files::mistake::{nearest, unknown};

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Window")]
pub struct WindowKeys {
    /// The days on which it starts: `sat`, `saturday`, `mon-fri` or a list. Default: every day.
    #[schemars(with = "Option<OneOrMany<DayRange>>")]
    days: Option<Days>,
    /// Such as 22:00-04:00, which belongs to the day on which it starts. Default: all day.
    hours: Option<Parsed<Hours>>,
    /// An IANA name, such as Europe/Berlin or UTC.
    time_zone: Zone,
}

impl WindowKeys {
    pub fn into_window(self) -> Window {
        Window {
            days: self.days.map(|days| days.0).unwrap_or_default(),
            hours: self.hours.map_or(Hours::ALL_DAY, |hours| hours.0),
            zone: self.time_zone.0,
        }
    }
}

schema!(Parsed<Hours>, "Hours", |_| {
    "type": "string",
    "pattern": "^[0-9]{1,2}:[0-9]{2} *[-–] *[0-9]{1,2}:[0-9]{2}$",
});

#[derive(Deserialize)]
#[serde(try_from = "OneOrMany<DayRange>")]
struct Days(Vec<Weekday>);

impl TryFrom<OneOrMany<DayRange>> for Days {
    type Error = &'static str;

    fn try_from(ranges: OneOrMany<DayRange>) -> Result<Self, Self::Error> {
        let named: Vec<_> = ranges.0.into_iter().flat_map(|range| range.0).collect();
        if named.is_empty() {
            return Err("the list of days is empty; leave it out to mean every day");
        }
        let week = Weekday::Monday.cycle_forward().take(DAYS.len());
        Ok(Self(week.filter(|day| named.contains(day)).collect()))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct DayRange(Vec<Weekday>);

impl TryFrom<String> for DayRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (first, last) = text.split_once(['-', '–']).unwrap_or((&text, &text));
        let (first, last) = (day(first.trim())?, day(last.trim())?);
        let before_last = first.cycle_forward().take_while(|&day| day != last);
        Ok(Self(before_last.chain([last]).collect()))
    }
}

schema!(DayRange, "Day", |_| {
    "type": "string",
    "examples": ["mon", "tue", "wed", "thu", "fri", "sat", "sun", "mon-fri"],
});

fn day(given: &str) -> Result<Weekday, String> {
    if given.contains([',', ' ']) {
        return Err("several days are a list, such as [sat, sun]".into());
    }
    let start = given.to_lowercase();
    let mut week = DAYS.iter().zip(Weekday::Monday.cycle_forward());
    let found = week.find(|(name, _)| start.len() >= 3 && name.starts_with(&start));
    found.map(|(_, day)| day).ok_or_else(|| {
        let names = if given.len() <= 4 { DAYS.map(|name| &name[..3]) } else { DAYS };
        unknown("day", given, &names)
    })
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Zone(TimeZone);

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        zone::find(&name).map(Self).ok_or_else(|| {
            // An offset or an abbreviation is near to names that mean quite other hours.
            let is_place = name.len() > 4 && !name.contains(|c: char| c.is_ascii_digit());
            let places = zone::names().filter(|place| is_place && place.contains('/'));
            match nearest(&name, places) {
                Some(meant) => format!("unknown time zone `{name}`; did you mean `{meant}`?"),
                None => "unknown time zone; use an IANA name such as Europe/Berlin or UTC".into(),
            }
        })
    }
}

schema!(Zone, "TimeZone", |_| { "type": "string", "examples": ["UTC", "Europe/Berlin"] });
