//! The versions of a cluster that a bundle says it runs on.

use std::fmt;

use funicular_core::{Minor, Version};
use serde::{Deserialize, Serialize};

/// OpenShift 5.0 is also called 4.23.
const FIRST_OF_FIVE: u32 = 23;
/// OpenShift 4.N has Kubernetes 1.(N + 13).
const KUBERNETES_AHEAD: u32 = 13;

/// What a cluster runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Platform {
    pub kubernetes: Version,
    pub openshift: Option<Version>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub min_kubernetes: Option<String>,
    /// As written, since 4.20 is not 4.2. More than one is a mistake, which OpenShift holds against it.
    pub max_openshift: Vec<String>,
    /// From `operatorhub.io/ui-metadata-max-k8s-version`, which OLM ignores.
    pub max_kubernetes: Option<String>,
}

/// Reads `1.25`, `v1.25.0` and `1.25.0-0` alike.
fn loosely(text: &str) -> Option<Version> {
    let number = text.trim().split(['-', '+']).next()?;
    number.parse().or_else(|_| format!("{number}.0").parse()).ok()
}

fn in_fours(Minor(major, minor): Minor) -> Minor {
    if major == 5 { Minor(4, minor.saturating_add(FIRST_OF_FIVE)) } else { Minor(major, minor) }
}

impl Platform {
    /// Of a version of either. Which patch of Kubernetes an OpenShift has is not known beforehand.
    pub fn of(version: Version) -> Self {
        if version.minor.0 < 4 {
            return Self { kubernetes: version, openshift: None };
        }
        let minor = in_fours(version.minor).1.saturating_add(KUBERNETES_AHEAD);
        Self { kubernetes: Version::new(1, minor, 0), openshift: Some(version) }
    }

    pub fn version(self) -> Version {
        self.openshift.unwrap_or(self.kubernetes)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.openshift.is_some() { "OpenShift" } else { "Kubernetes" };
        write!(f, "{name} {}", self.version())
    }
}

impl Limits {
    /// Why it cannot run on this platform, as in "needs Kubernetes 1.34.0".
    pub fn against(&self, platform: Platform) -> Option<String> {
        let least = self.min_kubernetes.as_deref().and_then(loosely);
        if let Some(least) = least.filter(|&least| platform.kubernetes < least) {
            return Some(format!("needs Kubernetes {least}"));
        }
        let most = self.most_openshift()?.ok()?;
        (in_fours(platform.openshift?.minor) > in_fours(most))
            .then(|| format!("supports OpenShift only up to {most}"))
    }

    /// Why it keeps a cluster from going from one platform to the other.
    pub fn against_moving(&self, from: Platform, to: Platform) -> Option<String> {
        if from.version().minor == to.version().minor {
            return None;
        }
        let ceiling = Self { min_kubernetes: None, ..self.clone() }.against(to);
        if to.openshift.is_some() {
            let garbled = self.most_openshift().and_then(Result::err);
            return ceiling
                .or(garbled.map(|it| format!("has the unusable olm.maxOpenShiftVersion {it:?}")));
        }
        // Publishers often forget to raise it, so it counts only for a cluster that is still within it.
        let most = loosely(self.max_kubernetes.as_deref()?)?.minor;
        (from.kubernetes.minor <= most && most < to.kubernetes.minor)
            .then(|| format!("supports Kubernetes only up to {most}"))
    }

    fn most_openshift(&self) -> Option<Result<Minor, String>> {
        let usable = match &self.max_openshift[..] {
            [] => return None,
            [only] => loosely(only).filter(|version| version.patch == 0),
            _ => None,
        };
        Some(usable.map(|version| version.minor).ok_or_else(|| self.max_openshift.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn platform(version: &str) -> Platform {
        Platform::of(version.parse().unwrap())
    }

    #[test]
    fn a_ceiling_on_openshift_stops_only_minors_beyond_it() {
        let stops = |most: &[&str], from, to| {
            let limits = Limits {
                max_openshift: most.iter().map(|&it| it.into()).collect(),
                ..Limits::default()
            };
            limits.against_moving(platform(from), platform(to)).is_some()
        };
        assert!(!stops(&["4.20"], "4.19.3", "4.20.1") && stops(&["4.20"], "4.20.1", "4.21.0"));
        assert!(!stops(&["4.2"], "4.20.1", "4.20.2"));
        assert!(!stops(&["4.23"], "4.22.1", "5.0.0") && stops(&["4.23"], "5.0.0", "5.1.0"));
        for garbled in [&[""][..], &["4.30.1"], &["4.30", "4.31"]] {
            assert!(stops(garbled, "4.19.3", "4.20.1"), "{garbled:?}");
        }
    }

    #[test]
    fn a_ceiling_on_kubernetes_counts_only_when_it_is_crossed() {
        let limits = Limits {
            max_kubernetes: Some("1.33".into()),
            min_kubernetes: Some("v1.30".into()),
            ..Limits::default()
        };
        assert!(limits.against_moving(platform("1.33.4"), platform("1.34.0")).is_some());
        assert_eq!(limits.against_moving(platform("1.34.0"), platform("1.35.0")), None);
        assert_eq!(limits.against(platform("1.35.0")), None);
        assert_eq!(limits.against(platform("4.16.9")).unwrap(), "needs Kubernetes 1.30.0");
    }
}
