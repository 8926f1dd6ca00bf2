//! Which findings follow from which.

use funicular_core::Finding;

use crate::snapshot::{Operator, Snapshot};

/// Each consequence names its root, however many findings lie between them.
pub fn link(snapshot: &Snapshot, mut findings: Vec<Finding>) -> Vec<Finding> {
    let cause = |effect: &Finding| {
        // The gravest, since a consequence is shown only beneath a cause as grave as itself.
        let causes = findings.iter().enumerate().filter(|(_, it)| follows(snapshot, effect, it));
        causes.min_by_key(|(_, it)| it.severity).map(|(place, _)| place)
    };
    let causes: Vec<_> = findings.iter().map(cause).collect();
    for place in 0..findings.len() {
        // `follows` leads from alerts through operators and pools to nodes, so it has no cycles.
        let chain = std::iter::successors(causes[place], |&cause| causes[cause]);
        let own = findings[place].severity;
        findings[place].caused_by = chain
            .filter(|&it| findings[it].severity <= own)
            .last()
            .map(|root| findings[root].key());
    }
    findings
}

fn follows(snapshot: &Snapshot, effect: &Finding, cause: &Finding) -> bool {
    let names_it = || names(&effect.message, &cause.subject);
    let is_of = |operator: &str| effect.subject == operator;
    let is_in_pool = || {
        snapshot
            .pool(&effect.subject)
            .is_some_and(|pool| pool.machines.iter().any(|it| it.name == cause.subject))
    };
    match (effect.id.as_str(), cause.id.as_str()) {
        (
            "alert-critical" | "alert-firing",
            "operator-unavailable"
            | "operator-degraded"
            | "node-not-ready"
            | "budget-allows-nothing"
            | "budget-spent",
        ) => snapshot
            .alerts
            .iter()
            .filter(|it| it.name == effect.subject)
            .all(|it| it.about == cause.subject),
        ("cluster-version-failing", "operator-unavailable" | "operator-degraded")
        | ("etcd-members-unhealthy", "node-not-ready") => names_it(),
        ("operator-degraded" | "operator-not-upgradeable", "operator-unavailable") => {
            is_of(&cause.subject)
        }
        ("operator-unavailable" | "operator-degraded" | "operator-not-upgradeable", _) => {
            match cause.id.as_str() {
                "etcd-members-not-found" | "etcd-members-unhealthy" => is_of("etcd"),
                "pool-degraded" | "release-images-mismatch" | "master-pool-paused" => {
                    is_of(Operator::MACHINE_CONFIG)
                }
                "node-not-ready" => says_anywhere(snapshot, &effect.subject, &cause.subject),
                _ => false,
            }
        }
        ("pool-degraded" | "pool-updating", "node-degraded" | "node-config-drift") => is_in_pool(),
        ("node-degraded", "budget-allows-nothing" | "budget-spent") => {
            let mut pods = snapshot.objects.pods.iter();
            effect.message.contains("drain")
                && pods
                    .any(|pod| pod.node == effect.subject && pod.budgets.contains(&cause.subject))
        }
        ("rendered-image-empty", "release-images-mismatch") => true,
        _ => false,
    }
}

/// A finding's message is cut short, so the operator's own are searched.
fn says_anywhere(snapshot: &Snapshot, operator: &str, name: &str) -> bool {
    let operator = snapshot.operators.iter().filter(|it| it.name == operator);
    operator.flat_map(|it| it.conditions.all()).any(|it| names(&it.message, name))
}

/// As a whole word, so that `node-1` is not found in `node-10`.
fn names(message: &str, name: &str) -> bool {
    let is_part = |c: char| c.is_alphanumeric() || "-.".contains(c);
    message.split(|c| !is_part(c)).any(|word| word.trim_end_matches('.') == name)
}
