//! A lab's cgroups, which hold all its processes and so are the way to end them.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::files;

const MOUNT: &str = "/sys/fs/cgroup";

/// The kind of cgroups that a machine, and so every lab host on it, uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupVersion {
    V1,
    V2,
}

impl CgroupVersion {
    /// This machine's. A hybrid set-up counts as v1, where its controllers are.
    pub fn detect() -> Self {
        if Path::new(MOUNT).join("cgroup.controllers").exists() { Self::V2 } else { Self::V1 }
    }
}

impl fmt::Display for CgroupVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V1 => "cgroup v1",
            Self::V2 => "cgroup v2",
        })
    }
}

/// Where a new cgroup called `name` belongs in each hierarchy.
pub(crate) fn place(name: &str) -> Result<Vec<PathBuf>> {
    let parents = match CgroupVersion::detect() {
        // Below the caller's, so that its limits and accounting still apply.
        CgroupVersion::V1 => v1_memberships(&files::read(Path::new("/proc/self/cgroup"))?),
        // The caller's cgroup holds processes, so in v2 it cannot hand controllers down.
        CgroupVersion::V2 => vec![PathBuf::from(MOUNT)],
    };
    let mounted = parents.iter().filter(|parent| parent.join("cgroup.procs").exists());
    let dirs: Vec<_> = mounted.map(|parent| parent.join(name)).collect();
    ensure!(!dirs.is_empty(), "the lab needs cgroups mounted at {MOUNT}");
    Ok(dirs)
}

fn v1_memberships(proc_cgroup: &str) -> Vec<PathBuf> {
    let parse = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let hierarchy = match controllers {
            "" => "unified",
            "name=systemd" => "systemd",
            other if other.starts_with("name=") => return None,
            other => other,
        };
        Some(Path::new(MOUNT).join(hierarchy).join(path))
    };
    proc_cgroup.lines().filter_map(parse).collect()
}

/// Kills every process in and below `dirs`, and removes them.
pub(crate) fn destroy(dirs: &[PathBuf]) -> Result<()> {
    // Not `wait_for`: cleaning up must go on after an interrupt.
    let deadline = Instant::now() + Duration::from_mins(1);
    loop {
        for dir in dirs {
            kill_and_remove(dir);
        }
        let Some(survivor) = dirs.iter().find(|dir| dir.exists()) else { return Ok(()) };
        ensure!(
            Instant::now() < deadline,
            "processes in {} outlive SIGKILL; look for a stuck disk",
            survivor.display(),
        );
        thread::sleep(Duration::from_millis(50));
    }
}

/// One sweep. Failures are races with exiting processes, and the next sweep settles them.
fn kill_and_remove(dir: &Path) {
    for pid in members(dir).into_iter().filter_map(Pid::from_raw) {
        kill_process(pid, Signal::KILL).ok();
    }
    // runc freezes containers briefly, and in v1 a frozen process cannot die.
    let freezer = dir.join("freezer.state");
    if freezer.exists() {
        fs::write(freezer, "THAWED").ok();
    }
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            kill_and_remove(&entry.path());
        }
    }
    fs::remove_dir(dir).ok();
}

/// The processes directly in a cgroup.
pub(crate) fn members(dir: &Path) -> Vec<i32> {
    let list = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|pid| pid.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v1_hierarchies_are_found_under_their_mount_names() {
        let found = v1_memberships("3:name=other:/\n2:name=systemd:/a\n1:cpu,cpuacct:/b/c\n0::/\n");
        let expected = ["systemd/a", "cpu,cpuacct/b/c", "unified"];
        assert_eq!(found, expected.map(|path| Path::new(MOUNT).join(path)));
    }
}
