//! A second reading of a plan, which shares no reasoning with the planner.
//!
//! It goes by what the processes reported, by what each action does, and by the plan's stages, edges
//! and limits. If it finds nothing, no order that the engine may choose breaks a safety rule.

mod etcd;
mod machines;
mod order;
mod pools;
mod rollback;
mod skew;

use std::collections::HashMap;

use funicular_core::{Goal, Order, Plan, Step, Version};

use crate::action::Action;
use crate::manifest::Component;
use crate::snapshot::{Host, Snapshot};

type Steps<'a> = Vec<&'a Step<Action>>;

struct Reading<'a> {
    snapshot: &'a Snapshot,
    goal: &'a Goal,
    plan: &'a Plan<Action>,
    order: Order<'a, Action>,
    /// The steps on each host, in the plan's order.
    on_host: HashMap<&'a str, Steps<'a>>,
    violations: Vec<String>,
}

pub fn verify(snapshot: &Snapshot, goal: &Goal, plan: &Plan<Action>) -> Vec<String> {
    let order = match Order::of(plan) {
        Ok(order) => order,
        Err(malformed) => return vec![malformed],
    };
    let mut on_host: HashMap<_, Steps> = HashMap::new();
    for step in plan.steps() {
        on_host.entry(funicular_core::Action::subject(&step.action)).or_default().push(step);
    }
    let mut reading = Reading { snapshot, goal, plan, order, on_host, violations: Vec::new() };
    reading.one_at_a_time();
    reading.staging_comes_first();
    if goal.goes_back() {
        reading.goes_back_safely();
        return reading.violations;
    }
    reading.skew_holds();
    reading.configuration_in_order();
    reading.rollouts_are_undisturbed();
    reading.etcd_steps_safely();
    reading.pools_keep_their_rules();
    reading.machines_change_safely();
    if goal.moves_kubernetes() {
        reading.reaches_the_goal();
    }
    reading.violations
}

/// The version to which a step takes a process on its host.
fn raises(step: &Step<Action>, component: Component) -> Option<Version> {
    match step.action {
        Action::UpgradeEtcd { version, .. } => (component == Component::Etcd).then_some(version),
        _ => step.action.new_manifest(component)?.version(),
    }
}

/// The kubelet that a step gives its host.
fn kubelet(step: &Step<Action>) -> Option<Version> {
    match step.action {
        Action::UpgradeKubelet { version, .. } => Some(version),
        _ => None,
    }
}

impl<'a> Reading<'a> {
    fn steps(&self, chosen: impl Fn(&Action) -> bool) -> Steps<'a> {
        self.plan.steps().filter(|step| chosen(&step.action)).collect()
    }

    /// The version of the round in which a step is a node's turn.
    fn round(&self, step: &Step<Action>) -> Option<Version> {
        kubelet(step).or(step.action.visits_node().then(|| self.goal.version()))
    }

    fn steps_on(&self, host: &Host) -> &[&'a Step<Action>] {
        self.on_host.get(host.name.as_str()).map_or(&[], Vec::as_slice)
    }

    fn restarts(&self) -> Steps<'a> {
        self.steps(|action| action.restart().is_some() || action.is_etcd_service())
    }

    fn require(&mut self, holds: bool, otherwise: impl FnOnce() -> String) {
        if !holds {
            self.violations.push(otherwise());
        }
    }

    fn require_before(&mut self, earlier: &[&Step<Action>], later: &[&Step<Action>], why: &str) {
        let broken = self.order.out_of_order(earlier, later);
        self.violations.extend(
            broken.map(|(early, late)| format!("{why}: {} must follow {}", late.id, early.id)),
        );
    }

    /// The greatest result of those `steps` that have surely finished by `moment`; by the end, if there is no moment.
    fn surely_done<T: Ord>(
        &self,
        steps: &[&Step<Action>],
        moment: Option<&Step<Action>>,
        result: impl Fn(&Step<Action>) -> Option<T>,
    ) -> Option<T> {
        let is_done =
            |step: &Step<Action>| moment.is_none_or(|moment| self.order.precedes(step, moment));
        steps.iter().filter_map(|step| result(step).filter(|_| is_done(step))).max()
    }

    /// The oldest that a process can be at `moment`; at the end, if there is no moment.
    fn surely(
        &self,
        host: &Host,
        component: Component,
        moment: Option<&Step<Action>>,
    ) -> Option<Version> {
        let reported = match component {
            Component::Etcd => self.snapshot.etcd_on(host),
            _ => host.control_plane.as_ref()?.version_of(component),
        };
        self.surely_done(self.steps_on(host), moment, |step| raises(step, component)).max(reported)
    }
}
