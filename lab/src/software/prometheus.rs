//! Prometheus, for tests of PromQL gates.

use std::path::PathBuf;

use anyhow::Result;

use super::debian;
use crate::process::announce;
use crate::{cache, files};

pub fn prometheus_binary() -> Result<PathBuf> {
    let dir = cache::entry("prometheus", |dir| {
        announce("fetching Prometheus from Debian");
        let unpacked = dir.join("unpacked");
        debian::unpack("bookworm", &["prometheus"], &unpacked)?;
        files::rename(&unpacked.join("usr/bin/prometheus"), &dir.join("prometheus"))?;
        files::remove_tree(&unpacked)
    })?;
    Ok(dir.join("prometheus"))
}
