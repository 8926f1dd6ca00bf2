//! What each host itself is still to get: its pool's configuration, or a reboot.

use funicular_core::Version;
use funicular_core::machine::MachineConfig;
use funicular_release::machine::{Change, Rebooting};

use super::Work;
use crate::snapshot::Host;

impl<'a> Work<'a> {
    /// `None` where the goal has nothing to say of it.
    pub fn desired_config(&self, host: &Host) -> Option<&'a MachineConfig> {
        self.goal.contents()?.machine(host.pool_name(&self.goal.rollout.pools))
    }

    pub fn machine_change(&self, host: &Host) -> Option<Change> {
        let change =
            self.desired_config(host).and_then(|desired| Change::between(&host.setup, desired));
        let is_due = self.goal.reboot.as_ref().is_some_and(|reboot| {
            host.setup.last_reboot != reboot.round
                && (!reboot.if_required || host.setup.needs_reboot == Some(true))
        });
        let change = if is_due {
            Some(Change { reboot: Rebooting::Yes, ..change.unwrap_or_default() })
        } else {
            change
        };
        change.filter(|_| self.covers(host))
    }

    /// Whether the host has a turn in the round of `version`.
    pub fn visits(&self, host: &Host, version: Version) -> bool {
        self.kubelet_route(host).contains(&version)
            || (self.is_last(version) && self.machine_change(host).is_some())
    }

    /// Whether its pods must leave for that.
    pub fn disrupts(&self, host: &Host, version: Version) -> bool {
        self.kubelet_route(host).contains(&version)
            || (self.is_last(version)
                && self.machine_change(host).is_some_and(|change| change.disrupts()))
    }

    pub fn disrupted_at(&self, version: Version) -> impl Iterator<Item = &'a Host> {
        self.snapshot.hosts.iter().filter(move |host| self.disrupts(host, version))
    }

    /// Whether it has what the round brings, from this run or from any other.
    pub fn has_had_its_turn(&self, host: &Host, version: Version) -> bool {
        match &self.goal.reboot {
            Some(reboot) => host.setup.last_reboot == reboot.round,
            None => {
                (host.kubelet.running == Some(version) || !self.goal.moves_kubernetes())
                    && (!self.is_last(version) || self.machine_change(host).is_none())
            }
        }
    }

    /// With the name of each one's configuration.
    pub fn machines_to_stage(&self) -> impl Iterator<Item = (&'a Host, String)> {
        let unstaged = self
            .snapshot
            .hosts
            .iter()
            .filter(|host| !self.snapshot.done.staged_machines.contains(&host.name));
        unstaged.filter_map(|host| Some((host, self.machine_change(host)?.config?)))
    }

    /// The hosts that have their configuration, though their Nodes do not say so.
    pub fn unnoted_configs(&self) -> Vec<(&'a Host, String)> {
        let nodes = self.snapshot.nodes();
        let unnoted = |host: &'a Host| {
            let (config, node) =
                (&host.setup.current.as_ref()?.name, nodes.get(host.node.as_str())?);
            let is_settled = self.desired_config(host).is_some()
                && self.covers(host)
                && self.machine_change(host).is_none();
            let is_noted = [&node.current_config, &node.desired_config]
                .iter()
                .all(|it| it.as_ref() == Some(config));
            (is_settled && !is_noted).then(|| (host, config.clone()))
        };
        self.snapshot.hosts.iter().filter_map(unnoted).collect()
    }
}
