//! The objects of an OpenShift cluster.

use anyhow::Result;
use funicular_lab::{ApiServer, wait_for};
use kube::api::{EvictParams, ListParams};
use serde_json::{Value, json};
use std::collections::BTreeMap;

use crate::client::{Client, Kind, LONG_AGO, condition, name, text};

const MACHINES: &str = "machineconfiguration.openshift.io";
pub const VERSION: Kind = Kind(
    "config.openshift.io",
    "v1",
    "ClusterVersion",
    Some("openshift/crds/0000_00_cluster-version-operator_01_clusterversions-Default.crd.yaml"),
);
pub const OPERATOR: Kind = Kind(
    "config.openshift.io",
    "v1",
    "ClusterOperator",
    Some("openshift/crds/0000_00_cluster-version-operator_01_clusteroperators.crd.yaml"),
);
pub const POOL: Kind = Kind(
    MACHINES,
    "v1",
    "MachineConfigPool",
    Some("openshift/crds/0000_80_machine-config_01_machineconfigpools.crd.yaml"),
);
const RENDERED: Kind = Kind(
    MACHINES,
    "v1",
    "MachineConfig",
    Some("openshift/crds/0000_80_machine-config_01_machineconfigs.crd.yaml"),
);
pub const HEALTH_CHECK: Kind = Kind("machine.openshift.io", "v1beta1", "MachineHealthCheck", None);
const ROUTE: Kind = Kind("route.openshift.io", "v1", "Route", None);
pub const NODE: Kind = Kind("", "v1", "Node", None);
pub const CONFIG_MAP: Kind = Kind("", "v1", "ConfigMap", None);

pub const MCO: &str = "openshift-machine-config-operator";
/// In the order of their run levels.
pub const OPERATORS: [&str; 3] = ["etcd", "console", "machine-config"];
pub fn annotation<'a>(node: &'a Value, key: &str) -> &'a str {
    text(&node["metadata"]["annotations"][format!("{MACHINES}/{key}")])
}

pub fn image_of(version: &str) -> String {
    format!(
        "registry.example.com/release@sha256:{}",
        funicular_core::text::sha256(version.as_bytes())
    )
}

pub fn operator_conditions(degraded: Option<&str>) -> Value {
    let degraded = condition("Degraded", degraded.is_some(), "", degraded.unwrap_or_default());
    json!([condition("Available", true, "", ""), condition("Progressing", false, "", ""), degraded])
}

pub fn history_entry(version: &str, is_completed: bool) -> Value {
    let state = if is_completed { "Completed" } else { "Partial" };
    json!({ "version": version, "image": image_of(version), "state": state, "startedTime": LONG_AGO, "completionTime": LONG_AGO, "verified": true })
}

impl Client {
    pub async fn annotate(
        &self,
        node: &Value,
        said: &[(&str, &str)],
        is_cordoned: bool,
    ) -> Result<()> {
        let said: BTreeMap<_, _> =
            said.iter().map(|(key, value)| (format!("{MACHINES}/{key}"), value)).collect();
        self.merge(NODE, node, json!({ "metadata": { "annotations": said }, "spec": { "unschedulable": is_cordoned } })).await
    }

    /// Through the real eviction API, so that real budgets count. Returns whether the node is empty.
    pub async fn evict_all(&self, node: &str) -> Result<bool> {
        let pods =
            kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(self.0.clone(), "default");
        let here =
            pods.list(&ListParams::default().fields(&format!("spec.nodeName={node}"))).await?;
        for pod in &here {
            let _ = pods
                .evict(pod.metadata.name.as_deref().unwrap_or_default(), &EvictParams::default())
                .await;
        }
        Ok(here.items.is_empty())
    }

    /// Without this, the real controller-manager finds the nodes dead.
    pub async fn beat(&self) -> Result<()> {
        for node in self.list(NODE).await? {
            self.set_status(NODE, &node, node_status()).await?;
        }
        Ok(())
    }
}

fn node_status() -> Value {
    let mut ready = condition("Ready", true, "KubeletReady", "");
    ready["lastHeartbeatTime"] = jiff::Timestamp::now().strftime("%FT%TZ").to_string().into();
    json!({ "conditions": [ready] })
}

pub fn define(server: &ApiServer) -> Result<()> {
    [VERSION, OPERATOR, POOL, RENDERED, HEALTH_CHECK, ROUTE]
        .into_iter()
        .try_for_each(|kind| kind.define(server))?;
    for namespace in [
        MCO,
        "openshift-config",
        "openshift-config-managed",
        "openshift-machine-api",
        "openshift-monitoring",
    ] {
        server.kubectl(&["create", "namespace", namespace])?;
    }
    server.kubectl(&[
        "-n",
        MCO,
        "create",
        "deployment",
        "machine-config-operator",
        "--replicas=0",
        "--image=registry.example.com/machine-config-operator",
    ])?;
    wait_for("the kinds", 60, || {
        server.kubectl(&["wait", "crd", "--all", "--for=condition=Established"])
    })?;
    wait_for("the account for pods", 60, || {
        server.kubectl(&["-n", MCO, "get", "serviceaccount", "default"])
    })
    .map(drop)
}

/// `pools` has the number of nodes in each.
pub async fn install(
    client: &Client,
    version: &str,
    pools: &[(&str, usize)],
    gates: &BTreeMap<&str, &str>,
) -> Result<()> {
    let named = |namespace: &str, name: &str| json!({ "metadata": { "namespace": namespace, "name": name } });
    client.create(CONFIG_MAP, named("openshift-config", "admin-acks")).await?;
    client.create(CONFIG_MAP, named("openshift-config-managed", "admin-gates")).await?;
    client.create(HEALTH_CHECK, named("openshift-machine-api", "workers")).await?;
    for name in OPERATORS {
        let status = json!({ "conditions": operator_conditions(None), "versions": [{ "name": "operator", "version": version }] });
        client
            .create(OPERATOR, json!({ "metadata": { "name": name }, "spec": {}, "status": status }))
            .await?;
    }
    for &(pool, size) in pools {
        let (role, config) = (
            json!({ format!("node-role.kubernetes.io/{pool}"): "" }),
            format!("rendered-{pool}-{version}"),
        );
        let spec =
            json!({ "nodeSelector": { "matchLabels": role }, "configuration": { "name": config } });
        client.create(POOL, json!({ "metadata": { "name": pool }, "spec": spec })).await?;
        for number in 1..=size {
            let node = json!({ "metadata": { "name": format!("{pool}-{number}"), "labels": role }, "status": node_status() });
            client.create(NODE, node.clone()).await?;
            client
                .annotate(
                    &node,
                    &[("currentConfig", &config), ("desiredConfig", &config), ("state", "Done")],
                    false,
                )
                .await?;
        }
    }
    render(client, version, gates).await?;
    let channel =
        format!("stable-{}", version.rsplit_once('.').map_or(version, |(minor, _)| minor));
    // Nothing listens there. A test that needs an update service names its own.
    let spec = json!({ "clusterID": "00000000-0000-4000-8000-000000000001", "channel": channel, "upstream": "http://127.0.0.1:1/graph" });
    let status = json!({
        "desired": { "version": version, "image": image_of(version) },
        "history": [history_entry(version, true)],
        "availableUpdates": [],
        "observedGeneration": 1,
        "versionHash": "",
    });
    client
        .create(
            VERSION,
            json!({ "metadata": { "name": "version" }, "spec": spec, "status": status }),
        )
        .await
}

/// What a release's manifests bring: its gate, and a config for every pool, paused or not.
pub async fn render(client: &Client, version: &str, gates: &BTreeMap<&str, &str>) -> Result<()> {
    for (_, &gate) in gates.iter().filter(|(minor, _)| version.starts_with(&format!("{minor}."))) {
        let map = client.get(CONFIG_MAP, "openshift-config-managed", "admin-gates").await?;
        client.merge(CONFIG_MAP, &map, json!({ "data": { gate: "An API is removed." } })).await?;
    }
    for pool in client.list(POOL).await? {
        let config = format!("rendered-{}-{version}", name(&pool));
        if client.get(RENDERED, "", &config).await.is_err() {
            let annotations = json!({ format!("{MACHINES}/release-image-version"): version });
            client.create(RENDERED, json!({ "metadata": { "name": config, "annotations": annotations }, "spec": {} })).await?;
        }
        client
            .merge(POOL, &pool, json!({ "spec": { "configuration": { "name": config } } }))
            .await?;
    }
    Ok(())
}
