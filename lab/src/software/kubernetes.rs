//! Kubernetes and CoreDNS binaries, and the mirror that offers the former.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::upstream;
use crate::machine::architecture;
use crate::process::{Run, announce};
use crate::{cache, files};

/// The programs that are installed on hosts.
pub const HOST_PROGRAMS: [&str; 3] = ["kubeadm", "kubelet", "kubectl"];

/// The programs that run from images.
pub const IMAGE_PROGRAMS: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"];

const OFFICIAL_COREDNS: &str = "1.12.1";

/// A folder of one version's programs, each with its `.sha256`.
pub fn binaries(version: &str) -> Result<PathBuf> {
    cache::entry(&format!("kubernetes-{version}"), |dir| {
        announce(&format!("fetching Kubernetes {version}"));
        let programs = [&HOST_PROGRAMS[..], &IMAGE_PROGRAMS].concat();
        if upstream::has_conda() {
            let packages =
                ["server", "node", "client"].map(|p| format!("kubernetes-{p}={version}"));
            upstream::from_conda(&packages, &programs, dir)?;
        } else {
            for program in &programs {
                let url = format!("https://dl.k8s.io/{}/{program}", release_path(version));
                upstream::download(&url, &dir.join(program))?;
            }
        }
        for program in programs.iter().map(|program| dir.join(program)) {
            fs::set_permissions(&program, Permissions::from_mode(0o755))?;
            files::write(&program.with_extension("sha256"), files::sha256(&program)?)?;
        }
        Ok(())
    })
}

pub fn kubectl_binary() -> Result<PathBuf> {
    Ok(binaries(super::DEFAULT_KUBERNETES)?.join("kubectl"))
}

pub fn coredns() -> Result<PathBuf> {
    let dir = cache::entry("coredns", |dir| {
        announce("fetching CoreDNS");
        if upstream::has_conda() {
            return upstream::from_conda(&["coredns".to_owned()], &["coredns"], dir);
        }
        let releases = "https://github.com/coredns/coredns/releases/download";
        let archive = format!("coredns_{OFFICIAL_COREDNS}_linux_{}.tgz", architecture());
        let url = format!("{releases}/v{OFFICIAL_COREDNS}/{archive}");
        upstream::download(&url, &dir.join(&archive))?;
        Command::new("tar").args(["--no-same-owner", "-xzf", &archive]).current_dir(dir).run()?;
        Ok(())
    })?;
    Ok(dir.join("coredns"))
}

/// Lays out `versions`, oldest first, as the official download site does.
pub fn create_mirror(mirror: &Path, versions: &[&str]) -> Result<()> {
    for version in versions {
        let release = mirror.join(release_path(version));
        for file in files::children(&binaries(version)?) {
            let offered = release.join(files::name(&file));
            // Checksums are copies, so that a test can spoil one without spoiling the cache.
            if file.extension().is_some() {
                files::write(&offered, files::read(&file)?)?;
            } else {
                files::hard_link(&file, &offered)?;
            }
        }
        let minor = version.rsplit_once('.').map_or(*version, |(minor, _)| minor);
        files::write(&mirror.join(format!("release/stable-{minor}.txt")), format!("v{version}"))?;
    }
    Ok(())
}

fn release_path(version: &str) -> String {
    format!("release/v{version}/bin/linux/{}", architecture())
}
