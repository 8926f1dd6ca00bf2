//! Packages, and the ways from one of their bundles to the next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use funicular_core::{Failure, Result, text};
use serde::{Deserialize, Serialize};

use crate::{Bundle, Channel, Succession, Version};

#[derive(Debug, Default)]
pub struct Catalog {
    pub name: String,
    pub packages: BTreeMap<String, Package>,
}

#[derive(Debug, Default)]
pub struct Package {
    pub name: String,
    pub default_channel: String,
    pub channels: BTreeMap<String, Channel>,
    pub bundles: BTreeMap<String, Arc<Bundle>>,
    pub deprecation: Option<String>,
    /// A package that has any is not used. The rest of its catalog is.
    pub faults: Vec<Fault>,
    /// The file or folder that holds a bundle's manifests, if one does.
    pub(crate) homes: HashMap<String, Arc<Path>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Fault {
    /// A file and a line.
    pub place: String,
    pub package: String,
    pub message: String,
}

/// A bundle, and where it is taken from. Either name is empty where it is not known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub bundle: Arc<Bundle>,
    pub channel: String,
    pub catalog: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: package {}: {}", self.place, self.package, self.message)
    }
}

impl Catalog {
    pub fn faults(&self) -> impl Iterator<Item = &Fault> {
        self.packages.values().flat_map(|package| &package.faults)
    }

    /// A package without faults, from the first catalog that has it.
    pub fn find<'a>(all: &'a [Arc<Self>], name: &str) -> Result<(&'a Self, &'a Package)> {
        if let Some((catalog, package)) =
            all.iter().find_map(|it| Some((it, it.packages.get(name)?)))
        {
            return Ok((catalog, package.require_sound()?));
        }
        let names = all.iter().flat_map(|it| it.packages.keys());
        let alike: Vec<_> = names.filter(|it| it.contains(name) || name.contains(*it)).collect();
        let remedy = if alike.is_empty() {
            "`funicular operators catalog` lists a catalog's packages.".to_owned()
        } else {
            format!("It may be {}.", text::list(alike))
        };
        Err(Failure::new(format!("no catalog has the package {name}")).remedy(remedy))
    }

    /// Everything that could be installed, in OLM's order of preference.
    pub fn choices(&self) -> Vec<Choice> {
        let sound = self.packages.values().filter(|package| package.faults.is_empty());
        let mut channels: Vec<_> = sound
            .flat_map(|package| package.channels.iter().map(move |it| (package, it)))
            .collect();
        channels.sort_by_key(|(package, (name, _))| **name != package.default_channel);
        let mut seen = HashSet::new();
        let mut choices = Vec::new();
        for (package, (name, channel)) in channels {
            let fresh =
                channel.unskipped().iter().filter(|it| seen.insert((&package.name, &it.name)));
            choices.extend(fresh.map(|it| self.choice(&package.bundles[&it.name], name)));
        }
        choices
    }

    pub fn choice(&self, bundle: &Arc<Bundle>, channel: &str) -> Choice {
        Choice { bundle: bundle.clone(), channel: channel.to_owned(), catalog: self.name.clone() }
    }
}

impl Package {
    pub fn require_sound(&self) -> Result<&Self> {
        let Some((first, rest)) = self.faults.split_first() else { return Ok(self) };
        let rest: Vec<_> = rest.iter().map(Fault::to_string).collect();
        Err(Failure::new(first.to_string())
            .detail(&rest.join("\n"))
            .remedy("Correct the catalog, or use another."))
    }

    /// An empty name stands for the default one.
    pub fn channel(&self, name: &str) -> Result<(&str, &Channel)> {
        let name = if name.is_empty() { &self.default_channel } else { name };
        let found =
            self.channels.get_key_value(name).map(|(name, channel)| (name.as_str(), channel));
        found.ok_or_else(|| {
            Failure::new(format!("{} has no channel {name}", self.name))
                .remedy(format!("Its channels are {}.", text::list(self.channels.keys())))
        })
    }

    /// Build metadata decides only among bundles that differ in nothing else.
    pub fn at(&self, version: &Version) -> Option<&Arc<Bundle>> {
        let alike = self.bundles.values().filter(|it| it.version.cmp_precedence(version).is_eq());
        alike.min_by_key(|it| it.version != *version)
    }

    /// A bundle that may have left the catalog. Edges can still name it, and else it has its version.
    pub fn former(&self, version: &Version) -> Arc<Bundle> {
        self.at(version).cloned().unwrap_or_else(|| {
            let entries = self.channels.values().flat_map(Channel::entries);
            let mut targets = entries.flat_map(|it| it.replaces.iter().chain(&it.skips));
            let ends = [format!(".v{version}"), format!(".{version}")];
            let named = targets.find(|name| {
                !self.bundles.contains_key(*name) && ends.iter().any(|end| name.ends_with(end))
            });
            let name = named.cloned().unwrap_or_else(|| format!("{}.v{version}", self.name));
            Arc::new(Bundle::bare(&name, &self.name, version.clone()))
        })
    }

    /// The best first.
    pub fn successors(
        &self,
        channel: &Channel,
        installed: &Bundle,
        rule: Succession,
    ) -> Vec<&Arc<Bundle>> {
        let entries = match rule {
            // An older entry whose range is too wide must not lead backwards.
            Succession::NearestHead => {
                channel.unskipped().split(|it| it.name == installed.name).next().unwrap_or_default()
            }
            Succession::HighestVersion => channel.entries(),
        };
        let mut next: Vec<_> = entries
            .iter()
            .filter(|it| it.succeeds(installed))
            .map(|it| &self.bundles[&it.name])
            .collect();
        next.retain(|it| !it.is_withdrawn());
        if rule == Succession::HighestVersion {
            next.retain(|it| it.version > installed.version);
            next.sort_by_key(|it| (it.deprecation.is_some(), Reverse(&it.version)));
        }
        next
    }

    /// The best successor, its best successor, and so on.
    pub fn path(
        &self,
        channel: &Channel,
        installed: &Bundle,
        rule: Succession,
    ) -> Vec<&Arc<Bundle>> {
        let next = |from: &Bundle| self.successors(channel, from, rule).first().copied();
        std::iter::successors(next(installed), |last| next(last)).collect()
    }

    /// Why nothing follows a bundle in this channel, unless that is because it is the head.
    pub fn why_stranded(
        &self,
        name: &str,
        channel: &Channel,
        at: &Bundle,
        rule: Succession,
    ) -> Option<String> {
        let head = &self.bundles[&channel.head().name];
        if at.name == head.name || !self.successors(channel, at, rule).is_empty() {
            return None;
        }
        let mut why = if at.version > head.version {
            format!("{at} is newer than {}, the head of channel {name}", head.version)
        } else if channel.entries().iter().any(|it| it.succeeds(at)) {
            format!(
                "in channel {name}, {at} is followed only by bundles that are skipped, withdrawn or older"
            )
        } else {
            format!(
                "nothing in channel {name} replaces or skips {at}; its head is {}",
                head.version
            )
        };
        let open =
            self.channels.iter().filter(|(_, other)| !self.successors(other, at, rule).is_empty());
        let open: Vec<_> = open.map(|(name, _)| name).collect();
        if !open.is_empty() {
            why = format!("{why}; there is a way on in channel {}", text::list(open));
        }
        Some(why)
    }
}
