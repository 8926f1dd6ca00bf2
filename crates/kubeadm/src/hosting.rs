//! What those who look after the cluster's operators and add-ons need to know of an upgrade.

use funicular_cluster::{Api, Hosting, Layer, Reach, minor_by_minor};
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

    fn reach_each(&self) -> LocalBoxFuture<'_, Result<Vec<(String, Api)>>> {
        Box::pin(std::future::ready(Ok(self.links.borrow().servers.all().to_vec())))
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

    fn layer(action: &Action) -> Option<Layer> {
        if action.visits_node() || matches!(action, Action::Soak(_) | Action::AwaitAddon { .. }) {
            Some(Layer::Nodes)
        } else {
            let is_plane = matches!(action, Action::Reconcile { .. })
                || action.writes().any(|(it, _)| it != Component::Etcd);
            is_plane.then_some(Layer::ControlPlane)
        }
    }
}
