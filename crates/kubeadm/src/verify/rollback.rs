//! A rollback takes clients back before their servers, and no control plane over a minor.

use funicular_cluster::check::NODE_SKEW;
use funicular_core::{Action as _, Scope, Step, Version};

use super::{Reading, kubelet, raises};
use crate::action::Action;
use crate::manifest::Component;
use crate::snapshot::{Addon, Host};

/// A Kubernetes process, and the step that takes it back.
struct Process<'a> {
    name: &'static str,
    host: &'a Host,
    running: Option<Version>,
    step: Option<&'a Step<Action>>,
    reaches_every_server: bool,
}

impl<'a> Reading<'a> {
    pub(super) fn goes_back_safely(&mut self) {
        let (goal, target) = (self.goal, self.goal.version());
        let newest = self.snapshot.api_server_versions().max().unwrap_or(target);
        for step in self.plan.steps() {
            let written = step.action.writes().map(|(_, new)| new.version());
            let is_right = written.chain(kubelet(step).map(Some)).all(|it| it == Some(target));
            self.require(is_right && raises(step, Component::Etcd).is_none(), || {
                format!("goal: {} installs something other than {target}", step.id)
            });
            let allowed = if step.action.writes().next().is_some() { 0 } else { NODE_SKEW };
            self.require(newest.minor.ahead_of(target.minor) <= allowed, || {
                format!("skew: {} goes too far behind {newest}", step.id)
            });
        }

        let servers = self.steps(|action| action.new_manifest(Component::ApiServer).is_some());
        for Process { name, host, running, step, reaches_every_server } in self.processes() {
            if running <= Some(target) {
                continue;
            }
            self.require(
                step.is_some() || goal.scope != Scope::Everything || self.is_paused(host),
                || format!("goal: {name} on {} stays ahead", host.name),
            );
            let reached = servers
                .iter()
                .filter(|server| reaches_every_server || server.action.subject() == host.name);
            for server in reached {
                let is_back = step
                    .is_some_and(|step| step.id == server.id || self.order.precedes(step, server));
                self.require(is_back, || {
                    format!("skew: {name} on {} could be newer than {}", host.name, server.id)
                });
            }
        }

        let kubelets = self.steps(|action| matches!(action, Action::UpgradeKubelet { .. }));
        let rollouts = self.steps(|action| matches!(action, Action::UpgradeAddon { .. }));
        let ends = self.steps(|action| matches!(action, Action::AwaitAddon { .. }));
        let records = self.steps(|action| matches!(action, Action::Reconcile { .. }));
        self.require_before(&kubelets, &rollouts, "no pod is evicted while kube-proxy restarts");
        self.require_before(&rollouts, &ends, "a rollout is awaited after it starts");
        self.require_before(&self.restarts(), &records, "kubeadm-config records what runs");
        self.pools_keep_their_limits();
    }

    fn is_paused(&self, host: &Host) -> bool {
        host.control_plane.is_none()
            && self.goal.rollout.pools.of(&host.labels, &host.groups).paused
    }

    fn processes(&self) -> Vec<Process<'a>> {
        let proxy = self
            .steps(|action| matches!(action, Action::AwaitAddon { addon: Addon::KubeProxy, .. }));
        let mut processes = Vec::new();
        for host in &self.snapshot.hosts {
            let own = || self.steps_on(host).iter().copied();
            let mut add = |name, running, step, reaches_every_server| {
                processes.push(Process { name, host, running, step, reaches_every_server });
            };
            add("kubelet", host.kubelet.running, own().find(|step| kubelet(step).is_some()), true);
            add("kube-proxy", self.snapshot.kube_proxy_on(host), proxy.first().copied(), true);
            let Some(plane) = &host.control_plane else { continue };
            for &part in &Component::ALL[1..] {
                let step = own().find(|step| raises(step, part).is_some());
                add(
                    part.name(),
                    plane.version_of(part),
                    step,
                    part.is_controller() && !plane.controllers_are_local,
                );
            }
        }
        processes
    }

    fn pools_keep_their_limits(&mut self) {
        let (pools, snapshot) = (&self.goal.rollout.pools, self.snapshot);
        for pool in pools.all() {
            let is_member = |host: &&Host| {
                host.control_plane.is_none()
                    && pools.of(&host.labels, &host.groups).name == pool.name
            };
            let members: Vec<_> = snapshot.hosts.iter().filter(is_member).collect();
            let out = |&host| {
                Some((host, *self.steps_on(host).iter().find(|step| kubelet(step).is_some())?))
            };
            let out: Vec<_> = members.iter().filter_map(out).collect();
            let room = if pool.paused { 0 } else { pool.max_unavailable.of(members.len()) };
            self.stays_within(pool, room, &out);
        }
    }
}
