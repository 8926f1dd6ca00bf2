//! Storing every resource of a CRD at its present storage version.

use funicular_cluster::{Api, Query, Source};
use funicular_core::fields::{name, namespace, revision, word};
use funicular_core::{Result, text};
use funicular_engine::Context;
use serde_json::{Value, json};

use super::hold::existing;
use crate::{crd, kinds};

pub async fn migrate(api: &Api, crd_name: &str, cx: &Context) -> Result<()> {
    let definition = existing(api, kinds::CRD, crd_name).await?;
    let (spec, storage) = (&definition["spec"], crd::storage(&definition));
    let (api_version, kind, plural) = (
        format!("{}/{storage}", word(&spec["group"])),
        word(&spec["names"]["kind"]),
        word(&spec["names"]["plural"]),
    );
    let (query, mut resources) = (Query::new(&api_version, &kind, &plural), Vec::new());
    Source::Live(api)
        .each(query.metadata(), |it: Value| resources.push((namespace(&it), name(&it))))
        .await?;
    cx.doing(format!("writing {} anew", text::count(resources.len(), "resource"))).await;
    for (namespace, name) in &resources {
        let query = if namespace.is_empty() { query } else { query.within(namespace) };
        // An empty patch changes no field, and has the server encode the object again.
        if let Err(failure) = api.merge(query, name, &json!({})).await
            && api.read(query, name).await?.is_some()
        {
            return Err(failure);
        }
    }
    // If the definition has changed meanwhile, some may be stored at yet another version.
    let trimmed = json!({ "metadata": { "resourceVersion": revision(&definition) }, "status": { "storedVersions": [storage] } });
    api.merge_status(kinds::CRD, crd_name, &trimmed).await
}
