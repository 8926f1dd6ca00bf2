//! A real API server as a hub, and as a member.

use anyhow::Result;
use funicular_lab::{PlayedCluster, StandIn, wait_for};
use serde_json::json;

use crate::client::{Kind, items, text};
use crate::desk::Desk;

const MANAGED: Kind = Kind("cluster.open-cluster-management.io", "v1", "ManagedCluster", None);

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_hub_gives_members_their_labels_and_logins_but_cannot_run_a_command_here() -> Result<()> {
    let (hub, played) = (Desk::start()?, StandIn::start(3)?);
    hub.expect("fleet check --hub", 2, &["is no hub"])?;
    MANAGED.define(&hub.server)?;
    let played_by = |number| {
        std::fs::read_to_string(played.kubeconfigs().join(StandIn::name(number)).join("kubeconfig"))
    };
    let mut sly: serde_json::Value = serde_json::from_str(&played_by(3)?)?;
    let plugin = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [hub.path("ran")] });
    sly["users"][0]["user"] = json!({ "exec": plugin });
    let own = std::fs::read_to_string(hub.path("kubeconfig"))?;
    for (name, ring, secret, kubeconfig) in [
        ("usual", "1", "usual-admin-kubeconfig", played_by(1)?),
        ("hive", "1", "hive-0-x7k2p-admin-kubeconfig", played_by(2)?),
        ("sly", "2", "sly-admin-kubeconfig", sly.to_string()),
        ("imported", "2", "imported-admin-kubeconfig", String::new()),
        ("local-cluster", "3", "local-cluster-admin-kubeconfig", own),
    ] {
        let of_hive = json!({ "hive.openshift.io/secret-type": "kubeconfig" });
        let objects = json!({ "apiVersion": "v1", "kind": "List", "items": [
            { "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } },
            { "apiVersion": "v1", "kind": "Secret", "metadata": { "namespace": name, "name": secret, "labels": of_hive }, "stringData": { "kubeconfig": kubeconfig } },
            { "apiVersion": format!("{}/v1", MANAGED.0), "kind": MANAGED.2, "metadata": { "name": name, "labels": { "ring": ring } } },
        ] });
        wait_for("the kind", 30, || {
            hub.server.kubectl_with_input(&["apply", "-f", "-"], &objects.to_string())
        })?;
    }

    let check = hub.json("fleet check --hub -l ring!=3", 4)?;
    let states = items(&check["clusters"])
        .iter()
        .map(|it| format!("{} {}", text(&it["name"]), text(&it["state"])));
    assert_eq!(
        states.collect::<Vec<_>>(),
        ["hive ready", "imported unknown", "sly unreachable", "usual ready"]
    );
    assert!(!hub.path("ran").exists());
    hub.expect("fleet check --hub --cluster local-cluster", 4, &["1.33.4", "[hosts-not-seen]"])?;
    hub.expect("fleet upgrade --hub -l ring=1 --to 4.11 --yes", 0, &["2 done"])?;
    assert_eq!(played.those(PlayedCluster::has_arrived), [1, 2]);
    Ok(())
}
