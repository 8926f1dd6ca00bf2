//! Finding out which binaries and images a version of Kubernetes is made of, and fetching them.

use std::collections::BTreeMap;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use funicular_core::{Failure, Image, ImageRole, Result, Tag, Version};
use funicular_oci::Registries;

use crate::archive::index::Index;
use crate::definition::VERSIONED;
use crate::{Blob, Definition, Mirror, Payload};

const OFFICIAL_REGISTRY: &str = "registry.k8s.io";
/// The last three only try the owner's flags before an upgrade.
const BINARIES: [&str; 6] = [
    "kubeadm",
    "kubelet",
    "kubectl",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

pub struct Sources<'a> {
    pub mirror: &'a Mirror,
    pub registries: &'a Registries,
    /// Where downloads are kept.
    pub cache: &'a Path,
    /// Is told what is being fetched.
    pub tell: &'a dyn Fn(&str),
}

impl Sources<'_> {
    /// Lists every binary and, where it has none, every image of Kubernetes' own, each with its digest.
    pub async fn pin(&self, definition: &mut Definition, etcd: Option<&Tag>) -> Result<()> {
        definition.binaries = self
            .binaries(definition)
            .await?
            .into_iter()
            .map(|(key, sum)| (key, format!("sha256:{sum}")))
            .collect();
        for image in self.unlisted_images(definition).await? {
            let tag = etcd.filter(|_| image.short_name() == "etcd");
            definition.add_image(&tag.map_or(image.clone(), |tag| image.with_tag(tag)));
        }
        for entry in definition.images.values_mut().flatten() {
            let image: Image = entry.parse().map_err(Failure::new)?;
            if image.digest().is_none() && !self.registries.are_off {
                (self.tell)(&format!("asking for the digest of {image}"));
                let digest = self.registries.digest(&image).await.map_err(|failure| {
                    let remedy = failure.remedy.clone().unwrap_or_default();
                    failure.remedy(format!("{remedy} With --no-registries, images stay unpinned."))
                })?;
                *entry = image.pinned_to(&digest).to_string();
            }
        }
        Ok(())
    }

    /// Checksums, by `VERSION/ARCH/NAME`.
    async fn binaries(&self, definition: &Definition) -> Result<BTreeMap<String, String>> {
        let mut binaries = BTreeMap::new();
        for version in definition.versions() {
            for arch in definition.archs() {
                for (place, name) in BINARIES.into_iter().enumerate() {
                    match self.mirror.artifact(version, &arch, name).await {
                        Ok(artifact) => drop(
                            binaries.insert(format!("{version}/{arch}/{name}"), artifact.sha256),
                        ),
                        // Many mirrors have only what hosts install. A check says so if one is missed.
                        Err(failure) if place >= 3 && !failure.transient => {}
                        Err(failure) => return Err(failure),
                    }
                }
            }
        }
        Ok(binaries)
    }

    /// What kubeadm would use, of the versions whose API server the definition does not name.
    async fn unlisted_images(&self, definition: &Definition) -> Result<Vec<Image>> {
        let is_listed = |name: &str, version: Option<Version>| {
            definition.listed_images().any(|(_, image)| {
                image.short_name() == name
                    && image.tag().is_some_and(|tag| version.is_none_or(|it| it == tag.version))
            })
        };
        let mut images = Vec::new();
        for version in definition.versions() {
            // A cluster may do without kube-proxy.
            if VERSIONED[..3].iter().all(|name| is_listed(name, Some(version))) {
                continue;
            }
            let registry = definition.registry.as_deref().unwrap_or(OFFICIAL_REGISTRY);
            let is_needed = |image: &Image| match image.short_name() {
                // On the way, etcd and CoreDNS stay as they are.
                name @ ("etcd" | "coredns") => {
                    version == definition.kubernetes && !is_listed(name, None)
                }
                name => !is_listed(name, image.tag().map(|tag| tag.version)),
            };
            images.extend(self.ask_kubeadm(version, registry).await?.into_iter().filter(is_needed));
        }
        Ok(images)
    }

    async fn ask_kubeadm(&self, version: Version, registry: &str) -> Result<Vec<Image>> {
        (self.tell)(&format!("asking kubeadm {version} for its images"));
        let arch = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            same => same,
        };
        let binary =
            self.mirror.fetch(&self.mirror.artifact(version, arch, "kubeadm").await?).await?;
        let cannot = |error: std::io::Error| {
            Failure::cannot(format!("run kubeadm {version} on this machine"), &error)
                .remedy("Use a Linux machine, or take the images from a cluster with `funicular release new -i`.")
        };
        std::fs::create_dir_all(self.cache).map_err(cannot)?;
        let folder = funicular_files::private_folder_in(self.cache).map_err(cannot)?;
        let program = folder.path().join("kubeadm");
        let copy =
            std::fs::OpenOptions::new().write(true).create_new(true).mode(0o700).open(&program);
        copy.and_then(|mut copy| std::io::copy(&mut binary.reader(), &mut copy)).map_err(cannot)?;
        let mut list = tokio::process::Command::new(program);
        list.args(["config", "images", "list", &format!("--kubernetes-version=v{version}")]);
        let output = list
            .arg(format!("--image-repository={registry}"))
            .kill_on_drop(true)
            .output()
            .await
            .map_err(cannot)?;
        let images: Result<Vec<Image>, _> =
            String::from_utf8_lossy(&output.stdout).lines().map(str::parse).collect();
        images.ok().filter(|images| output.status.success() && !images.is_empty()).ok_or_else(
            || {
                Failure::new(format!(
                    "kubeadm {version} lists no images in the registry {registry}"
                ))
                .detail(&String::from_utf8_lossy(&output.stderr))
                .remedy("Check the registry's name.")
            },
        )
    }

    /// Lists every binary and image in `index`, and returns their blobs by checksum.
    pub(crate) async fn gather(
        &self,
        payload: &Payload,
        index: &mut Index,
    ) -> Result<BTreeMap<String, Blob>> {
        let (definition, mut blobs) = (&payload.definition, BTreeMap::new());
        index.binaries = self.binaries(definition).await?;
        for (key, sha256) in &index.binaries {
            (self.tell)(&format!("fetching {key}"));
            blobs.insert(sha256.clone(), self.mirror.fetch(&Mirror::listed(key, sha256)).await?);
        }
        let mut images: Vec<_> = payload.contents.images.iter().collect();
        images.sort_by_key(|it| it.role != ImageRole::Kubernetes);
        let images = images.into_iter().map(|it| it.image.clone());
        for image in self.unlisted_images(definition).await?.into_iter().chain(images) {
            (self.tell)(&format!("fetching {image}"));
            let saved = self.registries.save(&image, &definition.archs(), self.cache).await?;
            for sha256 in saved.blobs.values().flatten() {
                if !blobs.contains_key(sha256) {
                    blobs.insert(sha256.clone(), self.cached(sha256).await?);
                }
            }
            index.images.insert(image, saved);
        }
        Ok(blobs)
    }

    /// It may have lain there for long.
    async fn cached(&self, sha256: &str) -> Result<Blob> {
        let file = self.cache.join(sha256);
        let blob = Blob::file(&file)?;
        if blob.sha256_aside().await.is_ok_and(|actual| actual == sha256) {
            return Ok(blob);
        }
        let _ = std::fs::remove_file(&file);
        Err(Failure::new(format!("the download {} was damaged, and is removed", file.display()))
            .remedy("Run the same command again."))
    }
}

impl Definition {
    /// Under its own name, or else under that and its tag.
    pub fn add_image(&mut self, image: &Image) {
        let (name, tag) = (image.short_name(), image.tag());
        let is_same = |(_, own): (_, Image)| (own.short_name(), own.tag()) == (name, tag.clone());
        if self.listed_images().any(is_same) {
            return;
        }
        let is_on_the_way = VERSIONED.contains(&name)
            && tag.as_ref().is_some_and(|it| it.version != self.kubernetes);
        let key = match tag {
            Some(tag) if is_on_the_way || self.images.contains_key(name) => format!("{name}-{tag}"),
            _ => name.to_owned(),
        };
        self.images.insert(key, Some(image.to_string()));
    }
}
