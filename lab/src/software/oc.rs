//! OpenShift's client, as a second reader of what funicular writes.

use std::path::PathBuf;

use anyhow::Result;

use super::upstream;
use crate::cache;
use crate::process::announce;

/// `None` on a machine without micromamba.
pub fn oc_binary() -> Result<Option<PathBuf>> {
    if !upstream::has_conda() {
        return Ok(None);
    }
    let dir = cache::entry("oc", |dir| {
        announce("fetching oc from conda-forge");
        upstream::from_conda(&["openshift-cli".into()], &["oc"], dir)
    })?;
    Ok(Some(dir.join("oc")))
}
