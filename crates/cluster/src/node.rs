//! A node, as far as decisions depend on it.

use std::collections::BTreeMap;

use funicular_core::{HostStatus, Pool, Pools, Result, Version, text};
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;

use crate::api::call;
use crate::{Api, Room};

const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub boot_id: String,
    pub labels: BTreeMap<String, String>,
    pub is_control_plane: bool,
    /// Why it is not Ready, if it is not.
    pub unready: Option<String>,
    pub kubelet: Option<Version>,
    pub cordon: Cordon,
    /// It has our taint, which makes it the scheduler's last choice.
    pub is_avoided: bool,
    /// What it can hold, less what its pods request once those have been read.
    pub spare: Room,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cordon {
    #[default]
    None,
    Ours,
    Theirs,
}

impl Api {
    pub async fn node(&self, name: &str) -> Result<Node> {
        let nodes = kube::Api::<core::Node>::all(self.client.clone());
        Ok(Node::from(&call(format!("read node {name}"), nodes.get(name)).await?))
    }
}

impl Node {
    /// Empty for a node that names none.
    pub fn zone(labels: &BTreeMap<String, String>) -> &str {
        labels.get(ZONE).map_or("", String::as_str)
    }

    /// As far as the API can tell.
    pub fn status(&self, pools: &Pools) -> HostStatus {
        let cordon = match self.cordon {
            Cordon::None => None,
            Cordon::Ours => Some("cordoned by funicular".to_owned()),
            Cordon::Theirs => Some("cordoned".to_owned()),
        };
        let unready =
            self.unready.as_ref().map(|reason| text::scrub(&format!("not Ready: {reason}")));
        let pool = if self.is_control_plane {
            Pool::CONTROL_PLANE
        } else {
            &pools.of(&self.labels, &[]).name
        };
        HostStatus {
            name: text::scrub(&self.name),
            pool: pool.to_owned(),
            running: [("kubelet".to_owned(), self.kubelet)].into(),
            conditions: unready.into_iter().chain(cordon).collect(),
        }
    }
}

impl From<&core::Node> for Node {
    fn from(node: &core::Node) -> Self {
        let status = node.status.as_ref();
        let conditions = status.and_then(|status| status.conditions.as_deref()).unwrap_or_default();
        let unready = match conditions.iter().find(|condition| condition.type_ == "Ready") {
            Some(ready) if ready.status == "True" => None,
            ready => Some(
                ready
                    .and_then(|ready| ready.message.clone())
                    .unwrap_or_else(|| "it reports no status".into()),
            ),
        };
        let role = |role| node.labels().contains_key(&format!("node-role.kubernetes.io/{role}"));
        Self {
            name: node.name_any(),
            boot_id: status
                .and_then(|status| Some(status.node_info.as_ref()?.boot_id.clone()))
                .unwrap_or_default(),
            labels: node.labels().clone(),
            is_control_plane: role("control-plane") || role("master"),
            unready,
            kubelet: status
                .and_then(|status| Version::reported(&status.node_info.as_ref()?.kubelet_version)),
            cordon: crate::cordon::of(node),
            is_avoided: crate::steer::is_avoided(node),
            spare: Room::of(status.and_then(|status| status.allocatable.as_ref())),
        }
    }
}
