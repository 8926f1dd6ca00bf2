//! What a plan will do to the people and programs that use the cluster.

use std::collections::{BTreeSet, HashSet};

use funicular_core::{Action as _, Plan, TurnAway, text};

use super::nodes;
use crate::action::{Action, LONGEST_PAUSE};
use crate::manifest::Component;
use crate::snapshot::{ControlPlane, Host};
use crate::work::Work;

pub fn describe(work: &Work, plan: &Plan<Action>) -> Vec<String> {
    let actions: Vec<&Action> = plan.steps().map(|step| &step.action).collect();
    let mut sentences = api(work, &actions);
    sentences.extend(pods(work, plan));
    sentences.extend(machines(work, &actions));
    let addons: BTreeSet<_> = actions
        .iter()
        .filter(|action| matches!(action, Action::UpgradeAddon { .. }))
        .map(|a| a.subject())
        .collect();
    if !addons.is_empty() {
        sentences.push(format!(
            "The pods of {} are replaced a few at a time.",
            Vec::from_iter(addons).join(" and ")
        ));
    }
    sentences.extend(external_etcd(work, &actions));
    if actions.iter().any(|action| matches!(action, Action::BackUpEtcd { .. })) {
        sentences.push("The backup brings every Secret and the cluster's keys to this machine, and prunes old backups.".into());
    }
    if work.kubelets().any(|host| host.packages().next().is_some()) {
        sentences.push("Once a node works, its packages and its repository are brought to its version. Holds stay.".into());
    }
    if plan
        .steps()
        .any(|step| step.no_return && step.action.new_manifest(Component::ApiServer).is_some())
    {
        sentences.push(
            "Once an API server of a new minor is ready, only a restore can take it back.".into(),
        );
    }
    if work.goal.goes_back() && !actions.is_empty() {
        sentences.push("etcd, CoreDNS and the kubelets' configuration stay as they are.".into());
    }
    if plan.stages.last().is_some_and(|stage| stage.name == super::ETCD) {
        sentences.push(
            "Once every etcd member has the new minor, only a restore can take it back.".into(),
        );
    }
    sentences
}

fn api(work: &Work, actions: &[&Action]) -> Vec<String> {
    let snapshot = work.snapshot;
    let restarts: Vec<_> =
        actions.iter().filter_map(|action| Some((action.subject(), action.restart()?))).collect();
    let times = text::times(restarts.len());
    if restarts.is_empty() {
        return Vec::new();
    }
    let is_stacked = !snapshot.config.has_external_etcd();
    let etcd_stops = actions.iter().filter(|action| is_stacked && action.stops_etcd()).count();
    if snapshot.control_planes().count() == 1
        || (etcd_stops > 0 && !snapshot.etcd.survives_a_restart())
    {
        let (why, times) = match snapshot.control_planes().count() {
            1 => ("there is only one control plane", times),
            _ => ("two etcd members lose quorum when one restarts", text::times(etcd_stops)),
        };
        return vec![format!(
            "OUTAGE: the API will be down {times}, because {why}. Pods keep running meanwhile."
        )];
    }
    let mut sentences = vec![format!(
        "The API stays up; watches reconnect. A control plane restarts {times}, never two at once."
    )];
    let restarted = |(host, _): &(&Host, _)| restarts.iter().any(|&(name, _)| name == host.name);
    let mut by_fate: Vec<(String, Vec<&str>)> = Vec::new();
    for (host, plane) in snapshot.control_planes().filter(restarted) {
        let fate = new_connections(work, host, plane);
        match by_fate.iter_mut().find(|(known, _)| *known == fate) {
            Some((_, hosts)) => hosts.push(&host.name),
            None => by_fate.push((fate, vec![&host.name])),
        }
    }
    sentences.extend(
        by_fate
            .into_iter()
            .map(|(fate, hosts)| fate.replace("HOSTS", &text::scrub(&text::list(hosts)))),
    );
    if etcd_stops > 0 {
        sentences.push(handover(work));
    }
    if let Some(address) = snapshot.moving_address() {
        sentences.push(format!(
            "LOSS: the endpoint {address} moves between hosts, and a move breaks the requests that \
             are under way. To end that, let its health check fail for longer than a restart takes \
             before it moves: `fall` in keepalived, `vip_leaseduration` and `vip_renewdeadline` in \
             kube-vip."
        ));
    }
    sentences
}

fn machines(work: &Work, actions: &[&Action]) -> Vec<String> {
    let rebooted: Vec<_> = actions.iter().filter(|action| action.may_reboot()).collect();
    let changes = || actions.iter().filter_map(|action| action.machine());
    let is_balanced = rebooted.iter().any(|action| action.restart().is_some())
        && work.snapshot.control_planes().nth(1).is_some()
        && !work.goal.rollout.tells_balancer;
    let sends = |action: &&Action| match action {
        Action::PullImages { host, images } => work
            .snapshot
            .host(host)
            .is_ok_and(|host| images.iter().any(|image| work.sends(host, image))),
        _ => false,
    };
    let reboots = format!(
        "{} may reboot, at most once. One that does not come back stops the run.",
        text::count(rebooted.len(), "host")
    );
    let sentences = [
        (
            actions.iter().any(sends),
            "The release's images reach the hosts over SSH, without the layers that they have.",
        ),
        (!rebooted.is_empty(), &reboots),
        (
            is_balanced,
            "A control plane refuses connections while it reboots. A balancer that retries loses none of them (haproxy's `option redispatch`); any other does, until it notices.",
        ),
        (
            changes().any(|change| change.config.is_some()),
            "A host that its new configuration leaves unhealthy puts the old one back.",
        ),
        (changes().any(|change| change.updates_os), "Updates of the system are not taken back."),
    ];
    sentences
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, sentence)| sentence.to_owned())
        .collect()
}

fn handover(work: &Work) -> String {
    if work.goal.rollout.pauses_for_handover {
        format!(
            "While etcd's leadership moves, requests wait for up to {}, so that no write is \
                 dropped.",
            text::duration(LONGEST_PAUSE)
        )
    } else {
        "LOSS: etcd drops the writes that reach it in the moment when its leadership moves. \
             To end that, set `pauseForHandover: true`."
            .into()
    }
}

fn external_etcd(work: &Work, actions: &[&Action]) -> Vec<String> {
    let restarts = actions.iter().filter(|action| action.is_etcd_service()).count();
    let times = text::times(restarts);
    if !work.snapshot.config.has_external_etcd() || actions.is_empty() {
        Vec::new()
    } else if restarts == 0 {
        vec!["etcd is external, and stays as it is.".into()]
    } else if work.snapshot.etcd.survives_a_restart() {
        let sentence = format!(
            "An etcd member restarts {times}, never two at once. A request that is under way there can fail."
        );
        vec![sentence, handover(work)]
    } else {
        vec![format!("OUTAGE: the API will be down {times}, because etcd has no member to spare.")]
    }
}

/// What becomes of a request that is sent to HOSTS during a restart, and what would save it.
fn new_connections(work: &Work, host: &Host, plane: &ControlPlane) -> String {
    let chosen = work.goal.rollout.turn_away;
    let has_delay = plane
        .api_server()
        .flag("shutdown-delay-duration")
        .is_some_and(|time| !["0", "0s"].contains(&time));
    let delay =
        "give kube-apiserver a `shutdown-delay-duration` longer than your balancer takes to notice";
    let remedy = match &plane.firewall {
        None => format!("install iptables there, or {delay}"),
        Some(_) if chosen.is_some_and(|chosen| chosen != TurnAway::Forward) => {
            "set `turnAway: forward`".to_owned()
        }
        Some(firewall) if chosen.is_none() && firewall.has_nat && firewall.filters_input => {
            "set `turnAway: forward`, which lets those connections past the host's input filter"
                .to_owned()
        }
        Some(_) => format!("let the host forward them, or set `turnAway: none` and {delay}"),
    };
    let balancer = if work.goal.rollout.tells_balancer {
        ""
    } else {
        ", and through a balancer that does not retry (haproxy's `option redispatch`)"
    };
    match work.turn_away(host, plane) {
        TurnAway::Forward => {
            "Meanwhile HOSTS pass new connections to another API server, so none is lost.".into()
        }
        TurnAway::None if has_delay => {
            "Balancers have the `shutdown-delay-duration` of HOSTS to stop using them.".into()
        }
        TurnAway::Refuse | TurnAway::None => format!(
            "LOSS: requests that reach HOSTS during a restart fail: from inside the cluster{balancer}. \
             To end that, {remedy}."
        ),
    }
}

fn pods(work: &Work, plan: &Plan<Action>) -> Vec<String> {
    let snapshot = work.snapshot;
    let kubelets = |drained: bool| {
        let matches = move |action: &&Action| action.disrupts_node() && action.drains() == drained;
        plan.steps().map(|step| &step.action).filter(matches).map(Action::subject)
    };
    let mut sentences = Vec::new();
    let drained: HashSet<_> = kubelets(true).collect();
    if !drained.is_empty() {
        let hosts = || snapshot.hosts.iter().filter(|host| drained.contains(host.name.as_str()));
        let nodes: HashSet<_> = hosts().map(|host| &host.node).collect();
        let evicted = snapshot.objects.pods.iter().filter(|pod| nodes.contains(&pod.node)).count();
        let pools: BTreeSet<_> = hosts().filter_map(|host| Some(&work.pool(host)?.name)).collect();
        let pace = work.goal.rollout.pools.all().iter().filter(|pool| pools.contains(&pool.name));
        let pace: Vec<_> =
            pace.map(|pool| (plan.limits[&nodes::limit(pool)], &pool.name)).collect();
        let pace = match pace[..] {
            [] | [(1, _)] => "one at a time".to_owned(),
            _ => {
                let each = pace.iter().map(|(room, pool)| format!("{room} of {pool}"));
                format!("at most {} at a time", text::scrub(&text::list(each)))
            }
        };
        sentences.push(format!(
            "Draining {}, {pace}, evicts {} within their disruption budgets.",
            text::count(drained.len(), "node"),
            text::count(evicted, "pod"),
        ));
        let drains = kubelets(true).count();
        if drains > drained.len() {
            sentences.push(format!(
                "That takes {drains} drains, because a kubelet may be at most three minors behind."
            ));
        }
    }
    let workers: Vec<_> =
        snapshot.hosts.iter().filter(|host| host.control_plane.is_none()).collect();
    if let [only] = workers[..]
        && drained.contains(only.name.as_str())
    {
        let name = text::scrub(&only.name);
        sentences.push(format!("OUTAGE: {name} is the only worker, so its pods may have nowhere to run until it is back."));
    }
    if kubelets(false).next().is_some() {
        sentences
            .push("OUTAGE: the only node is not drained, and every pod on it may restart.".into());
    }
    sentences
}
