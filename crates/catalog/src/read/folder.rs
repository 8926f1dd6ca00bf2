//! Bundles as their authors keep them: a folder each, with `manifests` and `metadata`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use funicular_core::fields::{annotation, items, some_word, word, words};
use funicular_core::{Failure, Result};
use serde_json::Value;

use super::{Builder, declarative, stream};
use crate::{Bundle, Contents, Entry};

const ANNOTATIONS: &str = "metadata/annotations.yaml";
const KEY: &str = "operators.operatorframework.io.bundle";

/// By package.
#[derive(Default)]
pub struct Bundles(BTreeMap<String, Vec<Found>>);

struct Found {
    place: String,
    home: Arc<Path>,
    bundle: Bundle,
    entry: Entry,
    channels: Vec<String>,
    default_channel: Option<String>,
}

pub fn is_bundle(folder: &Path) -> bool {
    folder.join(ANNOTATIONS).is_file()
}

fn objects(name: &str, path: &Path) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    stream::each(name, path, |document| document.parse().map(|it| objects.extend(it)))?;
    Ok(objects)
}

/// Of the bundle in `folder`, which errors call `name`.
pub fn manifests(name: &str, folder: &Path) -> Result<Contents> {
    let list = std::fs::read_dir(folder.join("manifests"))
        .and_then(|list| list.map(|it| Ok(it?.path())).collect());
    let files: BTreeSet<_> = list.map_err(|error| {
        Failure::cannot(format!("read {name}/manifests"), &error)
            .remedy("Name a bundle of the format registry+v1.")
    })?;
    let mut all = Vec::new();
    for file in files.iter().filter(|file| stream::is_listed(file)) {
        let shown = format!("{name}/manifests/{}", file.file_name().unwrap_or_default().display());
        all.extend(objects(&shown, file)?);
    }
    Contents::new(name, all)
}

impl Bundles {
    pub fn add(&mut self, place: &str, folder: &Path) -> Result<()> {
        let bad = |why: String| {
            Failure::new(format!("{place}: {why}"))
                .remedy("Correct the bundle, or list it in a .indexignore.")
        };
        let metadata = |file: &str| {
            let path = folder.join(file);
            let found = if path.exists() {
                objects(&format!("{place}/{file}"), &path)?
            } else {
                Vec::new()
            };
            Result::<_>::Ok(found.into_iter().next().unwrap_or_default())
        };
        let annotations = metadata(ANNOTATIONS)?;
        let said = |key: &str| some_word(&annotations["annotations"][format!("{KEY}.{key}.v1")]);
        let package =
            said("package").ok_or_else(|| bad(format!("{ANNOTATIONS} names no package")))?;
        let bad = |why| bad(format!("package {package}: {why}"));

        let mut properties = declarative::properties(place, folder, "metadata/properties.yaml")?;
        for dependency in items(&metadata("metadata/dependencies.yaml")?["dependencies"]) {
            let kind = word(&dependency["type"]);
            let kind = if kind == "olm.constraint" { kind } else { format!("{kind}.required") };
            properties.push(crate::Property { kind, value: dependency["value"].clone() });
        }
        let csv = manifests(place, folder)?.csv;
        let bundle = Bundle::of_csv(&csv, &package, properties).map_err(bad)?;
        let range = some_word(annotation(&csv, "olm.skipRange")).map(|it| it.parse());
        let entry = Entry {
            name: bundle.name.clone(),
            replaces: some_word(&csv["spec"]["replaces"]),
            skips: words(&csv["spec"]["skips"]),
            skip_range: range
                .transpose()
                .map_err(|why| bad(format!("its olm.skipRange: {why}")))?,
        };
        let channels =
            said("channels").ok_or_else(|| bad(format!("{ANNOTATIONS} names no channel")))?;
        let channels = channels.split(',').map(|it| it.trim().to_owned()).collect();
        let (place, home, default_channel) =
            (place.to_owned(), folder.into(), said("channel.default"));
        self.0.entry(package).or_default().push(Found {
            place,
            home,
            bundle,
            entry,
            channels,
            default_channel,
        });
        Ok(())
    }

    /// Where a file-based catalog describes a package, its edges stand, and these only add manifests.
    pub fn into_builder(self, builder: &mut Builder) {
        for (package, mut found) in self.0 {
            found.sort_by(|one, other| one.bundle.version.cmp(&other.bundle.version));
            if !builder.has(&package) {
                describe(&package, &found, builder);
            }
            for it in found {
                builder.house(&package, &it.bundle.name, it.home);
            }
        }
    }
}

/// `found` is in order of version.
fn describe(package: &str, found: &[Found], builder: &mut Builder) {
    let Some(newest) = found.last() else { return };
    let default = found
        .iter()
        .rev()
        .find_map(|it| it.default_channel.as_ref())
        .unwrap_or(&newest.channels[0]);
    builder.package(&newest.place, package, default);
    for channel in found.iter().flat_map(|it| &it.channels).collect::<BTreeSet<_>>() {
        let mut entries: Vec<Entry> = Vec::new();
        for it in found.iter().filter(|it| it.channels.contains(channel)) {
            // A publisher who names no predecessor upgrades in order of version.
            let replaces =
                it.entry.replaces.clone().or_else(|| entries.last().map(|it| it.name.clone()));
            entries.push(Entry { replaces, ..it.entry.clone() });
        }
        builder.channel(&newest.place, package, channel, entries);
    }
    for it in found {
        builder.bundle(&it.place, it.bundle.clone(), None);
    }
}
