//! Versions of Kubernetes, etcd and OpenShift.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};

use semver::Prerelease;

static FINAL: Prerelease = Prerelease::EMPTY;
/// Only OpenShift's pre-releases are targets, as every release of OKD is one.
const FIRST_MAJOR_WITH_PRERELEASES: u32 = 4;

/// A release line, such as 1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Minor(pub u32, pub u32);

/// A release, such as 1.34.3. Vendors' suffixes to Kubernetes' and etcd's play no part in skew, so
/// they are dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub minor: Minor,
    pub patch: u32,
    pre: &'static Prerelease,
}

/// A version as a person types it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Exactly(Version),
    NewestOf(Minor),
}

impl Minor {
    pub fn next(self) -> Self {
        Self(self.0, self.1.saturating_add(1))
    }

    /// How many minors this one is ahead of `other`; another major is further than any minor.
    pub fn ahead_of(self, other: Self) -> u32 {
        match self.0.cmp(&other.0) {
            std::cmp::Ordering::Less => 0,
            std::cmp::Ordering::Equal => self.1.saturating_sub(other.1),
            std::cmp::Ordering::Greater => u32::MAX,
        }
    }
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { minor: Minor(major, minor), patch, pre: &FINAL }
    }

    /// Each name is kept once, for the life of the process, so that a version can be `Copy`.
    fn before_release(self, name: &str) -> Option<Self> {
        static KNOWN: Mutex<BTreeSet<&'static Prerelease>> = Mutex::new(BTreeSet::new());
        let name = Prerelease::new(name).ok().filter(|name| !name.is_empty())?;
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let pre = known.get(&name).copied().unwrap_or_else(|| Box::leak(Box::new(name)));
        known.insert(pre);
        Some(Self { pre, ..self })
    }

    /// Reads what a program or an image tag calls itself: `v1.34.3+k3s1`, `3.5.16-0`,
    /// `Kubernetes v1.34.3`.
    pub fn reported(text: &str) -> Option<Self> {
        text.split_whitespace().last()?.split(['-', '+', '_']).next()?.parse().ok()
    }
}

impl Wanted {
    pub fn minor(self) -> Minor {
        match self {
            Self::Exactly(version) => version.minor,
            Self::NewestOf(minor) => minor,
        }
    }

    pub fn exactly(self) -> Option<Version> {
        match self {
            Self::Exactly(version) => Some(version),
            Self::NewestOf(_) => None,
        }
    }

    pub fn lowest(self) -> Version {
        self.exactly().unwrap_or(Version::new(self.minor().0, self.minor().1, 0))
    }

    pub fn admits(self, version: Version) -> bool {
        self == Self::Exactly(version) || self == Self::NewestOf(version.minor)
    }
}

impl FromStr for Wanted {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().strip_prefix('v').unwrap_or(text.trim());
        let number = |part: &str| part.parse().ok().filter(|n: &u32| n.to_string() == part);
        let (digits, pre) = digits.split_once('-').map_or((digits, None), |(a, b)| (a, Some(b)));
        let wanted =
            match (digits.split('.').map(number).collect::<Option<Vec<_>>>().as_deref(), pre) {
                (Some(&[major, minor]), None) => Some(Self::NewestOf(Minor(major, minor))),
                (Some(&[major, minor, patch]), None) => {
                    Some(Self::Exactly(Version::new(major, minor, patch)))
                }
                (Some(&[major, minor, patch]), Some(pre))
                    if major >= FIRST_MAJOR_WITH_PRERELEASES =>
                {
                    Version::new(major, minor, patch).before_release(pre).map(Self::Exactly)
                }
                _ => None,
            };
        wanted.ok_or_else(|| format!("{text:?} is not a version; write 1.34.3, v1.34.3 or 1.34"))
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse()? {
            Wanted::Exactly(version) => Ok(version),
            Wanted::NewestOf(_) => Err(format!("{text:?} lacks a patch number")),
        }
    }
}

impl FromStr for Minor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(Wanted::NewestOf(minor)) => Ok(minor),
            _ => Err(format!("{text:?} is not a minor version, such as 1.34")),
        }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(version) => version.fmt(f),
            Self::NewestOf(minor) => minor.fmt(f),
        }
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dash = if self.pre.is_empty() { "" } else { "-" };
        write!(f, "{}.{}{dash}{}", self.minor, self.patch, self.pre)
    }
}

stored_as_text!(Minor, Version, Wanted);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_way_of_typing_a_version() {
        assert_eq!("1.34.3".parse(), Ok(Wanted::Exactly(Version::new(1, 34, 3))));
        assert_eq!(" v1.34.3\n".parse(), Ok(Wanted::Exactly(Version::new(1, 34, 3))));
        assert_eq!("1.30".parse(), Ok(Wanted::NewestOf(Minor(1, 30))));
    }

    #[test]
    fn refuses_what_is_not_a_version() {
        for text in ["", "1", "latest", "1.34.", "1.34.3.1", "1.+34", "1.034", "1.34.3-rc.1"] {
            assert!(text.parse::<Wanted>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn openshifts_prereleases_keep_their_names_and_their_order() {
        let names = [
            "4.18.9",
            "4.19.0-0.nightly-2025-01-02",
            "4.19.0-okd-scos.9",
            "4.19.0-okd-scos.17",
            "4.19.0",
        ];
        let versions = names.map(|name| name.parse::<Version>().unwrap());
        assert!(versions.is_sorted_by(|older, newer| older < newer));
        assert_eq!(versions.map(|version| version.to_string()), names);
        assert!(
            ["4.19.0-", "4.19-rc.1", "4.19.0-r c"].iter().all(|it| it.parse::<Wanted>().is_err())
        );
    }

    #[test]
    fn drops_what_builds_add() {
        for text in ["v3.5.16+k3s1", "3.5.16-0", "Kubernetes v3.5.16\n", "v3.5.16_vmware.1"] {
            assert_eq!(Version::reported(text), Some(Version::new(3, 5, 16)), "{text:?}");
        }
        assert_eq!(Version::reported("latest"), None);
    }

    #[test]
    fn orders_by_number_not_by_text() {
        assert!(Version::new(1, 9, 12) < Version::new(1, 10, 2));
        assert_eq!(Minor(1, 34).ahead_of(Minor(1, 31)), 3);
        assert_eq!(Minor(1, 31).ahead_of(Minor(1, 34)), 0);
        assert!(Minor(2, 0).ahead_of(Minor(1, 34)) > 3);
    }
}
