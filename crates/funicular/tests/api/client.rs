//! A client of the stand-ins' own.

use std::path::Path;

use anyhow::Result;
use funicular_lab::ApiServer;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
    PostParams,
};
use serde_json::{Value, json};

/// Group, version, kind, and where the public data has its published definition.
#[derive(Clone, Copy)]
pub struct Kind(pub &'static str, pub &'static str, pub &'static str, pub Option<&'static str>);

pub const POD: Kind = Kind("", "v1", "Pod", None);
pub const LONG_AGO: &str = "2026-01-01T00:00:00Z";

pub struct Client(pub kube::Client);

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({ "type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": LONG_AGO })
}

impl Kind {
    fn plural(self) -> String {
        format!("{}s", self.2.to_lowercase())
    }

    /// The published one where the public data is at hand, and else one that takes anything.
    pub fn define(self, server: &ApiServer) -> Result<()> {
        let Self(group, version, kind, published) = self;
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
        let file = published.map(|name| folder.join(name));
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
                        "scope": if published.is_some() && group != "operators.coreos.com" { "Cluster" } else { "Namespaced" },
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

    pub async fn create(&self, kind: Kind, mut object: Value) -> Result<()> {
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

    pub async fn merge(&self, kind: Kind, object: &Value, patch: Value) -> Result<()> {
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

    /// Creates it, or replaces all but its status.
    pub async fn put(&self, kind: Kind, object: &Value) -> Result<()> {
        let (api, mut object): (_, DynamicObject) =
            (self.beside(kind, object), serde_json::from_value(object.clone())?);
        let name = object.metadata.name.clone().unwrap_or_default();
        match api.get_opt(&name).await? {
            Some(live) => {
                object.metadata.resource_version = live.metadata.resource_version;
                api.replace(&name, &PostParams::default(), &object).await?
            }
            None => api.create(&PostParams::default(), &object).await?,
        };
        Ok(())
    }
}
