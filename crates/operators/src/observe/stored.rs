//! The manifests of an installed version, kept in the cluster so that a rollback needs no catalog.
//! They are in a Secret, as a bundle may hold Secrets.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use funicular_catalog::Contents;
use funicular_cluster::Api;
use funicular_core::fields::word;
use funicular_core::{Failure, Result};
use serde_json::{Value, json};

use super::contents::unpack;
use crate::kinds;
use crate::state::{Record, Revision};

/// Its last part is the version of the format.
const TYPE: &str = "funicular.dev/bundle.v1";
const KEY: &str = "manifests.json.gz";

pub fn name(revision: &Revision) -> String {
    format!("funicular-bundle-{}-{:.12}", revision.choice.bundle.package, revision.digest)
}

pub fn secret(revision: &Revision, contents: &Contents) -> Value {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    let packed =
        gzip.write_all(json!(contents).to_string().as_bytes()).and_then(|()| gzip.finish());
    let data = json!({ KEY: BASE64_STANDARD.encode(packed.expect("memory can be written to")) });
    let metadata = json!({ "namespace": Record::NAMESPACE, "name": name(revision) });
    json!({ "apiVersion": "v1", "kind": "Secret", "type": TYPE, "metadata": metadata, "data": data })
}

pub async fn read(api: &Api, revision: &Revision) -> Result<Contents> {
    let secret = api.read(kinds::SECRET.within(Record::NAMESPACE), &name(revision)).await?;
    let text = secret
        .filter(|it| it["type"] == TYPE)
        .and_then(|it| unpack(word(&it["data"][KEY]).as_bytes()));
    let contents = text.and_then(|it| serde_json::from_str::<Contents>(&it).ok());
    contents.filter(|it| it.digest() == revision.digest).ok_or_else(|| {
        Failure::new(format!(
            "Secret {}/{}, which kept its manifests, is gone or altered",
            Record::NAMESPACE,
            name(revision)
        ))
    })
}
