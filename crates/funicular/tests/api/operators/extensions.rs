//! OLM v1: a stand-in for it, and funicular driving that.

use anyhow::Result;
use funicular_lab::Bundle;
use serde_json::json;

use super::olm::{CRD, NAMESPACE, deploy};
use super::world::{Manager, World};
use crate::client::{Client, Kind, condition, name};
use crate::desk::Desk;

const GROUP: &str = "olm.operatorframework.io";
const EXTENSION: Kind = Kind(
    GROUP,
    "v1",
    "ClusterExtension",
    Some("olm/crds/v1/olm.operatorframework.io_clusterextensions.yaml"),
);
pub const KINDS: [Kind; 2] = [
    EXTENSION,
    Kind(
        GROUP,
        "v1",
        "ClusterCatalog",
        Some("olm/crds/v1/olm.operatorframework.io_clustercatalogs.yaml"),
    ),
];

/// It knows only exact versions, and refuses one that does not follow the installed one.
pub async fn round(client: &Client, bundles: &[Bundle]) -> Result<()> {
    for extension in client.list(EXTENSION).await? {
        let (source, installed) = (
            &extension["spec"]["source"]["catalog"],
            &extension["status"]["install"]["bundle"]["name"],
        );
        let Some(bundle) = bundles
            .iter()
            .find(|it| it.package == source["packageName"] && it.version == source["version"])
        else {
            continue;
        };
        let mut status = json!({ "conditions": [condition("Progressing", true, "Retrying", "no bundle follows the installed one")] });
        if installed.is_null()
            || *installed == bundle.name()
            || *installed == bundle.csv["spec"]["replaces"]
        {
            if *installed != bundle.name() {
                client.put(CRD, &bundle.crd).await?;
                deploy(
                    client,
                    &bundle.csv,
                    NAMESPACE,
                    json!({ "olm.operatorframework.io/owner-name": name(&extension) }),
                )
                .await?;
            }
            status = json!({ "conditions": [condition("Progressing", true, "Succeeded", "")], "install": { "bundle": { "name": bundle.name(), "version": bundle.version } } });
        }
        status["conditions"][0]["observedGeneration"] = extension["metadata"]["generation"].clone();
        client.set_status(EXTENSION, &extension, status).await?;
    }
    Ok(())
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn an_extension_is_pinned_hop_by_hop_and_gets_its_range_back() -> Result<()> {
    let (desk, first) = (Desk::start()?, Bundle::new("kiln", "1.0.0"));
    let second = first.next("1.1.0");
    let third = second.next("1.2.0");
    let fourth = third.next("2.0.0").with(|it| it.fields()["size"]["maximum"] = 10.into());
    let world = World::start(&desk, Manager::OlmV1, &[&first, &second, &third, &fourth])?;
    let ask = |range: &str| {
        let source = json!({ "sourceType": "Catalog", "catalog": { "packageName": "kiln", "version": range } });
        let spec = json!({ "namespace": NAMESPACE, "serviceAccount": { "name": "installer" }, "source": source });
        world.apply(&json!({ "apiVersion": format!("{GROUP}/v1"), "kind": "ClusterExtension", "metadata": { "name": "oven" }, "spec": spec }))
    };
    ask("1.0.0")?;
    world.until("clusterextension/oven", ".status.install.bundle.version", "1.0.0")?;
    ask("1.2.0")?;
    assert!(world.diagnosed("extension-stuck")?.contains("no bundle follows"));

    ask("1.x")?;
    world.expect(
        "operators upgrade kiln --yes",
        3,
        &["[crd-unsafe-change]", "crdUpgradeSafety"],
    )?;
    let pins = ["pin the ClusterExtension to 1.1.0", "pin the ClusterExtension to 1.2.0"];
    world.expect("operators upgrade kiln@1.2.0 --yes", 0, &pins)?;
    assert_eq!(world.deployed("kiln")?, "1.2.0");
    assert_eq!(world.get("clusterextension/oven", ".spec.source.catalog.version")?, "1.x");
    assert!(
        !world.get("clusterextension/oven", ".metadata.annotations")?.contains("funicular.dev")
    );
    world.expect("operators rollback kiln --yes", 3, &["has no way back"]).map(drop)
}
