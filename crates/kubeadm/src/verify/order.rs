//! What must not run together, and what must come first.

use std::collections::BTreeSet;

use funicular_core::{Image, Step, TurnAway, Version};

use super::{Reading, Steps, kubelet, raises};
use crate::action::Action;
use crate::manifest::Component;
use crate::snapshot::Addon;

/// The kubelet that a step brings, unless it brings the API server that this kubelet needs too.
fn only_kubelet(step: &Step<Action>) -> Option<Version> {
    kubelet(step).filter(|_| raises(step, Component::ApiServer).is_none())
}

fn is_staging(action: &Action) -> bool {
    matches!(action, Action::PullImages { .. } | Action::StageMachine { .. })
}

impl<'a> Reading<'a> {
    pub(super) fn one_at_a_time(&mut self) {
        let restarts = self.restarts();
        self.require(self.order.at_most(1, &restarts), || {
            "quorum: two etcd members could stop together".into()
        });

        for drain in self.steps(Action::drains) {
            let restart = restarts.iter().find(|restart| self.order.may_overlap(drain, restart));
            self.violations.extend(restart.map(|restart| {
                format!("endpoints: {} could evict while {} stops the leader", drain.id, restart.id)
            }));
        }
        for host in &self.snapshot.hosts {
            for step in self.steps_on(host).to_vec() {
                if step.action.disrupts_node() {
                    self.require(
                        step.action.restart().is_some() == host.control_plane.is_some(),
                        || {
                            format!(
                                "quorum: {} mistakes whether its host has an etcd member",
                                step.id
                            )
                        },
                    );
                }
            }
        }
        let pulls = self.snapshot.control_planes().flat_map(|(host, _)| self.steps_on(host));
        let pulls: Steps = pulls.filter(|step| is_staging(&step.action)).copied().collect();
        self.require(self.order.at_most(1, &pulls), || {
            "quorum: pulls could starve two etcd members together".into()
        });
    }

    pub(super) fn staging_comes_first(&mut self) {
        let pulls = self.steps(is_staging);
        let backups = self.steps(|action| matches!(action, Action::BackUpEtcd { .. }));
        let rest = self
            .steps(|action| !is_staging(action) && !matches!(action, Action::TryForwarding { .. }));
        self.require_before(&pulls, &rest, "staging");

        for restart in self.restarts() {
            let is_backed_up = self.snapshot.done.backup
                || backups.iter().any(|backup| self.order.precedes(backup, restart));
            self.require(is_backed_up, || {
                format!("backup: {} could stop etcd without one", restart.id)
            });
            let host = funicular_core::Action::subject(&restart.action);
            let tries = |trial: &Step<Action>| {
                matches!(&trial.action, Action::TryForwarding { hosts } if hosts.iter().any(|tried| tried == host))
                    && self.order.precedes(trial, restart)
            };
            let is_tried = self.snapshot.done.forwarding.get(host) == Some(&true)
                || self.plan.steps().any(tries);
            let forwards =
                restart.action.restart().is_some_and(|it| it.turn_away == TurnAway::Forward);
            self.require(is_tried || !forwards, || {
                format!("staging: {} forwards without a trial", restart.id)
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
                needed.extend(step.action.writes().map(|(_, new)| &new.image));
                match &step.action {
                    Action::PullImages { images, .. } => pulled.extend(images),
                    Action::UpgradeKubelet { version, .. } => {
                        let images = self
                            .snapshot
                            .target
                            .iter()
                            .filter_map(|target| target.images.get(version));
                        needed.extend(images.map(|images| &images.pause));
                    }
                    _ => {}
                }
            }
            let absent = needed
                .into_iter()
                .find(|image| !host.has_image_of(self.goal, image) && !pulled.contains(image));
            self.violations.extend(
                absent.map(|image| format!("staging: {image} is never pulled on {}", host.name)),
            );
        }
    }

    /// While kube-proxy restarts it misses changes of endpoints, and without a leading
    /// controller-manager nobody makes them.
    pub(super) fn rollouts_are_undisturbed(&mut self) {
        for rollout in self.steps(|action| matches!(action, Action::UpgradeAddon { .. })) {
            let Action::UpgradeAddon { addon, version, .. } = rollout.action else { continue };
            let end = self.steps(|action| *action == Action::AwaitAddon { addon, version });
            self.require(!end.is_empty(), || format!("health: nothing waits for {}", rollout.id));
            self.require_before(&[rollout], &end, "a rollout is awaited after it starts");
            let steers = self.steps(
                |action| matches!(action, Action::Steer { version: at, .. } if *at == version),
            );
            self.require_before(
                &end,
                &self.drains_that_disturb(addon, version),
                "add-ons settle before pods are evicted",
            );
            self.require_before(&end, &steers, "add-ons spread over all nodes");
        }
    }

    fn drains_that_disturb(&self, addon: Addon, version: Version) -> Steps<'a> {
        let disturbs = self.snapshot.disturbers(addon);
        let hosts = self.snapshot.hosts.iter().filter(|host| disturbs(host));
        let steps = hosts.flat_map(|host| self.steps_on(host));
        let is_own_round = |step: &&Step<Action>| {
            self.round(step) == Some(version) && raises(step, Component::ApiServer).is_none()
        };
        steps.copied().filter(|step| step.action.disrupts_node()).filter(is_own_round).collect()
    }

    pub(super) fn configuration_in_order(&mut self) {
        let reconciles = self.steps(|action| matches!(action, Action::Reconcile { .. }));
        let addons = self.steps(|action| matches!(action, Action::UpgradeAddon { .. }));
        let pins = self.steps(|action| matches!(action, Action::PinEtcd { .. }));
        let of_steps = |step: &Step<Action>| match step.action {
            Action::Reconcile { version } | Action::UpgradeAddon { version, .. } => Some(version),
            _ => kubelet(step),
        };
        for at in self.plan.steps().filter_map(of_steps).collect::<BTreeSet<_>>() {
            let roles = self.steps(|action| *action == Action::Reconcile { version: at });
            let steers = self
                .steps(|action| matches!(action, Action::Steer { version, .. } if *version == at));
            let kubelets: Steps =
                self.plan.steps().filter(|step| only_kubelet(step) == Some(at)).collect();
            let addons = self.steps(
                |action| matches!(action, Action::UpgradeAddon { version, .. } if *version == at),
            );
            let is_later = |step: &&_| raises(step, Component::ApiServer) > Some(at);
            let later: Steps = self.restarts().into_iter().filter(is_later).collect();
            self.require_before(&roles, &kubelets, "roles come before nodes");
            self.require_before(&roles, &addons, "roles come before add-ons");
            self.require_before(&roles, &later, "one minor is finished before the next");
            self.require_before(
                &steers,
                &self.drains_that_disturb(Addon::KubeProxy, at),
                "steering comes before drains",
            );
        }
        let oldest = self.snapshot.oldest_control_plane().map(|oldest| oldest.minor);
        for step in self.restarts() {
            let Some(server) =
                raises(step, Component::ApiServer).filter(|to| Some(to.minor) > oldest)
            else {
                continue;
            };
            let recorded = self
                .surely_done(&reconciles, Some(step), of_steps)
                .max(self.snapshot.config.version());
            self.require(
                recorded.is_some_and(|recorded| server.minor.ahead_of(recorded.minor) <= 1),
                || format!("roles: {} could skip a minor's", step.id),
            );
        }
        self.require_before(&reconciles, &pins, "kubeadm-config has one writer at a time");
        let swaps = self.steps(|action| action.new_manifest(Component::Etcd).is_some());
        self.require_before(&swaps, &pins, "a pin records what runs");
        let restarts = self.restarts();
        for user in reconciles.iter().chain(&addons).chain(&pins) {
            let restart = restarts.iter().find(|restart| self.order.may_overlap(user, restart));
            self.violations.extend(restart.map(|restart| {
                format!("API: {} could lose its server to {}", user.id, restart.id)
            }));
        }
    }
}
