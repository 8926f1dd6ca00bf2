//! Version ranges as OLM's catalogs write them, which is as Go's blang/semver reads them.
//!
//! Unlike Cargo's, a bare version is exact, and a pre-release is a version like any other.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt;
use std::str::FromStr;

use semver::Version;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    text: String,
    /// Any of these, each being all of its bounds.
    alternatives: Vec<Vec<Bound>>,
}

/// How a version may compare with this one.
type Bound = (&'static [Ordering], Version);

const AT_LEAST: &[Ordering] = &[Greater, Equal];
const BELOW: &[Ordering] = &[Less];

impl Range {
    pub fn contains(&self, version: &Version) -> bool {
        let holds = |(allowed, bound): &Bound| allowed.contains(&version.cmp_precedence(bound));
        self.alternatives.iter().any(|bounds| bounds.iter().all(holds))
    }
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || format!("{text:?} is no version range, such as \">=1.2.0 <2.0.0\"");
        let mut words: Vec<String> = Vec::new();
        for word in text.split_whitespace() {
            match words.last_mut().filter(|last| last.ends_with(['<', '>', '='])) {
                Some(operator) => operator.push_str(word),
                None => words.push(word.to_owned()),
            }
        }
        let all_of = |words: &[String]| {
            let bounds: Option<Vec<_>> = words.iter().map(|word| bounds(word)).collect();
            bounds.map(|it| it.concat()).filter(|it| !it.is_empty()).ok_or_else(bad)
        };
        let alternatives = words.split(|word| word == "||").map(all_of);
        Ok(Self { text: words.join(" "), alternatives: alternatives.collect::<Result<_, _>>()? })
    }
}

fn bounds(word: &str) -> Option<Vec<Bound>> {
    let (operator, version) = word.split_at(word.find(|c: char| c.is_ascii_digit())?);
    let allowed: &[Ordering] = match operator {
        "" | "=" | "==" => &[Equal],
        "!" | "!=" => &[Less, Greater],
        "<" => BELOW,
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        ">=" => AT_LEAST,
        _ => return None,
    };
    let Some((first, beyond)) = wildcard(version) else {
        return Some(vec![(allowed, version.parse().ok()?)]);
    };
    Some(match allowed {
        [Equal] => vec![(AT_LEAST, first), (BELOW, beyond)],
        // Nothing is in this range. OLM reads it so, and our forecasts must agree with OLM.
        [Less, Greater] => vec![(BELOW, first), (AT_LEAST, beyond)],
        [Less, Equal] => vec![(BELOW, beyond)],
        [Greater] => vec![(AT_LEAST, beyond)],
        _ => vec![(allowed, first)],
    })
}

/// The first version that it stands for, and the first that it does not.
fn wildcard(version: &str) -> Option<(Version, Version)> {
    let parts: Vec<_> = version.strip_suffix(".x")?.split('.').collect();
    let major: u64 = parts[0].parse().ok()?;
    let minor: u64 = match parts[1..] {
        [] => return Some((Version::new(major, 0, 0), Version::new(major.checked_add(1)?, 0, 0))),
        // To OLM, 1.x.x is 1.0.x.
        ["x"] => 0,
        [minor] => minor.parse().ok()?,
        _ => return None,
    };
    Some((Version::new(major, minor, 0), Version::new(major, minor.checked_add(1)?, 0)))
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

funicular_core::stored_as_text!(Range);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_holds_what_it_holds_for_olm() {
        for (range, inside, outside) in [
            ("1.2.3", "1.2.3+build", "1.2.4"),
            (">=4.14.0 <4.15.0", "4.15.0-2024-06-03", "4.15.0"),
            (">= 1.0.0  < 2.0.0 || 3.0.0", "3.0.0", "2.0.0"),
            (">1.0.0 !1.5.0", "1.4.0", "1.5.0"),
            ("1.2.x", "1.2.9", "1.3.0"),
            ("1.x", "1.9.0", "2.0.0"),
            ("1.x.x", "1.0.7", "1.1.0"),
            (">=1.2.x", "1.2.0", "1.1.9"),
            (">1.2.x", "1.3.0", "1.2.9"),
            ("<=1.2.x", "1.2.9", "1.3.0"),
            ("<1.2.x", "1.1.9", "1.2.0"),
        ] {
            let contains =
                |version: &str| range.parse::<Range>().unwrap().contains(&version.parse().unwrap());
            assert!(contains(inside) && !contains(outside), "{range}");
        }
    }

    #[test]
    fn other_dialects_are_refused() {
        for text in [
            "",
            "^1.2.3",
            "~1.2.3",
            ">=1.2",
            "v1.2.3",
            ">=1.0.0<2.0.0",
            ">=1.0.0, <2.0.0",
            "1.0.0 ||",
            "*",
            "é",
        ] {
            assert!(text.parse::<Range>().is_err(), "{text}");
        }
    }
}
