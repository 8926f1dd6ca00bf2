//! What each host has of its machine configuration: the last that it was given, and the goal's.

use std::collections::{BTreeMap, BTreeSet};

use funicular_core::machine::MachineConfig;
use funicular_core::{Failure, Goal, Result};
use funicular_release::machine::{Found, FoundFile, FoundUnit};
use funicular_ssh::Script;

use super::all_of;
use super::facts::Facts;
use crate::edits::lines;
use crate::snapshot::{Host, Snapshot};
use crate::{HOSTS_AT_ONCE, Kubeadm, each, scripts};

pub const MACHINE_FORMAT: u64 = 1;
/// Of a file that is shown as a diff, as `machine.sh` has it.
const LARGEST_SHOWN: u64 = 64 << 10;

/// Reads `current.json`.
pub fn record(text: &str) -> Result<Option<MachineConfig>> {
    if text.is_empty() {
        return Ok(None);
    }
    let mut record: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    let config = (record["format"] == MACHINE_FORMAT)
        .then(|| serde_json::from_value(record["config"].take()).ok());
    config.flatten().map(Some).ok_or_else(|| {
        Failure::new(format!("{}/machine/current.json is damaged, or of a newer format", scripts::ROOT))
            .remedy("Use the funicular that wrote it. If it is removed, the host counts as never configured.")
    })
}

/// A host that has none, and is to get none, is not asked.
pub async fn machines(
    platform: &Kubeadm,
    snapshot: &mut Snapshot,
    goal: Option<&Goal>,
) -> Result<()> {
    let look = async |host: &mut Host| {
        let desired =
            goal.and_then(|goal| goal.contents()?.machine(host.pool_name(&goal.rollout.pools)));
        let reboot = goal.and_then(|goal| goal.reboot.as_ref());
        let configs: Vec<_> =
            desired.into_iter().chain(&host.setup.current).filter(|it| !it.is_empty()).collect();
        if configs.is_empty() && reboot.is_none() {
            return Ok(());
        }
        let ssh = platform.host(&host.name)?;
        let script = script(&configs, &[]).set(
            "ASKS_FOR_REBOOT",
            if reboot.is_some_and(|it| it.if_required) { "yes" } else { "" },
        );
        let mut found = Found {
            current: host.setup.current.clone(),
            ..read(&Facts::parse(&ssh.run(&script).await?.text()))
        };
        if let Some(desired) = desired {
            add_diffs(platform, ssh, &mut found, desired).await?;
        }
        host.setup = found;
        Ok(())
    };
    all_of(each(HOSTS_AT_ONCE, &mut snapshot.hosts, look).await).map(drop)
}

fn script(configs: &[&MachineConfig], shown: &[&str]) -> Script {
    let words = |names: for<'a> fn(&'a MachineConfig) -> Vec<&'a String>| {
        let names: BTreeSet<_> =
            configs.iter().flat_map(|config| names(config)).map(String::as_str).collect();
        Vec::from_iter(names).join(" ")
    };
    Script::new(
        "read its machine configuration",
        &[scripts::COMMON, scripts::SYSTEM, scripts::MACHINE],
    )
    .set("PATHS", words(|it| it.files.keys().collect()))
    .set("UNITS", words(|it| it.units.keys().collect()))
    .set("SYSCTLS", words(|it| it.sysctls.keys().collect()))
    .set("MODULES", words(|it| it.modules.iter().collect()))
    .set("PACKAGES", words(|it| it.packages.keys().collect()))
    .set("SHOWN", shown.join(" "))
    .set("ASKS_FOR_REBOOT", "")
}

fn read(facts: &Facts) -> Found {
    let file = |(path, line): (&str, &str)| {
        let [sum, mode, user, uid, group, gid] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let file = FoundFile {
            sha256: if funicular_core::text::is_sha256(sum) { sum.into() } else { String::new() },
            mode: u32::from_str_radix(mode, 8).ok()?,
            user: [user, uid].map(Into::into),
            group: [group, gid].map(Into::into),
            is_folder: sum == "folder",
            diff: Vec::new(),
        };
        Some((path.to_owned(), file))
    };
    let one_line = |(key, value): (&str, &str)| {
        (key.to_owned(), value.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    Found {
        current: None,
        files: facts.under("file/").filter_map(file).collect(),
        units: facts
            .under("unit/")
            .filter_map(|(name, shown)| Some((name.to_owned(), unit(shown)?)))
            .collect(),
        sysctls: facts.under("sysctl/").map(one_line).collect(),
        modules: facts.all("module").map(str::to_owned).collect(),
        packages: facts
            .under("package/")
            .map(one_line)
            .filter(|(_, version)| !version.is_empty())
            .collect(),
        package_manager: Some(facts.get("package-manager").to_owned()).filter(|it| !it.is_empty()),
        needs_reboot: Some(facts.get("needs-reboot"))
            .filter(|it| !it.is_empty())
            .map(|it| it == "yes"),
        last_reboot: facts.get("last-reboot").to_owned(),
    }
}

fn unit(shown: &str) -> Option<FoundUnit> {
    let properties: BTreeMap<_, _> =
        shown.lines().filter_map(|line| line.split_once('=')).collect();
    let of = |name| properties.get(name).copied().unwrap_or_default();
    let was_passed_over = of("ConditionResult") == "no" && of("ConditionTimestampMonotonic") != "0";
    (of("LoadState") != "not-found").then(|| FoundUnit {
        is_enabled: match of("UnitFileState") {
            "enabled" => Some(true),
            "disabled" | "masked" | "enabled-runtime" => Some(false),
            _ => None,
        },
        is_active: ["active", "reloading"].contains(&of("ActiveState")),
        has_done_its_job: was_passed_over || (of("Type"), of("Result")) == ("oneshot", "success"),
    })
}

/// For the files whose present content is not of our writing. One that not every user of the host
/// may read never leaves it.
async fn add_diffs(
    platform: &Kubeadm,
    ssh: &funicular_ssh::Host,
    found: &mut Found,
    desired: &MachineConfig,
) -> Result<()> {
    let mut wanted = BTreeMap::new();
    for (path, file) in &desired.files {
        let ours = found.current.as_ref().and_then(|it| it.files.get(path)).map(|it| &it.sha256);
        let is_foreign = |it: &FoundFile| {
            ![Some(&file.sha256), ours, Some(&String::new())].contains(&Some(&it.sha256))
        };
        if file.is_public()
            && found.files.get(path).is_some_and(|it| is_foreign(it) && it.mode & 0o004 != 0)
        {
            let blob = platform.payload()?.file(&file.sha256)?;
            let text =
                (blob.size() <= LARGEST_SHOWN).then(|| String::from_utf8(blob.to_vec().ok()?).ok());
            wanted.extend(text.flatten().map(|text| (path.as_str(), text)));
        }
    }
    if wanted.is_empty() {
        return Ok(());
    }
    let output = ssh.run(&script(&[], &wanted.keys().copied().collect::<Vec<_>>())).await?.text();
    for (path, content) in Facts::parse(&output).under("content/") {
        if let Some((file, wanted)) = found.files.get_mut(path).zip(wanted.get(path)) {
            file.diff = lines::diff(content, wanted);
        }
    }
    Ok(())
}
