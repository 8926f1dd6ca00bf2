//! A taint on the nodes that are still to be drained, so that an evicted pod lands where it can stay.
//! It is only a preference: a pod that fits nowhere else still goes there.

use std::collections::BTreeSet;

use funicular_core::Result;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;

use crate::Api;
use crate::api::{call, list};

/// Its value is the version of this record.
const KEY: &str = "funicular.dev/drained-later";
const CONCURRENT_PATCHES: usize = 8;

fn taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

pub(crate) fn is_avoided(node: &Node) -> bool {
    taints(node).any(|taint| taint.key == KEY)
}

/// The node's taints, with or without ours.
pub(crate) fn taints_if(node: &Node, avoided: bool) -> Vec<Taint> {
    let ours = Taint {
        key: KEY.into(),
        value: Some("v1".into()),
        effect: "PreferNoSchedule".into(),
        time_added: None,
    };
    taints(node).filter(|taint| taint.key != KEY).cloned().chain(avoided.then_some(ours)).collect()
}

/// Taints exactly these nodes. Fails, transiently, if someone else changes one at the same moment.
pub async fn away_from(api: &Api, avoided: &BTreeSet<&str>) -> Result<()> {
    let nodes = kube::Api::<Node>::all(api.client.clone());
    let is_wrong = |node: &Node| is_avoided(node) != avoided.contains(node.name_any().as_str());
    let wrong =
        list(&nodes, ListParams::default(), |node| is_wrong(&node).then(|| node.name_any()));
    let mend = async |name: String| {
        let node = call(format!("read node {name}"), nodes.get(&name)).await?;
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": node.resource_version() },
            "spec": { "taints": taints_if(&node, avoided.contains(name.as_str())) },
        }));
        call(format!("taint {name}"), nodes.patch(&name, &PatchParams::default(), &patch))
            .await
            .map(drop)
    };
    futures::stream::iter(wrong.await?)
        .map(mend)
        .buffer_unordered(CONCURRENT_PATCHES)
        .try_collect()
        .await
}
