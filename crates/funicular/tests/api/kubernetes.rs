use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use funicular_cluster::csr::{Machine, approve_valid};
use funicular_cluster::{Api, Drain, Pulse, Servers, Tenants, cordon, steer};
use funicular_engine::{Context, Events, Patience, Stop};
use funicular_lab::{ApiServer, wait_for};
use funicular_policy::{ObjectQuery, Objects};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

pub async fn start() -> Result<(ApiServer, Api)> {
    let server = ApiServer::start()?;
    let api = funicular_cluster::Login::new(Some(&server.kubeconfig()), None).await?.api();
    for name in ["w1", "w2"] {
        create(
            &server,
            &json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name } }),
        )?;
    }
    Ok((server, api))
}

pub fn create(server: &ApiServer, object: &Value) -> Result<()> {
    // Pods are refused until the controllers have made their namespace's service account.
    wait_for("the object to be accepted", 30, || {
        server.kubectl_with_input(&["create", "-f", "-"], &object.to_string())
    })
    .map(drop)
}

/// A Ready pod that goes at once when evicted, as there is no kubelet to wait for.
fn run_pod(server: &ApiServer, name: &str, node: &str) -> Result<()> {
    let spec = json!({ "nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{ "name": "c", "image": "i" }] });
    create(
        server,
        &json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "labels": { "app": "db" } }, "spec": spec }),
    )?;
    mark_ready(server, name)
}

pub fn mark_ready(server: &ApiServer, name: &str) -> Result<()> {
    let ready = json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
    server
        .kubectl(&[
            "patch",
            "pod",
            name,
            "--subresource=status",
            "--type=merge",
            "-p",
            &ready.to_string(),
        ])
        .map(drop)
}

/// One pod, under a budget that needs it.
pub fn run_lone_database(server: &ApiServer, node: &str) -> Result<()> {
    run_pod(server, "db-0", node)?;
    server.kubectl(&[
        "create",
        "poddisruptionbudget",
        "db",
        "--selector=app=db",
        "--min-available=1",
    ])?;
    wait_for("the budget's status", 30, || {
        ensure!(
            server.kubectl(&["get", "pdb", "db", "-o", "jsonpath={.status.currentHealthy}"])?
                == "1"
        );
        Ok(())
    })
}

fn context(idle_seconds: u64) -> Context {
    let patience = Patience { idle: Duration::from_secs(idle_seconds), ..Patience::default() };
    Context::new(Events::new(jiff::Timestamp::now, |_| {}), patience, Stop::default())
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn we_lift_our_cordon_and_never_the_owners() -> Result<()> {
    let (server, api) = start().await?;
    server.kubectl(&["cordon", "w2"])?;
    let cordoned = || {
        server.kubectl(&[
            "get",
            "nodes",
            "-o",
            "jsonpath={.items[?(@.spec.unschedulable)].metadata.name}",
        ])
    };
    // A controller that taints the node at the same moment makes a change fail, transiently.
    let cx = context(30);
    for node in ["w1", "w2"] {
        cx.wait("the cordon", async || {
            cordon::place(&api, node).await.map(funicular_engine::Seen::Done)
        })
        .await?;
    }
    assert_eq!(cordoned()?, "w1 w2");
    for node in ["w1", "w2"] {
        cx.wait("the cordon", async || {
            cordon::lift(&api, node).await.map(funicular_engine::Seen::Done)
        })
        .await?;
    }
    assert_eq!(cordoned()?, "w2");
    assert!(!server.kubectl(&["get", "nodes", "-o", "json"])?.contains("funicular.dev"));
    Ok(())
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn a_drain_keeps_to_the_budget_and_names_it() -> Result<()> {
    let (server, api) = start().await?;
    run_lone_database(&server, "w1")?;
    let tenants = &Tenants::of(&api, "w1").await?;
    let servers = Servers::new(vec![("api".into(), api)]);
    let pods = || server.kubectl(&["get", "pods", "-o", "name"]);
    let refusal = async |drain: Drain| {
        drain
            .run(&servers, &context(4))
            .await
            .err()
            .map(|failure| failure.message)
            .unwrap_or_default()
    };
    let drain = || Drain { node: "w1", tenants, may_lose_pods: true, leader: None };

    let careful = Drain { may_lose_pods: false, ..drain() };
    assert!(refusal(careful).await.contains("nothing would recreate pod default/db-0"));
    assert!(refusal(drain()).await.contains("db-0: The disruption budget db needs 1 healthy pods"));
    assert_eq!(pods()?, "pod/db-0");

    run_pod(&server, "db-1", "w2")?;
    Drain { leader: Some(&Pulse::default()), ..drain() }.run(&servers, &context(60)).await?;
    assert_eq!(pods()?, "pod/db-1");
    Ok(())
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn nothing_is_evicted_while_the_lease_is_a_dead_leaders() -> Result<()> {
    let (mut server, api) = start().await?;
    run_pod(&server, "db-0", "w1")?;
    server.kill_controller_manager();
    let (tenants, pulse) = (&Tenants::of(&api, "w1").await?, Pulse::default());
    let drain = Drain { node: "w1", tenants, may_lose_pods: true, leader: Some(&pulse) };
    let refusal =
        drain.run(&Servers::new(vec![("api".into(), api)]), &context(8)).await.unwrap_err();
    assert!(refusal.message.contains("no controller-manager"), "{refusal}");
    assert_eq!(server.kubectl(&["get", "pods", "-o", "name"])?, "pod/db-0");
    Ok(())
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn a_drain_ends_although_a_pod_keeps_coming_back_to_the_node() -> Result<()> {
    let (server, api) = start().await?;
    let labels = json!({ "app": "pinned" });
    let pod = json!({ "nodeName": "w1", "terminationGracePeriodSeconds": 0, "containers": [{ "name": "c", "image": "i" }] });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    create(
        &server,
        &json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": { "name": "pinned" }, "spec": spec }),
    )?;
    let the_pod = || {
        wait_for("a pod", 30, || {
            server.kubectl(&["get", "pods", "-o", "jsonpath={.items[0].metadata.uid}"])
        })
    };
    let first = the_pod()?;

    let tenants = &Tenants::of(&api, "w1").await?;
    let drain = Drain { node: "w1", tenants, may_lose_pods: false, leader: None };
    drain.run(&Servers::new(vec![("api".into(), api)]), &context(20)).await?;
    assert_ne!(the_pod()?, first);
    Ok(())
}

/// No node here is Ready, so the test does the scheduler's part, and the kubelet's.
fn start_a_pending_pod(server: &ApiServer, node: &str) -> Result<()> {
    let pending = [
        "get",
        "pods",
        "--field-selector=spec.nodeName=",
        "-o",
        "jsonpath={.items[0].metadata.name}",
    ];
    let name = wait_for("a pod", 30, || server.kubectl(&pending))?;
    let binding = json!({ "apiVersion": "v1", "kind": "Binding", "metadata": { "name": name }, "target": { "name": node } });
    create(server, &binding)?;
    mark_ready(server, &name)
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn replicas_without_a_budget_keep_one_pod_and_are_awaited_afterwards() -> Result<()> {
    let (server, api) = start().await?;
    let labels = json!({ "app": "dns" });
    let pod = json!({ "terminationGracePeriodSeconds": 0, "containers": [{ "name": "c", "image": "i" }] });
    let spec = json!({ "replicas": 2, "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    create(
        &server,
        &json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": { "name": "dns" }, "spec": spec }),
    )?;
    start_a_pending_pod(&server, "w1")?;
    start_a_pending_pod(&server, "w1")?;
    let (tenants, servers) =
        (&Tenants::of(&api, "w1").await?, Servers::new(vec![("api".into(), api.clone())]));
    let drain = Drain { node: "w1", tenants, may_lose_pods: false, leader: None };

    let held = drain.run(&servers, &context(3)).await.unwrap_err();
    assert!(held.message.contains("1 pod left") && held.message.contains("serves alone"), "{held}");
    start_a_pending_pod(&server, "w2")?;
    drain.run(&servers, &context(20)).await?;

    let shortfall = tenants.shortfall(&api).await?.unwrap_or_default();
    assert!(shortfall.starts_with("ReplicaSet default/dns has 1 of 2 pods Ready"), "{shortfall}");
    start_a_pending_pod(&server, "w2")?;
    assert_eq!(tenants.shortfall(&api).await?, None);
    Ok(())
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn steering_comes_and_goes_beside_the_owners_taints() -> Result<()> {
    let (server, api) = start().await?;
    server.kubectl(&["taint", "nodes", "w1", "w2", "gpu=yes:PreferNoSchedule"])?;
    let shown =
        r#"jsonpath={range .items[*]}{.spec.taints[?(@.effect=="PreferNoSchedule")].key};{end}"#;
    let (taints, cx) = (|| server.kubectl(&["get", "nodes", "-o", shown]), context(30));
    let steer = async |nodes: &[&str]| {
        let avoided = nodes.iter().copied().collect();
        cx.wait("the taints", async || {
            steer::away_from(&api, &avoided).await.map(funicular_engine::Seen::Done)
        })
        .await
    };
    steer(&["w1", "w2"]).await?;
    cx.wait("the cordon", async || {
        cordon::place(&api, "w1").await.map(funicular_engine::Seen::Done)
    })
    .await?;
    assert_eq!(taints()?, "gpu;gpu funicular.dev/drained-later;");
    steer(&[]).await?;
    assert_eq!(taints()?, "gpu;gpu;");
    Ok(())
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn a_gate_finds_objects_of_any_kind_and_an_unknown_kind_is_no_empty_list() -> Result<()> {
    let (server, api) = start().await?;
    run_lone_database(&server, "w1")?;
    let servers = Servers::new(vec![("api".into(), api)]);
    let count =
        async |api_version: &str, kind: &str, name: Option<&str>, selector: Option<&str>| {
            let (name, selector) = (name.map(str::to_owned), selector.map(str::to_owned));
            let query = ObjectQuery {
                api_version: api_version.into(),
                kind: kind.into(),
                namespace: Some("default".into()),
                name,
                selector,
            };
            servers.find(&query).await.map(|found| found.len())
        };
    assert_eq!(count("v1", "Node", Some("w2"), None).await?, 1);
    assert_eq!(count("v1", "Pod", None, Some("app=web")).await?, 0);
    assert_eq!(count("policy/v1", "PodDisruptionBudget", None, None).await?, 1);
    assert!(
        count("ceph.rook.io/v1", "CephCluster", None, None)
            .await
            .unwrap_err()
            .message
            .contains("CephCluster")
    );
    Ok(())
}

#[tokio::test]
#[ignore = "API tier: run `cargo xtask test`"]
async fn only_a_valid_certificate_request_is_approved_and_issued() -> Result<()> {
    let (server, api) = start().await?;
    server.kubectl(&[
        "create",
        "clusterrolebinding",
        "nodes",
        "--clusterrole=system:node-bootstrapper",
        "--group=system:nodes",
    ])?;
    for (name, address) in [("honest", "10.0.0.21"), ("forged", "10.96.0.1")] {
        let mut params = CertificateParams::new(["w1".into(), address.into()])?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, "system:node:w1");
        let request = json!({
            "apiVersion": "certificates.k8s.io/v1",
            "kind": "CertificateSigningRequest",
            "metadata": { "name": name },
            "spec": {
                "request": BASE64_STANDARD.encode(params.serialize_request(&KeyPair::generate()?)?.pem()?),
                "signerName": "kubernetes.io/kubelet-serving",
                "usages": ["digital signature", "server auth"],
            },
        });
        let as_node = [
            "create",
            "-f",
            "-",
            "--as=system:node:w1",
            "--as-group=system:nodes",
            "--validate=false",
        ];
        wait_for("the node's new right", 30, || {
            server.kubectl_with_input(&as_node, &request.to_string())
        })?;
    }
    let w1 = Machine { names: ["w1".into()].into(), addresses: ["10.0.0.21".parse()?].into() };
    let decisions = approve_valid(&api, &BTreeMap::from([("w1".into(), w1)])).await?;

    let outcomes: Vec<_> =
        decisions.into_iter().map(|decision| (decision.request, decision.outcome)).collect();
    assert_eq!(
        outcomes,
        [
            ("forged".into(), Err("10.96.0.1 does not belong to w1".into())),
            ("honest".into(), Ok("w1".into()))
        ]
    );
    wait_for("the certificate", 30, || {
        ensure!(
            server.kubectl(&[
                "get",
                "csr",
                "-o",
                "jsonpath={.items[?(@.status.certificate)].metadata.name}"
            ])? == "honest"
        );
        Ok(())
    })
}
