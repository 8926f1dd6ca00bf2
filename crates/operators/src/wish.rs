//! What is asked of a cluster's operators.

use std::collections::BTreeMap;
use std::fmt;

use funicular_catalog::Version;

use crate::state::Run;

#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub verb: Verb,
    /// Each with the version that was named, if any. None means all that are installed.
    pub packages: BTreeMap<String, Option<Version>>,
    /// Where to look, or to install.
    pub namespace: Option<String>,
    pub channel: Option<String>,
    /// The namespaces that a new operator is to watch. None means all, if it can.
    pub watched: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Verb {
    #[default]
    Check,
    Install,
    Upgrade,
    /// Whichever of the two applies.
    InstallOrUpgrade,
    Rollback,
    Repair,
    /// Whatever these hops of the cluster need, each from a version to a version.
    Accompany(Vec<(funicular_core::Version, funicular_core::Version)>),
}

impl Wish {
    pub fn to(verb: Verb) -> Self {
        Self { verb, ..Self::default() }
    }

    pub(crate) fn run(&self) -> Run {
        if matches!(self.verb, Verb::Accompany(_)) { Run::Cluster } else { Run::Operators }
    }

    pub(crate) fn covers(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|it| it == namespace)
    }

    pub(crate) fn names(&self, package: &str) -> bool {
        self.packages.is_empty() || self.packages.contains_key(package)
    }
}

impl fmt::Display for Wish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.verb {
            Verb::Check => "check",
            Verb::Install => "install",
            Verb::Upgrade | Verb::Accompany(_) => "upgrade",
            Verb::InstallOrUpgrade => "install or upgrade",
            Verb::Rollback => "roll back",
            Verb::Repair => "repair",
        })?;
        for (place, (package, version)) in self.packages.iter().enumerate() {
            write!(f, "{} {package}", if place == 0 { "" } else { "," })?;
            version.iter().try_for_each(|version| write!(f, " {version}"))?;
        }
        if self.packages.is_empty() {
            f.write_str(" all operators")?;
        }
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}
