//! Taking whole images out of a registry, and keeping single files in one.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use funicular_core::fields::{items, word};
use funicular_core::{Failure, Image, Result, text};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::{Client, Reference, RegistryOperation};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Registries, failure};

const MANIFESTS: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];
/// Some registries refuse parts below 5 MiB.
const CHUNK: u64 = 8 << 20;

/// An image whose blobs lie in a folder, each under its checksum.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Saved {
    /// Of the manifest or the index that the image's name led to.
    pub sha256: String,
    pub media_type: String,
    /// For each architecture, everything that a runtime needs, that first blob included.
    pub blobs: BTreeMap<String, Vec<String>>,
}

/// Only what is safe as a file's name.
fn checksum(descriptor: &Value) -> Result<String> {
    let hex = descriptor["digest"].as_str().and_then(|digest| digest.strip_prefix("sha256:"));
    let hex = hex.filter(|hex| text::is_sha256(hex));
    hex.map(str::to_owned)
        .ok_or_else(|| Failure::new("a manifest has a digest that is not SHA-256"))
}

fn no_room(folder: &Path, error: &std::io::Error) -> Failure {
    Failure::cannot(format!("save a download in {}", folder.display()), error)
        .remedy("Make room there, or pass another --state-dir.")
}

struct Download<'a> {
    image: &'a Image,
    client: Client,
    reference: Reference,
    login: oci_client::secrets::RegistryAuth,
    folder: &'a Path,
}

impl Download<'_> {
    async fn manifest(&self, reference: &Reference) -> Result<(String, Value)> {
        let pulled = self.client.pull_manifest_raw(reference, &self.login, &MANIFESTS).await;
        let (bytes, _) = pulled.map_err(|error| failure(self.image, &error))?;
        let sha256 = text::sha256(&bytes);
        if reference.digest().is_some_and(|digest| digest != format!("sha256:{sha256}")) {
            return Err(Failure::new(format!(
                "the registry sent something other than {reference}"
            )));
        }
        std::fs::write(self.folder.join(&sha256), &bytes).map_err(|e| no_room(self.folder, &e))?;
        Ok((sha256, serde_json::from_slice(&bytes).unwrap_or_default()))
    }

    /// A file gets its name only once the library has found it whole.
    async fn blob(&self, descriptor: &Value) -> Result<String> {
        let (sha256, no_room) = (checksum(descriptor)?, |error| no_room(self.folder, &error));
        let file = self.folder.join(&sha256);
        if file.metadata().ok().map(|it| it.len()) != descriptor["size"].as_u64().or(Some(0)) {
            let partial = tempfile::NamedTempFile::new_in(self.folder).map_err(no_room)?;
            let output = tokio::fs::File::create(partial.path()).await.map_err(no_room)?;
            let digest = format!("sha256:{sha256}");
            let pulled = self.client.pull_blob(&self.reference, digest.as_str(), output).await;
            pulled.map_err(|error| failure(self.image, &error))?;
            partial.persist(file).map_err(|error| no_room(error.error))?;
        }
        Ok(sha256)
    }

    /// `None` if the image is not built for it.
    async fn blobs_for(&self, arch: &str, top: &Value) -> Result<Option<Vec<String>>> {
        let (mut blobs, mut manifest) = (Vec::new(), top.clone());
        if let Some(entries) = top["manifests"].as_array() {
            let fits = |it: &&Value| {
                it["platform"]["os"] == "linux" && it["platform"]["architecture"] == arch
            };
            let Some(entry) = entries.iter().find(fits) else { return Ok(None) };
            let sha256;
            (sha256, manifest) =
                self.manifest(&self.reference.clone_with_digest(word(&entry["digest"]))).await?;
            blobs.push(sha256);
        }
        let config = self.blob(&manifest["config"]).await?;
        let text =
            std::fs::read(self.folder.join(&config)).map_err(|e| no_room(self.folder, &e))?;
        if serde_json::from_slice::<Value>(&text).unwrap_or_default()["architecture"] != arch {
            return Ok(None);
        }
        blobs.push(config);
        for layer in items(&manifest["layers"]) {
            blobs.push(self.blob(layer).await?);
        }
        Ok(Some(blobs))
    }
}

impl Registries {
    /// What the image's name leads to at this moment.
    pub async fn digest(&self, image: &Image) -> Result<String> {
        let (client, reference, login) = self.client(image)?;
        let pulled = client.pull_manifest_raw(&reference, &login, &MANIFESTS).await;
        Ok(format!("sha256:{}", text::sha256(&pulled.map_err(|error| failure(image, &error))?.0)))
    }

    fn download<'a>(&self, image: &'a Image, folder: &'a Path) -> Result<Download<'a>> {
        let (client, reference, login) = self.client(image)?;
        std::fs::create_dir_all(folder).map_err(|error| no_room(folder, &error))?;
        Ok(Download { image, client, reference, login, folder })
    }

    /// Fetches whatever of the image `folder` lacks.
    pub async fn save(&self, image: &Image, archs: &[String], folder: &Path) -> Result<Saved> {
        let download = self.download(image, folder)?;
        let (sha256, top) = download.manifest(&download.reference).await?;
        let mut blobs = BTreeMap::new();
        for arch in archs {
            let own = download.blobs_for(arch, &top).await?.ok_or_else(|| {
                Failure::new(format!("{image} is not built for linux/{arch}"))
                    .remedy("Name another image, or other `architectures` in release.yaml.")
            })?;
            blobs.insert(arch.clone(), [vec![sha256.clone()], own].concat());
        }
        let implied = if top["manifests"].is_array() {
            OCI_IMAGE_INDEX_MEDIA_TYPE
        } else {
            OCI_IMAGE_MEDIA_TYPE
        };
        Ok(Saved { sha256, media_type: top["mediaType"].as_str().unwrap_or(implied).into(), blobs })
    }

    /// The one file of an artifact of this `kind`, as it now lies in `folder`.
    pub async fn pull_file(&self, image: &Image, kind: &str, folder: &Path) -> Result<PathBuf> {
        let download = self.download(image, folder)?;
        let (_, manifest) = download.manifest(&download.reference).await?;
        match items(&manifest["layers"]) {
            [layer] if layer["mediaType"] == kind => Ok(folder.join(download.blob(layer).await?)),
            _ => Err(Failure::new(format!("{image} is no artifact of the type {kind}"))
                .remedy("Check its name.")),
        }
    }

    /// Makes `image` an artifact of one file, and returns the artifact's digest.
    pub async fn push_file(
        &self,
        image: &Image,
        kind: &str,
        path: &Path,
        sha256: &str,
    ) -> Result<String> {
        let (client, reference, login) = self.client(image)?;
        let refused = |error| {
            let failure = failure(image, &error);
            Failure { message: failure.message.replace("cannot fetch", "cannot push"), ..failure }
        };
        let unreadable = |error| Failure::cannot(format!("read {}", path.display()), &error);
        let file = std::fs::File::open(path).map_err(unreadable)?;
        let (size, digest) =
            (file.metadata().map_err(unreadable)?.len(), format!("sha256:{sha256}"));
        client.auth(&reference, &login, RegistryOperation::Push).await.map_err(refused)?;
        if !client.blob_exists(&reference, &digest).await.unwrap_or(false) {
            let chunks = std::iter::from_fn(move || {
                let mut chunk = Vec::new();
                match (&file).take(CHUNK).read_to_end(&mut chunk) {
                    Ok(0) => None,
                    read => Some(read.map(|_| Bytes::from(chunk)).map_err(Into::into)),
                }
            });
            let chunks = futures::stream::iter(chunks);
            client
                .push_blob_stream(&reference, chunks, &digest, Some(size))
                .await
                .map_err(refused)?;
        }
        let empty = format!("sha256:{}", text::sha256(b"{}"));
        client.push_blob(&reference, &b"{}"[..], &empty).await.map_err(refused)?;
        let title = path.file_name().unwrap_or_default().to_string_lossy();
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "artifactType": kind,
            "config": { "mediaType": "application/vnd.oci.empty.v1+json", "digest": empty, "size": 2 },
            "layers": [{
                "mediaType": kind,
                "digest": digest,
                "size": size,
                "annotations": { "org.opencontainers.image.title": title },
            }],
        })
        .to_string();
        let digest = format!("sha256:{}", text::sha256(manifest.as_bytes()));
        let kind = http::HeaderValue::from_static(OCI_IMAGE_MEDIA_TYPE);
        client.push_manifest_raw(&reference, manifest, kind).await.map_err(refused)?;
        Ok(digest)
    }
}
