//! A release that has been checked and rendered, with the bytes that its `Contents` only name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;
use std::sync::Arc;

use funicular_core::{Contents, Failure, Image, Release, Result};
use serde_json::{Value, json};

use crate::archive::index::Index;
use crate::archive::parts::{BLOBS, Parts};
use crate::{Blob, Chart, Definition, archive};

/// It has no `Debug`, because manifests and files may hold secrets.
pub struct Payload {
    pub definition: Definition,
    pub contents: Arc<Contents>,
    /// Each component's, in the order in which they are applied.
    pub objects: BTreeMap<String, Vec<Value>>,
    /// By component.
    pub charts: BTreeMap<String, Chart>,
    /// What hosts are given, by checksum.
    pub(crate) files: HashMap<String, Blob>,
    pub(crate) parts: Parts,
    /// The parts that bear a stamp.
    pub(crate) templates: BTreeSet<String>,
    pub(crate) index: Option<Index>,
}

impl Payload {
    pub fn release(&self) -> Release {
        Release { contents: Some(self.contents.clone()), ..Release::of(self.definition.kubernetes) }
    }

    pub fn is_packed(&self) -> bool {
        self.index.is_some()
    }

    pub fn file(&self, sha256: &str) -> Result<&Blob> {
        let packed = || Some(&self.parts.get(&format!("{BLOBS}{sha256}"))?.blob);
        let found = self.files.get(sha256).or_else(packed);
        found.ok_or_else(|| {
            Failure::new(format!("the release has no file of the checksum {sha256}"))
        })
    }

    /// The image as an OCI archive in which it is called `name`, without the blobs that a host `has`,
    /// and the bytes of those that are left.
    pub fn image_archive(
        &self,
        name: &Image,
        arch: &str,
        has: impl Fn(&str) -> bool,
    ) -> Result<(impl Read, u64)> {
        let own =
            self.contents.image(name).and_then(|own| self.index.as_ref()?.images.get(&own.image));
        let (saved, blobs) =
            own.and_then(|own| Some((own, own.blobs.get(arch)?))).ok_or_else(|| {
                Failure::new(format!("the release does not carry {name} for {arch}"))
                    .remedy(format!("Add {arch} to its `architectures`, and pack it again."))
            })?;
        let (digest, size) = (format!("sha256:{}", saved.sha256), self.file(&saved.sha256)?.size());
        // The second name is what makes the runtime list the digest.
        let names = BTreeSet::from([name.canonical(), name.pinned_to(&digest).canonical()]);
        let entry = |name| json!({ "mediaType": saved.media_type, "digest": digest, "size": size, "annotations": { "io.containerd.image.name": name } });
        let index =
            json!({ "schemaVersion": 2, "manifests": names.iter().map(entry).collect::<Vec<_>>() });

        let mut entries = vec![
            ("oci-layout".to_owned(), Blob::of(*br#"{"imageLayoutVersion":"1.0.0"}"#)),
            ("index.json".to_owned(), Blob::of(index.to_string().into_bytes())),
        ];
        let mut bytes = 0;
        for sha256 in blobs.iter().filter(|sha256| !has(sha256)).collect::<BTreeSet<_>>() {
            let blob = self.file(sha256)?;
            bytes += blob.size();
            entries.push((format!("{BLOBS}{sha256}"), blob.clone()));
        }
        let archive = archive::streamed(entries)
            .map_err(|error| Failure::cannot(format!("pack {name}"), &error))?;
        Ok((archive, bytes))
    }
}
