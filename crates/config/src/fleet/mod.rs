//! A fleet's file: its members, their maintenance windows, and how a rollout is to go.

mod cgu;
mod rollout;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use funicular_core::{Labels, Result, Selector, text};
use funicular_files::mistake::{Mistake, yaml};
use funicular_files::read_text;
use funicular_fleet::{Maintenance, Policy};
use funicular_policy::Windows;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::cgu::Cgu;
use self::rollout::RolloutKeys;
use crate::shape::{At, OneOrMany, items};
use crate::values::{Folder, Parsed, Text, Time};
use crate::windows::WindowKeys;
use crate::{LARGEST_FILE, embedded};

const FORMAT: i64 = 1;

#[derive(Default)]
pub struct FleetFile {
    pub members: Vec<Entry>,
    pub maintenance: Maintenance,
    pub policy: Policy,
}

#[derive(Default)]
pub struct Entry {
    pub name: String,
    pub labels: Labels,
    pub windows: Option<Windows>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub inventory: Vec<PathBuf>,
    pub ssh_config: Option<PathBuf>,
    pub ssh_user: Option<String>,
    pub from: Option<PathBuf>,
    pub config: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct FileKeys {
    format: Option<At<i64>>,
    members: Option<Vec<At<MemberKeys>>>,
    maintenance: Option<Vec<MaintenanceKeys>>,
    rollout: Option<RolloutKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct MemberKeys {
    name: Text,
    labels: Option<BTreeMap<String, Option<String>>>,
    windows: Option<Vec<WindowKeys>>,
    kubeconfig: Option<PathBuf>,
    context: Option<Text>,
    inventory: Option<OneOrMany<PathBuf>>,
    ssh_config: Option<PathBuf>,
    ssh_user: Option<Text>,
    from: Option<PathBuf>,
    config: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MaintenanceKeys {
    selector: Option<Parsed<Selector>>,
    windows: Vec<WindowKeys>,
}

impl FleetFile {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path, LARGEST_FILE)?, path)
    }

    /// Errors name `path`, and relative paths start from its folder.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let help = if text.contains(cgu::KIND) {
            "A ClusterGroupUpgrade goes with --policy"
        } else {
            "It has members, maintenance and rollout; the manual's page on fleets describes each"
        };
        let folder = Folder(path.parent().unwrap_or(Path::new("")));
        let file = yaml::<FileKeys>(text).and_then(|keys| keys.into_file(folder));
        file.map_err(|mistake| mistake.in_file(path, help))
    }

    /// From a custom resource's `spec`: the keys of the `rollout` section, and `maintenance`.
    pub fn embedded(rollout: &Value, maintenance: &Value) -> Result<Self> {
        let policy = embedded::read("spec", rollout, RolloutKeys::into_policy)?;
        let rest = json!({ "maintenance": maintenance });
        Ok(Self { policy, ..embedded::read("spec", &rest, FileKeys::into_file)? })
    }
}

/// A custom resource's `spec.windows`.
pub fn embedded_windows(list: &Value) -> Result<Windows> {
    embedded::read("spec.windows", list, |keys, _| Ok(windows(keys)))
}

impl FileKeys {
    fn into_file(self, folder: Folder) -> Result<FleetFile, Mistake> {
        if let Some(At { line, value }) = self.format.filter(|it| it.value != FORMAT) {
            return Err(Mistake {
                line,
                message: format!("format {value} is not known; {FORMAT} is"),
            });
        }
        let (mut members, mut names) = (Vec::new(), HashSet::new());
        for At { line, value } in self.members.into_iter().flatten() {
            let entry = value.into_entry(folder);
            let is_live = entry.kubeconfig.is_some()
                || entry.context.is_some()
                || !entry.inventory.is_empty();
            let fault = match () {
                () if !names.insert(entry.name.clone()) => "another member has the same name",
                () if entry.from.is_some() && is_live => {
                    "it has both `from` and a way to the cluster itself"
                }
                () => {
                    members.push(entry);
                    continue;
                }
            };
            return Err(Mistake {
                line,
                message: format!("member {}: {fault}", text::shorten(&entry.name, 80)),
            });
        }
        let maintenance = self.maintenance.into_iter().flatten();
        let maintenance = maintenance
            .map(|it| (it.selector.map(|it| it.0).unwrap_or_default(), windows(it.windows)));
        Ok(FleetFile {
            members,
            maintenance: Maintenance(maintenance.collect()),
            policy: self.rollout.unwrap_or_default().into_policy(folder)?,
        })
    }
}

impl MemberKeys {
    fn into_entry(self, folder: Folder) -> Entry {
        let resolve = |path: PathBuf| folder.resolve(&path);
        let labels = self.labels.into_iter().flatten();
        Entry {
            name: self.name.0,
            labels: labels.map(|(key, value)| (key, value.unwrap_or_default())).collect(),
            windows: self.windows.map(windows),
            kubeconfig: self.kubeconfig.map(resolve),
            context: self.context.map(|it| it.0),
            inventory: items(self.inventory).into_iter().map(resolve).collect(),
            ssh_config: self.ssh_config.map(resolve),
            ssh_user: self.ssh_user.map(|it| it.0),
            from: self.from.map(resolve),
            config: self.config.map(resolve),
        }
    }
}

fn windows(keys: Vec<WindowKeys>) -> Windows {
    keys.into_iter().map(WindowKeys::into_window).collect()
}

/// For flags, which read as their keys do. It is at least `LEAST` seconds.
pub fn time<const LEAST: u64>(text: &str) -> Result<Duration, String> {
    Time::<LEAST>::try_from(text.to_owned()).map(|time| time.0)
}
