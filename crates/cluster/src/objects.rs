//! The little of nodes, pods and budgets that decisions depend on, as plain data.

use std::collections::{BTreeSet, HashMap};

use funicular_core::{Result, Version};
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::api::call;
use crate::budget::Budgets;
use crate::{Api, Budget, Details, Node, Pod, Query, Room, Source, pod};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Objects {
    /// The UID of `kube-system`, which lasts as long as the cluster.
    pub cluster_id: String,
    pub nodes: Vec<Node>,
    /// Those that a drain would evict.
    pub pods: Vec<Pod>,
    pub budgets: Vec<Budget>,
    /// Only after [`Objects::examine`].
    pub details: Option<Details>,
}

impl Objects {
    pub async fn read(api: &Api) -> Result<Self> {
        let source = Source::Live(api);
        let (nodes, budgets) = tokio::try_join!(Node::all(source), Budgets::everywhere(source))?;
        let mut objects = Self { cluster_id: api.cluster_id().await?, nodes, ..Self::default() };
        objects.add_pods(source, budgets, |_, _| {}).await?;
        Ok(objects)
    }

    /// Only what says whether budgets let pods go: those of the `chosen` nodes, or of all.
    pub async fn for_drains(
        source: Source<'_>,
        chosen: Option<&[&str]>,
    ) -> Result<(Vec<Pod>, Vec<Budget>)> {
        let (mut budgets, mut pods) = (Budgets::everywhere(source).await?, Vec::new());
        for node in
            chosen.map_or_else(|| vec![None], |nodes| nodes.iter().copied().map(Some).collect())
        {
            let keep = |object: core::Pod| {
                pods.extend(counted(&object, &budgets).filter(|pod| !pod.budgets.is_empty()));
            };
            source.each(Query { node, ..Query::of::<core::Pod>() }, keep).await?;
        }
        if chosen.is_none() {
            budgets.count_where_unreported(&pods);
        }
        if matches!(source, Source::Files(_)) {
            budgets.note_unseen(&pods);
        }
        budgets.count_wanted_pods(source).await;
        let mut budgets = budgets.into_list();
        budgets.sort_by(|one, other| one.name.cmp(&other.name));
        Ok((pods, budgets))
    }

    /// For files, which cannot be asked: what an API server's image says, else the newest kubelet.
    pub fn apparent_version(&self) -> Option<Version> {
        let images = self.details.iter().flat_map(|details| details.images.keys());
        let servers = images.filter(|image| image.short_name() == "kube-apiserver");
        let by_image = servers.filter_map(|image| Some(image.tag()?.version)).min();
        by_image.or_else(|| self.nodes.iter().filter_map(|node| node.kubelet).max())
    }

    /// `look` sees every pod that has a node and is not over, with what is kept of it, if anything.
    pub(crate) async fn add_pods(
        &mut self,
        source: Source<'_>,
        mut budgets: Budgets,
        mut look: impl FnMut(&core::Pod, Option<&mut Pod>),
    ) -> Result<()> {
        let mut taken: HashMap<String, (Room, BTreeSet<String>)> = HashMap::new();
        let keep = |object: core::Pod| {
            let node =
                object.spec.as_ref()?.node_name.clone().filter(|_| !pod::is_over(&object))?;
            let (room, ports) = taken.entry(node).or_default();
            *room += Room::requested_by(&object);
            ports.extend(pod::host_ports(&object));
            let mut kept = counted(&object, &budgets);
            look(&object, kept.as_mut());
            kept
        };
        let listed = source.list(keep).await.map(|pods| self.pods = pods);
        for node in &mut self.nodes {
            let (room, ports) = taken.remove(&node.name).unwrap_or_default();
            node.spare -= room;
            node.ports = ports;
        }
        budgets.count_where_unreported(&self.pods);
        budgets.count_wanted_pods(source).await;
        self.budgets = budgets.into_list();
        listed
    }
}

/// With the budgets that count it, if a drain would evict it.
fn counted(object: &core::Pod, budgets: &Budgets) -> Option<Pod> {
    let pod = Pod::if_evictable(object)?;
    Some(Pod { budgets: budgets.covering(&pod.namespace, object.labels()), ..pod })
}

impl Api {
    pub async fn cluster_id(&self) -> Result<String> {
        let namespaces = kube::Api::<core::Namespace>::all(self.client.clone());
        Ok(call("read kube-system", namespaces.get("kube-system")).await?.uid().unwrap_or_default())
    }
}
