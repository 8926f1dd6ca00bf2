//! A second reading of a plan, which shares no reasoning with the planner.
//!
//! It goes by what the processes reported, by what each action does, and by the plan's stages, edges
//! and limits. If it finds nothing, no order that the engine may choose breaks a safety rule.

use std::collections::HashMap;

use funicular_core::{Goal, Image, Order, Plan, Step, Version};

use crate::action::Action;
use crate::manifest::Component;
use crate::plan::WORKERS_AT_ONCE;
use crate::snapshot::{Addon, Host, Snapshot};
use crate::work::safe_etcd_patch;

/// How many minors a kubelet or kube-proxy may be behind an API server.
pub const NODE_SKEW: u32 = 3;

type Steps<'a> = Vec<&'a Step<Action>>;

struct Reading<'a> {
    snapshot: &'a Snapshot,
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
    let mut reading = Reading { snapshot, plan, order, on_host, violations: Vec::new() };
    reading.one_at_a_time();
    reading.staging_comes_first();
    reading.skew_holds();
    reading.configuration_in_order();
    reading.etcd_steps_safely();
    reading.reaches(goal);
    reading.violations
}

/// The version to which a step takes a process on its host.
fn raises(step: &Step<Action>, component: Component) -> Option<Version> {
    match &step.action {
        Action::SwapControlPlane { writes, .. } => writes.get(&component)?.version(),
        _ => None,
    }
}

impl<'a> Reading<'a> {
    fn steps(&self, chosen: impl Fn(&Action) -> bool) -> Steps<'a> {
        self.plan.steps().filter(|step| chosen(&step.action)).collect()
    }

    fn steps_on(&self, host: &Host) -> &[&'a Step<Action>] {
        self.on_host.get(host.name.as_str()).map_or(&[], Vec::as_slice)
    }

    fn restarts(&self) -> Steps<'a> {
        self.steps(|action| action.restart().is_some())
    }

    fn require(&mut self, holds: bool, otherwise: impl FnOnce() -> String) {
        if !holds {
            self.violations.push(otherwise());
        }
    }

    fn require_before(&mut self, earlier: &[&Step<Action>], later: &[&Step<Action>], why: &str) {
        for late in later {
            let early = earlier
                .iter()
                .find(|early| early.id != late.id && !self.order.precedes(early, late));
            self.violations
                .extend(early.map(|early| format!("{why}: {} must follow {}", late.id, early.id)));
        }
    }

    /// The oldest that a process can be at `moment`; at the end, if there is no moment.
    fn surely(
        &self,
        host: &Host,
        component: Component,
        moment: Option<&Step<Action>>,
    ) -> Option<Version> {
        let done = self
            .steps_on(host)
            .iter()
            .filter(|step| moment.is_none_or(|moment| self.order.precedes(step, moment)));
        let reported = host.control_plane.as_ref()?.version_of(component);
        done.filter_map(|step| raises(step, component)).chain(reported).max()
    }

    fn one_at_a_time(&mut self) {
        let restarts = self.restarts();
        self.require(self.order.at_most(1, &restarts), || {
            "quorum: two etcd members could stop together".into()
        });

        let workers =
            self.steps(|action| matches!(action, Action::UpgradeKubelet { restart: None, .. }));
        self.require(self.order.at_most(WORKERS_AT_ONCE, &workers), || {
            "capacity: too many workers could be out together".into()
        });

        for drain in
            self.steps(|action| matches!(action, Action::UpgradeKubelet { drain: true, .. }))
        {
            let restart = restarts.iter().find(|restart| self.order.may_overlap(drain, restart));
            self.violations.extend(restart.map(|restart| {
                format!("endpoints: {} could evict while {} stops the leader", drain.id, restart.id)
            }));
        }
        for host in &self.snapshot.hosts {
            for step in self.steps_on(host).to_vec() {
                if let Action::UpgradeKubelet { restart, .. } = &step.action {
                    self.require(restart.is_some() == host.control_plane.is_some(), || {
                        format!("quorum: {} mistakes whether its host has an etcd member", step.id)
                    });
                }
            }
        }
        let pulls = self.snapshot.control_planes().flat_map(|(host, _)| self.steps_on(host));
        let pulls: Steps = pulls
            .filter(|step| matches!(step.action, Action::PullImages { .. }))
            .copied()
            .collect();
        self.require(self.order.at_most(1, &pulls), || {
            "quorum: pulls could starve two etcd members together".into()
        });
    }

    fn staging_comes_first(&mut self) {
        let pulls = self.steps(|action| matches!(action, Action::PullImages { .. }));
        let backups = self.steps(|action| matches!(action, Action::BackUpEtcd { .. }));
        // Every pull is compared with the rest of its own stage. Across stages only the last one
        // need be, which keeps this linear on large clusters.
        for stage in &self.plan.stages {
            let (own, others): (Steps, Steps) = stage
                .steps
                .iter()
                .partition(|step| matches!(step.action, Action::PullImages { .. }));
            self.require_before(&own, &others, "staging");
        }
        let rest = self.steps(|action| !matches!(action, Action::PullImages { .. }));
        self.require_before(pulls.last().copied().as_slice(), &rest, "staging");

        for restart in self.restarts() {
            let is_backed_up = self.snapshot.is_backed_up
                || backups.iter().any(|backup| self.order.precedes(backup, restart));
            self.require(is_backed_up, || {
                format!("backup: {} could stop etcd without one", restart.id)
            });
        }
        let addon_images: Vec<&Image> = self
            .plan
            .steps()
            .filter_map(|step| match &step.action {
                Action::UpgradeAddon { image, .. } => Some(image),
                _ => None,
            })
            .collect();
        for host in &self.snapshot.hosts {
            let (mut needed, mut pulled) = (addon_images.clone(), Vec::new());
            for step in self.steps_on(host) {
                match &step.action {
                    Action::PullImages { images, .. } => pulled.extend(images),
                    Action::SwapControlPlane { writes, .. } => {
                        needed.extend(writes.values().map(|new| &new.image))
                    }
                    Action::UpgradeKubelet { .. } => {
                        needed.extend(self.snapshot.target.as_ref().map(|target| &target.pause))
                    }
                    _ => {}
                }
            }
            let absent =
                needed.into_iter().find(|image| !host.has_image(image) && !pulled.contains(image));
            self.violations.extend(
                absent.map(|image| format!("staging: {image} is never pulled on {}", host.name)),
            );
        }
    }

    fn skew_holds(&mut self) {
        let planes: Vec<_> = self.snapshot.control_planes().collect();
        for step in self.plan.steps() {
            let is_here = |host: &Host| host.name == funicular_core::Action::subject(&step.action);
            let controllers =
                raises(step, Component::ControllerManager).max(raises(step, Component::Scheduler));
            let (client, reaches_all) = match &step.action {
                Action::SwapControlPlane { .. } => (
                    controllers,
                    planes
                        .iter()
                        .any(|(host, plane)| is_here(host) && !plane.controllers_are_local),
                ),
                Action::UpgradeKubelet { version, .. } | Action::Reconcile { version } => {
                    (Some(*version), true)
                }
                Action::UpgradeAddon { addon: Addon::KubeProxy, image, .. } => {
                    (image.tag().map(|tag| tag.version), true)
                }
                _ => (None, false),
            };
            for (host, _) in planes.iter().filter(|(host, _)| reaches_all || is_here(host)) {
                let own = raises(step, Component::ApiServer).filter(|_| is_here(host));
                let server = own.or(self.surely(host, Component::ApiServer, Some(step)));
                self.require(client <= server, || {
                    format!("skew: {} could be newer than the API server on {}", step.id, host.name)
                });
            }

            let Some(server) = raises(step, Component::ApiServer) else { continue };
            for host in &self.snapshot.hosts {
                let too_old = host.running().find(|&(name, version)| {
                    let allowed =
                        if ["kubelet", "kube-proxy"].contains(&name) { NODE_SKEW } else { 1 };
                    server.minor.ahead_of(version.minor) > allowed
                });
                self.violations.extend(too_old.map(|(name, _)| {
                    format!("skew: {} leaves {name} on {} too far behind", step.id, host.name)
                }));
            }
        }
    }

    fn configuration_in_order(&mut self) {
        let reconciles = self.steps(|action| matches!(action, Action::Reconcile { .. }));
        let kubelets = self.steps(|action| matches!(action, Action::UpgradeKubelet { .. }));
        let addons = self.steps(|action| matches!(action, Action::UpgradeAddon { .. }));
        let pins = self.steps(|action| matches!(action, Action::PinEtcd { .. }));
        self.require_before(&reconciles, &kubelets, "roles come before nodes");
        self.require_before(&reconciles, &addons, "roles come before add-ons");
        self.require_before(&kubelets, &addons, "nodes come before add-ons");
        self.require_before(&reconciles, &pins, "kubeadm-config has one writer at a time");
        let swaps = self.steps(|action| matches!(action, Action::SwapControlPlane { writes, .. } if writes.contains_key(&Component::Etcd)));
        self.require_before(&swaps, &pins, "a pin records what runs");
        let restarts = self.restarts();
        for user in reconciles.iter().chain(&addons).chain(&pins) {
            let restart = restarts.iter().find(|restart| self.order.may_overlap(user, restart));
            self.violations.extend(restart.map(|restart| {
                format!("API: {} could lose its server to {}", user.id, restart.id)
            }));
        }
    }

    fn etcd_steps_safely(&mut self) {
        let hosts: Vec<_> = self.snapshot.control_planes().map(|(host, _)| host).collect();
        let backups = self.steps(|action| matches!(action, Action::BackUpEtcd { .. }));
        let mut minor_changes = Steps::new();
        for host in &hosts {
            for step in self.steps_on(host).to_vec() {
                let (Some(to), Some(from)) =
                    (raises(step, Component::Etcd), self.surely(host, Component::Etcd, Some(step)))
                else {
                    continue;
                };
                self.require(from <= to, || {
                    format!("etcd: {} goes back from {from} to {to}", step.id)
                });
                if to.minor <= from.minor {
                    continue;
                }
                minor_changes.push(step);
                for member in &hosts {
                    let is_ready =
                        self.surely(member, Component::Etcd, Some(step)).is_some_and(|at| {
                            at.minor == to.minor
                                || (at.minor.next() == to.minor
                                    && safe_etcd_patch(at.minor).is_none_or(|safe| at >= safe))
                        });
                    self.require(is_ready, || {
                        format!("etcd: {} could meet an unsafe patch on {}", step.id, member.name)
                    });
                }
            }
        }
        // The last backup must hold everything else that the plan does, and nothing of the new minor.
        let Some(first) = minor_changes.first() else { return };
        let Some(&backup) = backups.last() else {
            return self.violations.push(format!("backup: {} needs a fresh one", first.id));
        };
        let is_last =
            |step: &&Step<Action>| minor_changes.iter().any(|change| change.id == step.id);
        let others = self
            .steps(|action| !matches!(action, Action::PinEtcd { .. } | Action::BackUpEtcd { .. }));
        let others: Steps = others.into_iter().filter(|step| !is_last(step)).collect();
        self.require_before(&others, &[backup], "etcd's minor changes last");
        self.require_before(&[backup], &minor_changes, "backup");
    }

    fn reaches(&mut self, goal: &Goal) {
        let target = Some(goal.version());
        for host in &self.snapshot.hosts {
            let is_plane = host.control_plane.is_some();
            if !(if is_plane {
                goal.scope.covers_control_plane()
            } else {
                goal.scope.covers_workers()
            }) {
                let touched = self.steps_on(host).iter().find(|step| {
                    matches!(
                        step.action,
                        Action::SwapControlPlane { .. } | Action::UpgradeKubelet { .. }
                    )
                });
                self.violations
                    .extend(touched.map(|step| format!("scope: {} is outside --only", step.id)));
                continue;
            }
            let upgraded = self.steps_on(host).iter().any(|step| matches!(step.action, Action::UpgradeKubelet { version, .. } if Some(version) == target));
            self.require(upgraded || host.kubelet.running == target, || {
                format!("goal: the kubelet on {} stays behind", host.name)
            });
            let etcd = goal.release.etcd.as_ref().filter(|_| is_plane).map(|tag| tag.version);
            self.require(etcd <= self.surely(host, Component::Etcd, None), || {
                format!("goal: etcd on {} stays behind", host.name)
            });
            for &component in Component::ALL[1..].iter().filter(|_| is_plane) {
                self.require(self.surely(host, component, None) == target, || {
                    format!("goal: {component} on {} stays behind", host.name)
                });
            }
        }
        let reconciled =
            self.plan.steps().any(|step| matches!(step.action, Action::Reconcile { .. }));
        self.require(reconciled || self.snapshot.config.version() == target, || {
            "goal: kubeadm-config stays behind".into()
        });
    }
}
