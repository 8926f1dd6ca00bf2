//! Creates and joins the lab's cgroups. The library chooses their place and removes them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Result, read, write};

pub fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// The lab's own cgroup in each hierarchy.
pub fn of_lab(lab: &Path) -> Result<Vec<PathBuf>> {
    Ok(read(&lab.join("cgroups"))?.lines().map(PathBuf::from).collect())
}

/// Moves this process to `group`, a path below the lab's cgroup, in every hierarchy.
pub fn join(lab: &Path, group: &str) -> Result {
    for mut dir in of_lab(lab)? {
        create(&dir)?;
        for name in group.split('/') {
            dir.push(name);
            create(&dir)?;
        }
        write(dir.join("cgroup.procs"), "0")?;
    }
    Ok(())
}

/// Safe to repeat, because hosts boot at once and share their ancestors.
fn create(dir: &Path) -> Result {
    let parent = dir.parent().ok_or("a cgroup needs a parent")?;
    if is_v2() {
        delegate_controllers(parent)?;
    }
    fs::create_dir_all(dir).map_err(|e| format!("cannot create {}: {e}", dir.display()))?;
    if !is_v2() && dir.join("cpuset.cpus").exists() {
        // A new v1 cpuset is empty, and admits no process until it is filled.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            write(dir.join(file), &read(&parent.join(file))?)?;
        }
    }
    Ok(())
}

/// In v2 a cgroup has only the controllers that its parent hands down, and a parent that hands
/// any down may hold no process. So the lab's processes live in leaves only.
fn delegate_controllers(parent: &Path) -> Result {
    const NEEDED: [&str; 3] = ["cpu", "memory", "pids"];
    for controller in read(&parent.join("cgroup.controllers"))?.split_whitespace() {
        let result = write(parent.join("cgroup.subtree_control"), &format!("+{controller}"));
        if let Err(error) = result
            && NEEDED.contains(&controller)
        {
            let advice = "in a container, first move its processes out of its root cgroup";
            return Err(format!("cannot delegate {controller}: {error}; {advice}").into());
        }
    }
    Ok(())
}
