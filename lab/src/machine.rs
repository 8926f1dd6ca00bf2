//! What the lab needs of the machine it runs on.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::process::{Run, announce};
use crate::{cache, files};

/// The programs that a lab calls, each with its Debian package.
const LAB_TOOLS: &[(&str, &str)] = &[
    ("ip", "iproute2"),
    ("mkfs.ext4", "e2fsprogs"),
    ("mmdebstrap", "mmdebstrap"),
    ("mount", "mount"),
    ("nsenter", "util-linux"),
    ("ssh", "openssh-client"),
];

/// Why this machine cannot run the API tier, if it cannot.
pub fn api_tier_obstacle() -> Option<&'static str> {
    if !cfg!(target_os = "linux") {
        Some("it needs Linux")
    } else if !has_program("apt-get") {
        Some("it needs Debian's apt-get")
    } else {
        None
    }
}

/// Why this machine cannot run a lab, if it cannot.
pub fn lab_obstacle() -> Option<&'static str> {
    let can_unshare = || Command::new("unshare").args(["--mount", "--net", "true"]).run().is_ok();
    api_tier_obstacle().or_else(|| {
        if !is_root() {
            Some("it needs root")
        } else if !can_unshare() {
            Some("it needs to create namespaces, which an unprivileged container forbids")
        } else {
            None
        }
    })
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub(crate) fn has_program(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|dir| dir.join(name).is_file())
}

/// The architecture, as Debian and Kubernetes both spell it.
pub(crate) fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Makes the machine ready for a lab, or says why it cannot be.
pub(crate) fn prepare() -> Result<()> {
    if let Some(obstacle) = lab_obstacle() {
        bail!("the lab cannot run here: {obstacle}");
    }
    install(LAB_TOOLS)?;
    // Hosts may not load modules, and Services between pods of one host need this one.
    if !Path::new("/proc/sys/net/bridge").exists() {
        install(&[("modprobe", "kmod")])?;
        Command::new("modprobe").arg("br_netfilter").run()?;
    }
    // All hosts draw on root's allowance, and the default of 128 runs out at a handful.
    let instances = Path::new("/proc/sys/fs/inotify/max_user_instances");
    if files::read(instances)?.trim().parse::<u32>()? < 1024 {
        announce("raising fs.inotify.max_user_instances to 1024");
        files::write(instances, "1024")?;
    }
    Ok(())
}

/// Installs the package of each `(program, package)` whose program is missing.
pub(crate) fn install(tools: &[(&str, &str)]) -> Result<()> {
    let _lock = cache::lock(&cache::path("apt.lock"))?;
    let missing = tools.iter().filter(|(program, _)| !has_program(program));
    let packages: Vec<_> = missing.map(|(_, package)| *package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    announce(&format!("installing {}", packages.join(", ")));
    // One broken third-party source fails the update; the install tells whether that matters.
    Command::new("apt-get").arg("update").run().ok();
    Command::new("apt-get")
        .args(["install", "--yes", "--no-install-recommends", "-oDPkg::Lock::Timeout=120"])
        .args(&packages)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .run()
        .with_context(|| format!("install {} as root, then try again", packages.join(" ")))?;
    Ok(())
}
