//! A node, as far as decisions depend on it.

use std::collections::{BTreeMap, BTreeSet};

use funicular_core::{HostStatus, Pool, Pools, Result, Version, text};
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::api::call;
use crate::details::Taint;
use crate::{Api, Query, Room, Source};

const ZONE: &str = "topology.kubernetes.io/zone";
const CURRENT_CONFIG: &str = "funicular.dev/current-config";
const DESIRED_CONFIG: &str = "funicular.dev/desired-config";
/// What gives a distribution away: a part of the kubelet's version, the system's name, or the start
/// of a label or an annotation.
const SIGNS: [(&str, &str); 12] = [
    ("+k3s", "k3s"),
    ("+rke2", "RKE2"),
    ("+k0s", "k0s"),
    ("-eks-", "EKS"),
    ("-gke.", "GKE"),
    ("Talos", "Talos"),
    ("kubernetes.azure.com/cluster", "AKS"),
    ("microk8s.io/", "MicroK8s"),
    ("machineconfiguration.openshift.io/", "OpenShift 4"),
    ("node.openshift.io/os_id", "OpenShift 4"),
    ("node.openshift.io/md5sum", "OpenShift 3"),
    ("rke.cattle.io/", "RKE"),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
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
    /// It says what it can hold, as every real node does.
    pub is_sized: bool,
    /// Its extended resources, such as GPUs.
    pub devices: BTreeSet<String>,
    /// The host ports that its pods have taken, once those have been read.
    pub ports: BTreeSet<String>,
    /// Those that keep pods off, but for the cordon's.
    pub taints: Vec<Taint>,
    /// Such as `containerd://1.7.24`.
    pub runtime: String,
    /// The one inside the cluster, if it has several.
    pub address: Option<String>,
    /// The name of what made it, if it is known and is not kubeadm.
    pub distribution: Option<String>,
    /// The machine configuration that it has, and the one that it is to have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_config: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_config: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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

    /// Records that a node is to have this machine configuration, and perhaps that it `has` it.
    pub async fn note_config(&self, node: &str, config: &str, has: bool) -> Result<()> {
        let mut annotations = serde_json::json!({ DESIRED_CONFIG: config });
        if has {
            annotations[CURRENT_CONFIG] = config.into();
        }
        let patch = serde_json::json!({ "metadata": { "annotations": annotations } });
        self.merge(Query::of::<core::Node>(), node, &patch).await
    }
}

impl Node {
    pub async fn all(source: Source<'_>) -> Result<Vec<Self>> {
        source.list(|node: core::Node| Some(Self::from(&node))).await
    }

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
        let awaited =
            self.desired_config.as_ref().filter(|&it| Some(it) != self.current_config.as_ref());
        let awaited = awaited.map(|config| text::scrub(&format!("is to get {config}")));
        let pool = if self.is_control_plane {
            Pool::CONTROL_PLANE
        } else {
            &pools.of(&self.labels, &[]).name
        };
        HostStatus {
            name: text::scrub(&self.name),
            pool: pool.to_owned(),
            running: [("kubelet".to_owned(), self.kubelet)].into(),
            conditions: unready.into_iter().chain(cordon).chain(awaited).collect(),
            config: self.current_config.as_deref().map(text::scrub),
            drift: Vec::new(),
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
        let info = status.and_then(|status| status.node_info.clone()).unwrap_or_default();
        let allocatable = status.and_then(|status| status.allocatable.as_ref());
        let devices = allocatable
            .into_iter()
            .flatten()
            .filter(|(name, amount)| name.contains('/') && amount.0 != "0");
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let taints = taints.filter(|it| {
            it.effect != "PreferNoSchedule" && it.key != "node.kubernetes.io/unschedulable"
        });
        let address = |kind| status?.addresses.as_ref()?.iter().find(|it| it.type_ == kind);
        let gives_away = |&(sign, _): &(&str, &str)| {
            let mut keys = node.labels().keys().chain(node.annotations().keys());
            info.kubelet_version.contains(sign)
                || info.os_image.contains(sign)
                || keys.any(|key| key.starts_with(sign))
        };
        Self {
            name: node.name_any(),
            is_sized: allocatable.is_some(),
            devices: devices.map(|(name, _)| name.clone()).collect(),
            ports: BTreeSet::new(),
            taints: taints
                .map(|taint| Taint {
                    key: Some(taint.key.clone()),
                    value: Some(taint.value.clone().unwrap_or_default()),
                    effect: Some(taint.effect.clone()),
                })
                .collect(),
            address: ["InternalIP", "ExternalIP", "Hostname"]
                .into_iter()
                .find_map(address)
                .map(|it| it.address.clone()),
            distribution: SIGNS.into_iter().find(gives_away).map(|(_, name)| name.to_owned()),
            current_config: node.annotations().get(CURRENT_CONFIG).cloned(),
            desired_config: node.annotations().get(DESIRED_CONFIG).cloned(),
            runtime: info.container_runtime_version,
            boot_id: info.boot_id,
            labels: node.labels().clone(),
            is_control_plane: role("control-plane") || role("master"),
            unready,
            kubelet: Version::reported(&info.kubelet_version),
            cordon: crate::cordon::of(node),
            is_avoided: crate::steer::is_avoided(node),
            spare: Room::of(allocatable),
        }
    }
}
