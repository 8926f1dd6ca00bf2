//! One look at a cluster, live or saved.

use std::path::Path;

use funicular_cluster::{Api, Examination, Objects, Source};
use funicular_core::{Goal, Result, Version};
use funicular_engine::Platform;
use funicular_together::ReleasedSnapshot;

use crate::arguments::Asked;
use crate::offline::{self, Offline, Seen, Staged};
use crate::openshift;
use crate::operators::Origin;
use crate::release::{self, Cargo};
use crate::setup::Setup;

/// With where to learn of its operators.
pub async fn look(setup: &Setup, asked: &Asked, cargo: &Cargo) -> Result<(Seen, Origin)> {
    let channel = openshift::channel(setup, asked);
    setup.accepted(&asked.accept)?;
    if let Some(path) = setup.from() {
        let (mut seen, origin) = saved(setup, path).await?;
        match (&mut seen, asked.to) {
            (Seen::OpenShift { snapshot }, Some(target)) => {
                openshift::updates(setup, asked).complete(snapshot, target, channel, false).await?;
            }
            (Seen::OpenShift { .. }, None) => openshift::refuse_a_release(asked)?,
            _ => openshift::refuse_its_flags(asked)?,
        }
        return Ok((seen, origin));
    }
    if let Some(cluster) = openshift::detect(setup, asked).await? {
        let snapshot = cluster.look(asked.to, channel).await?.into();
        return Ok((Seen::OpenShift { snapshot }, Origin::Live(Box::new(cluster))));
    }
    openshift::refuse_its_flags(asked)?;
    if !setup.has_hosts() {
        let login = setup.login().await?;
        let servers = [("the API server".to_owned(), login.api())];
        let api = &servers[0].1;
        let mut seen =
            examine(setup, Source::Live(api), &servers, Some(api.version().await?)).await?;
        if let Seen::Api { version, addons, .. } = &mut seen {
            **addons = release::glance(setup, &login, *version).await;
        }
        return Ok((seen, Origin::Live(Box::new(login))));
    }
    let (cluster, goal) =
        (setup.kubeadm_with(cargo, &[].into()).await?, setup.goal(asked, cargo).await?);
    let progress = setup.progress();
    let snapshot =
        cargo.on(setup, &cluster).observe(goal.as_ref(), &setup.context(&progress)).await;
    progress.clear();
    let staged = goal.map(|Goal { release, scope, via, .. }| Staged { release, scope, via });
    let ReleasedSnapshot { cluster: snapshot, addons } = snapshot?;
    Ok((
        Seen::Kubeadm { staged, snapshot: snapshot.into(), addons: addons.into() },
        Origin::Live(Box::new(cluster)),
    ))
}

pub async fn saved(setup: &Setup, path: &Path) -> Result<(Seen, Origin)> {
    let path = path.to_owned();
    Ok(match funicular_engine::apart(move || offline::read(&path)).await? {
        Offline::Snapshot(seen, operators) => (seen, Origin::Saved(operators)),
        Offline::OpenShift(capture) => {
            let snapshot = Box::pin(capture.snapshot()).await?.into();
            (Seen::OpenShift { snapshot }, Origin::Files(capture.documents))
        }
        Offline::Objects(documents) => {
            (examine(setup, Source::Files(&documents), &[], None).await?, Origin::Files(documents))
        }
    })
}

async fn examine(
    setup: &Setup,
    source: Source<'_>,
    servers: &[(String, Api)],
    version: Option<Version>,
) -> Result<Seen> {
    let (minor, knowledge) = (version.map(|version| version.minor), setup.knowledge());
    let examination =
        Examination { source, servers, version: minor, knowledge, may_see_little: true };
    let objects = Objects::examine(&examination).await?;
    Ok(Seen::Api {
        version: version.or_else(|| objects.apparent_version()),
        objects: objects.into(),
        addons: Box::default(),
    })
}
