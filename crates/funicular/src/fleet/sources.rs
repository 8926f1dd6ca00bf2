//! From flags and the fleet's file to members, each with a way to reach it.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use funicular_cluster::{Kubeconfig, Login};
use funicular_config::Config;
use funicular_config::fleet::{Entry, FleetFile};
use funicular_core::{Failure, Labels, Result, text};
use funicular_fleet::{Access, Maintenance, Member};
use funicular_policy::Windows;

use super::folders;
use crate::arguments::fleet::Members;
use crate::setup::{Setup, Way};

const SOURCES: &str = "Pass --kubeconfigs DIR, --contexts, --hub, --fleet FILE or --from DIR.";

#[derive(Default)]
struct Found {
    labels: Labels,
    windows: Option<Windows>,
    way: Way,
}

/// In order of name. An entry of the fleet's file adds to the source's member of that name, if there is one.
pub async fn members(
    setup: &Setup,
    flags: &Members,
    entries: Vec<Entry>,
    maintenance: &Maintenance,
    hub: Option<Login>,
) -> Result<Vec<(Member, Way)>> {
    let mut found = BTreeMap::new();
    for (name, member) in of_source(setup, flags, hub).await? {
        if found.insert(text::scrub(&name), member).is_some() {
            return Err(Failure::new(format!("two members are named {name}")).remedy("Rename one."));
        }
    }
    let mut files = Files::default();
    for entry in entries {
        let name = text::scrub(&entry.name);
        files
            .add(setup, entry, found.entry(name.clone()).or_default())
            .map_err(|failure| failure.about(name))?;
    }
    if found.is_empty() {
        return Err(Failure::new("no member was found").remedy(SOURCES));
    }
    let member = |(name, Found { labels, windows, way }): (String, Found)| {
        let config = way.config.as_deref().unwrap_or(setup.config());
        let by_label = || maintenance.windows_for(&labels).cloned();
        let windows = windows.or_else(by_label).unwrap_or_else(|| config.policy.windows.clone());
        let has_user = [&way.ssh_user, &setup.flags().ssh_user, &config.ssh_user]
            .iter()
            .any(|it| it.is_some());
        let access = match () {
            () if way.from.is_some() => Access::Files,
            () if way.has_inventory() || has_user => Access::Heavy,
            () => Access::Api,
        };
        (Member { name, labels, windows, access }, way)
    };
    Ok(found.into_iter().map(member).collect())
}

/// A login or a variable can give the same command other members of the same names.
pub fn origin(
    setup: &Setup,
    flags: &Members,
    file: &FleetFile,
    hub: Option<&Login>,
) -> Option<String> {
    if let Some(hub) = hub {
        return Some(format!("the hub {}", hub.server()));
    }
    let has_contexts = flags.contexts
        || file.members.iter().any(|it| it.context.is_some() && it.kubeconfig.is_none());
    let files = std::env::var("KUBECONFIG")
        .ok()
        .filter(|_| has_contexts && setup.flags().kubeconfig.is_none());
    files.map(|files| format!("KUBECONFIG={files}"))
}

async fn of_source(
    setup: &Setup,
    flags: &Members,
    hub: Option<Login>,
) -> Result<Vec<(String, Found)>> {
    let common = setup.flags();
    if !common.inventory.is_empty() {
        return Err(Failure::new("-i names the hosts of one cluster")
            .remedy("Give each member its `inventory` in the file of --fleet."));
    }
    let reached = |kubeconfig| Found {
        way: Way { kubeconfig: Some(kubeconfig), ..Way::default() },
        ..Found::default()
    };
    let saved =
        |path| Found { way: Way { from: Some(path), ..Way::default() }, ..Found::default() };
    Ok(match (&flags.kubeconfigs, flags.contexts, hub, setup.from()) {
        (None, false, None, None) if flags.fleet.is_none() => {
            return Err(Failure::new("no members are named").remedy(SOURCES));
        }
        (None, false, None, None) => Vec::new(),
        (Some(folder), false, None, None) => {
            let files = folders::kubeconfigs(folder)?.into_iter();
            files.map(|(name, path)| (name, reached(Kubeconfig::file(Some(&path), None)))).collect()
        }
        (None, true, None, None) if common.context.is_none() => {
            let contexts = Kubeconfig::contexts(common.kubeconfig.as_deref())?.into_iter();
            contexts.map(|(name, kubeconfig)| (name, reached(kubeconfig))).collect()
        }
        (None, false, Some(hub), None) => {
            let managed = Kubeconfig::managed_by(hub).await?.into_iter();
            managed
                .map(|(name, labels, kubeconfig)| (name, Found { labels, ..reached(kubeconfig) }))
                .collect()
        }
        (None, false, None, Some(folder)) => {
            folders::saved(folder)?.into_iter().map(|(name, path)| (name, saved(path))).collect()
        }
        _ => {
            return Err(Failure::new("--kubeconfigs, --contexts, --hub and --from exclude one another, and --contexts excludes --context")
                .remedy("Choose one, and select with --cluster. A fleet's file can mix members of any kind."));
        }
    })
}

/// Each is read once, however many entries name it.
#[derive(Default)]
struct Files {
    configs: HashMap<PathBuf, Rc<Config>>,
    contexts: HashMap<Option<PathBuf>, HashMap<String, Kubeconfig>>,
}

impl Files {
    fn add(
        &mut self,
        setup: &Setup,
        entry: Entry,
        Found { labels, windows, way }: &mut Found,
    ) -> Result<()> {
        labels.extend(entry.labels);
        *windows = entry.windows;
        (way.inventory, way.ssh_config, way.ssh_user) =
            (entry.inventory, entry.ssh_config, entry.ssh_user);
        way.from = entry.from.or(way.from.take());
        way.config = entry.config.map(|path| self.config(path)).transpose()?;
        way.kubeconfig = match (entry.kubeconfig, entry.context) {
            (None, None) => way.kubeconfig.take(),
            (Some(path), None) => Some(Kubeconfig::file(Some(&path), None)),
            (path, Some(context)) => Some(
                self.context(path.as_deref().or(setup.flags().kubeconfig.as_deref()), &context),
            ),
        };
        if way.kubeconfig.is_none() && way.from.is_none() && !way.has_inventory() {
            return Err(Failure::new("nothing says how to reach this member").remedy(
                "Give it a kubeconfig, a context, an inventory or `from`, or correct its name.",
            ));
        }
        Ok(())
    }

    fn config(&mut self, path: PathBuf) -> Result<Rc<Config>> {
        if let Some(known) = self.configs.get(&path) {
            return Ok(known.clone());
        }
        let config = Rc::new(Config::load(Some(&path))?);
        Ok(self.configs.entry(path).or_insert(config).clone())
    }

    /// A file that cannot be read is its members' trouble, and shows when they are checked.
    fn context(&mut self, path: Option<&Path>, context: &str) -> Kubeconfig {
        let read = || Kubeconfig::contexts(path).into_iter().flatten().collect();
        let known = self.contexts.entry(path.map(Path::to_owned)).or_insert_with(read).get(context);
        known.cloned().unwrap_or_else(|| Kubeconfig::file(path, Some(context)))
    }
}
