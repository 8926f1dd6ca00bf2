//! The two sources of programs that Debian lacks: conda-forge and the makers' own downloads.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::process::Run;
use crate::{files, machine};

pub fn has_conda() -> bool {
    machine::has_program("micromamba")
}

/// Puts `programs`, and nothing else of the `packages` that hold them, into `dir`.
pub fn from_conda(packages: &[String], programs: &[&str], dir: &Path) -> Result<()> {
    let scratch = dir.join("conda");
    let prefix = scratch.join("environment");
    Command::new("micromamba")
        .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
        .arg(&prefix)
        .args(packages)
        .env("MAMBA_ROOT_PREFIX", scratch.join("root"))
        .run()?;
    for program in programs {
        files::rename(&prefix.join("bin").join(program), &dir.join(program))?;
    }
    files::remove_tree(&scratch)
}

/// Downloads `url` and checks it against `url.sha256`.
pub fn download(url: &str, file: &Path) -> Result<()> {
    machine::install(&[("curl", "curl"), ("/usr/sbin/update-ca-certificates", "ca-certificates")])?;
    let curl = |url: &str| {
        let mut command = Command::new("curl");
        command.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", url]);
        command
    };
    let published = curl(&format!("{url}.sha256")).run()?;
    curl(url).arg("--output").arg(file).run()?;
    let actual = files::sha256(file)?;
    ensure!(
        published.split_whitespace().next() == Some(&actual),
        "{url} has checksum {actual}, but {published} was published; try again",
    );
    Ok(())
}
