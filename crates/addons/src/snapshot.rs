//! What was observed of a cluster's release, as plain data, and what remains to be done for a goal.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use funicular_core::{Component, Contents, Goal, ObjectName, Placement, Resource, Version};
use serde::{Deserialize, Serialize};

use crate::health::Health;
use crate::record::{ComponentRecord, Entry, ReleaseRecord};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    /// Of the oldest API server.
    pub(crate) kubernetes: Option<Version>,
    pub(crate) release: ReleaseRecord,
    /// By id.
    pub(crate) components: BTreeMap<String, Installed>,
    /// What the goal's components require, and a server that lacks each.
    pub(crate) unserved: Vec<(Resource, String)>,
    /// What the API said of a component's rehearsal, by its id.
    pub(crate) refusals: Vec<(String, String)>,
    /// An interrupted run has left a node cordoned.
    pub(crate) has_our_cordon: bool,
    /// Why none of this could be read.
    pub(crate) unseen: Option<String>,
    #[serde(skip)]
    pub(crate) applied: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Installed {
    pub record: ComponentRecord,
    pub drift: Vec<String>,
    pub health: Health,
}

/// What a release has dropped of one component.
pub struct Dropped<'a> {
    pub id: &'a str,
    pub objects: Vec<&'a Entry>,
    pub has_chart: bool,
    /// Nothing of it is left.
    pub is_whole: bool,
}

impl Snapshot {
    pub fn unseen(why: String) -> Self {
        Self { unseen: Some(why), ..Self::default() }
    }

    pub fn why_unseen(&self) -> Option<&str> {
        self.unseen.as_deref()
    }

    pub fn is_empty(&self) -> bool {
        self.release.history.is_empty()
            && self.components.is_empty()
            && self.unseen.is_none()
            && self.unserved.is_empty()
            && self.refusals.is_empty()
    }

    /// Whether the cluster is at these contents, or a run has set out for them.
    pub(crate) fn has_begun(&self, contents: &Contents) -> bool {
        self.release
            .desired()
            .is_some_and(|it| (&it.version, &it.digest) == (&contents.name, &contents.digest))
    }

    /// The components that are to be applied, in order.
    pub(crate) fn pending<'a>(&self, goal: &'a Goal) -> impl Iterator<Item = &'a Component> {
        let is_due = |component: &&Component| {
            let is_settled = self.components.get(&component.id).is_some_and(|it| {
                it.record.checksum == component.checksum
                    && (it.drift.is_empty() || self.applied.contains(&component.id))
            });
            !is_settled
                && (goal.scope.covers_workers() || component.placement() != Placement::AfterNodes)
        };
        goal.contents().into_iter().flat_map(|it| &it.components).filter(is_due)
    }

    /// The last level first, so that nothing loses what it stands on.
    pub(crate) fn dropped(&self, contents: &Contents) -> Vec<Dropped<'_>> {
        let kept: HashSet<_> =
            contents.components.iter().flat_map(|it| &it.objects).map(ObjectName::key).collect();
        let mut dropped = Vec::new();
        for (id, Installed { record, .. }) in &self.components {
            // A chart that has only moved to another level is the same release of Helm's.
            let has_chart = record.chart.is_some()
                && contents.components.iter().all(|it| it.chart != record.chart);
            let is_dropped =
                |it: &&Entry| !kept.contains(&it.name.key()) && (has_chart || !it.by_helm);
            let objects: Vec<_> = record.objects.iter().rev().filter(is_dropped).collect();
            let is_whole = contents.component(id).is_none();
            if is_whole || has_chart || !objects.is_empty() {
                dropped.push((record.level, Dropped { id, objects, has_chart, is_whole }));
            }
        }
        dropped.sort_by_key(|&(level, _)| std::cmp::Reverse(level));
        dropped.into_iter().map(|(_, it)| it).collect()
    }
}
