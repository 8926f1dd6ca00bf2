//! The hosts' root filesystem, and single packages from any Debian suite.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, announce};
use crate::{cache, files};

/// Fixed, whatever the machine runs: later versions of systemd give up cgroup v1.
pub const HOST_SUITE: &str = "bookworm";

const HOST_PACKAGES: &str = "busybox-static,ca-certificates,conntrack,containerd,\
    containernetworking-plugins,curl,dbus,docker-registry,ethtool,haproxy,iproute2,iptables,kmod,\
    mount,openssh-server,procps,runc,socat,sudo,systemd,systemd-sysv,util-linux";

/// The read-only layer beneath every host. It also supplies haproxy and the registry.
pub fn root_filesystem() -> Result<PathBuf> {
    let dir = cache::entry("debian", |dir| {
        announce("installing Debian for the hosts");
        let root = dir.join("root");
        // In a mount namespace of its own, a killed installation leaves no mounts behind.
        Command::new("unshare")
            .args(["--mount", "mmdebstrap", "--mode=root", "--variant=apt"])
            .arg(format!("--include={HOST_PACKAGES}"))
            .arg(HOST_SUITE)
            .arg(&root)
            .arg(mirror()?)
            .run()?;
        // sshd refuses a locked account; `*` matches no password without locking it.
        Command::new("chroot")
            .arg(&root)
            .args(["/usr/sbin/useradd", "--create-home", "--shell=/bin/bash", "-p*", "ops"])
            .run()?;
        Ok(())
    })?;
    Ok(dir.join("root"))
}

/// The words that run one of the root filesystem's programs outside it, with its own libraries.
pub fn program(path: &str) -> Result<[PathBuf; 4]> {
    let root = root_filesystem()?;
    let libraries = root.join(library_dir());
    let loader = files::children(&libraries)
        .into_iter()
        .find(|file| files::name(file).starts_with("ld-linux"))
        .context("the hosts' root filesystem has no loader; run `cargo xtask lab clean`")?;
    Ok([loader, "--library-path".into(), libraries, root.join(path)])
}

pub fn library_dir() -> String {
    format!("usr/lib/{}-linux-gnu", env::consts::ARCH)
}

/// Unpacks a suite's `packages` into `dir`, needing no root and leaving the machine's apt alone.
pub fn unpack(suite: &str, packages: &[&str], dir: &Path) -> Result<()> {
    let state = dir.join("apt");
    files::create_dir(&state.join("lists/partial"))?;
    files::write(&state.join("status"), "")?;
    let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
    let source = format!("deb [signed-by={keyring}] {} {suite} main\n", mirror()?);
    files::write(&state.join("sources.list"), source)?;
    let apt = || {
        let mut command = Command::new("apt-get");
        for (option, name) in [
            ("Etc::SourceList", "sources.list"),
            ("Etc::SourceParts", "none"),
            ("State::Lists", "lists"),
            ("State::Status", "status"),
            ("Cache", ""),
        ] {
            command.arg(format!("-oDir::{option}={}", state.join(name).display()));
        }
        command.arg("-oAcquire::Languages=none").current_dir(&state);
        command
    };
    apt().args(["update", "--error-on=any"]).run()?;
    apt().arg("download").args(packages).run()?;
    for file in files::children(&state) {
        if file.extension().is_some_and(|extension| extension == "deb") {
            Command::new("dpkg-deb").arg("--extract").arg(file).arg(dir).run()?;
        }
    }
    files::remove_tree(&state)
}

/// The Debian mirror that this machine's apt uses.
fn mirror() -> Result<String> {
    let sources = Command::new("apt-get")
        .args(["indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"])
        .run()?;
    let release = files::read(Path::new("/etc/os-release"))?;
    let codename = release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    choose_mirror(&sources, codename.unwrap_or("stable"))
        .map(str::to_owned)
        .context("apt has no Debian mirror: add one to /etc/apt/sources.list")
}

/// Third parties name their suites after Debian's too, but seldom have its `-updates` suite.
fn choose_mirror<'a>(sources: &'a str, codename: &str) -> Option<&'a str> {
    let with_suite =
        |suite: &str| sources.lines().find_map(|line| line.strip_prefix(suite)?.strip_prefix(' '));
    [&format!("{codename}-updates"), codename, "stable", "sid"].into_iter().find_map(with_suite)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mirror_is_not_a_security_or_third_party_source() {
        let sources = "trixie http://vendor.test/debian/\n\
                       trixie-security http://mirror.test/security/\n\
                       trixie http://mirror.test/main/\n\
                       trixie-updates http://mirror.test/main/";
        assert_eq!(choose_mirror(sources, "trixie"), Some("http://mirror.test/main/"));
        assert_eq!(choose_mirror(sources, "bookworm"), None);
    }
}
