//! etcd, in as many versions as Debian's suites hold.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::debian;
use crate::process::{Run, announce};
use crate::{cache, files};

/// Its etcd is [`super::DEFAULT_ETCD`].
const DEFAULT_SUITE: &str = "trixie";

/// Oldest first.
const SUITES: [&str; 3] = ["bookworm", DEFAULT_SUITE, "sid"];

/// The etcd 3.5.16 server, for tests that start their own.
pub fn etcd_binary() -> Result<PathBuf> {
    Ok(from_suite(DEFAULT_SUITE)?.join("bin/etcd"))
}

/// The client that goes with [`etcd_binary`].
pub fn etcdctl_binary() -> Result<PathBuf> {
    Ok(from_suite(DEFAULT_SUITE)?.join("bin/etcdctl"))
}

/// The tags of the registry's etcd images, oldest first.
pub fn etcd_tags() -> Result<Vec<String>> {
    let tags = SUITES.iter().map(|suite| files::read(&from_suite(suite)?.join("tag")));
    let mut tags = tags.collect::<Result<Vec<_>>>()?;
    tags.dedup();
    Ok(tags)
}

/// The newest tag of etcd 3.5 in the registry.
pub fn newest_etcd() -> Result<String> {
    etcd_tags()?.into_iter().rfind(|tag| tag.starts_with("3.5.")).context("the lab has no etcd 3.5")
}

/// The folder of the programs that go into the image `tag`.
pub(crate) fn directory(tag: &str) -> Result<PathBuf> {
    for suite in SUITES {
        let dir = from_suite(suite)?;
        if files::read(&dir.join("tag"))? == tag {
            return Ok(dir.join("bin"));
        }
    }
    anyhow::bail!("the lab has no etcd {tag}: choose one of {}", etcd_tags()?.join(", "))
}

fn from_suite(suite: &str) -> Result<PathBuf> {
    cache::entry(&format!("etcd-{suite}"), |dir| {
        announce(&format!("fetching etcd from Debian {suite}"));
        let unpacked = dir.join("unpacked");
        debian::unpack(suite, &["etcd-server", "etcd-client"], &unpacked)?;
        files::rename(&unpacked.join("usr/bin"), &dir.join("bin"))?;
        files::remove_tree(&unpacked)?;
        let report = Command::new(dir.join("bin/etcd")).arg("--version").run()?;
        let version = report.lines().find_map(|line| line.strip_prefix("etcd Version: "));
        files::write(&dir.join("tag"), format!("{}-0", version.context("etcd has no version")?))
    })
}
