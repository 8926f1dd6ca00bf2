//! What those who look after the cluster's operators need to know of an upgrade.

use funicular_cluster::{Api, Hosting, Reach, minor_by_minor};
use funicular_core::{Goal, Result, Version};
use futures::future::LocalBoxFuture;

use crate::action::{Action, NewManifest};
use crate::manifest::Component;
use crate::{Kubeadm, Snapshot};

/// Only after a first look at the cluster, which finds its API servers.
impl Reach for Kubeadm {
    fn reach(&self) -> LocalBoxFuture<'_, Result<Api>> {
        let links = self.links.borrow().clone();
        Box::pin(async move { links.servers.any().await.cloned() })
    }
}

impl Hosting for Kubeadm {
    fn hops_ahead(snapshot: &Snapshot, goal: &Goal) -> Vec<(Version, Version)> {
        let present =
            snapshot.api_server_versions().max().filter(|_| goal.scope.covers_control_plane());
        present.map(|it| minor_by_minor(it, goal.version())).unwrap_or_default()
    }

    fn brings(action: &Action) -> Option<Version> {
        action.new_manifest(Component::ApiServer).and_then(NewManifest::version)
    }
}
