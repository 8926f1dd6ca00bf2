//! Saved clusters: the disks of a healthy cluster whose power was cut.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::access::CREDENTIALS;
use crate::balancer::Balancer;
use crate::lab::Lab;
use crate::process::{Run, announce, in_parallel};
use crate::spec::Spec;
use crate::{cache, disk, files, kubeadm};

/// Certificates age while a state lies in the cache, and tests expect a young cluster.
const LIFETIME: Duration = Duration::from_hours(3 * 24);
/// More than the tests have specs. With fewer, each state is gone just before it is needed again.
const MOST_STATES: usize = 24;

/// Nearly all of a disk is images, which containerd never writes in place. Hosts share them with
/// the saved state through hard links, which is what makes restoring quick.
const IMAGE_DIRS: [&str; 2] = [
    "containerd/io.containerd.content.v1.content/blobs",
    "containerd/io.containerd.snapshotter.v1.overlayfs/snapshots",
];

/// Gives the lab's stopped hosts the disks of its spec, building that cluster first if need be.
pub fn restore(lab: &Lab) -> Result<()> {
    let state = cache::path("states").join(name(&lab.spec));
    prune()?;
    let _lock = cache::lock(&state.with_added_extension("lock"))?;
    cache::build_if_missing(&state, |dir| {
        announce(&format!("building a {} cluster, to be saved for next time", lab.spec.shape));
        kubeadm::build(lab)?;
        save(lab, dir)
    })?;
    files::copy_tree(&state.join(CREDENTIALS), &lab.sandbox.path(CREDENTIALS))?;
    in_parallel(lab.hosts(), |host| {
        let saved = state.join(host.name());
        files::link_tree(&saved.join("images"), &host.disk())?;
        files::copy_tree(&saved.join("rest"), &host.disk())?;
        let limit = lab.spec.disk_limits.get(host.name());
        limit.map_or(Ok(()), |mebibytes| disk::limit(&host.disk(), *mebibytes))
    })?;
    Ok(())
}

fn name(spec: &Spec) -> String {
    let settings = files::fingerprint(&spec.kubelet_settings.join("\n"));
    // haproxy runs outside the hosts, so its two kinds leave the same disks.
    let balancer = if spec.balancer == Balancer::MovingAddress { "_keepalived" } else { "" };
    format!("{}_{}_{}_{settings}{balancer}", spec.shape, spec.kubernetes, spec.etcd)
}

fn save(lab: &Lab, state: &Path) -> Result<()> {
    // All at once: a host that outlived the others would record their failure.
    lab.sandbox.kill("hosts")?;
    in_parallel(lab.hosts(), |host| {
        let (disk, saved) = (host.disk(), state.join(host.name()));
        files::remove_tree(&disk.join("work"))?;
        for journal in files::children(&disk.join("upper/var/log/journal")) {
            files::remove_tree(&journal)?;
        }
        for dir in IMAGE_DIRS {
            files::rename(&disk.join(dir), &saved.join("images").join(dir))?;
        }
        // Copying turns the space that etcd reserves for its log into holes.
        files::copy_tree(&disk, &saved.join("rest"))?;
        files::remove_tree(&disk)
    })?;
    share_large_files(state)?;
    files::rename(&lab.sandbox.path(CREDENTIALS), &state.join(CREDENTIALS))
}

/// Keeps one copy of each large image file, however many hosts and states have it.
fn share_large_files(state: &Path) -> Result<()> {
    let _lock = cache::lock(&cache::path("shared.lock"))?;
    let images = files::children(state).into_iter().map(|host| host.join("images"));
    let large = Command::new("find").args(images).args(["-type", "f", "-size", "+1M"]).run()?;
    for file in large.lines().map(Path::new) {
        let shared = cache::path("shared").join(files::sha256(file)?);
        if shared.exists() {
            fs::remove_file(file)?;
            files::hard_link(&shared, file)?;
        } else {
            files::hard_link(file, &shared)?;
        }
    }
    Ok(())
}

/// Removes states that are too old or too many, and the shared files that only they had.
fn prune() -> Result<()> {
    cache::prune_other_recipes()?;
    let mut states = files::children(&cache::path("states"));
    states.retain(|path| path.is_dir());
    states.sort_by_cached_key(|state| files::age(state));
    for (rank, state) in states.iter().enumerate() {
        let finished = state.with_file_name(files::name(state).trim_end_matches(".partial"));
        let lock = finished.with_added_extension("lock");
        if (rank >= MOST_STATES || files::age(state) > LIFETIME) && !cache::is_locked(&lock) {
            let _lock = cache::lock(&lock)?;
            // Renamed first, so that a half-removed state is never restored.
            let doomed = finished.with_added_extension("partial");
            if state.exists() && *state != doomed {
                files::remove_tree(&doomed)?;
                files::rename(state, &doomed)?;
            }
            files::remove_tree(&doomed)?;
        }
    }
    let _lock = cache::lock(&cache::path("shared.lock"))?;
    for file in files::children(&cache::path("shared")) {
        if fs::metadata(&file)?.nlink() == 1 {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}
