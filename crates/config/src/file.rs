//! The top level of the file.

use std::path::PathBuf;

use funicular_core::TurnAway;
use funicular_policy::Policy;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::gates::{self, GateKeys};
use crate::hooks::HooksKeys;
use crate::openshift::OpenShiftKeys;
use crate::operators::OperatorsKeys;
use crate::pools::{self, PoolKeys};
use crate::releases::ReleasesKeys;
use crate::shape::{At, OneOrMany, items};
use crate::values::{Folder, Time};
use crate::windows::WindowKeys;
use crate::{Config, Groups, Timeouts};
use funicular_files::mistake::Mistake;

/// Every key is optional. Relative paths start from the file's folder.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "funicular.yaml")]
pub struct FileKeys {
    /// The Ansible inventory of the hosts, or a list of them.
    inventory: Option<OneOrMany<PathBuf>>,
    /// Passed to `ssh -F`.
    ssh_config: Option<PathBuf>,
    /// The SSH user where the inventory names none. With no inventory, the hosts are the Nodes.
    ssh_user: Option<String>,
    /// A file of tables to add to the built-in ones, or a list of them.
    knowledge: Option<OneOrMany<PathBuf>>,
    /// A folder or URL that mirrors dl.k8s.io.
    binaries: Option<String>,
    /// Where the journal, etcd snapshots and downloads are kept.
    state_dir: Option<PathBuf>,
    /// The ids of findings to waive.
    accept: Option<OneOrMany<String>>,
    /// The inventory's groups for each role, in place of the usual names.
    groups: Option<GroupsKeys>,
    /// How long to wait.
    timeouts: Option<TimeoutsKeys>,
    /// Sets of workers with rules of their own. A worker is in the first that takes it.
    pools: Option<Vec<At<PoolKeys>>>,
    /// Health checks, asked before and after each control-plane restart and each node.
    gates: Option<Vec<At<GateKeys>>>,
    /// Commands that run on this machine around the steps of an upgrade.
    hooks: Option<HooksKeys>,
    /// When disruptive steps may start. Without any, always.
    windows: Option<Vec<WindowKeys>>,
    /// What becomes of new connections to an API server while it restarts.
    turn_away: Option<TurnAwayKey>,
    /// Pauses the API servers while etcd's leadership moves, for at most 1 s. Default: true.
    pause_for_handover: Option<bool>,
    /// Waits until the evicted pods' owners have as many Ready pods as before. Default: true.
    wait_for_workloads: Option<bool>,
    /// Puts a `PreferNoSchedule` taint on nodes not yet upgraded. Default: true.
    steer: Option<bool>,
    /// What applies only to OpenShift.
    openshift: Option<OpenShiftKeys>,
    /// Where operators come from.
    operators: Option<OperatorsKeys>,
    /// Which releases are trusted, and what applies their charts.
    releases: Option<ReleasesKeys>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Groups")]
struct GroupsKeys {
    /// The groups of the hosts that run an API server.
    control_plane: Option<OneOrMany<String>>,
    /// The groups of the hosts that run etcd.
    etcd: Option<OneOrMany<String>>,
    /// The groups of the workers.
    worker: Option<OneOrMany<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Timeouts")]
struct TimeoutsKeys {
    /// How long any one wait lasts without visible progress.
    idle: Option<Time>,
    /// How long any one wait lasts, however well it is going.
    limit: Option<Time>,
    /// The longest wait for a balancer to use a restarted API server again.
    balancer: Option<Time>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "TurnAway")]
enum TurnAwayKey {
    /// They are passed to another API server.
    Forward,
    /// They are reset.
    Refuse,
    /// The firewall is left alone.
    None,
}

impl FileKeys {
    pub fn into_config(self, folder: Folder) -> Result<Config, Mistake> {
        let usual = Config::default();
        let pools = pools::read(self.pools.unwrap_or_default())?;
        let policy = Policy {
            gates: gates::read(self.gates.unwrap_or_default(), &pools, folder)?,
            hooks: self.hooks.unwrap_or_default().into_hooks(folder),
            windows: self.windows.into_iter().flatten().map(WindowKeys::into_window).collect(),
        };
        let GroupsKeys { control_plane, etcd, worker } = self.groups.unwrap_or_default();
        let TimeoutsKeys { idle, limit, balancer } = self.timeouts.unwrap_or_default();
        let [idle, limit, balancer] = [idle, limit, balancer].map(|time| time.map(|time| time.0));
        Ok(Config {
            inventory: items(self.inventory).iter().map(|path| folder.resolve(path)).collect(),
            ssh: self.ssh_config.map(|path| folder.resolve(&path)),
            ssh_user: self.ssh_user,
            knowledge: items(self.knowledge).iter().map(|path| folder.resolve(path)).collect(),
            state_dir: self.state_dir.map(|path| folder.resolve(&path)),
            binaries: self.binaries.map(|mirror| folder.resolve_unless_url(mirror)),
            accept: items(self.accept),
            groups: Groups {
                control_plane: items(control_plane),
                etcd: items(etcd),
                worker: items(worker),
            },
            timeouts: Timeouts { idle, limit, balancer },
            pools,
            policy,
            turn_away: self.turn_away.map(|key| match key {
                TurnAwayKey::Forward => TurnAway::Forward,
                TurnAwayKey::Refuse => TurnAway::Refuse,
                TurnAwayKey::None => TurnAway::None,
            }),
            pause_for_handover: self.pause_for_handover.unwrap_or(usual.pause_for_handover),
            wait_for_workloads: self.wait_for_workloads.unwrap_or(usual.wait_for_workloads),
            steer: self.steer.unwrap_or(usual.steer),
            openshift: self.openshift.unwrap_or_default().into_settings(folder)?,
            operators: self.operators.unwrap_or_default().into_settings(folder),
            releases: self.releases.unwrap_or_default().into_settings(folder),
        })
    }
}
