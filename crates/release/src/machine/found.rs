//! What a host has of the things that a configuration names.

use std::collections::{BTreeMap, BTreeSet};

use funicular_core::machine::{File, MachineConfig, Package};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Found {
    /// What funicular last brought it to.
    pub current: Option<MachineConfig>,
    pub files: BTreeMap<String, FoundFile>,
    pub units: BTreeMap<String, FoundUnit>,
    pub sysctls: BTreeMap<String, String>,
    /// Those that are loaded or built in.
    pub modules: BTreeSet<String>,
    /// The versions of those that are installed.
    pub packages: BTreeMap<String, String>,
    /// `apt` or `dnf`.
    pub package_manager: Option<String>,
    /// Its system says so. `None` where it has no way to.
    pub needs_reboot: Option<bool>,
    /// The last round of `nodes reboot` that it took part in.
    pub last_reboot: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FoundFile {
    /// Empty for a link or a folder.
    pub sha256: String,
    pub mode: u32,
    /// Each by name and by number.
    pub user: [String; 2],
    pub group: [String; 2],
    pub is_folder: bool,
    /// From this to what is wanted, where that may be shown.
    pub diff: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FoundUnit {
    /// `None` for one that can be neither.
    pub is_enabled: Option<bool>,
    pub is_active: bool,
    /// It is meant to end, and has not failed.
    pub has_done_its_job: bool,
}

impl Found {
    pub fn has_file(&self, path: &str, file: &File) -> bool {
        let (user, group) = file.owner.split_once(':').unwrap_or_default();
        self.files.get(path).is_some_and(|it| {
            (&it.sha256, it.mode) == (&file.sha256, file.mode)
                && it.user.iter().any(|it| it == user)
                && it.group.iter().any(|it| it == group)
        })
    }

    pub fn has_unit(&self, name: &str, is_wanted: bool) -> bool {
        let Some(unit) = self.units.get(name) else { return !is_wanted };
        let runs = unit.is_active || (is_wanted && unit.has_done_its_job);
        unit.is_enabled.is_none_or(|it| it == is_wanted) && runs == is_wanted
    }

    pub fn has_package(&self, name: &str, package: &Package) -> bool {
        match self.packages.get(name) {
            Some(installed) => {
                package.is_present && package.version.as_ref().is_none_or(|it| it == installed)
            }
            None => !package.is_present,
        }
    }

    /// The files that are no longer as funicular left them.
    pub fn edited_files(&self) -> impl Iterator<Item = &String> {
        let files = self.current.iter().flat_map(|current| &current.files);
        files.filter(|(path, file)| !self.has_file(path, file)).map(|(path, _)| path)
    }

    /// Everything that is no longer as funicular left it, by name.
    pub fn drift(&self) -> Vec<String> {
        let Some(current) = &self.current else { return Vec::new() };
        let units = current
            .units
            .iter()
            .filter(|&(name, &it)| !self.has_unit(name, it))
            .map(|it| it.0.clone());
        let sysctls = current.sysctls.iter().filter(|&(key, it)| self.sysctls.get(key) != Some(it));
        let packages = current.packages.iter().filter(|(name, it)| !self.has_package(name, it));
        (self.edited_files().cloned().chain(units))
            .chain(sysctls.map(|(key, _)| format!("sysctl {key}")))
            .chain(current.modules.difference(&self.modules).map(|name| format!("module {name}")))
            .chain(packages.map(|(name, _)| format!("package {name}")))
            .collect()
    }
}
