//! One file of machine configuration, and the merging of several.
//!
//! Names reach a host's shell as words of a line, so none may hold a space or start like an option.

use std::collections::{BTreeMap, HashMap};

use funicular_core::machine::{Effect, File, MachineConfig, Package};
use funicular_core::text;
use serde::Deserialize;

use super::effects::{self, KUBERNETES_PACKAGES, MODULES, SYSCTLS, UNITS};
use crate::Blob;
use crate::archive::parts::Part;
use crate::definition::or_empty;

const UNIT_KINDS: [&str; 9] =
    ["service", "socket", "timer", "path", "mount", "automount", "swap", "target", "slice"];

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Fragment {
    #[serde(default, deserialize_with = "or_empty")]
    files: Vec<FileKeys>,
    #[serde(default, deserialize_with = "or_empty")]
    units: Vec<UnitKeys>,
    #[serde(default, deserialize_with = "or_empty")]
    sysctls: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_empty")]
    kernel_modules: Vec<String>,
    #[serde(default, deserialize_with = "or_empty")]
    packages: Vec<PackageKeys>,
    os_updates: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct FileKeys {
    path: String,
    content: Option<String>,
    source: Option<String>,
    mode: Option<String>,
    owner: Option<String>,
    on_change: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct UnitKeys {
    name: String,
    content: Option<String>,
    #[serde(default, deserialize_with = "or_empty")]
    drop_ins: BTreeMap<String, String>,
    enabled: Option<bool>,
    on_change: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct PackageKeys {
    name: String,
    version: Option<String>,
    source: Option<String>,
    #[serde(default)]
    absent: bool,
    on_change: Option<String>,
}

/// A later fragment's entry replaces an earlier one's of the same name.
#[derive(Default)]
pub struct Merged {
    config: MachineConfig,
    blobs: HashMap<String, Blob>,
}

/// Finds a file of `machine-config/files/`.
type Source<'s, 'a> = &'s dyn Fn(&str) -> Option<&'a Part>;

fn is_word(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.len() <= 200
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn unit_name(text: &str) -> Result<String, String> {
    require(is_word(text, "._-@:"), || format!("{text:?} is not a unit's name"))?;
    let has_kind = text.rsplit_once('.').is_some_and(|(_, kind)| UNIT_KINDS.contains(&kind));
    Ok(if has_kind { text.to_owned() } else { format!("{text}.service") })
}

/// `own` is the unit that a bare `reload` or `restart` means.
fn effect(written: Option<&String>, own: Option<&str>, usual: Effect) -> Result<Effect, String> {
    let Some(written) = written else { return Ok(usual) };
    let words: Vec<_> = written.split_whitespace().collect();
    Ok(match (&words[..], own) {
        (["nothing" | "none"], _) => Effect::Nothing,
        (["reboot"], _) => Effect::Reboot,
        (&["reload", unit], _) | (["reload"], Some(unit)) => Effect::Reload(unit_name(unit)?),
        (&["restart", unit], _) | (["restart"], Some(unit)) => Effect::Restart(unit_name(unit)?),
        _ => return Err("`onChange` must be nothing, reload UNIT, restart UNIT or reboot".into()),
    })
}

impl Merged {
    /// Returns what is wrong with the fragment.
    pub fn add(&mut self, fragment: &Fragment, source: Source) -> Vec<String> {
        let mut faults = Vec::new();
        let mut note = |name: &str, added: Result<(), String>| {
            faults.extend(added.err().map(|why| format!("{}: {why}", text::shorten(name, 200))))
        };
        for file in &fragment.files {
            note(&file.path, self.add_file(file, source));
        }
        for unit in &fragment.units {
            note(&unit.name, self.add_unit(unit));
        }
        for package in &fragment.packages {
            note(&package.name, self.add_package(package, source));
        }
        for (key, value) in &fragment.sysctls {
            let value = value.split_whitespace().collect::<Vec<_>>().join(" ");
            let is_fit = is_word(key, "._-/")
                && !key.contains("..")
                && !value.is_empty()
                && !value.contains(char::is_control);
            note(key, require(is_fit, || "it is not a sysctl with a value".into()));
            self.config.sysctls.insert(key.clone(), value);
        }
        for module in &fragment.kernel_modules {
            note(module, require(is_word(module, "_-"), || "it is not a module's name".into()));
            self.config.modules.insert(module.replace('-', "_"));
        }
        self.config.os_updates = fragment.os_updates.clone().or(self.config.os_updates.take());
        faults
    }

    fn put(&mut self, path: String, part: Part, mode: u32, owner: String, on_change: Effect) {
        self.config
            .files
            .insert(path, File { sha256: part.sha256.clone(), mode, owner, on_change });
        self.blobs.insert(part.sha256, part.blob);
    }

    fn put_text(&mut self, path: String, text: &str, on_change: Effect) {
        self.put(path, Part::of(text.into()), 0o644, "root:root".into(), on_change);
    }

    fn add_file(&mut self, keys: &FileKeys, source: Source) -> Result<(), String> {
        let FileKeys { path, .. } = keys;
        let is_part = |part: &str| {
            !["", ".", ".."].contains(&part)
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-@+:,~".contains(c))
        };
        require(path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_part)), || {
            "a path must be absolute, and of letters, digits and ._-@+:,~ alone".into()
        })?;
        effects::objection(path)
            .map_or(Ok(()), |why| Err(format!("a release may not write it, because {why}")))?;
        let part = match (&keys.content, &keys.source) {
            (Some(content), None) => Part::of(content.clone().into()),
            (None, Some(name)) => source(name)
                .ok_or_else(|| format!("there is no machine-config/files/{name}"))?
                .clone(),
            _ => return Err("it needs one of `content` and `source`".into()),
        };
        let mode =
            u32::from_str_radix(keys.mode.as_deref().unwrap_or("644").trim_start_matches("0o"), 8);
        let mode = mode
            .ok()
            .filter(|&mode| mode <= 0o7777)
            .ok_or("its `mode` must be octal, such as \"0644\"")?;
        let owner = keys.owner.as_deref().unwrap_or("root:root");
        require(
            owner
                .split_once(':')
                .is_some_and(|(user, group)| is_word(user, "._-") && is_word(group, "._-")),
            || "its `owner` must be USER:GROUP".into(),
        )?;
        let on_change = effect(keys.on_change.as_ref(), None, effects::of_file(path))?;
        self.put(path.clone(), part, mode, owner.to_owned(), on_change);
        Ok(())
    }

    fn add_unit(&mut self, keys: &UnitKeys) -> Result<(), String> {
        let name = unit_name(&keys.name)?;
        let path = format!("{UNITS}{name}");
        effects::objection(&path)
            .map_or(Ok(()), |why| Err(format!("a release may not change it, because {why}")))?;
        let on_change = effect(keys.on_change.as_ref(), Some(&name), effects::of_unit(&name))?;
        for (file, content) in &keys.drop_ins {
            require(is_word(file, "._-") && file.strip_suffix(".conf").is_some(), || {
                format!("its drop-in {file:?} must be named NAME.conf")
            })?;
            self.put_text(format!("{path}.d/{file}"), content, on_change.clone());
        }
        if let Some(content) = &keys.content {
            self.put_text(path, content, on_change);
        }
        let is_installable = keys.content.as_ref().is_some_and(|it| it.contains("[Install]"))
            && !name.contains("@.");
        match keys.enabled.or(is_installable.then_some(true)) {
            Some(false) if effects::must_run(&name) => {
                return Err("a node cannot do without it".into());
            }
            Some(is_enabled) => drop(self.config.units.insert(name, is_enabled)),
            None => {}
        }
        Ok(())
    }

    fn add_package(&mut self, keys: &PackageKeys, source: Source) -> Result<(), String> {
        let PackageKeys { name, version, absent, .. } = keys;
        // To apt, a last dash means "remove".
        require(is_word(name, "._-+") && !name.ends_with('-'), || {
            "it is not a package's name".into()
        })?;
        require(!KUBERNETES_PACKAGES.contains(&name.as_str()), || {
            "it moves with the release's `kubernetes`".into()
        })?;
        require(version.as_deref().is_none_or(|it| is_word(it, "._-+:~^")), || {
            "its `version` must be exactly one".into()
        })?;
        require(!absent || (version.is_none() && keys.source.is_none()), || {
            "one that is `absent` has no version or source".into()
        })?;
        let mut file = None;
        if let Some(path) = &keys.source {
            let part =
                source(path).ok_or_else(|| format!("there is no machine-config/files/{path}"))?;
            let ending = path.rsplit('.').next().filter(|it| ["deb", "rpm"].contains(it));
            file = Some(format!(
                "{}.{}",
                part.sha256,
                ending.ok_or("its `source` must end in .deb or .rpm")?
            ));
            self.blobs.insert(part.sha256.clone(), part.blob.clone());
        }
        // A package's own scripts restart a runtime, whatever the fragment says.
        let usual = effects::of_package(name);
        let asked = effect(keys.on_change.as_ref(), None, usual.clone())?;
        let on_change = if matches!(usual, Effect::Restart(_)) && asked != Effect::Reboot {
            usual
        } else {
            asked
        };
        self.config.packages.insert(
            name.clone(),
            Package { is_present: !absent, version: version.clone(), file, on_change },
        );
        Ok(())
    }

    /// With the bytes of its files, by checksum.
    pub fn finish(mut self, pool: &str) -> (MachineConfig, HashMap<String, Blob>) {
        let sysctls =
            text::lines(self.config.sysctls.iter().map(|(key, value)| format!("{key} = {value}")));
        let modules = text::lines(&self.config.modules);
        for (path, text) in [(SYSCTLS, sysctls), (MODULES, modules)]
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
        {
            self.put_text(path.into(), &text, Effect::Nothing);
        }
        let hash = text::sha256(serde_json::json!(self.config).to_string().as_bytes());
        self.config.name = format!("rendered-{pool}-{}", &hash[..12]);
        (self.config, self.blobs)
    }
}
