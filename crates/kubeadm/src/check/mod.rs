//! What would stop or endanger the upgrade of a kubeadm cluster.

mod edits;
mod etcd;
mod foundation;
mod health;
mod hosts;
mod machines;
mod outcome;
mod pools;
mod rollback;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use funicular_cluster::check as common;
use funicular_core::{Check, Finding, Goal, Problem, Rule, text};

use crate::snapshot::Snapshot;
use crate::work::Work;

/// How a check looks at a cluster.
enum Look {
    /// With or without a goal.
    Cluster(fn(&Snapshot) -> Vec<Problem>),
    Work(fn(&Work) -> Vec<Problem>),
    Both(fn(&Snapshot, Option<&Work>) -> Vec<Problem>),
}

const GROUPS: [&[Check<Look>]; 8] = [
    foundation::CHECKS,
    health::CHECKS,
    hosts::CHECKS,
    etcd::CHECKS,
    outcome::CHECKS,
    edits::CHECKS,
    pools::CHECKS,
    machines::CHECKS,
];

pub fn rules() -> impl Iterator<Item = &'static Rule> {
    let own = GROUPS.into_iter().flatten().map(|check| &check.rule);
    own.chain(common::rules())
}

pub fn all(snapshot: &Snapshot, goal: Option<&Goal>) -> Vec<Finding> {
    let work = goal.map(|goal| Work::new(snapshot, goal));
    let mut findings: Vec<_> =
        GROUPS.into_iter().flat_map(|group| run(group, snapshot, work.as_ref())).collect();
    // Without a goal, any node may be next.
    let will_drain =
        |host| work.as_ref().is_none_or(|work| work.disrupts(host, work.goal.version()));
    let drained = snapshot.hosts.iter().filter(|host| snapshot.drains() && will_drain(host));
    let drained = drained.map(|host| host.node.as_str()).collect();
    let from = snapshot.oldest_control_plane().map(|oldest| oldest.minor);
    let way =
        goal.map(|goal| common::Way { from, to: goal.version().minor, knowledge: &goal.knowledge });
    findings.extend(common::all(&common::View { objects: &snapshot.objects, drained, way }));
    findings
}

/// Whether it makes sense to fetch and render for this goal at all.
pub fn allows_staging(snapshot: &Snapshot, goal: &Goal) -> bool {
    run(foundation::CHECKS, snapshot, Some(&Work::new(snapshot, goal))).is_empty()
}

/// Puts together the hosts of which the same is said, so that a fault of a thousand is one finding.
fn by_kind<'a, K: Ord>(
    found: impl IntoIterator<Item = (K, &'a str)>,
) -> impl Iterator<Item = (K, String)> {
    let mut hosts: BTreeMap<K, Vec<&str>> = BTreeMap::new();
    for (kind, host) in found {
        hosts.entry(kind).or_default().push(host);
    }
    hosts.into_iter().map(|(kind, hosts)| (kind, text::list(hosts)))
}

fn run(checks: &[Check<Look>], snapshot: &Snapshot, work: Option<&Work>) -> Vec<Finding> {
    let problems = |check: &Check<Look>| match check.look {
        Look::Cluster(look) => look(snapshot),
        Look::Both(look) => look(snapshot, work),
        Look::Work(look) => work.map(look).unwrap_or_default(),
    };
    checks
        .iter()
        .flat_map(|check| problems(check).into_iter().map(|problem| check.rule.found(problem)))
        .collect()
}
