//! The folder that keeps downloads, images and saved clusters between runs.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::{files, machine};

/// Raise this when a change alters what is cached: the packages, an image, a host's files or the
/// way a cluster is built. Everything is then made again.
const RECIPE: u32 = 2;

/// Another checkout may still use another recipe, so one goes only when it has lain idle.
const IDLE_RECIPE_LIFETIME: Duration = Duration::from_hours(24);

/// Where the lab keeps everything: `FUNICULAR_LAB_DIR`, else `/var/cache/funicular-lab` for root
/// and `~/.cache/funicular-lab` for others.
pub fn cache_dir() -> PathBuf {
    if let Some(dir) = env::var_os("FUNICULAR_LAB_DIR").and_then(|d| std::path::absolute(d).ok()) {
        return dir;
    }
    match env::home_dir() {
        Some(home) if !machine::is_root() => home.join(".cache/funicular-lab"),
        _ => PathBuf::from("/var/cache/funicular-lab"),
    }
}

/// Where an entry is, or would be.
pub(crate) fn path(name: &str) -> PathBuf {
    cache_dir().join(format!("recipe-{RECIPE}")).join(name)
}

/// The folder `name`, which `build` fills if it is not cached yet.
pub(crate) fn entry(name: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let dir = path(name);
    if !dir.exists() {
        let _lock = lock(&dir.with_added_extension("lock"))?;
        build_if_missing(&dir, build)?;
    }
    Ok(dir)
}

/// A folder gets its name only once it is complete, so a killed build is never taken for a good
/// one. The caller holds the folder's lock.
pub(crate) fn build_if_missing(dir: &Path, build: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if dir.exists() {
        return Ok(());
    }
    let partial = dir.with_added_extension("partial");
    files::remove_tree(&partial)?;
    files::create_dir(&partial)?;
    build(&partial)?;
    files::rename(&partial, dir)
}

/// Waits for an exclusive lock, which lasts until the file is dropped or its process dies.
pub(crate) fn lock(path: &Path) -> Result<File> {
    files::write(path, "").context("set FUNICULAR_LAB_DIR to a folder that you can write")?;
    let file = File::open(path)?;
    file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}

/// Whether a live process holds the lock.
pub(crate) fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock().is_err())
}

pub(crate) fn prune_other_recipes() -> Result<()> {
    files::write(&path("last-used"), "")?;
    for dir in files::children(&cache_dir()) {
        let used = files::age(&dir.join("last-used")).min(files::age(&dir));
        if files::name(&dir).starts_with("recipe-") && used > IDLE_RECIPE_LIFETIME {
            files::remove_tree(&dir)?;
        }
    }
    Ok(())
}

/// Removes only what the lab made, since `FUNICULAR_LAB_DIR` may hold other things.
pub(crate) fn clear() -> Result<()> {
    let dirs = files::children(&cache_dir());
    dirs.iter()
        .filter(|dir| files::name(dir).starts_with("recipe-"))
        .try_for_each(|dir| files::remove_tree(dir))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_half_written_entry_is_built_again_from_nothing() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("tool-1.2");
        let failed = build_if_missing(&dir, |partial| {
            files::write(&partial.join("torn"), "")?;
            anyhow::bail!("the download broke off")
        });
        assert!(failed.is_err() && !dir.exists());

        build_if_missing(&dir, |partial| files::write(&partial.join("whole"), "")).unwrap();
        build_if_missing(&dir, |_| unreachable!("the entry is cached")).unwrap();
        assert_eq!(files::children(&dir), [dir.join("whole")]);
    }
}
