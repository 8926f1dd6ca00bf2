//! One lab's folder and processes, and who is responsible for removing them.
//!
//! The owner holds a lock on the folder. If it dies the kernel frees the lock, and the next lab
//! to start removes what it left, finding the processes through the cgroups recorded there.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::process::{announce, last_lines};
use crate::{cache, cgroup, files, helper};

const OWNER: &str = "owner.lock";
/// Marks a lab that is meant to outlive its owner.
const KEPT: &str = "kept";
const CGROUPS: &str = "cgroups";

pub struct Sandbox {
    dir: PathBuf,
    /// Present when dropping this value must remove the lab.
    ownership: Option<File>,
}

impl Sandbox {
    pub fn create(name: &str) -> Result<Self> {
        let dir = dir_of(name)?;
        let _lock = lock_all()?;
        remove_abandoned()?;
        ensure!(
            !dir.exists(),
            "a lab named {name} is already up: choose another name, or run \
             `cargo xtask lab down --name {name}`",
        );
        let ownership = Some(cache::lock(&dir.join(OWNER))?);
        let sandbox = Self { dir, ownership };
        // Hosts' disks hold keys and set-user-ID programs.
        fs::set_permissions(&sandbox.dir, Permissions::from_mode(0o700))?;
        let cgroups = cgroup::place(&format!("funicular-lab-{name}-{}", process::id()))?;
        let lines: Vec<_> = cgroups.iter().map(|dir| dir.to_string_lossy()).collect();
        files::write(&sandbox.path(CGROUPS), lines.join("\n"))?;
        Ok(sandbox)
    }

    /// An existing lab, which stays up when this value is dropped.
    pub fn open(name: &str) -> Result<Self> {
        let dir = dir_of(name)?;
        ensure!(dir.exists(), "no lab named {name} is up: start one with `cargo xtask lab up`");
        Ok(Self { dir, ownership: None })
    }

    pub fn keep(&self) -> Result<()> {
        files::write(&self.path(KEPT), "")
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Starts a daemon in the cgroup `group`, out of reach of the terminal's signals.
    pub fn spawn(&self, group: &str, daemon: &Command) -> Result<()> {
        let log = self.log_path(group);
        files::write(&log, "")?;
        let log = File::options().append(true).open(log)?;
        let mut child = Command::new("setsid")
            .arg(helper::executable()?)
            .args([OsStr::new("enter"), self.dir.as_os_str(), OsStr::new(group)])
            .arg(daemon.get_program())
            .args(daemon.get_args())
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {group}"))?;
        thread::spawn(move || child.wait());
        Ok(())
    }

    /// The last words of the daemon in `group`.
    pub fn log(&self, group: &str) -> String {
        let log = files::read(&self.log_path(group)).unwrap_or_default();
        format!("the log of {group} ends:\n{}", last_lines(&log))
    }

    /// A process in `group`, if one is alive.
    pub fn member(&self, group: &str) -> Option<i32> {
        self.members(group).first().copied()
    }

    /// The processes directly in `group`.
    pub fn members(&self, group: &str) -> Vec<i32> {
        cgroups(&self.dir).first().map(|dir| cgroup::members(&dir.join(group))).unwrap_or_default()
    }

    /// Kills everything in and below `group`.
    pub fn kill(&self, group: &str) -> Result<()> {
        cgroup::destroy(&cgroups(&self.dir).iter().map(|dir| dir.join(group)).collect::<Vec<_>>())
    }

    fn log_path(&self, group: &str) -> PathBuf {
        self.path(&format!("logs/{}.log", group.replace('/', "-")))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if self.ownership.is_some()
            && !self.path(KEPT).exists()
            && let Err(error) = lock_all().and_then(|_lock| destroy(&self.dir))
        {
            announce(&format!("cannot remove {}: {error:#}", self.dir.display()));
        }
    }
}

/// Removes the named lab if it is up, and any whose owner has died.
pub fn remove(name: &str) -> Result<()> {
    let _lock = lock_all()?;
    destroy_unless_in_use(&dir_of(name)?)?;
    remove_abandoned()
}

pub fn remove_all() -> Result<()> {
    let _lock = lock_all()?;
    files::children(&labs_dir()).iter().try_for_each(|dir| destroy_unless_in_use(dir))
}

fn remove_abandoned() -> Result<()> {
    for dir in files::children(&labs_dir()) {
        if !dir.join(KEPT).exists() && !cache::is_locked(&dir.join(OWNER)) {
            announce(&format!("removing the abandoned lab {}", files::name(&dir)));
            destroy(&dir)?;
        }
    }
    Ok(())
}

fn destroy_unless_in_use(dir: &Path) -> Result<()> {
    let name = files::name(dir);
    ensure!(!cache::is_locked(&dir.join(OWNER)), "a running program owns the lab {name}: stop it");
    destroy(dir)
}

/// Every mount and interface of a lab lives in its namespaces, and goes with its processes.
fn destroy(dir: &Path) -> Result<()> {
    cgroup::destroy(&cgroups(dir))?;
    files::remove_tree(dir)
}

/// A record torn by a crash could name a parent cgroup, so only the lab's own names count.
fn cgroups(dir: &Path) -> Vec<PathBuf> {
    let record = files::read(&dir.join(CGROUPS)).unwrap_or_default();
    let dirs = record.lines().map(PathBuf::from);
    dirs.filter(|dir| files::name(dir).starts_with("funicular-lab-")).collect()
}

fn labs_dir() -> PathBuf {
    cache::cache_dir().join("running-labs")
}

fn lock_all() -> Result<File> {
    cache::lock(&labs_dir().with_extension("lock"))
}

fn dir_of(name: &str) -> Result<PathBuf> {
    ensure!(
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)),
        "`{name}` cannot name a lab: use letters, digits, `-` and `_`",
    );
    Ok(labs_dir().join(name))
}
