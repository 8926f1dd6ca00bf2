//! The first line of each packed template, which says whose it is wherever it is copied to.

use funicular_core::{Finding, Problem, text};

use crate::rules::MIXED;

const START: &str = "# funicular.dev/release: ";

/// The release that the text names, and the rest of it.
pub fn split(text: &str) -> (Option<&str>, &str) {
    match text.strip_prefix(START).map(|rest| rest.split_once('\n').unwrap_or((rest, ""))) {
        Some((release, rest)) => (Some(release.trim()), rest),
        None => (None, text),
    }
}

pub fn put(text: &str, release: &str) -> String {
    format!("{START}{release}\n{}", split(text).1)
}

pub fn foreign(name: &str, content: &str, release: &str) -> Option<Finding> {
    let other = split(content).0.filter(|&other| other != release)?;
    Some(MIXED.found(Problem::new(
        name,
        format!("it is stamped as part of release {}, and this is {release}", text::shorten(other, 80)),
        "Put this release's own file there. If it is meant for this release, remove its first line.",
    )))
}
