//! Putting checksummed binaries in each host's staging folder.

use std::collections::HashMap;

use funicular_core::{Goal, Result, Version};
use funicular_engine::Context;
use funicular_release::Artifact;
use funicular_ssh::Script;

use super::all_of;
use crate::scripts::{self, staged_path};
use crate::snapshot::{Host, Snapshot};
use crate::work::Work;
use crate::{Kubeadm, each};

/// To one host, so that one binary is checked while the next arrives.
const UPLOADS_AT_ONCE: usize = 3;

/// Stages what each host needs, and records it in the snapshot.
pub async fn stage(
    platform: &Kubeadm,
    snapshot: &mut Snapshot,
    goal: &Goal,
    cx: &Context,
) -> Result<()> {
    let work = Work::new(snapshot, goal);
    let stage_host = async |host: &Host| {
        let stage = async |(version, name)| {
            Ok((host.name.clone(), stage_one(platform, host, version, name, cx).await?))
        };
        all_of(each(UPLOADS_AT_ONCE, work.binaries(host), stage).await)
    };
    // etcd shares its disk with the staging folder, so only one member is slowed at a time.
    let (planes, workers): (Vec<_>, Vec<_>) =
        snapshot.hosts.iter().partition(|host| host.control_plane.is_some());
    let (planes, workers) = tokio::join!(
        each(1, planes, stage_host),
        each(work.workers_staged_at_once(), workers, stage_host)
    );
    let mut staged: HashMap<String, Vec<_>> = HashMap::new();
    for (host, binary) in all_of(planes.into_iter().chain(workers))?.into_iter().flatten() {
        staged.entry(host).or_default().push(binary);
    }
    for host in &mut snapshot.hosts {
        host.staged.extend(staged.remove(&host.name).unwrap_or_default());
    }
    Ok(())
}

/// Returns the binary's path on the host and its checksum.
pub async fn stage_one(
    platform: &Kubeadm,
    host: &Host,
    version: Version,
    name: &str,
    cx: &Context,
) -> Result<(String, String)> {
    let artifact = platform.mirror.artifact(version, &host.arch, name).await?;
    let path = staged_path(version, name);
    if host.staged.get(&path) != Some(&artifact.sha256) {
        cx.stop.check()?;
        cx.about(&host.name).doing(format!("staging {name} {version}")).await;
        upload(platform, host, version, name, &artifact, cx).await?;
    }
    Ok((path, artifact.sha256))
}

async fn upload(
    platform: &Kubeadm,
    host: &Host,
    version: Version,
    name: &str,
    artifact: &Artifact,
    cx: &Context,
) -> Result<()> {
    let file = platform.mirror.fetch(artifact).await?;
    let (ssh, path) = (platform.host(&host.name)?, staged_path(version, name));
    // A name of its own keeps two operators' uploads apart. What an interrupted one left is cleared.
    let make_room = r#"mkdir -p "${BINARY%/*}"; find "${BINARY%/*}" -name '*.upload.*' -mmin +10 -delete; mktemp "$BINARY.upload.XXXXXX""#;
    let upload = ssh
        .run(&Script::new("make its staging folder", &[make_room]).set("BINARY", &path))
        .await?
        .text();
    ssh.upload(&file, upload.trim(), cx.patience.limit).await?;
    let ask_version: &[&str] = match name {
        "kubeadm" => &["version", "-o", "short"],
        "kubectl" => &["version", "--client"],
        _ => &["--version"],
    };
    let accept =
        Script::new(format!("stage {name} {version}"), &[scripts::COMMON, scripts::ACCEPT_BINARY])
            .set("UPLOAD", upload.trim())
            .set("BINARY", path)
            .set("SHA256", &artifact.sha256)
            .set("VERSION", version)
            .arguments(ask_version);
    ssh.run(&accept).await.map(drop)
}
