//! Objects in which a cluster describes itself.

use std::collections::BTreeMap;

use funicular_core::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;

use crate::Api;
use crate::api::call;

/// A ConfigMap in `kube-system`, as it was when read.
#[derive(Clone, Debug)]
pub struct Settings {
    name: String,
    resource_version: Option<String>,
    pub data: BTreeMap<String, String>,
}

impl Settings {
    pub async fn read(api: &Api, name: &str) -> Result<Option<Self>> {
        let found = call(format!("read ConfigMap {name}"), config_maps(api).get_opt(name)).await?;
        Ok(found.map(|found| Self {
            name: name.to_owned(),
            resource_version: found.metadata.resource_version,
            data: found.data.unwrap_or_default(),
        }))
    }

    pub async fn create(api: &Api, name: &str, data: BTreeMap<String, String>) -> Result<()> {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        let object = ConfigMap { metadata, data: Some(data), ..ConfigMap::default() };
        let (maps, params) = (config_maps(api), PostParams::default());
        call(format!("create ConfigMap {name}"), maps.create(&params, &object)).await.map(drop)
    }

    /// Fails, transiently, if the ConfigMap has changed since it was read.
    pub async fn set(&self, api: &Api, key: &str, value: &str) -> Result<()> {
        let patch = Patch::Merge(json!({
            "metadata": { "resourceVersion": self.resource_version },
            "data": { key: value },
        }));
        let (maps, params) = (config_maps(api), PatchParams::default());
        call(format!("change ConfigMap {}", self.name), maps.patch(&self.name, &params, &patch))
            .await
            .map(drop)
    }

    pub async fn delete(&self, api: &Api) -> Result<()> {
        let (maps, params) = (config_maps(api), DeleteParams::default());
        call(format!("delete ConfigMap {}", self.name), maps.delete_opt(&self.name, &params))
            .await
            .map(drop)
    }
}

fn config_maps(api: &Api) -> kube::Api<ConfigMap> {
    kube::Api::namespaced(api.client.clone(), "kube-system")
}

/// The address of every API server that has registered behind the `kubernetes` Service.
pub async fn api_server_addresses(api: &Api) -> Result<Vec<String>> {
    let slices = kube::Api::<EndpointSlice>::namespaced(api.client.clone(), "default");
    let slice =
        call("read the endpoints of the kubernetes Service", slices.get_opt("kubernetes")).await?;
    Ok(slice
        .into_iter()
        .flat_map(|slice| slice.endpoints)
        .flat_map(|endpoint| endpoint.addresses)
        .collect())
}
