//! File operations that create missing folders and name their path when they fail.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::process::Run;

pub fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), create_dir)
}

pub fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    create_parent(path)?;
    fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    fs::rename(from, to).with_context(|| format!("cannot move {}", from.display()))
}

pub fn hard_link(original: &Path, link: &Path) -> Result<()> {
    create_parent(link)?;
    fs::hard_link(original, link).with_context(|| format!("cannot link {}", original.display()))
}

pub fn symlink(target: &str, link: &Path) -> Result<()> {
    create_parent(link)?;
    std::os::unix::fs::symlink(target, link)
        .with_context(|| format!("cannot create {}", link.display()))
}

/// Removes a folder, if it exists.
pub fn remove_tree(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Merges a copy of `from` into `to`, keeping owners, device nodes and overlay attributes.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    cp(&["--sparse=always"], from, to)
}

/// Like [`copy_tree`] with hard links, for files that nobody writes in place.
pub fn link_tree(from: &Path, to: &Path) -> Result<()> {
    cp(&["--link", "--force"], from, to)
}

fn cp(mode: &[&str], from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    Command::new("cp")
        .args(["--archive", "--no-target-directory"])
        .args(mode)
        .args([from, to])
        .run()?;
    Ok(())
}

/// A folder's entries in order; none if it cannot be read.
pub fn children(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The time since a file was written; forever, if it never was.
pub fn age(path: &Path) -> Duration {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified.map_or(Duration::MAX, |time| time.elapsed().unwrap_or_default())
}

pub fn sha256(path: &Path) -> Result<String> {
    let mut file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 20];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex(&hasher.finalize())),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// A short name that changes when `text` does.
pub fn fingerprint(text: &str) -> String {
    hex(&Sha256::digest(text)[..4])
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
