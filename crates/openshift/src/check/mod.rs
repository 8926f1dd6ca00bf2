//! What would stop or endanger an update.

mod alerts;
mod causes;
mod etcd;
mod nodes;
mod operators;
mod pools;
mod rendered;
mod stalls;
mod update;
mod way;

use funicular_cluster::check::OBJECTS_NOT_SEEN;
use funicular_core::{Finding, Goal, Problem, Rule, Severity, text};

pub use stalls::{Stall, stalls};
pub use update::{NOT_UPGRADEABLE, UNDER_WAY};
pub use way::POOL_LEFT_BEHIND;

use crate::snapshot::Snapshot;
use crate::work::Work;

const EVIDENCE_PARTIAL: Rule = Rule::new(
    Severity::Warning,
    "evidence-partial",
    "Something that adds to the checks was out of reach, or was not saved. A must-gather leaves out \
     your own namespaces, and the cluster's monitoring takes a token, not a certificate.",
);

/// But for those that any cluster can have.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    let groups = [
        operators::RULES,
        etcd::RULES,
        rendered::RULES,
        nodes::RULES,
        pools::RULES,
        alerts::RULES,
        update::RULES,
        way::RULES,
    ];
    groups.into_iter().flatten().chain([&EVIDENCE_PARTIAL])
}

/// Whether it says no more than that the cluster is at work on an update.
pub fn says_in_motion(finding: &Finding) -> bool {
    [update::UNFINISHED.id, pools::POOL_UPDATING.id].contains(&finding.id.as_str())
}

pub fn all(snapshot: &Snapshot, goal: Option<&Goal>) -> Vec<Finding> {
    let work = goal.map(|goal| Work::new(snapshot, goal));
    let work = work.as_ref();
    // Ill health is a reason not to start something. It is none to stop watching what has started,
    // and the checks run again before the next stage.
    let starts = work.is_none_or(|work| work.starts_anything() && !work.is_following());
    let asks =
        work.is_none_or(|work| starts && (work.hops.is_none() || work.new_hops().next().is_some()));

    let mut findings = update::findings(snapshot, work);
    findings.extend(work.into_iter().flat_map(way::findings));
    let health = health(snapshot).into_iter().map(|finding| finding.only_warning_unless(starts));
    let before_asking =
        pools::pending_changes(snapshot).chain(update::preconditions(snapshot, work));
    findings.extend(health.chain(before_asking.map(|finding| finding.only_warning_unless(asks))));
    findings.extend(update::open_gates(snapshot, work));
    findings.extend(evidence(snapshot));
    causes::link(snapshot, findings)
}

/// What holds whatever the goal is, unlinked.
pub fn health(snapshot: &Snapshot) -> Vec<Finding> {
    let groups = [
        rendered::findings,
        nodes::findings,
        pools::findings,
        etcd::findings,
        operators::findings,
        alerts::findings,
    ];
    groups.into_iter().flat_map(|group| group(snapshot)).collect()
}

fn evidence(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let Snapshot { unseen, unheard, .. } = snapshot;
    let problem = |gaps: &[String], message: &str, remedy| {
        (!gaps.is_empty()).then(|| Problem::new("cluster", message, remedy).detail(gaps))
    };
    let unseen = problem(
        unseen,
        "objects that the checks depend on could not be read",
        "Grant the right to list them, or save them too.",
    );
    let unheard = problem(
        unheard,
        "some evidence is out of reach, so warnings may be missing",
        "Check the live cluster, after `oc login` or with `openshift.monitoring` set.",
    );
    unseen
        .map(|it| OBJECTS_NOT_SEEN.found(it))
        .into_iter()
        .chain(unheard.map(|it| EVIDENCE_PARTIAL.found(it)))
}

/// `oc VERB NAME`, to be pasted.
fn oc(verb: &str, name: &str) -> String {
    format!("`oc {verb} {}`", text::shell_word(name))
}
