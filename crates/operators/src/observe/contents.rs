//! A bundle's manifests, from wherever they can be had.

use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use funicular_catalog::{Choice, Contents, read};
use funicular_cluster::{Api, Query, Source};
use funicular_core::fields::{annotation, items, word};
use funicular_core::{Failure, Result};
use serde_json::Value;

use super::{Library, stored};
use crate::kinds;
use crate::site::Site;
use crate::state::{Meta, State};

const LARGEST: u64 = 256 << 20;

impl Library {
    pub(super) async fn contents(
        &self,
        api: Option<&Api>,
        state: &State,
        site: &Site,
        choice: &Choice,
    ) -> Result<Arc<Contents>> {
        let bundle = &choice.bundle;
        match (api, site) {
            (Some(api), Site::Cluster) => {
                // One that never became healthy is taken afresh, as its publisher may have mended it.
                let record = state.record(&bundle.package);
                let mut kept = record.iter().flat_map(|it| it.current.iter().chain(&it.earlier));
                if let Some(revision) = kept.find(|it| it.choice.bundle.name == bundle.name) {
                    return stored::read(api, revision).await.map(Arc::new);
                }
            }
            (Some(api), Site::Namespace(namespace)) => {
                if let Some(plan) = state.open_plan(namespace)
                    && let Some(contents) =
                        in_plan(Source::Live(api), &plan.meta, &bundle.name).await?
                {
                    return Ok(Arc::new(contents));
                }
            }
            _ => {}
        }
        let key = (choice.catalog.clone(), bundle.name.clone());
        if let Some(known) = self.fetched.borrow().get(&key) {
            return Ok(known.clone());
        }
        let contents = Arc::new(self.fetch(choice, api.is_some()).await?);
        self.fetched.borrow_mut().insert(key, contents.clone());
        Ok(contents)
    }

    async fn fetch(
        &self,
        Choice { bundle, catalog, .. }: &Choice,
        is_online: bool,
    ) -> Result<Contents> {
        let mut catalogs = self.at_hand();
        catalogs.sort_by_key(|it| (it.name != *catalog, it.name.clone()));
        for catalog in catalogs {
            if let Some(contents) = catalog.contents(&bundle.package, &bundle.name)? {
                return Ok(contents);
            }
        }
        let image = bundle
            .image
            .as_ref()
            .ok_or_else(|| Failure::new("no catalog has its manifests, or names its image"))?;
        if !is_online {
            return Err(Failure::new(format!("{image} is not fetched offline")));
        }
        let folder =
            self.registries.open(&image.parse().map_err(Failure::new)?).await?.unpack("/").await?;
        let contents = read::manifests(image, folder.path())?;
        if contents.csv["metadata"]["name"] != bundle.name {
            return Err(Failure::new(format!("{image} holds another bundle than {}", bundle.name)));
        }
        Ok(contents)
    }
}

/// As an InstallPlan has them, if it has all: within itself, or in the ConfigMap that OLM unpacked them to.
pub async fn in_plan(source: Source<'_>, plan: &Meta, bundle: &str) -> Result<Option<Contents>> {
    let one = async |query: Query<'_>| {
        let mut found = Value::Null;
        source.each(query, |it| found = it).await.map(|()| found)
    };
    let (plan, mut objects) =
        (one(kinds::INSTALL_PLAN.within(&plan.namespace).named(&plan.name)).await?, Vec::new());
    let steps = items(&plan["status"]["plan"])
        .iter()
        .filter(|it| it["resolving"] == bundle)
        .map(|it| &it["resource"]);
    for step in steps.filter(|it| it["kind"] == kinds::CSV.kind || it["kind"] == kinds::CRD.kind) {
        let manifest: Value = serde_json::from_str(&word(&step["manifest"])).unwrap_or_default();
        if manifest["kind"] == "ConfigMap" {
            let unpacked = one(kinds::CONFIG_MAP
                .within(&word(&manifest["namespace"]))
                .named(&word(&manifest["name"])))
            .await?;
            let read = |file: Option<String>| read::objects(bundle, &file?).ok();
            let files: Option<Vec<_>> = files_of(&unpacked).into_iter().map(read).collect();
            objects = files.unwrap_or_default().concat();
            break;
        }
        objects.push(manifest);
    }
    Ok(Contents::new(bundle, objects).ok().filter(|it| !it.lacks_a_crd()))
}

/// `None` stands for one that cannot be decoded.
fn files_of(config_map: &Value) -> Vec<Option<String>> {
    let values = |key: &str| {
        config_map[key].as_object().into_iter().flatten().filter_map(|(_, it)| it.as_str())
    };
    if annotation(config_map, "olm.contentEncoding") != "gzip+base64" {
        return values("data").map(|it| Some(it.to_owned())).collect();
    }
    // OLM encodes it once, and the API once more.
    values("binaryData").map(|it| unpack(&BASE64_STANDARD.decode(it).ok()?)).collect()
}

/// From base64 and gzip.
pub fn unpack(encoded: &[u8]) -> Option<String> {
    let (packed, mut text) = (BASE64_STANDARD.decode(encoded).ok()?, String::new());
    flate2::read::GzDecoder::new(&packed[..])
        .take(LARGEST)
        .read_to_string(&mut text)
        .ok()
        .map(|_| text)
}
