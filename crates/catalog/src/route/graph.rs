//! The ways that are open to one operator, leaving the others aside.

use std::collections::HashSet;

use funicular_core::text;

use super::{Aim, Lack, Mover, Router};
use crate::{Bundle, Catalog, Channel, Choice, Entry, Package, Succession};

impl Router<'_> {
    fn rule(&self) -> Succession {
        if self.mover == Mover::OlmV1 {
            Succession::HighestVersion
        } else {
            Succession::NearestHead
        }
    }

    /// From the catalog of that name if it is among ours, and else from the first that has it.
    pub fn package(&self, name: &str, catalog: &str) -> Option<(&Catalog, &Package)> {
        let is_named = self.catalogs.iter().any(|it| it.name == catalog);
        let mut catalogs = self.catalogs.iter().filter(|it| !is_named || it.name == catalog);
        catalogs.find_map(|it| Some((&**it, it.packages.get(name)?)))
    }

    /// Under OLM v1 a member may have several channels, joined by commas, and none means all.
    fn channels<'p>(&self, package: &'p Package, named: &str) -> Vec<(&'p str, &'p Channel)> {
        match named {
            _ if !package.faults.is_empty() => Vec::new(),
            "" if self.mover == Mover::OlmV1 => {
                package.channels.iter().map(|(name, it)| (name.as_str(), it)).collect()
            }
            _ => named.split(',').filter_map(|name| package.channel(name).ok()).collect(),
        }
    }

    pub(super) fn objection(&self, bundle: &Bundle) -> Option<String> {
        bundle.limits.against(self.platform?)
    }

    /// The best first.
    pub fn successors(&self, member: &Choice) -> Vec<Choice> {
        let Some((catalog, package)) = self.package(&member.bundle.package, &member.catalog) else {
            return Vec::new();
        };
        let mut next: Vec<Choice> = Vec::new();
        for (name, channel) in self.channels(package, &member.channel) {
            let name = if self.mover == Mover::OlmV1 { &member.channel } else { name };
            next.extend(
                package
                    .successors(channel, &member.bundle, self.rule())
                    .into_iter()
                    .map(|it| catalog.choice(it, name)),
            );
        }
        if self.mover == Mover::OlmV1 {
            next.sort_by_key(|it| {
                (it.bundle.deprecation.is_some(), std::cmp::Reverse(it.bundle.version.clone()))
            });
            next.dedup();
        }
        next
    }

    /// A shortest way to every bundle that can be reached on this cluster, beginning with the member.
    pub(super) fn ways(&self, member: &Choice) -> Vec<Vec<Choice>> {
        let (mut ways, mut seen, mut next) =
            (vec![vec![member.clone()]], HashSet::from([member.bundle.name.clone()]), 0);
        while let Some(way) = ways.get(next).cloned() {
            let mut onward = self.successors(&way[way.len() - 1]);
            onward.retain(|it| {
                self.objection(&it.bundle).is_none() && seen.insert(it.bundle.name.clone())
            });
            ways.extend(onward.into_iter().rev().map(|it| [&way[..], &[it]].concat()));
            next += 1;
        }
        ways
    }

    pub(super) fn has_arrived(&self, member: &Choice, aim: &Aim) -> bool {
        let bundle = &member.bundle;
        match aim {
            Aim::Exactly(version) => {
                bundle.version == *version
                    || (version.build.is_empty() && bundle.version.cmp_precedence(version).is_eq())
            }
            Aim::Allowing(next) => {
                self.platform.is_none_or(|now| bundle.limits.against_moving(now, *next).is_none())
            }
            Aim::Newest => {
                let channels = self
                    .package(&bundle.package, &member.catalog)
                    .map(|(_, it)| self.channels(it, &member.channel));
                channels.iter().flatten().any(|(_, it)| it.head().name == bundle.name)
                    && self.successors(member).is_empty()
            }
        }
    }

    /// The successors that run on this cluster, and from which the aim can be reached.
    pub(super) fn steps_towards(&self, member: &Choice, aim: &Aim) -> Vec<Choice> {
        if self.has_arrived(member, aim) {
            return Vec::new();
        }
        let leads_there = |step: &Choice| {
            *aim == Aim::Newest
                || self
                    .ways(step)
                    .iter()
                    .filter_map(|way| way.last())
                    .any(|end| self.has_arrived(end, aim))
        };
        let mut steps = self.successors(member);
        steps.retain(|it| self.objection(&it.bundle).is_none() && leads_there(it));
        steps
    }

    /// What a first installation may be, the best first. A version is looked for in every channel.
    pub(super) fn first_versions(&self, name: &str, channel: &str, aim: &Aim) -> Vec<Choice> {
        let Some((catalog, package)) = self.package(name, "") else { return Vec::new() };
        let (mut channels, is_exact) =
            (self.channels(package, channel), matches!(aim, Aim::Exactly(_)));
        if is_exact && channel.is_empty() {
            channels.extend(package.channels.keys().flat_map(|name| self.channels(package, name)));
        }
        let mut choices = Vec::new();
        for (name, channel) in channels {
            let entries = if is_exact { channel.entries() } else { channel.unskipped() };
            choices
                .extend(entries.iter().map(|it| catalog.choice(&package.bundles[&it.name], name)));
        }
        choices.retain(|it| {
            self.objection(&it.bundle).is_none()
                && !it.bundle.is_withdrawn()
                && (!is_exact || self.has_arrived(it, aim))
        });
        choices.truncate(if is_exact { 1 } else { usize::MAX });
        choices
    }

    pub(super) fn why_no_step(
        &self,
        name: &str,
        member: Option<&Choice>,
        channel: &str,
        aim: &Aim,
    ) -> (Lack, String) {
        let anywhere = Router { platform: None, ..*self };
        let unbound = match (member, aim) {
            (_, Aim::Allowing(_)) => Vec::new(),
            (Some(member), _) => anywhere.steps_towards(member, aim),
            (None, _) => anywhere.first_versions(name, channel, aim),
        };
        let onward =
            unbound.iter().flat_map(|step| anywhere.ways(step)).filter_map(|mut way| way.pop());
        if let Some(why) = onward
            .into_iter()
            .find_map(|it| Some(format!("{} {}.", it.bundle, self.objection(&it.bundle)?)))
        {
            return (Lack::Platform, why);
        }
        let Some((_, package)) = self.package(name, member.map_or("", |it| &it.catalog)) else {
            return (Lack::Edge, format!("No catalog that was read has the package {name}."));
        };
        let channel =
            member.map_or(channel, |it| &it.channel).split(',').next().unwrap_or_default();
        let why = match (package.require_sound().and_then(|it| it.channel(channel)), member, aim) {
            (Err(failure), ..) => {
                format!("{failure}. {}", failure.remedy.as_deref().unwrap_or_default())
            }
            (Ok(_), _, Aim::Exactly(version)) if package.at(version).is_none() => {
                let mut known: Vec<_> = package.bundles.values().map(|it| &it.version).collect();
                known.sort_by(|one, other| other.cmp(one));
                format!(
                    "{name} has no version {version}. It has {}.",
                    text::list(known.iter().map(ToString::to_string))
                )
            }
            (Ok((channel, _)), Some(at), Aim::Exactly(version)) => {
                let has_it =
                    |entry: &Entry| package.at(version).is_some_and(|it| it.name == entry.name);
                let homes: Vec<_> = package
                    .channels
                    .iter()
                    .filter(|it| it.1.entries().iter().any(has_it))
                    .map(|it| it.0.as_str())
                    .collect();
                let elsewhere = if homes.is_empty() || homes.contains(&channel) {
                    String::new()
                } else {
                    format!(" That version is in {}.", text::list(homes))
                };
                format!(
                    "In channel {channel}, no way leads from {} to {version}.{elsewhere}",
                    at.bundle
                )
            }
            (Ok((channel, _)), Some(at), Aim::Allowing(next)) => {
                format!(
                    "In channel {channel}, no way leads from {} to a version that runs both here and on {next}.",
                    at.bundle
                )
            }
            (Ok((channel, entries)), Some(at), Aim::Newest) => {
                format!(
                    "It can go no further: {}.",
                    package
                        .why_stranded(channel, entries, &at.bundle, self.rule())
                        .unwrap_or_default()
                )
            }
            (Ok((channel, _)), None, _) => {
                format!("Channel {channel} has no such version of {name}.")
            }
        };
        (Lack::Edge, why)
    }
}
