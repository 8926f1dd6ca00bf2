//! A host's machine configuration: staging it, telling the host's step of it, and noting it on the Node.

use std::collections::BTreeSet;

use funicular_core::machine::MachineConfig;
use funicular_core::text::lines;
use funicular_core::{Failure, Result};
use funicular_engine::{Context, Seen};
use funicular_release::machine::{
    Change, KUBELET, KUBERNETES_PACKAGES, RUNTIME_PACKAGES, Rebooting,
};
use funicular_ssh::Script;
use serde_json::json;

use super::Acting;
use super::step_inputs::Inputs;
use crate::observe::MACHINE_FORMAT;
use crate::scripts::{self, STAGED_MACHINE};
use crate::snapshot::Host;

/// Prints those of its arguments that are not there whole. Each starts with its checksum.
const LIST_MISSING: &str = r#"
mkdir -p "$BLOBS"
for name; do
    [ -f "$BLOBS/$name" ] && [ "$(checksum "$BLOBS/$name")" = "${name%.*}" ] || echo "$name"
done"#;

/// The names, in the staging folder, of the files that a change needs.
fn blobs<'a>(change: &Change, desired: &'a MachineConfig) -> BTreeSet<&'a str> {
    let files = change.write.iter().map(|path| desired.files[path].sha256.as_str());
    files
        .chain(change.install.iter().filter_map(|name| desired.packages[name].file.as_deref()))
        .collect()
}

/// What both `stage-machine.sh` and the step are told of packages.
fn packages(host: &Host, change: &Change, desired: &MachineConfig) -> [(&'static str, String); 7] {
    let manager = host.setup.package_manager.clone().unwrap_or_default();
    let wanted = |name: &String| {
        let package = &desired.packages[name];
        match (&package.file, &package.version) {
            (Some(file), _) => format!("{STAGED_MACHINE}/{file}"),
            (None, Some(version)) => {
                format!("{name}{}{version}", if manager == "apt" { '=' } else { '-' })
            }
            (None, None) => name.clone(),
        }
    };
    // Whatever else is installed may bring newer versions of these along.
    let runtimes = RUNTIME_PACKAGES
        .iter()
        .map(|(name, _)| *name)
        .filter(|&name| !change.install.contains(name));
    let always = lines(KUBERNETES_PACKAGES.into_iter().chain(
        runtimes.filter(|&name| desired.packages.get(name).is_none_or(|it| it.version.is_none())),
    ));
    let pinned = desired
        .packages
        .iter()
        .filter_map(|(name, it)| Some(format!("{name}={}", it.version.as_ref()?)));
    [
        ("INSTALLS", lines(change.install.iter().map(wanted))),
        ("UNINSTALLS", lines(&change.uninstall)),
        ("REPLACED", lines(change.install.iter().chain(&change.uninstall))),
        ("UPDATES_OS", if change.updates_os { "yes".into() } else { String::new() }),
        ("FROZEN", format!("{always}{}", lines(pinned))),
        ("ALWAYS_FROZEN", always),
        ("PACKAGE_MANAGER", manager),
    ]
}

impl Acting<'_> {
    fn desired(&self, host: &Host) -> Result<&MachineConfig> {
        self.work
            .desired_config(host)
            .ok_or_else(|| Failure::new(format!("{} is to get no configuration", host.name)))
    }

    pub(super) async fn stage_machine(&self, host: &Host, cx: &Context) -> Result<()> {
        let (ssh, desired) = (self.platform.host(&host.name)?, self.desired(host)?);
        let change = self.work.machine_change(host).unwrap_or_default();
        let needed = blobs(&change, desired);
        let list = Script::new(
            "look for its staged files",
            &[scripts::COMMON, scripts::SYSTEM, LIST_MISSING],
        );
        let list = list.arguments(&needed);
        let missing = ssh.run(&list).await?.text();
        for name in needed.into_iter().filter(|name| missing.lines().any(|line| line == *name)) {
            let blob = self.platform.payload()?.file(name.split('.').next().unwrap_or(name))?;
            cx.stop
                .or(ssh.upload(
                    blob.reader(),
                    &format!("{STAGED_MACHINE}/{name}"),
                    cx.patience.limit,
                ))
                .await?;
        }
        if !missing.is_empty() && !ssh.run(&list).await?.text().is_empty() {
            let message =
                format!("{}: the files of {} did not arrive whole", host.name, desired.name);
            return Err(Failure::new(message)
                .remedy("Leave the release as it is while it is used, and repeat the command."));
        }

        if change.touches_packages() {
            cx.doing("fetching its packages").await;
        }
        let parts = [scripts::COMMON, scripts::SYSTEM, scripts::STAGE_MACHINE];
        // A module may come with a package.
        let modules = change.modules.iter().filter(|_| !change.touches_packages());
        let script =
            Script::new(format!("stage {}", desired.name), &parts).set("MODULES", lines(modules));
        let script = packages(host, &change, desired)
            .into_iter()
            .fold(script, |it, (name, value)| it.set(name, value));
        let staged = cx.stop.or(ssh.run(&script.timeout(cx.patience.limit))).await;
        let staged = staged.map_err(|failure| {
            failure.or_remedy("Correct the release, or the host's repositories.")
        })?;
        for package in staged.text().lines() {
            cx.note(format!(
                "no repository of {} has {package} any more, so a revert could not put it back",
                host.name
            ))
            .await;
        }
        self.platform.done.borrow_mut().staged_machines.insert(host.name.clone());
        Ok(())
    }

    pub(super) fn machine_inputs(
        &self,
        inputs: &mut Inputs,
        host: &Host,
        change: &Change,
    ) -> Result<()> {
        let reboot = match change.reboot {
            Rebooting::No => "no",
            Rebooting::IfRequired => "if-required",
            Rebooting::Yes => "yes",
        };
        inputs.set("REBOOT", reboot);
        inputs.set("ROUND", self.goal.reboot.as_ref().map_or("", |it| &it.round));
        if let Some(running) = host.kubelet.running.filter(|_| change.disrupts()) {
            inputs.set("KUBELET_VERSION", running);
        }
        let Some(name) = &change.config else { return Ok(()) };
        let (desired, found) = (self.desired(host)?, &host.setup);
        inputs.set("MACHINE", name);
        inputs.files.push((
            "machine.json".into(),
            json!({ "format": MACHINE_FORMAT, "config": desired }).to_string(),
        ));

        for name in blobs(change, desired) {
            inputs.expect(
                name.split('.').next().unwrap_or(name),
                &format!("{STAGED_MACHINE}/{name}"),
            );
        }
        // An edit that came after the plan has not been shown to anyone.
        for path in change.write.iter().chain(&change.remove) {
            if let Some(file) = found.files.get(path).filter(|it| !it.sha256.is_empty()) {
                inputs.expect(&file.sha256, path);
            }
        }
        let write = |path: &String| {
            let file = &desired.files[path];
            format!("{path} {} {:05o} {}", file.sha256, file.mode, file.owner)
        };
        let is_new =
            |path: &&String| found.current.as_ref().is_none_or(|it| !it.files.contains_key(*path));
        // The step stops and starts the kubelet itself, at the right moments.
        let units = |names: &BTreeSet<String>| lines(names.iter().filter(|&name| name != KUBELET));
        inputs.set("WRITES", lines(change.write.iter().map(write)));
        inputs.set("REMOVES", lines(&change.remove));
        inputs.set("ADOPTED", lines(desired.files.keys().filter(is_new)));
        inputs.set("EDITED", lines(found.edited_files()));
        inputs.set(
            "SYSCTLS",
            lines(change.sysctls.iter().map(|key| format!("{key}={}", desired.sysctls[key]))),
        );
        let installed = |name: &String| {
            format!("{name} {}", desired.packages[name].version.as_deref().unwrap_or_default())
        };
        inputs.set("WANTED", lines(change.install.iter().map(installed)));
        inputs.set("MODULES", lines(&change.modules));
        inputs.set("ENABLES", lines(&change.enable));
        inputs.set("DISABLES", lines(&change.disable));
        inputs.set("RESTARTS", units(&change.restart));
        inputs.set("RELOADS", units(&change.reload));
        let running = desired
            .units
            .iter()
            .filter(|(_, is_enabled)| **is_enabled)
            .map(|(name, _)| name.as_str());
        let vital = RUNTIME_PACKAGES
            .iter()
            .map(|(_, unit)| format!("{unit}.service"))
            .filter(|unit| host.kubelet.runtime().contains(unit.trim_end_matches(".service")));
        inputs.set("RUNNING", lines(running) + &lines(vital));
        for (name, value) in packages(host, change, desired) {
            inputs.set(name, value);
        }
        Ok(())
    }

    pub(super) async fn note_config(
        &self,
        host: &Host,
        config: &str,
        has: bool,
        cx: &Context,
    ) -> Result<()> {
        let note = async || {
            self.links
                .servers
                .any()
                .await?
                .note_config(&host.node, config, has)
                .await
                .map(Seen::Done)
        };
        cx.wait("the Node's annotations", note).await
    }
}
