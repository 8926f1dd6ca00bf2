//! What the machine-config operator renders from, and what it has rendered.
//!
//! A rendered config holds the pull secret and keys, so only the names of faults are kept.

use std::collections::BTreeMap;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use funicular_cluster::Documents;
use funicular_core::{Result, text};
use serde_json::Value;

use super::{Inspected, Reader};
use crate::kinds;
use crate::snapshot::Pool;
use funicular_core::fields::{items, prose, word};

const LARGEST_MANIFEST: u64 = 4 << 20;

impl Reader<'_> {
    pub(super) async fn image_lists(&self) -> Result<BTreeMap<String, String>> {
        let read = async |name| {
            self.one(kinds::CONFIG_MAP.within(kinds::MACHINE_CONFIG_NAMESPACE).named(name)).await
        };
        let (images, system) = ("machine-config-operator-images", "machine-config-osimageurl");
        let list = serde_json::from_str(&word(&read(images).await?["data"]["images.json"]))
            .unwrap_or_default();
        let lists: [(_, Value); 2] = [(images, list), (system, read(system).await?["data"].take())];
        let releases =
            lists.into_iter().map(|(name, list)| (name.to_owned(), prose(&list["releaseVersion"])));
        Ok(releases.filter(|(_, release)| !release.is_empty()).collect())
    }

    pub(super) async fn imageless(
        &self,
        pools: &[Pool],
        inspected: &Inspected,
    ) -> Result<BTreeMap<String, Vec<String>>> {
        for Pool { config, .. } in pools.iter().filter(|pool| !pool.config.is_empty()) {
            if !inspected.borrow().contains_key(config) {
                let found =
                    self.try_list(kinds::RENDERED.named(config), |it| Some(faults(&it))).await?;
                inspected
                    .borrow_mut()
                    .extend(found.into_iter().map(|faults| (config.clone(), faults)));
            }
        }
        let mut all = inspected.borrow().clone();
        all.retain(|config, faults| {
            !faults.is_empty() && pools.iter().any(|pool| pool.config == *config)
        });
        Ok(all)
    }
}

/// An empty entry in an image list does no harm until a manifest uses it, so manifests are judged.
fn faults(config: &Value) -> Vec<String> {
    let mut faults = Vec::new();
    for file in items(&config["spec"]["config"]["storage"]["files"]) {
        let (path, mut documents) = (word(&file["path"]), Documents::default());
        let content = path
            .starts_with("/etc/kubernetes/manifests/")
            .then(|| content(&file["contents"]))
            .flatten();
        if content.is_none_or(|content| documents.add(&path, &content).is_err()) {
            continue;
        }
        for pod in documents.of_kind(&kinds::POD) {
            let containers = ["initContainers", "containers"]
                .into_iter()
                .flat_map(|list| items(&pod["spec"][list]));
            let lacking =
                containers.filter(|it| ["", "<no value>"].contains(&word(&it["image"]).trim()));
            faults.extend(
                lacking.map(|it| text::scrub(&format!("{path}: container {}", word(&it["name"])))),
            );
        }
    }
    faults
}

/// Ignition keeps a file as a data URL. Any other source is not fetched.
fn content(contents: &Value) -> Option<String> {
    let (form, data) = contents["source"].as_str()?.strip_prefix("data:")?.split_once(',')?;
    let mut bytes: Vec<u8> = percent_encoding::percent_decode_str(data).collect();
    if form.ends_with("base64") {
        bytes = BASE64_STANDARD.decode(bytes).ok()?;
    }
    if contents["compression"] == "gzip" {
        return std::io::read_to_string(
            flate2::read::GzDecoder::new(&bytes[..]).take(LARGEST_MANIFEST),
        )
        .ok();
    }
    String::from_utf8(bytes).ok()
}
