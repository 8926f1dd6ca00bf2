//! Writes OCI images straight into a registry's storage folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use crate::process::Run;
use crate::{files, machine};

const STORAGE: &str = "docker/registry/v2";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Store<'a> {
    root: &'a Path,
}

pub struct Blob {
    sha256: String,
    size: u64,
}

impl Blob {
    fn digest(&self) -> String {
        format!("sha256:{}", self.sha256)
    }

    fn descriptor(&self, media_type: &str) -> Value {
        json!({"mediaType": media_type, "digest": self.digest(), "size": self.size})
    }
}

impl<'a> Store<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self { root }
    }

    /// The folder whose presence makes a tag exist.
    pub fn tag_dir(&self, repository: &str, tag: &str) -> PathBuf {
        self.repository(repository).join("_manifests/tags").join(tag)
    }

    /// Stores the tree that `fill` makes, uncompressed: hosts have more bandwidth than CPU.
    pub fn layer(&self, fill: impl FnOnce(&Path) -> Result<()>) -> Result<Blob> {
        let tree = self.root.join("tree");
        let archive = self.root.join("layer.tar");
        files::create_dir(&tree)?;
        fill(&tree)?;
        Command::new("tar")
            .args(["--create", "--sort=name", "--mtime=@0", "--mode=a+rX", "--file"])
            .args([&archive, Path::new("--directory"), &tree, Path::new(".")])
            .run()?;
        files::remove_tree(&tree)?;
        self.adopt(&archive)
    }

    pub fn image(&self, name: &str, tag: &str, layers: &[&Blob], entry: &[&str]) -> Result<()> {
        // Tags of the same files must still be different images to the kubelet.
        self.labelled_image(name, tag, layers, entry, &[("org.opencontainers.image.version", tag)])
    }

    pub fn labelled_image(
        &self,
        name: &str,
        tag: &str,
        layers: &[&Blob],
        entry: &[&str],
        labels: &[(&str, &str)],
    ) -> Result<()> {
        let config = self.document(&json!({
            "architecture": machine::architecture(),
            "os": "linux",
            "config": {
                "Entrypoint": entry,
                // All hosts share the processors. Collecting garbage less often spares them, and so
                // does a scheduler that has no idle threads to wake.
                "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin", "GOGC=400", "GOMAXPROCS=1"],
                "Labels": labels.iter().copied().collect::<Value>(),
            },
            "rootfs": {
                "type": "layers",
                "diff_ids": layers.iter().map(|layer| layer.digest()).collect::<Vec<_>>(),
            },
        }))?;
        let descriptors =
            layers.iter().map(|layer| layer.descriptor("application/vnd.oci.image.layer.v1.tar"));
        let manifest = self.document(&json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": config.descriptor("application/vnd.oci.image.config.v1+json"),
            "layers": descriptors.collect::<Vec<_>>(),
        }))?;

        let repository = self.repository(name);
        let link = |dir: PathBuf, blob: &Blob| files::write(&dir.join("link"), blob.digest());
        for blob in layers.iter().copied().chain([&config]) {
            link(repository.join("_layers/sha256").join(&blob.sha256), blob)?;
        }
        link(repository.join("_manifests/revisions/sha256").join(&manifest.sha256), &manifest)?;
        link(self.tag_dir(name, tag).join("current"), &manifest)
    }

    fn repository(&self, name: &str) -> PathBuf {
        self.root.join(STORAGE).join("repositories").join(name)
    }

    fn document(&self, document: &Value) -> Result<Blob> {
        let file = self.root.join("document.json");
        files::write(&file, document.to_string())?;
        self.adopt(&file)
    }

    fn adopt(&self, file: &Path) -> Result<Blob> {
        let blob = Blob { sha256: files::sha256(file)?, size: fs::metadata(file)?.len() };
        let path = format!("{STORAGE}/blobs/sha256/{}/{}/data", &blob.sha256[..2], blob.sha256);
        files::rename(file, &self.root.join(path))?;
        Ok(blob)
    }
}
