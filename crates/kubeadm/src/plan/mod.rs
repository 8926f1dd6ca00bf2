//! From what remains to be done, to stages of steps.

mod disruption;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};

use funicular_cluster::Cordon;
use funicular_core::{Goal, Plan, Stage, Step};

use crate::action::{Action, NewManifest, Restart};
use crate::manifest::Component;
use crate::snapshot::{ControlPlane, Host, Snapshot};
use crate::work::Work;

const CONTROL_PLANES: &str = "control-planes";
const WORKERS: &str = "workers";
/// Pulls on etcd's hosts compete with etcd for the disk, so only one member is slowed at a time.
const CONTROL_PLANE_PULLS: &str = "control-plane-pulls";
const WORKER_PULLS: &str = "worker-pulls";

pub const WORKERS_AT_ONCE: usize = 1;

type Steps = Vec<Step<Action>>;

pub fn plan(snapshot: &Snapshot, goal: &Goal) -> Plan<Action> {
    let work = Work { snapshot, goal };
    let (mut control_plane, nodes, mut etcd) = (control_plane(work), nodes(work), etcd_minor(work));
    if let Some(tag) = work.etcd_pin() {
        let stage = if etcd.is_empty() { &mut control_plane } else { &mut etcd };
        push_last(stage, Action::PinEtcd { tag });
    }
    let stops_etcd = control_plane.iter().chain(&nodes).any(|step| step.action.restart().is_some());
    let stages = [
        ("prepare", prepare(work, stops_etcd && !snapshot.is_backed_up)),
        ("control plane", control_plane),
        ("nodes", nodes),
        ("add-ons", addons(work)),
        ("etcd", etcd),
    ];
    let stage = |(name, steps): (&str, Steps)| Stage {
        name: name.into(),
        changes_cluster: name != "prepare",
        steps,
    };
    let limits = [
        (CONTROL_PLANES, 1),
        (WORKERS, WORKERS_AT_ONCE),
        (CONTROL_PLANE_PULLS, 1),
        (WORKER_PULLS, work.workers_staged_at_once()),
    ];
    let mut plan = Plan {
        stages: stages.into_iter().filter(|(_, steps)| !steps.is_empty()).map(stage).collect(),
        limits: limits.map(|(name, room)| (name.to_owned(), room)).into(),
        disruption: Vec::new(),
    };
    plan.disruption = disruption::describe(snapshot, goal, &plan);
    plan
}

fn prepare(work: Work, back_up: bool) -> Steps {
    let mut steps = Steps::new();
    for (host, images) in work.images_to_pull() {
        let pull = Action::PullImages {
            host: host.name.clone(),
            images: images.into_iter().cloned().collect(),
        };
        let limit = if host.control_plane.is_some() { CONTROL_PLANE_PULLS } else { WORKER_PULLS };
        steps.push(Step::new(pull).limited_by(limit));
    }
    if back_up {
        // After the pulls, which can take long, so that it is fresh when it is needed.
        push_last(
            &mut steps,
            Action::BackUpEtcd { before: format!("Kubernetes {}", work.goal.version()) },
        );
    }
    steps
}

fn control_plane(work: Work) -> Steps {
    let planes = in_restart_order(work.snapshot);
    let version = work.goal.version();
    let (mut first_pass, mut held_back) = (Steps::new(), Steps::new());
    for &(host, plane) in &planes {
        // Controllers behind a balancer can reach any API server, so they wait for all of them.
        let must_wait = !plane.controllers_are_local
            && planes.iter().any(|(other, plane)| {
                other.name != host.name && !plane.is_at(Component::ApiServer, version)
            });
        let (later, now) =
            work.components(plane).into_iter().partition(|c| must_wait && c.is_controller());
        for (pass, components) in [(&mut first_pass, now), (&mut held_back, later)] {
            let components: Vec<Component> = components;
            let writes = components
                .into_iter()
                .filter_map(|c| Some((c, plane.rendered.next.get(&c)?.into())));
            pass.extend(swap(work, host, plane, writes));
        }
    }
    let api_servers: Vec<_> =
        first_pass.iter().filter(|step| writes(step, Component::ApiServer)).collect();
    let held_back: Steps =
        held_back.into_iter().map(|step| step.after(api_servers.iter().copied())).collect();
    let mut steps: Steps = first_pass.into_iter().chain(held_back).collect();
    if work.reconciles() {
        // kubeadm reaches the API through the balancer, so it waits for every restart.
        push_last(&mut steps, Action::Reconcile { version });
    }
    steps
}

fn nodes(work: Work) -> Steps {
    let nodes = work.snapshot.nodes();
    let has_our_cordon =
        |host: &Host| nodes.get(host.node.as_str()).is_some_and(|node| node.cordon == Cordon::Ours);
    let upgrade = |host: &Host| {
        Step::new(Action::UpgradeKubelet {
            host: host.name.clone(),
            version: work.goal.version(),
            drain: work.snapshot.drains(),
            restart: host.control_plane.as_ref().map(|plane| restart(work, plane)),
        })
    };
    let mut hosts: Vec<&Host> =
        in_restart_order(work.snapshot).into_iter().map(|(host, _)| host).collect();
    hosts.extend(work.snapshot.hosts.iter().filter(|host| host.control_plane.is_none()));
    // A node that an interrupted run left cordoned goes first, so that two are never out at once.
    hosts.sort_by_key(|host| !has_our_cordon(host));
    let (pending, finished): (Vec<_>, Vec<_>) =
        hosts.into_iter().partition(|host| work.upgrades_kubelet(host));
    let (planes, workers): (Vec<_>, Vec<_>) =
        pending.into_iter().partition(|host| host.control_plane.is_some());

    let uncordons = finished.into_iter().filter(|host| has_our_cordon(host));
    let uncordons = uncordons.map(|host| Step::new(Action::Uncordon { host: host.name.clone() }));
    let planes: Steps =
        planes.into_iter().map(|host| upgrade(host).limited_by(CONTROL_PLANES)).collect();
    // No worker is drained while a controller-manager may be restarting.
    let workers: Steps =
        workers.into_iter().map(|host| upgrade(host).after(&planes).limited_by(WORKERS)).collect();
    uncordons.chain(planes).chain(workers).collect()
}

fn addons(work: Work) -> Steps {
    work.addons()
        .into_iter()
        .map(|(addon, image)| {
            let image_only = work.snapshot.addons[&addon].is_edited;
            Step::new(Action::UpgradeAddon { addon, image: image.clone(), image_only })
        })
        .collect()
}

/// There is no way back from the last member's new minor, so it comes last, on a fresh backup.
fn etcd_minor(work: Work) -> Steps {
    let swap_etcd = |(host, plane): (&Host, &ControlPlane)| {
        swap(
            work,
            host,
            plane,
            plane.rendered.last_etcd.iter().map(|manifest| (Component::Etcd, manifest.into())),
        )
    };
    let swaps: Steps = in_restart_order(work.snapshot).into_iter().filter_map(swap_etcd).collect();
    let Some(wanted) = work.wanted_etcd().filter(|_| !swaps.is_empty()) else { return swaps };
    let backup = Step::new(Action::BackUpEtcd { before: format!("etcd {}", wanted.version) });
    let swaps: Steps = swaps.into_iter().map(|step| step.after([&backup])).collect();
    [backup].into_iter().chain(swaps).collect()
}

fn swap(
    work: Work,
    host: &Host,
    plane: &ControlPlane,
    writes: impl Iterator<Item = (Component, NewManifest)>,
) -> Option<Step<Action>> {
    let writes: BTreeMap<_, _> = writes.collect();
    (!writes.is_empty()).then(|| {
        let action = Action::SwapControlPlane {
            host: host.name.clone(),
            writes,
            restart: restart(work, plane),
        };
        Step::new(action).limited_by(CONTROL_PLANES)
    })
}

fn restart(work: Work, plane: &ControlPlane) -> Restart {
    let there_is_another = work.snapshot.control_planes().nth(1).is_some();
    Restart { turn_connections_away: there_is_another && plane.firewall.is_some() }
}

/// Leaders last, so that each leadership changes hands once.
fn in_restart_order(snapshot: &Snapshot) -> Vec<(&Host, &ControlPlane)> {
    let mut planes: Vec<_> = snapshot.control_planes().collect();
    planes.sort_by_key(|(host, _)| {
        let leads_controllers = snapshot
            .controller_leader
            .as_ref()
            .is_some_and(|leader| host.machine.names.contains(&leader.to_lowercase()));
        (leads_controllers, snapshot.etcd.is_leader(&host.name))
    });
    planes
}

fn writes(step: &Step<Action>, component: Component) -> bool {
    matches!(&step.action, Action::SwapControlPlane { writes, .. } if writes.contains_key(&component))
}

/// Adds a step that waits for all the others, with an edge to each that nothing else waits for.
fn push_last(steps: &mut Steps, action: Action) {
    let awaited: HashSet<_> = steps.iter().flat_map(|step| &step.after).collect();
    let last = Step::new(action).after(steps.iter().filter(|step| !awaited.contains(&step.id)));
    steps.push(last);
}
