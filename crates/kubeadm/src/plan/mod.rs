//! From what remains to be done, to stages of steps.

mod control_plane;
mod disruption;
mod nodes;
mod rollback;
#[cfg(test)]
mod tests;
mod waves;

use std::collections::{BTreeMap, HashSet};

use funicular_cluster::Cordon;
use funicular_core::{Goal, Plan, Stage, Step, Tag, TurnAway};

use crate::action::{Action, NewManifest};
use crate::manifest::Component;
use crate::snapshot::{Host, Snapshot};
use crate::work::Work;

const CONTROL_PLANES: &str = "control-planes";
/// Pulls on etcd's hosts compete with etcd for the disk, so only one member is slowed at a time.
const CONTROL_PLANE_PULLS: &str = "control-plane-pulls";
const WORKER_PULLS: &str = "worker-pulls";
const PREPARE: &str = "prepare";
const ETCD: &str = "etcd";

type Steps = Vec<Step<Action>>;

pub fn plan(snapshot: &Snapshot, goal: &Goal) -> Plan<Action> {
    let work = &Work::new(snapshot, goal);
    let mut etcd_minor = control_plane::etcd_minor(work);
    // The pin records what runs, so it goes with the last stage that changes etcd.
    let mut pin = work.etcd_pin();
    if let Some(tag) = pin.take_if(|_| !etcd_minor.is_empty()) {
        push_last(&mut etcd_minor, Action::PinEtcd { tag });
    }
    let mut stages = if goal.goes_back() { rollback::stages(work) } else { stages(work, pin) };
    let mut actions = stages.iter().flat_map(|(_, steps)| steps).map(|step| &step.action);
    let restarts = actions.any(|action| action.restart().is_some() || action.is_etcd_service());
    stages.push((ETCD.to_owned(), etcd_minor));
    let first = prepare(work, &stages, restarts && !snapshot.done.backup);
    stages.insert(0, (PREPARE.to_owned(), first));
    mark_no_return(snapshot, &mut stages);

    let stage =
        |(name, steps): (String, Steps)| Stage { changes_cluster: name != PREPARE, name, steps };
    let fixed = [
        (CONTROL_PLANES, 1),
        (CONTROL_PLANE_PULLS, 1),
        (WORKER_PULLS, work.workers_staged_at_once()),
    ];
    let mut limits: BTreeMap<_, _> = fixed.map(|(name, room)| (name.to_owned(), room)).into();
    limits.extend(nodes::limits(work));
    let mut plan = Plan {
        stages: stages.into_iter().filter(|(_, steps)| !steps.is_empty()).map(stage).collect(),
        limits,
        disruption: Vec::new(),
    };
    plan.disruption = disruption::describe(work, &plan);
    plan
}

/// The first API server of each new minor, and the last etcd member to get one.
fn mark_no_return(snapshot: &Snapshot, stages: &mut [(String, Steps)]) {
    let mut newest = snapshot.api_server_versions().max().map(|version| version.minor);
    for (name, steps) in stages {
        if name == ETCD {
            let restarts = |step: &&mut Step<Action>| step.action.is_host_step();
            steps.iter_mut().rfind(restarts).into_iter().for_each(|step| step.no_return = true);
        }
        for step in steps {
            let server =
                step.action.new_manifest(Component::ApiServer).and_then(NewManifest::version);
            let minor = server.map(|version| version.minor);
            step.no_return |= minor > newest;
            newest = newest.max(minor);
        }
    }
}

/// Those of an upgrade, between its preparation and a new minor of etcd.
fn stages(work: &Work, mut pin: Option<Tag>) -> Vec<(String, Steps)> {
    let mut stages = Vec::new();
    for &version in &work.route {
        let mut planes = control_plane::to(work, version);
        let mut nodes = nodes::to(work, version);
        if let Some(tag) = pin.take_if(|_| work.is_last(version)) {
            // It records what runs, so it follows the last member to change.
            let (pin, first) = (Action::PinEtcd { tag }, &mut nodes[0].1);
            if first.iter().any(|step| step.action.writes().next().is_some()) {
                let pin = Step::new(pin)
                    .after(first.iter().filter(|step| step.action.restart().is_some()));
                first.push(pin);
            } else {
                push_last(&mut planes, pin);
            }
        }
        let hop = [("control plane".to_owned(), planes)].into_iter().chain(nodes);
        let at = if work.is_last(version) { String::new() } else { format!(" {}", version.minor) };
        stages.extend(hop.map(|(name, steps)| (name + &at, steps)));
    }
    stages.push(("etcd patch".to_owned(), control_plane::etcd_services(work, false)));
    stages
}

fn prepare(work: &Work, later: &[(String, Steps)], back_up: bool) -> Steps {
    let mut steps = Steps::new();
    let limit =
        |host: &Host| if host.control_plane.is_some() { CONTROL_PLANE_PULLS } else { WORKER_PULLS };
    for (host, images) in work.images_to_pull() {
        let pull = Action::PullImages {
            host: host.name.clone(),
            images: images.into_iter().cloned().collect(),
        };
        steps.push(Step::new(pull).limited_by(limit(host)));
    }
    for (host, config) in work.machines_to_stage() {
        let stage = Action::StageMachine { host: host.name.clone(), config };
        steps.push(Step::new(stage).limited_by(limit(host)));
    }
    if back_up {
        // After the pulls, which can take long, so that it is fresh when it is needed.
        let goal = work.goal;
        let before = if goal.moves_kubernetes() {
            format!("Kubernetes {}", goal.version())
        } else {
            goal.purpose.word().into()
        };
        push_last(&mut steps, Action::BackUpEtcd { before });
    }

    let forwards = |step: &&Step<Action>| {
        step.action.restart().is_some_and(|r| r.turn_away == TurnAway::Forward)
    };
    let forwarding: HashSet<_> = later
        .iter()
        .flat_map(|(_, steps)| steps)
        .filter(forwards)
        .map(|step| funicular_core::Action::subject(&step.action))
        .collect();
    let untried = work.snapshot.control_planes().map(|(host, _)| &host.name).filter(|&host| {
        forwarding.contains(host.as_str()) && !work.snapshot.done.forwarding.contains_key(host)
    });
    let hosts: Vec<_> = untried.cloned().collect();
    let trial = (!hosts.is_empty()).then(|| Step::new(Action::TryForwarding { hosts }));
    trial.into_iter().chain(steps).collect()
}

/// The nodes that an interrupted run left cordoned.
fn our_cordons(snapshot: &Snapshot) -> HashSet<&String> {
    let nodes = snapshot.objects.nodes.iter();
    nodes.filter(|node| node.cordon == Cordon::Ours).map(|node| &node.name).collect()
}

/// The steps that no other waits for. Whatever follows these follows them all.
fn last_of(steps: &Steps) -> Vec<&Step<Action>> {
    let awaited: HashSet<_> = steps.iter().flat_map(|step| &step.after).collect();
    steps.iter().filter(|step| !awaited.contains(&step.id)).collect()
}

fn push_last(steps: &mut Steps, action: Action) {
    let last = Step::new(action).after(last_of(steps));
    steps.push(last);
}
