//! Cordons that say whose they are, so that we lift ours and only ours.

use funicular_core::Result;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::api::call;
use crate::{Api, Cordon};

/// Written in the same request as the cordon. Its value is the version of this record.
const MARK: &str = "funicular.dev/cordoned";

pub(crate) fn of(node: &Node) -> Cordon {
    let unschedulable = node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
    match (node.annotations().contains_key(MARK), unschedulable) {
        // A mark that outlived its cordon is still ours to clear: left there, it would make us
        // lift the owner's next cordon.
        (true, _) => Cordon::Ours,
        (false, true) => Cordon::Theirs,
        (false, false) => Cordon::None,
    }
}

/// Cordons the node, unless its owner already has.
pub async fn place(api: &Api, node: &str) -> Result<()> {
    change(api, node, "cordon", |cordon| cordon != Cordon::Theirs, true).await.map(drop)
}

/// Lifts our cordon, and returns whether there was one.
pub async fn lift(api: &Api, node: &str) -> Result<bool> {
    change(api, node, "uncordon", |cordon| cordon == Cordon::Ours, false).await
}

async fn change(
    api: &Api,
    name: &str,
    verb: &str,
    applies: fn(Cordon) -> bool,
    on: bool,
) -> Result<bool> {
    let nodes = kube::Api::<Node>::all(api.client.clone());
    let node = call(format!("read node {name}"), nodes.get(name)).await?;
    if !applies(of(&node)) {
        return Ok(false);
    }
    // The resource version makes this fail, transiently, if someone else got in between.
    let patch = Patch::Merge(json!({
        "metadata": {
            "resourceVersion": node.resource_version(),
            "annotations": { MARK: on.then_some("v1") },
        },
        "spec": { "unschedulable": on.then_some(true) },
    }));
    call(format!("{verb} {name}"), nodes.patch(name, &PatchParams::default(), &patch)).await?;
    Ok(true)
}
