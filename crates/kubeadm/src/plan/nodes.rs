//! The stages that follow a control plane's new version: the add-ons, the control planes' kubelets
//! and the first wave of workers, then a stage for each further wave.

use std::collections::BTreeSet;

use funicular_core::{Pool, Step, Version, text};

use super::control_plane::{in_restart_order, restart};
use super::waves::{self, Wave};
use super::{CONTROL_PLANES, Steps, last_of, our_cordons};
use crate::action::Action;
use crate::manifest::Component;
use crate::phases;
use crate::snapshot::{Addon, Host};
use crate::work::Work;

pub fn limit(pool: &Pool) -> String {
    format!("pool {}", pool.name)
}

pub fn limits(work: &Work) -> Vec<(String, usize)> {
    let members = waves::members(work);
    let room = |pool: &Pool| {
        Some((limit(pool), pool.max_unavailable.of(members.get(pool.name.as_str())?.len())))
    };
    work.goal.rollout.pools.all().iter().filter_map(room).collect()
}

/// There is always at least one, though it may be empty.
pub fn to(work: &Work, version: Version) -> Vec<(String, Steps)> {
    let snapshot = work.snapshot;
    let our_cordons = our_cordons(snapshot);
    // A node that an interrupted run left cordoned goes first, so that no more are out than allowed.
    let is_schedulable = |host: &Host| !our_cordons.contains(&host.node);
    let opening = opening(work, version, is_schedulable);

    // No worker is drained while a controller-manager or a kube-proxy may be restarting.
    let mut first = last_of(&opening);
    let mut stages: Vec<(String, Steps)> = Vec::new();
    let all_waves = waves::to(work, version);
    let is_plain = all_waves.iter().flatten().all(|wave| wave.name == Pool::REST);
    for together in all_waves {
        let names = text::scrub(&text::list(together.iter().map(|wave| &wave.name)));
        let mut steps = Steps::new();
        for Wave { pool, mut hosts, soak, .. } in together {
            hosts.sort_by_key(|host| is_schedulable(host));
            let limit = limit(pool);
            let step =
                |host| upgrade(work, host, version).after(first.iter().copied()).limited_by(&limit);
            let wave: Steps = hosts.into_iter().map(step).collect();
            let soak = soak.map(|soak| Step::new(Action::Soak(soak)).after(&wave));
            steps.extend(wave.into_iter().chain(soak));
        }
        first.clear();
        stages.push((if is_plain { "nodes".into() } else { format!("nodes: {names}") }, steps));
    }
    if stages.is_empty() {
        stages.push(("nodes".into(), Steps::new()));
    }

    // A cordon is lifted in the first round, unless that round will lift it anyway.
    let has_round = |&&at: &&Version| work.is_last(at) || work.kubelets_at(at).next().is_some();
    let is_first_round = work.route.iter().find(has_round) == Some(&version);
    let is_left_over =
        |host: &&Host| is_first_round && !is_schedulable(host) && !work.disrupts(host, version);
    let uncordons = snapshot.hosts.iter().filter(is_left_over);
    let uncordons = uncordons.map(|host| Step::new(Action::Uncordon { host: host.name.clone() }));
    let notes = work.unnoted_configs().into_iter().filter(|_| work.is_last(version));
    let notes = notes
        .map(|(host, config)| Step::new(Action::NoteConfig { host: host.name.clone(), config }));
    stages[0].1.splice(0..0, uncordons.chain(notes).chain(opening));
    stages
}

/// What comes before the first worker. The add-ons roll out beside the control planes that do
/// not disturb them.
fn opening(work: &Work, version: Version, is_schedulable: impl Fn(&Host) -> bool) -> Steps {
    let snapshot = work.snapshot;
    let (mut applied, mut rolled_out) = (Steps::new(), Steps::new());
    let addons = work.addons(version);
    for &(addon, image) in &addons {
        let image_only = snapshot.addons[&addon].is_edited || !phases::run_alone(version);
        applied.push(Step::new(Action::UpgradeAddon {
            addon,
            version,
            image: image.clone(),
            image_only,
            corefile: work
                .corefile_change()
                .filter(|_| addon == Addon::CoreDns)
                .map(|(_, new)| new.clone()),
        }));
        rolled_out.push(Step::new(Action::AwaitAddon { addon, version }).after(applied.last()));
    }
    // After the rollouts, or all of CoreDNS would crowd onto the one node that is finished.
    let steer = steer(work, version).map(|steer| steer.after(&rolled_out));

    let mut planes: Vec<_> = in_restart_order(snapshot).into_iter().map(|(host, _)| host).collect();
    planes.retain(|host| work.visits(host, version) && !work.goes_all_at_once(host, version));
    if planes.is_empty() {
        return applied.into_iter().chain(rolled_out).chain(steer).collect();
    }
    let [proxy, dns] = [Addon::KubeProxy, Addon::CoreDns].map(|addon| snapshot.disturbers(addon));
    let disturbs = |host, addon| if addon == Addon::CoreDns { dns(host) } else { proxy(host) };
    // The leader and those with pods go last, so that both have a finished host to go to.
    planes.sort_by_key(|host| (is_schedulable(host), proxy(host)));
    let step = |host| {
        let step = upgrade(work, host, version).limited_by(CONTROL_PLANES);
        if let Some(steer) = steer.as_ref().filter(|_| proxy(host)) {
            return step.after([steer]);
        }
        let awaited = addons.iter().enumerate().map(|(place, &(addon, _))| {
            if disturbs(host, addon) { &rolled_out[place] } else { &applied[place] }
        });
        step.after(awaited)
    };
    let planes: Steps = planes.into_iter().map(step).collect();
    applied.into_iter().chain(rolled_out).chain(steer).chain(planes).collect()
}

pub fn upgrade(work: &Work, host: &Host, version: Version) -> Step<Action> {
    let plane = host.control_plane.as_ref();
    let machine = work.machine_change(host).filter(|_| work.is_last(version)).map(Box::new);
    if let Some(machine) = machine.clone().filter(|_| !work.kubelet_route(host).contains(&version))
    {
        return Step::new(Action::ConfigureNode {
            host: host.name.clone(),
            drain: work.snapshot.drains() && machine.disrupts(),
            restart: plane.filter(|_| machine.disrupts()).map(|plane| restart(work, host, plane)),
            machine,
        });
    }
    let mut components =
        BTreeSet::from_iter(work.etcd_goes_with_kubelet(host, version).then_some(Component::Etcd));
    if work.goes_all_at_once(host, version) {
        components.extend(work.components(host, version));
    }
    let rendered =
        |component| Some((component, plane?.rendered.next.get(&version)?.get(&component)?.into()));
    Step::new(Action::UpgradeKubelet {
        host: host.name.clone(),
        version,
        drain: work.snapshot.drains(),
        restart: plane.map(|plane| restart(work, host, plane)),
        writes: components.into_iter().filter_map(rendered).collect(),
        machine,
    })
}

/// With a single drain there is nothing to steer away from.
fn steer(work: &Work, version: Version) -> Option<Step<Action>> {
    let snapshot = work.snapshot;
    let mut drains =
        work.disrupted_at(version).filter(|host| !work.goes_all_at_once(host, version));
    let avoid = work.goal.rollout.steers && drains.nth(1).is_some();
    let is_left_over =
        || work.is_last(version) && snapshot.objects.nodes.iter().any(|node| node.is_avoided);
    let is_due = snapshot.done.steered != Some(version) && (avoid || is_left_over());
    is_due.then(|| Step::new(Action::Steer { version, avoid }))
}
