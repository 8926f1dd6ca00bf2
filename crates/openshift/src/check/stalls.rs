//! Which findings keep an update that is under way from ending.

use std::collections::BTreeSet;
use std::time::Duration;

use funicular_core::{Finding, Severity};

use super::{causes, health};
use crate::snapshot::{Pool, Snapshot};

pub struct Stall {
    pub root: Finding,
    /// How long it may last in a healthy update.
    pub grace: Duration,
    /// Otherwise it is only worth telling.
    pub can_end_the_run: bool,
}

/// For the worker pool that is `followed`, or else for the control plane.
pub fn stalls(
    snapshot: &Snapshot,
    followed: Option<&str>,
    accepted: &BTreeSet<String>,
) -> Vec<Stall> {
    let findings = causes::link(snapshot, health(snapshot));
    let is_elsewhere = |subject: &str| {
        let mut others = snapshot
            .pools
            .iter()
            .filter(|it| followed.map_or(!it.is_control_plane, |name| it.name != name));
        // A degraded pool holds the control plane up, but no other pool.
        others.any(|pool: &Pool| {
            (followed.is_some() && pool.name == subject)
                || pool.machines.iter().any(|it| it.name == subject)
        })
    };
    let stall = |finding: &Finding| {
        let (id, is_waived) = (finding.id.as_str(), accepted.contains(&finding.id));
        let (minutes, can_end_the_run) = match id {
            // A glance sees only the pods of nodes that are being drained, so no waiver helps.
            "budget-spent" => (10, true),
            "budget-allows-nothing"
            | "budgets-overlap"
            | "node-degraded"
            | "node-config-drift"
            | "rendered-image-empty"
            | "release-images-mismatch"
            | "etcd-members-not-found" => (0, true),
            "pool-degraded" => (0, !is_waived),
            "cluster-version-failing" => (0, !is_waived && finding.severity == Severity::Blocker),
            "node-cordoned" => (10, !is_waived),
            "node-not-ready" | "operator-unavailable" => (20, !is_waived),
            "operator-degraded" => (40, !is_waived),
            _ => return None,
        };
        let root =
            findings.iter().find(|it| Some(it.key()) == finding.caused_by).unwrap_or(finding);
        Some(Stall { root: root.clone(), grace: Duration::from_mins(minutes), can_end_the_run })
    };
    findings.iter().filter(|it| !is_elsewhere(&it.subject)).filter_map(stall).collect()
}
