//! The least that takes a host from what it has to what its pool is to have.

use std::collections::BTreeSet;

use funicular_core::machine::{Effect, MachineConfig};
use funicular_core::text;
use serde::Serialize;

use super::Found;
use super::effects::{UNITS, is_vital};

type Names = BTreeSet<String>;

/// Part of a plan, so it names things and holds none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Change {
    /// The rendered configuration. There is none for a plain reboot.
    pub config: Option<String>,
    pub write: Names,
    /// Each gives way to the file that it once replaced, if there was one.
    pub remove: Names,
    /// And start.
    pub enable: Names,
    /// And stop.
    pub disable: Names,
    pub sysctls: Names,
    pub modules: Names,
    pub install: Names,
    pub uninstall: Names,
    pub updates_os: bool,
    pub reload: Names,
    pub restart: Names,
    pub reboot: Rebooting,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rebooting {
    #[default]
    No,
    /// If the system says so, once its packages are updated.
    IfRequired,
    Yes,
}

impl Change {
    /// `None` if the host has it all, and knows so.
    pub fn between(found: &Found, desired: &MachineConfig) -> Option<Self> {
        let nothing = MachineConfig::default();
        let current = found.current.as_ref().unwrap_or(&nothing);
        let mut change = Self::default();
        change.add_files(found, current, desired);
        change.add_packages(found, current, desired);
        for (name, &is_wanted) in
            desired.units.iter().filter(|&(name, &it)| !found.has_unit(name, it))
        {
            if is_wanted { &mut change.enable } else { &mut change.disable }.insert(name.clone());
        }
        // A unit that was only enabled stays so: nothing says that it was not before.
        let loses_its_file =
            |name: &&String| change.remove.contains(&format!("{UNITS}{name}")) && !is_vital(name);
        let dropped: Vec<_> = current
            .units
            .keys()
            .filter(|name| !desired.units.contains_key(*name))
            .filter(loses_its_file)
            .cloned()
            .collect();
        change.disable.extend(dropped);

        let differs = |&(key, value): &(&String, &String)| found.sysctls.get(key) != Some(value);
        change.sysctls =
            desired.sysctls.iter().filter(differs).map(|(key, _)| key.clone()).collect();
        change.modules = desired.modules.difference(&found.modules).cloned().collect();
        // Only the kernel knows a sysctl's default, and whether a module can be done without.
        if current.sysctls.keys().any(|key| !desired.sysctls.contains_key(key))
            || !current.modules.is_subset(&desired.modules)
        {
            change.reboot = Rebooting::Yes;
        }

        let is_known =
            current.name == desired.name || (found.current.is_none() && desired.is_empty());
        if is_known && change == Self::default() {
            return None;
        }
        let may_run = |unit: &String| {
            !change.disable.contains(unit) && desired.units.get(unit) != Some(&false)
        };
        change.restart.retain(may_run);
        change.reload.retain(|unit| may_run(unit) && !change.restart.contains(unit));
        Some(Self { config: Some(desired.name.clone()), ..change })
    }

    fn add_files(&mut self, found: &Found, current: &MachineConfig, desired: &MachineConfig) {
        for (path, file) in &desired.files {
            // One that was edited ahead of its time may never have taken effect.
            let was_other = current.files.get(path).is_some_and(|old| old.sha256 != file.sha256);
            if was_other || !found.has_file(path, file) {
                self.write.insert(path.clone());
            }
            if was_other || found.files.get(path).is_none_or(|it| it.sha256 != file.sha256) {
                self.need(&file.on_change);
            }
        }
        for (path, file) in
            current.files.iter().filter(|(path, _)| !desired.files.contains_key(*path))
        {
            self.remove.insert(path.clone());
            self.need(&file.on_change);
        }
    }

    /// One that is no longer named stays: others may have come to depend on it.
    fn add_packages(&mut self, found: &Found, current: &MachineConfig, desired: &MachineConfig) {
        for (name, package) in &desired.packages {
            let has_new_file = package.file.is_some()
                && package.version.is_none()
                && current.packages.get(name).is_none_or(|old| old.file != package.file);
            if has_new_file || !found.has_package(name, package) {
                if package.is_present { &mut self.install } else { &mut self.uninstall }
                    .insert(name.clone());
                self.need(&package.on_change);
            }
        }
        if desired.os_updates.is_some() && desired.os_updates != current.os_updates {
            self.updates_os = true;
            self.reboot = self.reboot.max(Rebooting::IfRequired);
        }
    }

    fn need(&mut self, effect: &Effect) {
        match effect {
            Effect::Nothing => {}
            Effect::Reload(unit) => drop(self.reload.insert(unit.clone())),
            Effect::Restart(unit) => drop(self.restart.insert(unit.clone())),
            Effect::Reboot => self.reboot = Rebooting::Yes,
        }
    }

    /// Whether pods must leave first, and a control plane be stopped in good order. A unit that
    /// cannot reload is restarted.
    pub fn disrupts(&self) -> bool {
        self.reboot != Rebooting::No
            || [&self.restart, &self.reload, &self.enable, &self.disable]
                .into_iter()
                .flatten()
                .any(|unit| is_vital(unit))
    }

    pub fn touches_packages(&self) -> bool {
        self.updates_os || !self.install.is_empty() || !self.uninstall.is_empty()
    }

    /// What it does, in order, in words.
    pub fn words(&self) -> Vec<String> {
        let counted = |verb: &str, names: &Names, noun: &str| match Vec::from_iter(names)[..] {
            [] => None,
            [one] => Some(format!("{verb} {one}")),
            [one, other] if noun != "file" => Some(format!("{verb} {one} and {other}")),
            _ => Some(format!("{verb} {}", text::count(names.len(), noun))),
        };
        let while_up = |words: Option<String>| words.filter(|_| self.reboot != Rebooting::Yes);
        let words = [
            counted("uninstall", &self.uninstall, "package"),
            counted("install", &self.install, "package"),
            self.updates_os.then(|| "update the system".into()),
            counted("write", &self.write, "file"),
            counted("remove", &self.remove, "file"),
            counted("disable", &self.disable, "unit"),
            counted("enable", &self.enable, "unit"),
            while_up(counted("load", &self.modules, "module")),
            while_up(counted("set", &self.sysctls, "sysctl")),
            while_up(counted("restart", &(&self.restart - &self.enable), "unit")),
            while_up(counted("reload", &self.reload, "unit")),
            (self.reboot == Rebooting::IfRequired).then(|| "reboot if that needs it".into()),
            (self.reboot == Rebooting::Yes).then(|| "reboot".into()),
        ];
        let words: Vec<_> = words.into_iter().flatten().collect();
        if words.is_empty() { vec!["note that it has its configuration".into()] } else { words }
    }
}
