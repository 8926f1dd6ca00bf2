//! Objects of any kind, for the owner's gates.

use funicular_core::{Failure, Result};
use funicular_policy::{ObjectQuery, Objects};
use kube::api::{DynamicObject, ListParams};
use kube::core::GroupVersion;
use kube::discovery::{Scope, pinned_kind};
use serde_json::Value;

use crate::api::{call, list_as};
use crate::{Api, Servers};

impl Objects for Servers {
    async fn find(&self, query: &ObjectQuery) -> Result<Vec<Value>> {
        self.any().await?.find(query).await
    }
}

impl Objects for Api {
    async fn find(&self, query: &ObjectQuery) -> Result<Vec<Value>> {
        let ObjectQuery { api_version, kind, namespace, name, selector } = query;
        let client = self.client.clone();
        let version: GroupVersion =
            api_version.parse().map_err(|error| Failure::cannot("read the apiVersion", &error))?;
        let wanted = version.with_kind(kind);
        let (resource, abilities) =
            call(format!("find the kind {kind} in {api_version}"), pinned_kind(&client, &wanted))
                .await?;
        let objects: kube::Api<DynamicObject> = match namespace {
            Some(namespace) if abilities.scope == Scope::Namespaced => {
                kube::Api::namespaced_with(client, namespace, &resource)
            }
            _ => kube::Api::all_with(client, &resource),
        };
        let params = ListParams {
            field_selector: name.as_ref().map(|name| format!("metadata.name={name}")),
            label_selector: selector.clone(),
            ..ListParams::default()
        };
        list_as(&resource.plural, &objects, params, |object| serde_json::to_value(object).ok())
            .await
    }
}
