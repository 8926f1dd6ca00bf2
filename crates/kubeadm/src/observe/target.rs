//! What a goal would bring: its binaries, its manifests and its images.

use std::collections::{BTreeMap, BTreeSet};

use funicular_core::{Goal, Image, Result};
use funicular_engine::Context;
use funicular_ssh::Script;

use super::{Depth, all_of, binaries, corefile, render, trials};
use crate::snapshot::{Host, Snapshot};
use crate::work::Work;
use crate::{HOSTS_AT_ONCE, Kubeadm, each, scripts};

pub async fn target(
    platform: &Kubeadm,
    snapshot: &mut Snapshot,
    goal: &Goal,
    depth: Depth,
    cx: &Context,
) -> Result<()> {
    binaries::stage(platform, snapshot, goal, cx).await?;
    match render::target(platform, &Work::new(snapshot, goal)).await {
        Ok(target) => snapshot.target = Some(target),
        Err(failure) => {
            snapshot.trials.push(trials::of_kubeadm(&failure, goal).ok_or(failure)?);
            return Ok(());
        }
    }

    let work = &Work::new(snapshot, goal);
    let render = async |host: &Host| render::host(platform, work, host, cx).await;
    let rendered = all_of(each(HOSTS_AT_ONCE, &snapshot.hosts, render).await)?;
    for (host, rendered) in snapshot.hosts.iter_mut().zip(rendered) {
        if let Some(plane) = &mut host.control_plane {
            plane.rendered = rendered;
        }
    }

    let work = &Work::new(snapshot, goal);
    let trials = async {
        if depth == Depth::Thorough {
            trials::all(platform, work, cx).await
        } else {
            Ok(Vec::new())
        }
    };
    let (missing, corefile, trials) =
        tokio::try_join!(missing_images(platform, work), corefile::merged(platform, work), trials)?;
    snapshot.trials = trials;
    if let Some(target) = &mut snapshot.target {
        (target.missing_images, target.corefile) = (missing, corefile);
    }
    Ok(())
}

/// Only a plain "not found" counts. A registry that wants a login, or that the runtime reaches
/// through a mirror, is put to the test by the pull itself, which comes before any change.
async fn missing_images(platform: &Kubeadm, work: &Work<'_>) -> Result<BTreeSet<Image>> {
    let needed = work.images_to_pull();
    let askers: BTreeMap<&Image, &Host> = needed
        .iter()
        .flat_map(|(host, images)| images.iter().map(|&image| (image, *host)))
        .filter(|(image, host)| !work.sends(host, image))
        .collect();
    let ask = async |(image, host): (&Image, &Host)| {
        let ((Some(registry), repository), Some(tag)) = (image.location(), image.tag()) else {
            return Ok(None);
        };
        let script = Script::new(format!("ask for {image}"), &[scripts::ASK_REGISTRY])
            .set("MANIFEST", format!("{registry}/v2/{repository}/manifests/{tag}"));
        let status = platform.host(&host.name)?.run(&script).await?.text();
        Ok((status == "404").then(|| image.clone()))
    };
    Ok(all_of(each(HOSTS_AT_ONCE, askers, ask).await)?.into_iter().flatten().collect())
}
