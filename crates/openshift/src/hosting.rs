//! What those who look after the cluster's optional operators need to know of an update.

use funicular_cluster::{Api, Hosting, Reach};
use funicular_core::{Finding, Goal, Result, Version};
use futures::future::LocalBoxFuture;

use crate::check::NOT_UPGRADEABLE;
use crate::work::Work;
use crate::{Action, OpenShift, Snapshot};

/// The cluster operators of OLM v0 and v1.
const LIFECYCLE_MANAGERS: [&str; 2] = ["operator-lifecycle-manager", "olm"];

impl Reach for OpenShift {
    fn reach(&self) -> LocalBoxFuture<'_, Result<Api>> {
        self.login.reach()
    }
}

impl Hosting for OpenShift {
    fn hops_ahead(snapshot: &Snapshot, goal: &Goal) -> Vec<(Version, Version)> {
        Work::new(snapshot, goal).new_hops().map(|hop| (hop.from, hop.to.version)).collect()
    }

    fn brings(action: &Action) -> Option<Version> {
        match action {
            Action::Update { version, .. } => Some(*version),
            _ => None,
        }
    }

    fn blames_operators(finding: &Finding) -> bool {
        finding.id == NOT_UPGRADEABLE.id && LIFECYCLE_MANAGERS.contains(&&*finding.subject)
    }
}
