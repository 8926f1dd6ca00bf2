//! Values that several sections share.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use funicular_core::text;
use funicular_policy::{Command, Line};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::shape::{Shape, schema};

/// The config file's.
#[derive(Clone, Copy)]
pub struct Folder<'a>(pub &'a Path);

impl Folder<'_> {
    pub fn resolve_unless_url(self, place: String) -> String {
        if place.contains("://") {
            place
        } else {
            self.resolve(Path::new(&place)).display().to_string()
        }
    }

    pub fn resolve(self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.0.join(path),
        }
    }

    pub fn command(self, line: CommandLine) -> Command {
        Command { line: line.0, folder: self.0.to_owned() }
    }
}

/// At least `LEAST` seconds.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Time<const LEAST: u64 = 1>(pub Duration);

impl<const LEAST: u64> TryFrom<String> for Time<LEAST> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let signed = text.parse::<jiff::SignedDuration>().ok();
        let sensible = Duration::from_secs(LEAST)..=Duration::from_hours(168);
        let time = signed.and_then(|signed| Duration::try_from(signed).ok());
        time.filter(|time| sensible.contains(time)).map(Self).ok_or_else(|| {
            let text = text::shorten(&text, 20);
            format!("{text:?} is not a time from {LEAST}s to 168h, such as 90s, 5m or 2h")
        })
    }
}

schema!(Time<1>, "Time", |_| {
    "description": "From 1s to 168h, such as 90s, 5m or 1h30m.",
    "type": "string",
});
schema!(Time<0>, "TimeOrZero", |_| {
    "description": "From 0s to 168h, such as 90s, 5m or 1h30m.",
    "type": "string",
});

/// Of a pool or a gate. It appears in step ids, messages and environment variables.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        (plain && (1..=63).contains(&text.len()))
            .then_some(Self(text))
            .ok_or("a name has 1 to 63 letters, digits, dots, dashes and underscores")
    }
}

schema!(Name, "Name", |_| { "type": "string", "pattern": "^[A-Za-z0-9._-]{1,63}$" });

/// A text that is not blank.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Text(pub String);

impl TryFrom<String> for Text {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() { Err("the value is empty") } else { Ok(Self(text)) }
    }
}

schema!(Text, "Text", |_| { "type": "string", "minLength": 1 });

/// A text that `T` parses.
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Shape<String>")]
pub struct CommandLine(Line);

impl<Keys> TryFrom<Shape<String, Keys>> for CommandLine {
    type Error = &'static str;

    fn try_from(shape: Shape<String, Keys>) -> Result<Self, Self::Error> {
        match shape {
            // The shell would run an empty line and succeed, so its gate would always pass.
            Shape::Text(line) if !line.trim().is_empty() => Ok(Self(Line::Shell(line))),
            Shape::List(mut arguments) if arguments.first().is_some_and(|it| !it.is_empty()) => {
                Ok(Self(Line::Direct { program: arguments.remove(0), arguments }))
            }
            _ => Err("expected a command: a text, or a list of a program and its arguments"),
        }
    }
}

schema!(CommandLine, "Command", |_| {
    "description": "A text for `sh -c`, or a list of a program and its arguments.",
    "type": ["string", "array"],
    "minLength": 1,
    "minItems": 1,
    "items": { "type": ["string", "number", "boolean"] },
});
