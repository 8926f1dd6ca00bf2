//! Cordons that say whose they are, so that we lift ours and only ours.

use funicular_core::Result;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::api::call;
use crate::{Api, Cordon, steer};

/// Written in the same request as the cordon. Its value is the version of this record.
pub const MARK: &str = "funicular.dev/cordoned";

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

/// Cordons the node, unless its owner already has. Either way, its steering taint has served.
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
    let (applies, is_avoided) = (applies(of(&node)), on && steer::is_avoided(&node));
    if !applies && !is_avoided {
        return Ok(false);
    }
    // The resource version makes this fail, transiently, if someone else got in between.
    let mut patch = json!({ "metadata": { "resourceVersion": node.resource_version() } });
    if applies {
        patch["metadata"]["annotations"][MARK] = json!(on.then_some("v1"));
        patch["spec"]["unschedulable"] = json!(on.then_some(true));
    }
    if is_avoided {
        patch["spec"]["taints"] = json!(steer::taints_if(&node, false));
    }
    let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
    call(format!("{verb} {name}"), nodes.patch(name, &params, &patch)).await?;
    Ok(applies)
}
