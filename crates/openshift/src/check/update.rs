//! An earlier update, and what the cluster requires before it accepts another.

use funicular_core::{Finding, Minor, Problem, Rule, Severity, text};

use super::oc;
use crate::route::Hop;
use crate::snapshot::{RemovedApi, Snapshot, kubernetes_of};
use crate::work::Work;

pub const UNFINISHED: Rule = Rule::blocker(
    "update-unfinished",
    "An update has been asked for, and has not reached every operator and control-plane node. Another \
     request would leave the cluster between three versions. `upgrade --to` its own version follows it.",
);
pub const UNDER_WAY: Rule = Rule::new(
    Severity::Warning,
    "update-under-way",
    "The cluster is already on its way to the target, and a run would first follow it. Ill health is then \
     only a warning, although it may be what keeps the update from ending.",
);
const REFUSED: Rule = Rule::blocker(
    "update-refused",
    "The cluster has refused an earlier request, which still stands: it starts by itself once its cause \
     is gone. If this is accepted, funicular's request replaces it.",
)
.waivable();
const OVERRIDES: Rule = Rule::blocker(
    "overrides-set",
    "The ClusterVersion's overrides take objects from its operator, which then refuses to update.",
);
pub const NOT_UPGRADEABLE: Rule = Rule::blocker(
    "operator-not-upgradeable",
    "An operator says Upgradeable=False, so the cluster refuses another minor. For a patch it is a warning.",
)
.passing();
const GATE: Rule = Rule::blocker(
    "ack-*",
    "The cluster refuses the next minor until an administrator has acknowledged this gate. If it is \
     accepted by its name, funicular gives the ack just before that hop. An ack is not taken back.",
)
.waivable();
const API_IN_USE: Rule = Rule::new(
    Severity::Warning,
    "removed-api-in-use",
    "In the last day, something other than the platform has called an API that the update removes.",
);

pub const RULES: &[Rule] =
    &[UNFINISHED, UNDER_WAY, REFUSED, OVERRIDES, NOT_UPGRADEABLE, GATE, API_IN_USE];

/// The plan itself ends these, by releasing the pools before the hop.
const PASSING_REASONS: [&str; 2] = ["KubeletMinorVersion", "PoolUpdating"];

pub fn findings(snapshot: &Snapshot, work: Option<&Work>) -> Vec<Finding> {
    let cluster = &snapshot.version;
    let mut findings = Vec::new();
    let refusal = cluster.request.as_ref().zip(cluster.refusal());
    if let Some((request, refusal)) = refusal {
        let message = format!("the cluster refuses {}: {}", request.name(), refusal.why());
        let found = REFUSED.found(Problem::new(
            "version",
            message,
            "Mend the cause, or withdraw the request with `oc adm upgrade --clear`.",
        ));
        // A run withdraws its own, and says why.
        findings.push(found.only_warning_unless(!cluster.is_ours || work.is_none()));
    }
    let heading = match &cluster.request {
        Some(request) if refusal.is_none() => Some((request.version, request.name())),
        _ => snapshot
            .is_updating()
            .then(|| (Some(cluster.desired.version), cluster.desired.version.to_string())),
    };
    if let Some((version, name)) = heading {
        let target = work.map(|work| work.goal.version());
        if target.is_none() || (version != target && !(cluster.is_ours && version < target)) {
            let progress =
                cluster.conditions.at("Progressing", true).map(|it| format!(": {}", it.why()));
            let remedy = version.map_or("Wait for it.".into(), |it| {
                format!("Let it finish; `funicular upgrade --to {it}` follows it.")
            });
            let message =
                format!("the update to {name} is not finished{}", progress.unwrap_or_default());
            findings.push(UNFINISHED.found(Problem::new("version", message, remedy)));
        }
    }
    findings.extend(work.filter(|work| work.is_following()).map(|_| {
        UNDER_WAY.found(Problem::new(
            "version",
            "an update is under way",
            "See `funicular status` for what it waits for.",
        ))
    }));
    let problem = |api: &RemovedApi| {
        let message = format!(
            "Kubernetes {} removes it, and it has {}",
            api.removed_in,
            text::count(api.callers.len(), "caller")
        );
        let remedy = format!(
            "Move them to its successor first; see {}.",
            oc("get -o yaml apirequestcount", &api.name)
        );
        API_IN_USE.found(
            Problem::new(&api.name, message, remedy).detail(&callers(api).collect::<Vec<_>>()),
        )
    };
    let horizon = work.map_or(cluster.completed().minor.next(), |work| work.goal.version().minor);
    findings.extend(removed_by(snapshot, horizon).map(problem));
    findings
}

fn removed_by(snapshot: &Snapshot, minor: Minor) -> impl Iterator<Item = &RemovedApi> {
    let (from, to) = (kubernetes_of(snapshot.version.completed().minor), kubernetes_of(minor));
    snapshot
        .removed_apis
        .iter()
        .filter(move |it| Some(it.removed_in) > from && to.is_none_or(|to| it.removed_in <= to))
}

fn callers(api: &RemovedApi) -> impl Iterator<Item = String> {
    api.callers.iter().map(|(caller, &requests)| {
        format!("{caller} called {} {}", api.name, text::times(requests))
    })
}

fn leaves_minor(snapshot: &Snapshot, work: Option<&Work>) -> bool {
    let is_next =
        |hop: &Hop| hop.changes_minor() && hop.from.minor == snapshot.version.completed().minor;
    work.is_some_and(|work| match &work.hops {
        Some(_) => work.new_hops().any(is_next),
        None => work.goal.version().minor > snapshot.version.desired.version.minor,
    })
}

pub fn open_gates<'a>(
    snapshot: &'a Snapshot,
    work: Option<&Work>,
) -> impl Iterator<Item = Finding> + use<'a> {
    let applies = leaves_minor(snapshot, work);
    snapshot.open_gates.iter().map(move |(gate, says)| {
        let next = snapshot.version.completed().minor.next();
        let callers: Vec<_> =
            removed_by(snapshot, next).filter(|_| gate.contains("api")).flat_map(callers).collect();
        let problem = Problem::new(
            "admin-acks",
            format!("the next minor needs the ack {gate}: {says}"),
            "Do what it asks.",
        );
        Finding { id: gate.clone(), ..GATE.found(problem.detail(&callers)) }
            .only_warning_unless(applies)
    })
}

pub fn preconditions(snapshot: &Snapshot, work: Option<&Work>) -> impl Iterator<Item = Finding> {
    let (cluster, applies) = (&snapshot.version, leaves_minor(snapshot, work));
    let mut findings = Vec::new();
    if !cluster.unmanaged.is_empty() {
        let message =
            format!("spec.overrides leaves unmanaged: {}", text::list(&cluster.unmanaged));
        findings.push(OVERRIDES.found(Problem::new(
            "version",
            message,
            "Remove them with `oc edit clusterversion version`.",
        )));
    }
    for operator in &snapshot.operators {
        let Some(said) = operator.conditions.at("Upgradeable", false) else { continue };
        let remedy = format!(
            "Do what it asks; {} says more.",
            oc("describe clusteroperator", &operator.name)
        );
        let problem = Problem::new(
            &operator.name,
            format!("the operator forbids another minor: {}", said.why()),
            remedy,
        );
        let is_lasting = !said
            .reason
            .split("::")
            .all(|reason| PASSING_REASONS.iter().any(|it| reason.starts_with(it)));
        findings.push(NOT_UPGRADEABLE.found(problem).only_warning_unless(applies && is_lasting));
    }
    // The cluster's own condition sums these up, under a reason that does not tell them apart.
    let is_explained =
        !findings.is_empty() || !snapshot.open_gates.is_empty() || snapshot.is_updating();
    if let Some(said) = cluster.conditions.at("Upgradeable", false).filter(|_| !is_explained) {
        let problem = Problem::new(
            "version",
            format!("the cluster forbids another minor: {}", said.why()),
            "Do what it asks. If that is an ack, funicular must see the ConfigMaps admin-gates and admin-acks to give it.",
        );
        findings.push(NOT_UPGRADEABLE.found(problem).only_warning_unless(applies));
    }
    findings.into_iter()
}
