//! The little of nodes, pods and budgets that decisions depend on, as plain data.

use std::collections::HashMap;

use funicular_core::{HostStatus, Result, Version, text};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};

use crate::Api;
use crate::api::{call, list};

#[derive(Clone, Debug, Default)]
pub struct Objects {
    /// The UID of `kube-system`, which lasts as long as the cluster.
    pub cluster_id: String,
    pub nodes: Vec<Node>,
    /// Those that a drain would evict.
    pub pods: Vec<Pod>,
    /// Those that allow no disruption now.
    pub spent_budgets: Vec<Budget>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub boot_id: String,
    pub is_control_plane: bool,
    /// Why it is not Ready, if it is not.
    pub unready: Option<String>,
    pub kubelet: Option<Version>,
    pub cordon: Cordon,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cordon {
    None,
    Ours,
    Theirs,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: String,
    pub tenure: Tenure,
    pub has_empty_dir: bool,
    pub is_terminating: bool,
}

/// What happens to a pod's work when the pod is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure {
    Replaced,
    /// No controller would make another.
    Lost,
}

#[derive(Clone, Debug)]
pub struct Budget {
    /// As `namespace/name`.
    pub name: String,
    /// All its pods are healthy, so waiting will not help.
    pub is_hopeless: bool,
    pub pods: Vec<Pod>,
}

impl Objects {
    pub async fn read(api: &Api) -> Result<Self> {
        let everything = ListParams::default;
        let nodes = kube::Api::<core::Node>::all(api.client.clone());
        let nodes = list(&nodes, everything(), |node| Some(Node::from(&node))).await?;

        let mut spent: HashMap<String, Vec<(Selector, Budget)>> = HashMap::new();
        let budgets = kube::Api::<PodDisruptionBudget>::all(api.client.clone());
        for (namespace, selector, budget) in list(&budgets, everything(), Budget::if_spent).await? {
            spent.entry(namespace).or_default().push((selector, budget));
        }
        let pods = kube::Api::<core::Pod>::all(api.client.clone());
        let pods = list(&pods, everything(), |object| {
            let pod = Pod::if_evictable(&object)?;
            for (selector, budget) in spent.get_mut(&pod.namespace).into_iter().flatten() {
                if selector.matches(object.labels()) {
                    budget.pods.push(pod.clone());
                }
            }
            Some(pod)
        })
        .await?;

        let mut spent_budgets: Vec<_> =
            spent.into_values().flatten().map(|(_, budget)| budget).collect();
        spent_budgets.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { cluster_id: api.cluster_id().await?, nodes, pods, spent_budgets })
    }
}

impl Api {
    pub async fn cluster_id(&self) -> Result<String> {
        let namespaces = kube::Api::<core::Namespace>::all(self.client.clone());
        Ok(call("read kube-system", namespaces.get("kube-system")).await?.uid().unwrap_or_default())
    }

    pub async fn node(&self, name: &str) -> Result<Node> {
        let nodes = kube::Api::<core::Node>::all(self.client.clone());
        Ok(Node::from(&call(format!("read node {name}"), nodes.get(name)).await?))
    }
}

impl Node {
    pub fn pool(is_control_plane: bool) -> String {
        if is_control_plane { "control-plane" } else { "workers" }.to_owned()
    }

    /// As far as the API can tell.
    pub fn status(&self) -> HostStatus {
        let cordon = match self.cordon {
            Cordon::None => None,
            Cordon::Ours => Some("cordoned by funicular".to_owned()),
            Cordon::Theirs => Some("cordoned".to_owned()),
        };
        let unready =
            self.unready.as_ref().map(|reason| text::scrub(&format!("not Ready: {reason}")));
        HostStatus {
            name: text::scrub(&self.name),
            pool: Self::pool(self.is_control_plane),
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
            is_control_plane: role("control-plane") || role("master"),
            unready,
            kubelet: status
                .and_then(|status| Version::reported(&status.node_info.as_ref()?.kubelet_version)),
            cordon: crate::cordon::of(node),
        }
    }
}

impl Pod {
    /// `None` for a pod that a drain leaves alone: finished, unscheduled, or part of its node.
    pub(crate) fn if_evictable(pod: &core::Pod) -> Option<Self> {
        let spec = pod.spec.as_ref()?;
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        if matches!(phase, Some("Succeeded" | "Failed"))
            || pod.annotations().contains_key("kubernetes.io/config.mirror")
            || controller.is_some_and(|owner| owner.kind == "DaemonSet")
        {
            return None;
        }
        Some(Self {
            namespace: pod.namespace()?,
            name: pod.name_any(),
            uid: pod.uid()?,
            node: spec.node_name.clone()?,
            tenure: if controller.is_some() { Tenure::Replaced } else { Tenure::Lost },
            has_empty_dir: spec.volumes.iter().flatten().any(|volume| volume.empty_dir.is_some()),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
        })
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl Budget {
    fn if_spent(budget: PodDisruptionBudget) -> Option<(String, Selector, Self)> {
        let (namespace, name) = (budget.namespace()?, budget.name_any());
        let status = budget.status.filter(|status| status.disruptions_allowed == 0)?;
        let selector = Selector::try_from(budget.spec?.selector?).ok()?;
        let is_hopeless =
            status.expected_pods > 0 && status.desired_healthy >= status.expected_pods;
        let budget = Self { name: format!("{namespace}/{name}"), is_hopeless, pods: Vec::new() };
        Some((namespace, selector, budget))
    }
}
