//! The objects of an OpenShift cluster, and a client of the stand-in's own to write them with.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use funicular_lab::{ApiServer, wait_for};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, EvictParams, GroupVersionKind, ListParams, Patch,
    PatchParams, PostParams,
};
use serde_json::{Value, json};

/// Group, version, kind, and the start of the name of its published definition.
#[derive(Clone, Copy)]
pub struct Kind(&'static str, &'static str, &'static str, Option<&'static str>);

const MACHINES: &str = "machineconfiguration.openshift.io";
pub const VERSION: Kind = Kind(
    "config.openshift.io",
    "v1",
    "ClusterVersion",
    Some("0000_00_cluster-version-operator_01_clusterversions-Default"),
);
pub const OPERATOR: Kind = Kind(
    "config.openshift.io",
    "v1",
    "ClusterOperator",
    Some("0000_00_cluster-version-operator_01_clusteroperators"),
);
pub const POOL: Kind =
    Kind(MACHINES, "v1", "MachineConfigPool", Some("0000_80_machine-config_01_machineconfigpools"));
const RENDERED: Kind =
    Kind(MACHINES, "v1", "MachineConfig", Some("0000_80_machine-config_01_machineconfigs"));
pub const HEALTH_CHECK: Kind = Kind("machine.openshift.io", "v1beta1", "MachineHealthCheck", None);
const ROUTE: Kind = Kind("route.openshift.io", "v1", "Route", None);
pub const NODE: Kind = Kind("", "v1", "Node", None);
pub const POD: Kind = Kind("", "v1", "Pod", None);
pub const CONFIG_MAP: Kind = Kind("", "v1", "ConfigMap", None);

pub const MCO: &str = "openshift-machine-config-operator";
/// In the order of their run levels.
pub const OPERATORS: [&str; 3] = ["etcd", "console", "machine-config"];
const LONG_AGO: &str = "2026-01-01T00:00:00Z";

pub struct Client(kube::Client);

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn annotation<'a>(node: &'a Value, key: &str) -> &'a str {
    text(&node["metadata"]["annotations"][format!("{MACHINES}/{key}")])
}

pub fn image_of(version: &str) -> String {
    format!(
        "registry.example.com/release@sha256:{}",
        funicular_core::text::sha256(version.as_bytes())
    )
}

pub fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({ "type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": LONG_AGO })
}

pub fn operator_conditions(degraded: Option<&str>) -> Value {
    let degraded = condition("Degraded", degraded.is_some(), "", degraded.unwrap_or_default());
    json!([condition("Available", true, "", ""), condition("Progressing", false, "", ""), degraded])
}

pub fn history_entry(version: &str, is_completed: bool) -> Value {
    let state = if is_completed { "Completed" } else { "Partial" };
    json!({ "version": version, "image": image_of(version), "state": state, "startedTime": LONG_AGO, "completionTime": LONG_AGO, "verified": true })
}

impl Kind {
    fn plural(self) -> String {
        format!("{}s", self.2.to_lowercase())
    }

    /// The published one where the public data is at hand, and else one that takes anything.
    fn define(self, server: &ApiServer) -> Result<()> {
        let Self(group, version, kind, published) = self;
        let folder =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/openshift/crds");
        let file = published.map(|name| folder.join(format!("{name}.crd.yaml")));
        let definition = match file.as_ref().map(std::fs::read_to_string) {
            Some(Ok(published)) => published,
            absent => {
                if absent.is_some() {
                    println!(
                        "writes to a {kind} are not validated: nothing is under {}",
                        folder.display()
                    );
                }
                let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
                let subresources =
                    if published.is_some() { json!({ "status": {} }) } else { json!({}) };
                json!({
                    "apiVersion": "apiextensions.k8s.io/v1",
                    "kind": "CustomResourceDefinition",
                    "metadata": { "name": format!("{}.{group}", self.plural()) },
                    "spec": {
                        "group": group,
                        "scope": if published.is_some() { "Cluster" } else { "Namespaced" },
                        "names": { "kind": kind, "plural": self.plural() },
                        "versions": [{ "name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources }],
                    },
                }).to_string()
            }
        };
        server.kubectl_with_input(&["create", "-f", "-"], &definition).map(drop)
    }
}

impl Client {
    pub async fn new(kubeconfig: &Path) -> Result<Self> {
        let file = kube::config::Kubeconfig::read_from(kubeconfig)?;
        let mut config =
            kube::Config::from_custom_kubeconfig(file, &kube::config::KubeConfigOptions::default())
                .await?;
        config.default_retry = false;
        Ok(Self(config.try_into()?))
    }

    fn api(&self, kind: Kind, namespace: &str) -> kube::Api<DynamicObject> {
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(kind.0, kind.1, kind.2),
            &kind.plural(),
        );
        if namespace.is_empty() {
            kube::Api::all_with(self.0.clone(), &resource)
        } else {
            kube::Api::namespaced_with(self.0.clone(), namespace, &resource)
        }
    }

    fn beside(&self, kind: Kind, object: &Value) -> kube::Api<DynamicObject> {
        self.api(kind, text(&object["metadata"]["namespace"]))
    }

    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value> {
        Ok(serde_json::to_value(self.api(kind, namespace).get(name).await?)?)
    }

    pub async fn list(&self, kind: Kind) -> Result<Vec<Value>> {
        Ok(self
            .api(kind, "")
            .list(&ListParams::default())
            .await?
            .into_iter()
            .map(|it| json!(it))
            .collect())
    }

    async fn create(&self, kind: Kind, mut object: Value) -> Result<()> {
        let status = object.as_object_mut().and_then(|fields| fields.remove("status"));
        object["apiVersion"] = format!("{}/{}", kind.0, kind.1).trim_start_matches('/').into();
        object["kind"] = kind.2.into();
        self.beside(kind, &object)
            .create(&PostParams::default(), &serde_json::from_value(object.clone())?)
            .await?;
        match status {
            Some(status) => self.set_status(kind, &object, status).await,
            None => Ok(()),
        }
    }

    async fn merge(&self, kind: Kind, object: &Value, patch: Value) -> Result<()> {
        self.beside(kind, object)
            .patch(name(object), &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    pub async fn set_status(&self, kind: Kind, object: &Value, status: Value) -> Result<()> {
        let patch = Patch::Merge(json!({ "status": status }));
        self.beside(kind, object)
            .patch_status(name(object), &PatchParams::default(), &patch)
            .await?;
        Ok(())
    }

    pub async fn remove(&self, kind: Kind, object: &Value) -> Result<()> {
        self.beside(kind, object)
            .delete(name(object), &DeleteParams::default().grace_period(0))
            .await?;
        Ok(())
    }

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
