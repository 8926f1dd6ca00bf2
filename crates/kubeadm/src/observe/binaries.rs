//! Putting checksummed binaries in each host's staging folder.

use std::collections::{BTreeMap, HashMap};

use funicular_core::{Goal, Result, Version};
use funicular_engine::Context;
use funicular_release::Artifact;
use funicular_ssh::Script;

use super::all_of;
use crate::scripts::{self, staged_etcd, staged_path};
use crate::snapshot::{Host, Snapshot};
use crate::work::Work;
use crate::{Kubeadm, each};

/// To one host, so that one binary is checked while the next arrives.
const UPLOADS_AT_ONCE: usize = 3;

/// A binary's path on its host, and its checksum.
type Staged = (String, String);

/// Stages what each host needs, and records it in the snapshot.
pub async fn stage(
    platform: &Kubeadm,
    snapshot: &mut Snapshot,
    goal: &Goal,
    cx: &Context,
) -> Result<()> {
    let work = Work::new(snapshot, goal);
    let is_node = |host: &Host| snapshot.etcd_hosts.iter().all(|other| other.name != host.name);
    let stage_host = async |host: &Host| {
        let (packaged, plain): (Vec<_>, Vec<_>) = work
            .binaries(host)
            .into_iter()
            .filter(|_| is_node(host))
            .partition(|(_, name)| host.package(name).is_some());
        let stage = async |(version, name): (Version, &str)| {
            from_mirror(platform, host, version, name, cx).await
        };
        let mut staged = all_of(each(UPLOADS_AT_ONCE, plain, stage).await)?;
        let mut by_version: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (version, name) in packaged {
            by_version.entry(version).or_default().push(name);
        }
        for (version, names) in by_version {
            staged.extend(
                from_packages(platform, host, version, &names, goal.goes_back(), cx).await?,
            );
        }
        for version in work.service_route(host) {
            staged.extend(etcd(platform, host, version, cx).await?);
        }
        Ok((host.name.clone(), staged))
    };
    // etcd shares its disk with the staging folder, so only one member is slowed at a time.
    let (planes, workers): (Vec<_>, Vec<_>) =
        snapshot.all_hosts().partition(|host| host.control_plane.is_some() || host.etcd.is_some());
    let (planes, workers) = tokio::join!(
        each(1, planes, stage_host),
        each(work.workers_staged_at_once(), workers, stage_host)
    );
    let mut staged: HashMap<_, _> =
        all_of(planes.into_iter().chain(workers))?.into_iter().collect();
    for host in snapshot.hosts.iter_mut().chain(&mut snapshot.etcd_hosts) {
        host.staged.extend(staged.remove(&host.name).unwrap_or_default());
    }
    Ok(())
}

/// Returns the binary's path on the host.
pub async fn stage_one(
    platform: &Kubeadm,
    host: &Host,
    version: Version,
    name: &str,
    cx: &Context,
) -> Result<String> {
    if host.package(name).is_some() {
        from_packages(platform, host, version, &[name], false, cx).await?;
    } else {
        from_mirror(platform, host, version, name, cx).await?;
    }
    Ok(staged_path(version, name))
}

async fn from_mirror(
    platform: &Kubeadm,
    host: &Host,
    version: Version,
    name: &str,
    cx: &Context,
) -> Result<Staged> {
    let artifact = platform.mirror.artifact(version, &host.arch, name).await?;
    let path = staged_path(version, name);
    if host.staged.get(&path) != Some(&artifact.sha256) {
        announce(host, name, version, cx).await?;
        let accept =
            r#"trap 'rm -f "$UPLOAD"' EXIT; accept "$UPLOAD" "$BINARY" "$SHA256" "v$VERSION""#;
        let script = Script::new(
            format!("stage {name} {version}"),
            &[scripts::COMMON, scripts::ACCEPT, accept],
        );
        upload(platform, host, &artifact, &path, script.set("VERSION", version), cx).await?;
    }
    Ok((path, artifact.sha256))
}

/// Returns only what was not staged before.
async fn from_packages(
    platform: &Kubeadm,
    host: &Host,
    version: Version,
    names: &[&str],
    goes_back: bool,
    cx: &Context,
) -> Result<Vec<Staged>> {
    let is_staged = names.iter().all(|name| host.staged.contains_key(&staged_path(version, name)));
    let Some(package) = host.packages().next().filter(|_| !is_staged) else {
        return Ok(Vec::new());
    };
    announce(host, "the packages of", version, cx).await?;
    let parts = [scripts::COMMON, scripts::ACCEPT, scripts::PACKAGES, scripts::STAGE_PACKAGES];
    let script = Script::new(format!("fetch the packages of {version}"), &parts)
        .set("PACKAGE_MANAGER", &package.manager)
        .set("PACKAGE_VERSION", version)
        .set("PACKAGE_DIR", staged_path(version, "packages"))
        .set("GOES_BACK", goes_back)
        .set("WILL_INSTALL", if names == ["kubeadm"] { "" } else { "yes" })
        .arguments(names)
        .timeout(cx.patience.limit);
    let output = platform.host(&host.name)?.run(&script).await.map_err(|failure| {
        failure.or_remedy(format!("Make sure that the host's repository has {version}, under v{} if it has a folder for each minor.", version.minor))
    })?;
    Ok(listed(&output.text()))
}

/// Returns only what was not staged before.
async fn etcd(
    platform: &Kubeadm,
    host: &Host,
    version: Version,
    cx: &Context,
) -> Result<Vec<Staged>> {
    let path = staged_etcd(version, "etcd");
    if host.staged.contains_key(&path) {
        return Ok(Vec::new());
    }
    let archive = platform.mirror.etcd_archive(version, &host.arch).await?;
    announce(host, "etcd", version, cx).await?;
    let script = Script::new(
        format!("stage etcd {version}"),
        &[scripts::COMMON, scripts::ACCEPT, scripts::STAGE_ETCD],
    );
    Ok(listed(&upload(platform, host, &archive, &path, script.set("VERSION", version), cx).await?))
}

fn listed(output: &str) -> Vec<Staged> {
    let lines = output.lines().filter_map(|line| line.split_once(' '));
    lines.map(|(sha256, path)| (path.to_owned(), sha256.to_owned())).collect()
}

async fn announce(host: &Host, what: &str, version: Version, cx: &Context) -> Result<()> {
    cx.stop.check()?;
    cx.about(&host.name).doing(format!("staging {what} {version}")).await;
    Ok(())
}

/// Puts the artifact beside `path`, and returns what `accept` prints of it.
async fn upload(
    platform: &Kubeadm,
    host: &Host,
    artifact: &Artifact,
    path: &str,
    accept: Script,
    cx: &Context,
) -> Result<String> {
    let (file, ssh) = (platform.mirror.fetch(artifact).await?, platform.host(&host.name)?);
    // A name of its own keeps two operators' uploads apart. What an interrupted one left is cleared.
    let make_room = r#"mkdir -p "${BINARY%/*}"; find "${BINARY%/*}" -name '*.upload.*' -mmin +10 -delete; mktemp "$BINARY.upload.XXXXXX""#;
    let upload = ssh
        .run(&Script::new("make its staging folder", &[make_room]).set("BINARY", path))
        .await?
        .text();
    ssh.upload(file.reader(), upload.trim(), cx.patience.limit).await?;
    let accept =
        accept.set("UPLOAD", upload.trim()).set("BINARY", path).set("SHA256", &artifact.sha256);
    Ok(ssh.run(&accept).await?.text())
}
