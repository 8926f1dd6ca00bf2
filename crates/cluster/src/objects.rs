//! The little of nodes, pods and budgets that decisions depend on, as plain data.

use std::collections::HashMap;

use funicular_core::Result;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use kube::api::ListParams;

use crate::api::{call, list};
use crate::budget::Budgets;
use crate::{Api, Budget, Node, Pod, Room, pod};

#[derive(Clone, Debug, Default)]
pub struct Objects {
    /// The UID of `kube-system`, which lasts as long as the cluster.
    pub cluster_id: String,
    pub nodes: Vec<Node>,
    /// Those that a drain would evict.
    pub pods: Vec<Pod>,
    pub budgets: Vec<Budget>,
}

impl Objects {
    pub async fn read(api: &Api) -> Result<Self> {
        let everything = ListParams::default;
        let nodes = kube::Api::<core::Node>::all(api.client.clone());
        let mut nodes = list(&nodes, everything(), |node| Some(Node::from(&node))).await?;

        let budgets = Budgets::everywhere(api).await?;
        let mut requested: HashMap<String, Room> = HashMap::new();
        let pods = kube::Api::<core::Pod>::all(api.client.clone());
        let pods = list(&pods, everything(), |object| {
            let node =
                object.spec.as_ref()?.node_name.clone().filter(|_| !pod::is_over(&object))?;
            *requested.entry(node).or_default() += Room::requested_by(&object);
            let pod = Pod::if_evictable(&object)?;
            Some(Pod { budgets: budgets.covering(&pod.namespace, object.labels()), ..pod })
        })
        .await?;
        for node in &mut nodes {
            node.spare -= requested.get(&node.name).copied().unwrap_or_default();
        }
        Ok(Self { cluster_id: api.cluster_id().await?, nodes, pods, budgets: budgets.into_list() })
    }
}

impl Api {
    pub async fn cluster_id(&self) -> Result<String> {
        let namespaces = kube::Api::<core::Namespace>::all(self.client.clone());
        Ok(call("read kube-system", namespaces.get("kube-system")).await?.uid().unwrap_or_default())
    }
}
