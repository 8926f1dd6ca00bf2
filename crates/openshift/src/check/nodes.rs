//! Nodes, and what would keep one from being drained or from coming back.

use std::collections::{BTreeMap, BTreeSet};

use funicular_cluster::check::{self as common, NODE_NOT_READY};
use funicular_core::{Finding, Problem, Rule, text};
use jiff::SignedDuration;

use super::oc;
use crate::snapshot::{Machine, Snapshot, kubernetes_of};

const NODE_DEGRADED: Rule = Rule::blocker(
    "node-degraded",
    "The machine config daemon could not update a node. It counts against its pool's maxUnavailable, \
     and a degraded pool holds the machine-config operator up.",
)
.waivable()
.passing();
const NODE_DRIFT: Rule = Rule::blocker(
    "node-config-drift",
    "A file that the machine-config operator manages was changed on a node, which then refuses every update.",
)
.waivable();
const NODE_CORDONED: Rule = Rule::blocker(
    "node-cordoned",
    "A node is cordoned. The machine-config operator passes it over and counts it against its pool's \
     maxUnavailable, so the pool never finishes, and with the usual 1 never begins.",
)
.waivable()
.passing();
const KUBELET_BEHIND: Rule = Rule::blocker(
    "kubelet-behind",
    "A node has its release's config, and a kubelet of an earlier minor. A custom OS image or a RHEL \
     worker does not get a new kubelet with an update, and would fall out of the supported skew.",
)
.waivable();
const REQUEST_PENDING: Rule = Rule::blocker(
    "node-certificate-pending",
    "A node's certificate request is neither approved nor denied. The node may not come back from its reboot.",
)
.waivable()
.passing();

pub const RULES: &[Rule] =
    &[NODE_DEGRADED, NODE_DRIFT, NODE_CORDONED, KUBELET_BEHIND, REQUEST_PENDING];

/// The cluster's own approver takes seconds.
const APPROVAL: SignedDuration = SignedDuration::from_mins(2);

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let own = snapshot.machines().flat_map(of_machine).chain(vanished_masters(snapshot));
    let own = own.chain(cordons(snapshot)).chain(old_kubelets(snapshot));
    own.chain(budgets(snapshot)).chain(pending_requests(snapshot)).collect()
}

fn of_machine(machine: &Machine) -> impl Iterator<Item = Finding> {
    let Machine { name, reason, .. } = machine;
    let unfit = machine.fault.as_ref().map(|fault| {
        let problem = Problem::new(
            name,
            format!("the node {fault}"),
            format!("Mend or remove it; start with {}.", oc("describe node", name)),
        );
        NODE_NOT_READY.found(problem).only_warning_unless(!machine.is_changing())
    });
    let degraded = machine.is_degraded().then(|| {
        let message = format!("the node is degraded: {}", text::shorten(reason, 500));
        if ["content mismatch", "unexpected on-disk state", "mode mismatch"].iter().any(|it| reason.contains(it)) {
            let force = format!("`oc debug node/{} -- chroot /host touch /run/machine-config-daemon-force`", text::shell_word(name));
            return NODE_DRIFT.found(Problem::new(name, message, format!("Put the file back, or have it overwritten, with a reboot: {force}.")));
        }
        let daemon = if reason.contains("drain") { "machine-config-controller" } else { "machine-config-daemon" };
        let remedy = format!("See `oc -n openshift-machine-config-operator logs -l k8s-app={daemon} -c {daemon} --tail 50`.");
        NODE_DEGRADED.found(Problem::new(name, message, remedy))
    });
    unfit.into_iter().chain(degraded)
}

fn cordons(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let machines = snapshot
        .pools
        .iter()
        .filter(|pool| !pool.pause.is_theirs())
        .flat_map(|pool| &pool.machines);
    machines.filter(|it| it.is_cordoned && !it.is_changing()).map(|Machine { name, .. }| {
        let remedy = format!("Remove it, or put it back in use with {}.", oc("adm uncordon", name));
        NODE_CORDONED.found(Problem::new(
            name,
            "the node is cordoned, which holds its pool up",
            remedy,
        ))
    })
}

fn old_kubelets(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    snapshot.machines().filter(|it| !it.is_changing()).filter_map(|machine| {
        let release = snapshot.release_of(&machine.config)?;
        let kubelet = machine.kubelet.filter(|it| Some(it.minor) < kubernetes_of(release.minor))?;
        let message =
            format!("the node has the config of {release}, and still runs the kubelet {kubelet}");
        Some(KUBELET_BEHIND.found(Problem::new(
            &machine.name,
            message,
            "Rebuild its OS image, or update its packages.",
        )))
    })
}

/// Operators name a control-plane node that is not Ready even when its Node was not saved.
fn vanished_masters(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let messages = snapshot.operators.iter().filter_map(|it| it.conditions.at("Degraded", true));
    let named = messages
        .flat_map(|it| it.message.split("node \"").skip(1))
        .filter_map(|it| it.split_once("\" not ready"));
    let named: BTreeSet<_> = named
        .map(|(node, _)| node)
        .filter(|node| snapshot.machines().all(|it| it.name != *node))
        .collect();
    named.into_iter().map(|node| {
        let remedy = format!("Mend or replace it; start with {}.", oc("describe node", node));
        NODE_NOT_READY.found(Problem::new(
            node,
            "operators report this control-plane node as not Ready",
            remedy,
        ))
    })
}

fn budgets(snapshot: &Snapshot) -> Vec<Finding> {
    let objects = &snapshot.objects;
    let nodes = snapshot
        .machines()
        .map(|it| it.name.as_str())
        .chain(objects.pods.iter().map(|pod| pod.node.as_str()));
    let drained = nodes.filter(|_| !snapshot.is_single_node).collect();
    let mut findings = common::of_budgets(&common::View { objects, drained, way: None });
    // A guard's budget is meant to refuse while a peer is out, and must never be loosened.
    findings.retain(|it| !(it.subject.starts_with("openshift-") && it.subject.contains("-guard")));
    findings
}

fn pending_requests(snapshot: &Snapshot) -> impl Iterator<Item = Finding> {
    let mut by_user: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for request in &snapshot.pending_requests {
        let is_fresh = request.since.is_some_and(|since| {
            (SignedDuration::ZERO..APPROVAL).contains(&snapshot.now.duration_since(since))
        });
        if !is_fresh {
            by_user.entry(&request.user).or_default().push(&request.name);
        }
    }
    by_user.into_iter().map(|(user, names)| {
        let message = format!(
            "nobody has decided on {}: {}",
            text::count(names.len(), "certificate request"),
            text::list(&names)
        );
        let remedy = format!(
            "Make sure that the node is yours, then approve its newest, as with {}.",
            oc("adm certificate approve", names[0])
        );
        REQUEST_PENDING.found(Problem::new(
            user.trim_start_matches("system:node:"),
            message,
            remedy,
        ))
    })
}
