//! A host is changed once, on what was staged, and without pods if that disrupts it.

use funicular_core::Step;

use super::{Reading, Steps, kubelet};
use crate::action::Action;

impl Reading<'_> {
    pub(super) fn machines_change_safely(&mut self) {
        let (snapshot, goal) = (self.snapshot, self.goal);
        let mut on_planes = self.restarts();
        for host in &snapshot.hosts {
            let own = self.steps_on(host).to_vec();
            let changes: Steps =
                own.iter().copied().filter(|step| step.action.machine().is_some()).collect();
            let pool = host
                .control_plane
                .is_none()
                .then(|| goal.rollout.pools.of(&host.labels, &host.groups));
            let is_covered = pool.map_or(goal.scope.covers_control_plane(), |it| {
                goal.scope.covers_workers() && !it.paused
            });
            self.require(changes.len() <= usize::from(is_covered), || {
                format!("scope: {} is changed twice, is paused, or is outside --only", host.name)
            });

            let desired =
                goal.contents().and_then(|it| it.machine(host.pool_name(&goal.rollout.pools)));
            let given = changes.iter().find_map(|step| step.action.machine()?.config.as_ref());
            let at_end = given.or(host.setup.current.as_ref().map(|it| &it.name));
            let arrives =
                desired.is_none_or(|it| at_end.map_or(it.is_empty(), |name| *name == it.name));
            self.require(arrives || !is_covered, || {
                format!("goal: the configuration of {} stays behind", host.name)
            });

            let Some(&step) = changes.first() else { continue };
            let stages = |it: &&Step<Action>| matches!(it.action, Action::StageMachine { .. });
            let is_staged =
                snapshot.done.staged_machines.contains(&host.name) || own.iter().any(stages);
            self.require(is_staged || given.is_none(), || {
                format!("staging: {} lacks its files", step.id)
            });
            self.require(
                step.action.drains() || !step.action.disrupts_node() || !snapshot.drains(),
                || format!("capacity: {} stops pods without a drain", step.id),
            );
            let is_shared =
                own.iter().all(|it| it.id == step.id || kubelet(it) != Some(goal.version()));
            self.require(is_shared, || {
                format!("capacity: {} does not share the kubelet's drain", step.id)
            });
            on_planes.extend(
                (host.control_plane.is_some() && step.action.restart().is_none()).then_some(step),
            );
        }
        self.require(self.order.at_most(1, &on_planes), || {
            "quorum: two control planes could be changed together".into()
        });

        let of_kubernetes = |action: &Action| {
            action.writes().next().is_some()
                || matches!(
                    action,
                    Action::UpgradeKubelet { .. }
                        | Action::UpgradeEtcd { .. }
                        | Action::UpgradeAddon { .. }
                        | Action::Reconcile { .. }
                        | Action::PinEtcd { .. }
                )
        };
        if let Some(step) = self.steps(of_kubernetes).first().filter(|_| !goal.moves_kubernetes()) {
            self.violations.push(format!("goal: {} changes Kubernetes itself", step.id));
        }
    }
}
