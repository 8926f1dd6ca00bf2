//! Saying what is wrong with a YAML file, without repeating a value that may be a credential.

use std::path::Path;

use funicular_core::{Failure, text};
use serde::de::DeserializeOwned;
use serde_saphyr::Error;

use crate::untabify;

pub struct Mistake {
    /// From 1; 0 if it is not known.
    pub line: u64,
    pub message: String,
}

/// An empty file gives the default.
pub fn yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T, Mistake> {
    // Without strict booleans, a group named `no` would become `false`.
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        // A fleet's file has thousands of entries, which may all share one anchor.
        budget: serde_saphyr::budget! {
            max_nodes: 250_000 + text.len(),
            max_events: 1_000_000 + text.len(),
            enforce_alias_anchor_ratio: false,
        },
    };
    let read = serde_saphyr::from_str_with_options::<Option<T>>(&untabify(text), options);
    read.map(Option::unwrap_or_default).map_err(|error| Mistake::from(&error))
}

impl Mistake {
    pub fn in_file(self, path: &Path, help: &str) -> Failure {
        let line = if self.line == 0 { String::new() } else { format!(":{}", self.line) };
        Failure::new(format!("{}{line}: {}", path.display(), self.message))
            .remedy(format!("Correct the file. {help}."))
    }
}

impl From<&Error> for Mistake {
    fn from(error: &Error) -> Self {
        let message = match error {
            Error::AliasError { error, .. } => return Self::from(&**error),
            Error::Message { msg, .. } => msg.clone(),
            Error::SerdeUnknownField { field, expected, .. } => unknown("key", field, expected),
            Error::SerdeUnknownVariant { variant, expected, .. } => {
                unknown("value", variant, expected)
            }
            Error::SerdeMissingField { field, .. } => format!("the key `{field}` is missing"),
            Error::DuplicateMappingKey { key, .. } => {
                let key = key.as_deref().filter(|key| is_word(key));
                format!("the key{} is given twice", quoted(key))
            }
            Error::SerdeInvalidType { expected, .. }
            | Error::SerdeInvalidValue { expected, .. } => format!("expected {expected}"),
            Error::Unexpected { expected, .. } => match *expected {
                "mapping start" => "expected keys and their values".into(),
                "sequence start" => "expected a list, with a dash before each item".into(),
                "string scalar" => "expected a text; quote one that has \": \" or brackets".into(),
                other => format!("expected {other}"),
            },
            Error::InvalidBooleanStrict { .. } => "expected true or false".into(),
            Error::InvalidScalar { ty: "i64", .. } => "expected a whole number".into(),
            Error::NullIntoString { .. } => "the value is missing".into(),
            Error::MultipleDocuments { .. } => "expected one YAML document, not several".into(),
            Error::NonFiniteFloat { .. }
            | Error::QuotingRequired { .. }
            | Error::UnsupportedTag { .. }
            | Error::TaggedEnumMismatch { .. }
            | Error::TaggedStructFieldName { .. } => "put the value in quotes".into(),
            other => {
                let message = other.to_string();
                let message = message.split(" at line ").next().unwrap_or_default();
                format!("not valid YAML: {}", text::shorten(message, 200))
            }
        };
        Self { line: error.location().map_or(0, |location| location.line()), message }
    }
}

/// "unknown key `sshconfig`; did you mean `sshConfig`?", or else every choice.
pub fn unknown(noun: &str, given: &str, choices: &[&str]) -> String {
    if let Some(meant) = nearest(given, choices.iter().copied()) {
        return format!("unknown {noun} `{given}`; did you mean `{meant}`?");
    }
    // Under a token or a header, a stray word is likely to be the credential itself.
    let shown = Some(given).filter(|given| is_word(given) && !choices.contains(&"env"));
    format!("unknown {noun}{}; the {noun}s here are {}", quoted(shown), choices.join(", "))
}

pub fn nearest<'a>(given: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let bare = |word: &str| word.to_lowercase().replace(['-', '_', ' '], "");
    let given = Some(bare(given)).filter(|given| given.len() <= 64)?;
    let near = choices.filter_map(|choice| {
        let bare = bare(choice);
        let distance = strsim::osa_distance(&given, &bare);
        let is_part = given.len() >= 3 && (bare.starts_with(&given) || bare.ends_with(&given));
        (is_part || distance <= (bare.len() + 1) / 3).then_some((distance, choice))
    });
    near.min_by_key(|&(distance, _)| distance).map(|(_, choice)| choice)
}

/// Tokens are longer, or have other characters.
fn is_word(text: &str) -> bool {
    text.len() <= 24 && text.chars().all(|c| c.is_ascii_alphabetic() || "-_".contains(c))
}

fn quoted(word: Option<&str>) -> String {
    word.map(|word| format!(" `{word}`")).unwrap_or_default()
}
