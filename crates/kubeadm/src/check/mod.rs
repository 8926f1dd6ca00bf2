//! What would stop or endanger the upgrade of a kubeadm cluster.

mod foundation;
mod health;
mod outcome;
mod pools;
#[cfg(test)]
mod tests;

use funicular_cluster::check as common;
use funicular_core::{Check, Finding, Goal, Problem, Rule};

use crate::snapshot::Snapshot;
use crate::work::Work;

/// How a check looks at a cluster.
enum Look {
    /// With or without a goal.
    Cluster(fn(&Snapshot) -> Vec<Problem>),
    Work(fn(&Work) -> Vec<Problem>),
}

const GROUPS: [&[Check<Look>]; 4] =
    [foundation::CHECKS, health::CHECKS, outcome::CHECKS, pools::CHECKS];

/// Every kind of finding that a kubeadm cluster can have.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    let own = GROUPS.into_iter().flatten().map(|check| &check.rule);
    own.chain(common::CHECKS.iter().map(|check| &check.rule)).chain([&common::HOSTS_NOT_SEEN])
}

pub fn all(snapshot: &Snapshot, goal: Option<&Goal>) -> Vec<Finding> {
    let work = goal.map(|goal| Work::new(snapshot, goal));
    let mut findings: Vec<_> =
        GROUPS.into_iter().flat_map(|group| run(group, snapshot, work.as_ref())).collect();
    // Without a goal, any node may be next.
    let will_drain = |host| work.as_ref().is_none_or(|work| work.upgrades_kubelet(host));
    let drained = snapshot.hosts.iter().filter(|host| snapshot.drains() && will_drain(host));
    let drained = drained.map(|host| host.node.as_str()).collect();
    findings.extend(common::all(&common::View { objects: &snapshot.objects, drained }));
    findings
}

/// Whether it makes sense to fetch and render for this goal at all.
pub fn allows_staging(snapshot: &Snapshot, goal: &Goal) -> bool {
    run(foundation::CHECKS, snapshot, Some(&Work::new(snapshot, goal))).is_empty()
}

fn run(checks: &[Check<Look>], snapshot: &Snapshot, work: Option<&Work>) -> Vec<Finding> {
    let problems = |check: &Check<Look>| match check.look {
        Look::Cluster(look) => look(snapshot),
        Look::Work(look) => work.map(look).unwrap_or_default(),
    };
    checks
        .iter()
        .flat_map(|check| problems(check).into_iter().map(|problem| check.rule.found(problem)))
        .collect()
}
