//! The files, units, settings and packages of a pool's hosts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// One pool's fragments, merged. Hosts keep this as JSON, so keys are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineConfig {
    /// `rendered-POOL-HASH`.
    pub name: String,
    /// By path. Units, drop-ins, sysctls and modules have their files here too.
    pub files: BTreeMap<String, File>,
    /// Whether each is to be enabled and running, or neither.
    pub units: BTreeMap<String, bool>,
    pub sysctls: BTreeMap<String, String>,
    pub modules: BTreeSet<String>,
    pub packages: BTreeMap<String, Package>,
    /// Any label. When it changes, every package but Kubernetes' own is updated.
    pub os_updates: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    pub sha256: String,
    pub mode: u32,
    /// `USER:GROUP`, by name or by number.
    pub owner: String,
    pub on_change: Effect,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Package {
    pub is_present: bool,
    /// Without one, any will do.
    pub version: Option<String>,
    /// The checksum and the ending of a file to install it from, as `HEX.deb`.
    pub file: Option<String>,
    pub on_change: Effect,
}

/// What makes a change take effect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    Nothing,
    Reload(String),
    Restart(String),
    Reboot,
}

impl MachineConfig {
    pub fn is_empty(&self) -> bool {
        *self == Self { name: self.name.clone(), ..Self::default() }
    }
}

impl File {
    /// Whether every user of the host may read it, so that showing it gives nothing away.
    pub fn is_public(&self) -> bool {
        self.mode & 0o004 != 0
    }
}
