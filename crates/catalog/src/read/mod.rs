//! From files to a catalog. One document is in memory at a time, and no manifest is kept.

mod builder;
mod declarative;
mod folder;
mod stream;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use funicular_core::{Failure, Result};

pub use builder::Builder;
pub use folder::manifests;
pub use stream::objects;

use crate::{Catalog, Contents};

/// Reads a file or a folder of a file-based catalog, of bundles' own folders, or of both. Errors
/// call `path` by `name`.
pub fn catalog(name: &str, path: &Path) -> Result<Catalog> {
    let (mut builder, mut bundles) = (Builder::default(), folder::Bundles::default());
    for found in find(path)? {
        let below = found.strip_prefix(path).ok().filter(|it| !it.as_os_str().is_empty());
        let shown = below.map_or_else(
            || name.to_owned(),
            |it| format!("{}/{}", name.trim_end_matches('/'), it.display()),
        );
        if found.is_dir() {
            bundles.add(&shown, &found)?;
        } else {
            declarative::read(&shown, &Arc::from(found), &mut builder)?;
        }
    }
    bundles.into_builder(&mut builder);
    let catalog = builder.finish(name);
    if catalog.packages.is_empty() {
        return Err(Failure::new(format!("{name} holds no operator packages"))
            .remedy("Name a file-based catalog in YAML or JSON, or a folder of bundles with their manifests and metadata."));
    }
    Ok(catalog)
}

impl Catalog {
    /// A bundle's manifests, if the catalog has them all.
    pub fn contents(&self, package: &str, bundle: &str) -> Result<Option<Contents>> {
        let Some(home) = self.packages.get(package).and_then(|it| it.homes.get(bundle)) else {
            return Ok(None);
        };
        if home.is_dir() {
            return manifests(&home.display().to_string(), home).map(Some);
        }
        let contents = Contents::new(bundle, declarative::embedded(home, package, bundle)?)?;
        Ok(Some(contents).filter(|it| !it.lacks_a_crd()))
    }
}

/// The files of catalogs and the folders of bundles, in order of name.
fn find(top: &Path) -> Result<Vec<PathBuf>> {
    let mut walk = ignore::WalkBuilder::new(top);
    walk.standard_filters(false)
        .hidden(true)
        .follow_links(true)
        .add_custom_ignore_filename(".indexignore");
    walk.sort_by_file_name(Ord::cmp)
        .filter_entry(|it| !it.path().parent().is_some_and(folder::is_bundle));
    let mut found = Vec::new();
    for entry in walk.build() {
        let path = entry
            .map_err(|error| {
                let cause =
                    error.io_error().map_or_else(|| error.to_string(), |it| it.kind().to_string());
                Failure::new(format!("cannot read the catalog {}: {cause}", top.display()))
                    .remedy("Check the path and its permissions.")
            })?
            .into_path();
        if if path.is_dir() {
            folder::is_bundle(&path)
        } else {
            path == top || stream::is_listed(&path)
        } {
            found.push(path);
        }
    }
    Ok(found)
}
