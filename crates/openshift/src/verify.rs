//! A second reading of a plan, from its steps and edges alone.

use funicular_core::{Goal, Image, Minor, Order, Plan, Step, Version};

use crate::action::Action;
use crate::snapshot::{Pool, Snapshot};

type Steps<'a> = Vec<&'a Step<Action>>;

struct Reading<'a> {
    snapshot: &'a Snapshot,
    goal: &'a Goal,
    plan: &'a Plan<Action>,
    order: Order<'a, Action>,
    /// Each with its version, and whether the cluster has been asked for it already.
    updates: Vec<(&'a Step<Action>, Version, bool)>,
    violations: Vec<String>,
}

pub fn verify(snapshot: &Snapshot, goal: &Goal, plan: &Plan<Action>) -> Vec<String> {
    let order = match Order::of(plan) {
        Ok(order) => order,
        Err(fault) => return vec![fault],
    };
    let cluster = &snapshot.version;
    let waiting = cluster.standing_request();
    let asked = [Some(cluster.desired.version), waiting.and_then(|it| it.version)];
    let updates = plan.steps().filter_map(|step| match step.action {
        Action::Update { version, .. } => Some((step, version, asked.contains(&Some(version)))),
        _ => None,
    });
    let mut reading =
        Reading { snapshot, goal, plan, order, updates: updates.collect(), violations: Vec::new() };
    reading.hops_follow_the_graph();
    reading.reboots_are_guarded();
    snapshot.worker_pools().for_each(|pool| reading.pool_keeps_up(pool));
    reading.violations
}

impl<'a> Reading<'a> {
    fn require(&mut self, holds: bool, rule: &str, about: impl std::fmt::Display) {
        self.violations.extend((!holds).then(|| format!("{rule}: {about}")));
    }

    fn steps(&self, chosen: impl Fn(&Action) -> bool) -> Steps<'a> {
        self.plan.steps().filter(|step| chosen(&step.action)).collect()
    }

    fn require_before(&mut self, earlier: &[&Step<Action>], later: &[&Step<Action>], rule: &str) {
        if let Some((first, second)) = self.order.out_of_order(earlier, later) {
            self.violations
                .push(format!("{rule}: {} could start before {} ends", second.id, first.id));
        }
    }

    fn hops_follow_the_graph(&mut self) {
        let (snapshot, goal) = (self.snapshot, self.goal);
        let (mut at, mut earlier) = (snapshot.version.desired.version, Steps::new());
        for (step, version, is_asked) in self.updates.clone() {
            self.require_before(&earlier, &[step], "hops go one after another");
            if !is_asked {
                let is_edge =
                    snapshot.graph.edges.get(&at).is_some_and(|edges| edges.contains_key(&version));
                self.require(is_edge, "the graph has no such update", &step.id);
                let skips =
                    version.minor > at.minor.next() && version.minor != Minor(at.minor.0 + 1, 0);
                self.require(!skips, "no minor is skipped", &step.id);
                let is_pinned = matches!(&step.action, Action::Update { image, .. }
                    if image.parse().is_ok_and(|it: Image| it.is_pinned_by_digest())
                        && snapshot.graph.releases.get(&version).is_some_and(|it| it.image == *image));
                self.require(is_pinned, "a release is named by the graph's digest", &step.id);
            }
            let needs = self.steps(|action| match action {
                Action::PullImages { version: before, .. }
                | Action::BackUpEtcd { before, .. }
                | Action::SetChannel { before, .. } => *before == version,
                Action::Acknowledge { gate } => {
                    at.minor != version.minor && gate.starts_with(&format!("ack-{}-", at.minor))
                }
                _ => false,
            });
            self.require_before(&needs, &[step], "a hop is prepared first");
            (at, earlier) = (version, vec![step]);
        }
        self.require(at == goal.version(), "the control plane ends at the goal", at);
        for step in self.steps(|action| matches!(action, Action::Acknowledge { gate } if !goal.accepted.contains(gate))) {
            self.require(false, "only named acks are given", &step.id);
        }
        for step in self.steps(|action| match action {
            Action::PullImages { .. } => !goal.rollout.pre_pulls,
            Action::BackUpEtcd { .. } => !goal.rollout.backs_up,
            _ => false,
        }) {
            self.require(false, "privileged pods run only on request", &step.id);
        }
    }

    fn reboots_are_guarded(&mut self) {
        let reboots =
            self.steps(|action| matches!(action, Action::Update { .. } | Action::RollPool { .. }));
        let pauses = self.steps(|action| matches!(action, Action::PauseHealthCheck { .. }));
        let ends = self.steps(|action| *action == Action::Tidy);
        let running = self.snapshot.health_checks.iter().filter(|check| !check.pause.is_on).count();
        let is_guarded = reboots.is_empty() || (pauses.len() == running && !ends.is_empty());
        self.require(is_guarded, "health checks are paused and resumed", "some are not");
        self.require_before(&pauses, &reboots, "health checks are paused first");
        self.require_before(&reboots, &ends, "health checks are resumed last");
    }

    fn pool_keeps_up(&mut self, pool: &Pool) {
        let (snapshot, goal) = (self.snapshot, self.goal);
        let rolls = self.steps(
            |action| matches!(action, Action::RollPool { pool: name, .. } if *name == pool.name),
        );
        let pauses = self.steps(
            |action| matches!(action, Action::PausePool { pool: name, .. } if *name == pool.name),
        );
        let rules =
            goal.rollout.pools.of(&pool.machines[0].labels, std::slice::from_ref(&pool.name));
        let is_left = pool.pause.is_theirs() || rules.paused || !goal.scope.covers_workers();
        self.require(
            !is_left || rolls.is_empty(),
            "a pool that is to be left is not rolled",
            &pool.name,
        );
        for pair in rolls.windows(2) {
            self.require_before(&pair[..1], &pair[1..], "a pool's waves go one after another");
        }
        let ends: Vec<_> = rolls
            .iter()
            .filter_map(|&step| match step.action {
                Action::RollPool { version, until: None, .. } => Some((step, version)),
                _ => None,
            })
            .collect();

        for (update, version, is_asked) in self.updates.clone() {
            for &roll in &rolls {
                let is_for_it =
                    matches!(roll.action, Action::RollPool { version: own, .. } if own >= version);
                let (first, second) = if is_for_it { (update, roll) } else { (roll, update) };
                self.require_before(&[first], &[second], "workers move between hops");
            }
            if is_asked {
                continue;
            }
            let last = ends.iter().rfind(|(end, _)| self.order.precedes(end, update));
            let minor = last.map_or(snapshot.minor_of(pool), |(_, version)| version.minor);
            let allowed = if version.minor.0 == 4 && version.minor.1 >= 10 {
                2 - version.minor.1 % 2
            } else {
                1
            };
            let lag = if version.minor == Minor(minor.0 + 1, 0) {
                1
            } else {
                version.minor.ahead_of(minor)
            };
            self.require(
                lag <= allowed,
                "skew",
                format!("{} would be at {minor} under {version}", pool.name),
            );
            let holds = |pause: &&Step<Action>| {
                self.order.precedes(pause, update)
                    && last.is_none_or(|(end, _)| self.order.precedes(end, pause))
            };
            let is_held = (last.is_none() && pool.pause.is_on) || pauses.iter().any(holds);
            self.require(
                is_held,
                "a pool is paused before a hop",
                format!("{} before {version}", pool.name),
            );
        }
        let arrives = ends
            .last()
            .map_or(snapshot.pool_runs(pool, goal.version()), |(_, it)| *it == goal.version());
        self.require(arrives || is_left, "every pool ends at the goal", &pool.name);
    }
}
