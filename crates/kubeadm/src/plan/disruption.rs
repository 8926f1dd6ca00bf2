//! What a plan will do to the people and programs that use the cluster.

use std::collections::{BTreeSet, HashSet};

use funicular_core::{Action as _, Goal, Plan, text};

use crate::action::Action;
use crate::snapshot::Snapshot;

pub fn describe(snapshot: &Snapshot, goal: &Goal, plan: &Plan<Action>) -> Vec<String> {
    let actions: Vec<&Action> = plan.steps().map(|step| &step.action).collect();
    let mut sentences = api(snapshot, goal, &actions);
    sentences.extend(pods(snapshot, &actions));
    let addons: Vec<_> = actions
        .iter()
        .filter(|action| matches!(action, Action::UpgradeAddon { .. }))
        .map(|a| a.subject())
        .collect();
    if !addons.is_empty() {
        sentences
            .push(format!("The pods of {} are replaced a few at a time.", addons.join(" and ")));
    }
    if snapshot.control_planes().any(|(_, plane)| plane.rendered.last_etcd.is_some()) {
        sentences.push(
            "Once every etcd member has the new minor, only a restore can take it back.".into(),
        );
    }
    sentences
}

fn api(snapshot: &Snapshot, goal: &Goal, actions: &[&Action]) -> Vec<String> {
    let restarts: Vec<_> =
        actions.iter().filter_map(|action| Some((action.subject(), action.restart()?))).collect();
    let times = text::times(restarts.len());
    if restarts.is_empty() {
        return Vec::new();
    }
    if !snapshot.etcd.survives_a_restart() {
        let why = match snapshot.control_planes().count() {
            1 => "there is only one control plane",
            _ => "two etcd members lose quorum when one restarts",
        };
        return vec![format!(
            "OUTAGE: the API will be down {times}, because {why}. Pods keep running meanwhile."
        )];
    }
    let mut sentences = vec![format!(
        "The API stays up; watches reconnect. A control plane restarts {times}, never two at once, \
         and its balancer gets {} to take it back.",
        text::duration(goal.balancer_delay)
    )];
    let unguarded: BTreeSet<_> = restarts
        .iter()
        .filter(|(_, restart)| !restart.turn_connections_away)
        .map(|(host, _)| host)
        .collect();
    if !unguarded.is_empty() {
        let hosts = text::list(unguarded);
        sentences.push(format!(
            "Without iptables on {hosts}, requests sent there as it stops may fail."
        ));
    }
    sentences
}

fn pods(snapshot: &Snapshot, actions: &[&Action]) -> Vec<String> {
    let kubelets = |drained: bool| -> HashSet<&str> {
        let matches = |action: &&&Action| matches!(action, Action::UpgradeKubelet { drain, .. } if *drain == drained);
        actions.iter().filter(matches).map(|action| action.subject()).collect()
    };
    let mut sentences = Vec::new();
    let drained = kubelets(true);
    if !drained.is_empty() {
        let hosts = snapshot.hosts.iter().filter(|host| drained.contains(host.name.as_str()));
        let nodes: HashSet<_> = hosts.map(|host| &host.node).collect();
        let evicted = snapshot.objects.pods.iter().filter(|pod| nodes.contains(&pod.node)).count();
        sentences.push(format!(
            "Draining {}, one at a time, evicts {} within their disruption budgets.",
            text::count(drained.len(), "node"),
            text::count(evicted, "pod"),
        ));
    }
    let workers: Vec<_> =
        snapshot.hosts.iter().filter(|host| host.control_plane.is_none()).collect();
    if let [only] = workers[..]
        && drained.contains(only.name.as_str())
    {
        let name = text::scrub(&only.name);
        sentences.push(format!("OUTAGE: {name} is the only worker, so its pods may have nowhere to run until it is back."));
    }
    if !kubelets(false).is_empty() {
        sentences.push(
            "OUTAGE: the only node is not drained, and its new kubelet may restart every pod."
                .into(),
        );
    }
    sentences
}
