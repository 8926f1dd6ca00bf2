//! `check` and `snapshot` with nothing but a kubeconfig.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use funicular_lab::{ApiServer, wait_for};
use serde_json::{Value, json};

use crate::kubernetes::{create, mark_ready, run_lone_database, start};

fn funicular(folder: &Path, arguments: &str) -> Result<(Option<i32>, Value)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_funicular"));
    command.args(arguments.split(' ')).args(["-o", "json", "--state-dir", "state"]);
    let output = command.current_dir(folder).env("KUBECONFIG", "kubeconfig").output()?;
    Ok((output.status.code(), serde_json::from_slice(&output.stdout)?))
}

fn folder_for(server: &ApiServer) -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let kubeconfig = server.kubectl(&["config", "view", "--raw", "--flatten"])?;
    std::fs::write(folder.path().join("kubeconfig"), kubeconfig)?;
    Ok(folder)
}

/// But for the nodes, which have no kubelet here.
fn findings(report: &Value) -> Vec<String> {
    let all = report["findings"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|it| it["id"] != "node-not-ready");
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut all: Vec<_> =
        all.map(|it| format!("{} {}", text(&it["id"]), text(&it["subject"]))).collect();
    all.sort();
    all
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn k14_check_says_what_it_saw_and_what_it_could_not() -> Result<()> {
    let (server, _) = start().await?;
    let folder = folder_for(&server)?;
    let (status, report) = funicular(folder.path(), "check --to 1.34 --accept node-not-ready")?;
    assert_eq!((status, findings(&report)), (Some(4), vec!["hosts-not-seen cluster".into()]));

    run_lone_database(&server, "w1")?;
    let (status, report) =
        funicular(folder.path(), "check --accept node-not-ready,pod-without-controller")?;
    assert_eq!(
        (status, &report["findings"][0]["subject"], &report["findings"][0]["message"]),
        (Some(3), &json!("default/db"), &json!("the budget never lets pod db-0 leave w1"))
    );

    let (status, report) = funicular(folder.path(), "status")?;
    assert_eq!(
        (status, &report["pools"]),
        (Some(0), &json!([{ "name": "workers", "updated": 0, "total": 2 }]))
    );

    // Whoever may read nothing learns that, and gets no clean bill.
    server.kubectl(&["create", "serviceaccount", "guest"])?;
    let mut kubeconfig: Value = serde_json::from_str(&server.kubectl(&[
        "config",
        "view",
        "--raw",
        "--flatten",
        "-ojson",
    ])?)?;
    kubeconfig["users"][0]["user"] =
        json!({ "token": server.kubectl(&["create", "token", "guest"])? });
    std::fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string())?;
    let (status, report) = funicular(folder.path(), "check --accept hosts-not-seen")?;
    assert_eq!((status, &report["findings"][0]["id"]), (Some(4), &json!("objects-not-seen")));
    Ok(())
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn k19_k20_what_is_stored_is_named_and_a_snapshot_says_the_same_without_secrets() -> Result<()>
{
    let (server, _) = start().await?;
    let folder = folder_for(&server)?;
    let release = json!({ "config": { "password": "hunter2" }, "manifest": "apiVersion: batch/v1beta1\nkind: CronJob\nmetadata: {name: sweep}" });
    let service = json!({ "namespace": "default", "name": "gone" });
    let container = json!({ "name": "c", "image": "i", "env": [{ "name": "A", "value": "hunter2" }], "envFrom": [{ "secretRef": { "name": "deleted" } }] });
    let owner = json!({ "apiVersion": "example.net/v1", "kind": "Unknown", "name": "web", "uid": "1", "controller": true });
    for object in [
        json!({ "apiVersion": "v1", "kind": "Secret", "stringData": { "release": BASE64_STANDARD.encode(release.to_string()) },
                "metadata": { "name": "web.v1", "labels": { "owner": "helm", "status": "deployed", "name": "web" } } }),
        json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": "peers.example.net" },
                "spec": { "group": "example.net", "scope": "Cluster", "names": { "kind": "Peer", "plural": "peers" },
                          "versions": [{ "name": "v1", "served": true, "storage": true,
                                         "schema": { "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } } }] } }),
        json!({ "apiVersion": "example.net/v1", "kind": "Peer", "metadata": { "name": "reflectors" },
                "spec": { "selector": "has(node-role.kubernetes.io/master)" } }),
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "web", "ownerReferences": [owner] },
                "spec": { "nodeName": "w1", "containers": [container] } }),
        json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": { "name": "gone" },
                "webhooks": [{ "name": "gone.example.net", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": { "service": service },
                               "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"] }] }] }),
        json!({ "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": { "name": "v1.gone.example.net" },
                "spec": { "group": "gone.example.net", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "service": service } }),
    ] {
        create(&server, &object)?;
    }
    let expected = [
        "api-in-helm-release default/web",
        "api-unavailable v1.gone.example.net",
        "hosts-not-seen cluster",
        "label-obsolete Peer reflectors",
        "pod-cannot-come-back default/web",
        "webhook-unavailable validatingwebhookconfiguration/gone",
    ];
    let live = wait_for("the controllers to notice it all", 30, || {
        mark_ready(&server, "web")?;
        funicular(folder.path(), "snapshot --out saved.json")?;
        let (_, report) = funicular(folder.path(), "check --to 1.34")?;
        ensure!(findings(&report) == expected, "{report:#}");
        ensure!(
            funicular(folder.path(), "check --from saved.json --to 1.34")?.1 == report,
            "the snapshot differs"
        );
        Ok(report)
    })?;
    let saved = std::fs::read_to_string(folder.path().join("saved.json"))?;
    assert!(!format!("{saved}{live}").contains("hunter2"));
    Ok(())
}
