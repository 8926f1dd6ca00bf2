//! No client is ever newer than a server, or too far behind one; and all end at the goal.

use funicular_cluster::check::NODE_SKEW;
use funicular_core::{Step, Version};

use super::{Reading, kubelet, raises};
use crate::action::Action;
use crate::manifest::Component;
use crate::snapshot::{Addon, Host};

/// The kube-proxy that a step rolls out.
fn kube_proxy(step: &Step<Action>) -> Option<Version> {
    match &step.action {
        Action::UpgradeAddon { addon: Addon::KubeProxy, image, .. } => Some(image.tag()?.version),
        _ => None,
    }
}

impl Reading<'_> {
    pub(super) fn skew_holds(&mut self) {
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
                _ => (kube_proxy(step), true),
            };
            for (host, _) in
                planes.iter().filter(|(host, _)| client.is_some() && (reaches_all || is_here(host)))
            {
                let own = raises(step, Component::ApiServer).filter(|_| is_here(host));
                let server = own.or(self.surely(host, Component::ApiServer, Some(step)));
                self.require(client <= server, || {
                    format!("skew: {} could be newer than the API server on {}", step.id, host.name)
                });
            }

            if let Some(server) = raises(step, Component::ApiServer) {
                self.nothing_is_left_behind(step, server);
            }
        }
    }

    fn nothing_is_left_behind(&mut self, step: &Step<Action>, server: Version) {
        let rolled_out = |step: &Step<Action>| match step.action {
            Action::AwaitAddon { addon: Addon::KubeProxy, version } => Some(version),
            _ => None,
        };
        let proxy = self.surely_done(&self.steps(|_| true), Some(step), rolled_out);
        for host in &self.snapshot.hosts {
            let given = self.surely_done(self.steps_on(host), Some(step), kubelet);
            let own = [
                ("kubelet", given.max(host.kubelet.running), NODE_SKEW),
                (
                    "kube-proxy",
                    self.snapshot.kube_proxy_on(host).map(|now| proxy.unwrap_or(now).max(now)),
                    NODE_SKEW,
                ),
            ];
            let plane = Component::ALL[1..]
                .iter()
                .map(|&part| (part.name(), self.surely(host, part, Some(step)), 1));
            let too_old = own.into_iter().chain(plane).find(|&(_, version, allowed)| {
                version.is_some_and(|version| server.minor.ahead_of(version.minor) > allowed)
            });
            self.violations.extend(too_old.map(|(name, ..)| {
                format!("skew: {} leaves {name} on {} too far behind", step.id, host.name)
            }));
        }
    }

    pub(super) fn reaches_the_goal(&mut self) {
        let goal = self.goal;
        let target = Some(goal.version());
        for host in &self.snapshot.hosts {
            let is_plane = host.control_plane.is_some();
            if !(if is_plane {
                goal.scope.covers_control_plane()
            } else {
                goal.scope.covers_workers()
                    && !goal.rollout.pools.of(&host.labels, &host.groups).paused
            }) {
                let touched = self.steps_on(host).iter().find(|step| {
                    step.action.visits_node()
                        || matches!(step.action, Action::SwapControlPlane { .. })
                });
                self.violations.extend(
                    touched.map(|step| format!("scope: {} is paused, or outside --only", step.id)),
                );
                continue;
            }
            let upgraded = self.steps_on(host).iter().any(|step| kubelet(step) == target);
            self.require(upgraded || host.kubelet.running == target, || {
                format!("goal: the kubelet on {} stays behind", host.name)
            });
            for &component in Component::ALL[1..].iter().filter(|_| is_plane) {
                self.require(self.surely(host, component, None) == target, || {
                    format!("goal: {component} on {} stays behind", host.name)
                });
            }
        }
        let etcd = goal.release.etcd.as_ref().filter(|_| goal.scope.covers_control_plane());
        for host in self.snapshot.etcd_members() {
            self.require(
                etcd.map(|tag| tag.version) <= self.surely(host, Component::Etcd, None),
                || format!("goal: etcd on {} stays behind", host.name),
            );
        }
        let reconciled = self
            .plan
            .steps()
            .any(|step| step.action == Action::Reconcile { version: goal.version() });
        self.require(reconciled || self.snapshot.config.version() == target, || {
            "goal: kubeadm-config stays behind".into()
        });
    }
}
