//! etcd, as its operator and a must-gather report it.

use funicular_core::{Finding, Problem, Rule, Severity, text};

use crate::snapshot::Snapshot;

const NO_MEMBERS: &str = "no etcd members are present";

const MEMBERS_NOT_FOUND: Rule = Rule::blocker(
    "etcd-members-not-found",
    "etcd's operator finds no member, although the API answers and so etcd runs. It goes by what the \
     kubelet reports of etcd's pod. While it is blind it takes no backup, and up to 4.14 an update \
     to another minor waits for that backup without end.",
);
const MEMBERS_UNHEALTHY: Rule = Rule::blocker(
    "etcd-members-unhealthy",
    "A member of etcd is unhealthy or missing. An update restarts each member twice, and with one out \
     already that costs the quorum. A single node has no quorum to spare, and needs only its one member.",
)
.passing();
const REVISION_ROLLING: Rule = Rule::blocker(
    "etcd-revision-rolling",
    "etcd's operator is restarting the members with a new revision. A backup taken now may not be usable.",
)
.waivable()
.passing();
const SINGLE_NODE: Rule = Rule::new(
    Severity::Info,
    "single-node",
    "The cluster has one control-plane node. It is not drained, and the API is away while it reboots.",
);

pub const RULES: &[Rule] = &[MEMBERS_NOT_FOUND, MEMBERS_UNHEALTHY, REVISION_ROLLING, SINGLE_NODE];

pub fn findings(snapshot: &Snapshot) -> Vec<Finding> {
    let etcd = &snapshot.etcd;
    if let Some(problem) = blind_operator(snapshot) {
        return vec![MEMBERS_NOT_FOUND.found(problem)];
    }
    let said = [
        etcd.conditions.at("EtcdMembersAvailable", false),
        etcd.conditions.at("EtcdMembersDegraded", true),
    ];
    let mut faults: Vec<_> =
        said.into_iter().flatten().map(crate::snapshot::Condition::why).collect();
    // Without the Etcd object, the operator's summary has the same lines.
    let summary = degraded(snapshot)
        .and_then(|it| it.split_once("EtcdMembersDegraded: "))
        .filter(|_| faults.is_empty());
    faults.extend(summary.map(|(_, rest)| {
        text::shorten(rest.split(" NodeControllerDegraded").next().unwrap_or(rest), 300)
    }));
    faults.extend(etcd.faults.iter().cloned());
    if !snapshot.is_single_node && etcd.members.len() == 1 {
        faults.push("it has one member, and the cluster is meant to be highly available".into());
    }

    let mut findings = Vec::new();
    if let [first, rest @ ..] = &faults[..] {
        let remedy = "Bring the member back, or replace it. Start with `oc -n openshift-etcd get pods -l app=etcd -o wide`.";
        findings.push(
            MEMBERS_UNHEALTHY.found(
                Problem::new("etcd", format!("etcd is not in full health: {first}"), remedy)
                    .detail(rest),
            ),
        );
    }
    let behind: Vec<_> =
        etcd.members.iter().filter(|(_, is_current)| !**is_current).map(|(node, _)| node).collect();
    if !behind.is_empty() {
        let message = format!("the newest revision is not yet on {}", text::list(behind));
        findings.push(REVISION_ROLLING.found(Problem::new(
            "etcd",
            message,
            "Wait for `oc get clusteroperator etcd` to settle.",
        )));
    }
    if snapshot.is_single_node {
        let problem = Problem::new(
            "cluster",
            "the API and the node's pods are down while it reboots",
            "Choose a time when that does no harm.",
        );
        findings.push(SINGLE_NODE.found(problem));
    }
    findings
}

fn degraded(snapshot: &Snapshot) -> Option<&str> {
    let operator = snapshot.operators.iter().find(|it| it.name == "etcd")?;
    Some(&operator.conditions.at("Degraded", true)?.message)
}

fn blind_operator(snapshot: &Snapshot) -> Option<Problem> {
    let own =
        snapshot.etcd.conditions.at("EtcdEndpointsDegraded", true).map(|it| it.message.as_str());
    own.into_iter().chain(degraded(snapshot)).find(|message| message.contains(NO_MEMBERS))?;
    let pods = &snapshot.etcd.pods;
    let stale = pods.iter().find(|(_, is_ready)| !**is_ready).map(|(node, _)| node);
    let node = stale
        .or(snapshot.masters().first().map(|it| &it.name))
        .map_or("NODE".into(), |it| text::shell_word(it));
    let on_node = |command| format!("`oc debug node/{node} -- chroot /host {command}`");
    let (seen, remedy) = if pods.is_empty() || stale.is_some() {
        let (look, restart) =
            (on_node("crictl ps --name etcd"), on_node("systemctl restart kubelet"));
        (
            stale.map(|node| format!("The API reports etcd's pod on {node} as not Ready.")),
            format!(
                "If {look} shows etcd running, the pod's status is stale. Have it reported anew with {restart}."
            ),
        )
    } else {
        (
            Some("The API reports etcd's pods as Ready.".to_owned()),
            "Have the operator look again: `oc -n openshift-etcd-operator delete pod -l app=etcd-operator`.".into(),
        )
    };
    let message =
        format!("etcd's operator is degraded and says \"{NO_MEMBERS}\", although the API answers");
    Some(Problem::new("etcd", message, remedy).detail(seen.as_slice()))
}
