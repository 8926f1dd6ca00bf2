//! From hops and pools to stages of steps.
//!
//! Worker pools are paused before the control plane moves, and released when it has arrived, or
//! when the next hop would leave them further behind than is supported. So an update from one even
//! minor to the next reboots each worker once, without being a case of its own.

mod disruption;
mod pools;

use std::collections::BTreeMap;

use funicular_core::{Goal, Minor, Plan, Stage, Step, Version};

use crate::action::Action;
use crate::leftovers::leftovers;
use crate::route::Hop;
use crate::snapshot::{Pool, Snapshot};
use crate::work::{Work, supports};

/// Pulls compete with etcd for the disk, so only one member is slowed at a time.
const CONTROL_PLANE_PULLS: &str = "control-plane-pulls";
const WORKER_PULLS: &str = "worker-pulls";

type Steps = Vec<Step<Action>>;

/// A worker pool, as the steps planned so far leave it.
struct Standing<'a> {
    pool: &'a Pool,
    minor: Minor,
    is_paused: bool,
    /// It has been rolled, or the cluster has moved on, since the snapshot.
    is_stale: bool,
}

struct Planner<'a> {
    work: &'a Work<'a>,
    pools: Vec<Standing<'a>>,
    channel: Option<&'a str>,
    stages: Vec<Stage<Action>>,
    /// Still to be placed, before the first step that can reboot a node.
    health_check_pauses: Steps,
}

pub fn plan(snapshot: &Snapshot, goal: &Goal) -> Plan<Action> {
    let work = &Work::new(snapshot, goal);
    let standing = |pool| Standing {
        pool,
        minor: snapshot.minor_of(pool),
        is_paused: pool.pause.is_on,
        is_stale: false,
    };
    let running = snapshot.health_checks.iter().filter(|check| !check.pause.is_on);
    let mut planner = Planner {
        work,
        pools: snapshot.worker_pools().map(standing).collect(),
        channel: snapshot.version.channel.as_deref(),
        stages: Vec::new(),
        health_check_pauses: running
            .map(|check| Step::new(Action::PauseHealthCheck { name: check.full_name() }))
            .collect(),
    };
    for hop in work.hops() {
        if !hop.is_requested {
            let is_too_old = |it: &Standing| !supports(hop.to.version.minor, it.minor);
            // One that is on its way already is waited for, so that the hop finds a quiet cluster.
            planner.roll(hop.from, |it| is_too_old(it) || (!it.is_stale && it.pool.is_rolling()));
            planner.prepare(hop);
        }
        planner.update(hop);
    }
    planner.roll(goal.version(), |it| it.is_stale || !snapshot.pool_runs(it.pool, goal.version()));
    if !planner.stages.is_empty() || leftovers(snapshot).iter().any(|it| it.has_served) {
        planner.push("finish", true, vec![Step::new(Action::Tidy)]);
    }
    let limits = BTreeMap::from([(CONTROL_PLANE_PULLS.into(), 1), (WORKER_PULLS.into(), 5)]);
    let mut plan = Plan { stages: planner.stages, limits, disruption: Vec::new() };
    plan.disruption = disruption::describe(work, &plan);
    plan
}

impl<'a> Planner<'a> {
    fn push(&mut self, name: &str, changes_cluster: bool, steps: Steps) {
        if !steps.is_empty() {
            self.stages.push(Stage {
                name: funicular_core::text::scrub(name),
                changes_cluster,
                steps,
            });
        }
    }

    fn prepare(&mut self, hop: &Hop) {
        let (Work { snapshot, goal, .. }, version) = (self.work, hop.to.version);
        let mut steps = Steps::new();
        for pool in snapshot.pools.iter().filter(|_| goal.rollout.pre_pulls) {
            let (whole, image) = (pool.is_control_plane, &hop.to.image);
            let pull =
                |node| Step::new(Action::PullImages { node, version, image: image.clone(), whole });
            let limit = if whole { CONTROL_PLANE_PULLS } else { WORKER_PULLS };
            steps.extend(pool.machines.iter().map(|it| pull(it.name.clone()).limited_by(limit)));
        }
        steps.retain(|step| !snapshot.done.contains(&step.id));
        // A backup can be restored only to the version that it was taken at, so each hop has one.
        if let Some(master) = snapshot.masters().first().filter(|_| goal.rollout.backs_up) {
            let backup =
                Step::new(Action::BackUpEtcd { node: master.name.clone(), before: version })
                    .after(&steps);
            steps.extend(Some(backup).filter(|step| !snapshot.done.contains(&step.id)));
        }
        self.push(&format!("prepare {version}"), false, steps);
    }

    fn update(&mut self, hop: &'a Hop) {
        let before = hop.to.version;
        let mut steps = std::mem::take(&mut self.health_check_pauses);
        for it in &mut self.pools {
            // In an update that somebody else began, the workers go with the rest unless they must not.
            if !it.is_paused && (!hop.is_requested || !self.work.rolls(it.pool)) {
                steps.push(Step::new(Action::PausePool { pool: it.pool.name.clone(), before }));
                it.is_paused = true;
            }
            it.is_stale |= it.is_paused;
        }
        if let Some(channel) = hop.channel.as_deref().filter(|&it| self.channel != Some(it)) {
            steps.push(Step::new(Action::SetChannel { channel: channel.into(), before }));
            self.channel = Some(channel);
        }
        steps.extend(
            self.acks(hop).map(|gate| Step::new(Action::Acknowledge { gate: gate.clone() })),
        );
        let mut update = Step::new(Action::Update { version: before, image: hop.to.image.clone() })
            .after(&steps);
        update.no_return = !hop.is_requested;
        // What is under way goes on outside a window too, and must not go unwatched.
        update.needs_window = !hop.is_requested;
        steps.push(update);
        for step in &mut steps {
            step.needs_window &= !hop.is_requested;
        }
        self.push(&format!("update to {before}"), true, steps);
    }

    /// A later minor's gates come with its release, so for now the owner's word is all there is.
    fn acks(&self, hop: &Hop) -> impl Iterator<Item = &'a String> {
        let Work { snapshot, goal, .. } = self.work;
        let (family, is_later) = (
            format!("ack-{}-", hop.from.minor),
            hop.from.minor > snapshot.version.completed().minor,
        );
        let is_needed =
            hop.changes_minor() && (!hop.is_requested || snapshot.version.request.is_some());
        goal.accepted.iter().filter(move |gate| {
            is_needed
                && gate.starts_with(&family)
                && (is_later || snapshot.open_gates.contains_key(*gate))
        })
    }

    fn roll(&mut self, version: Version, is_due: impl Fn(&Standing) -> bool) {
        let work = self.work;
        let due: Vec<_> = self
            .pools
            .iter()
            .filter(|it| work.rolls(it.pool) && is_due(it))
            .map(|it| it.pool)
            .collect();
        for (name, steps) in pools::stages(work, &due, version) {
            let pauses = std::mem::take(&mut self.health_check_pauses);
            let steps: Steps = steps.into_iter().map(|step| step.after(&pauses)).collect();
            self.push(&name, true, pauses.into_iter().chain(steps).collect());
        }
        for it in
            self.pools.iter_mut().filter(|it| due.iter().any(|pool| pool.name == it.pool.name))
        {
            (it.minor, it.is_paused, it.is_stale) = (version.minor, false, true);
        }
    }
}
