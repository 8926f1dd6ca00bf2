//! Helm, for the charts of releases.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::upstream;
use crate::process::{Run, announce};
use crate::{cache, machine};

const VERSION: &str = "4.2.0";

pub fn helm_binary() -> Result<PathBuf> {
    let dir = cache::entry(&format!("helm-{VERSION}"), |dir| {
        announce("fetching Helm");
        if upstream::has_conda() {
            return upstream::from_conda(&[format!("kubernetes-helm={VERSION}")], &["helm"], dir);
        }
        let (system, archive) =
            (format!("linux-{}", machine::architecture()), dir.join("helm.tar.gz"));
        upstream::download(
            &format!("https://get.helm.sh/helm-v{VERSION}-{system}.tar.gz"),
            &archive,
        )?;
        let mut tar = Command::new("tar");
        tar.current_dir(dir)
            .args(["-xf", "helm.tar.gz", "--strip-components=1", &format!("{system}/helm")])
            .run()?;
        Ok(std::fs::remove_file(archive)?)
    })?;
    Ok(dir.join("helm"))
}
