//! `release.yaml`.

use std::collections::BTreeMap;
use std::path::Path;

use funicular_core::{Failure, Image, Result, Version};
use funicular_files::mistake::{Mistake, yaml};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const FILE: &str = "release.yaml";
const FORMAT: u32 = 1;
/// The images that kubeadm names. Those of `VERSIONED` have Kubernetes' version as their tag.
pub const VERSIONED: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"];
const UNVERSIONED: [&str; 3] = ["etcd", "coredns", "pause"];

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Definition {
    #[serde(default = "first_format")]
    format: u32,
    pub version: String,
    pub kubernetes: Version,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub previous: Vec<String>,
    /// A patch for each minor on the way.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<Version>,
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
    pub architectures: Vec<String>,
    /// Where Kubernetes' own images are, unless `images` names them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub registry: Option<String>,
    #[serde(default, deserialize_with = "or_empty")]
    pub images: BTreeMap<String, Option<String>>,
    /// Checksums, by `VERSION/ARCH/NAME`.
    #[serde(default, deserialize_with = "or_empty", skip_serializing_if = "BTreeMap::is_empty")]
    pub binaries: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_empty", skip_serializing)]
    pub values: BTreeMap<String, Value>,
    #[serde(default, deserialize_with = "or_empty", skip_serializing)]
    pub components: BTreeMap<String, ComponentKeys>,
    #[serde(default, deserialize_with = "or_empty", skip_serializing)]
    pub charts: BTreeMap<String, ChartKeys>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ComponentKeys {
    #[serde(default)]
    pub requires: Vec<String>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChartKeys {
    /// A folder or an archive under `charts/`. By default, the folder of the component's name.
    pub chart: Option<String>,
    pub level: Option<u32>,
    pub namespace: String,
    /// Every text in it is a template.
    #[serde(default)]
    pub values: Value,
}

fn first_format() -> u32 {
    1
}

/// A key with nothing under it.
pub fn or_empty<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Fit for a label, a file's name and a tag alike.
pub fn is_label(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || "._-+".contains(c))
}

/// Whether kubeadm is what uses the image.
pub fn is_kubeadms(image: &Image) -> bool {
    image.tag().is_some()
        && VERSIONED.iter().chain(&UNVERSIONED).any(|&it| it == image.short_name())
}

impl ChartKeys {
    /// Of the folder or archive of the chart `name`, within the release.
    pub(crate) fn place(&self, name: &str) -> String {
        let usual = format!("charts/{name}");
        self.chart
            .as_ref()
            .unwrap_or(&usual)
            .trim_start_matches("./")
            .trim_end_matches('/')
            .to_owned()
    }
}

impl Definition {
    pub fn new(version: &str, kubernetes: Version) -> Self {
        Self {
            format: FORMAT,
            version: version.to_owned(),
            kubernetes,
            previous: Vec::new(),
            via: Vec::new(),
            architectures: Vec::new(),
            registry: None,
            images: BTreeMap::new(),
            binaries: BTreeMap::new(),
            values: BTreeMap::new(),
            components: BTreeMap::new(),
            charts: BTreeMap::new(),
        }
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        #[derive(Default, Deserialize)]
        struct Format {
            format: Option<u32>,
        }
        if let Some(format) =
            yaml::<Format>(text).ok().and_then(|it| it.format.filter(|&n| n != FORMAT))
        {
            return Err(Failure::new(format!(
                "{FILE} has the format {format}, and only {FORMAT} is known"
            ))
            .remedy("Use a newer funicular."));
        }
        let missing = || Mistake { line: 0, message: "the key `version` is missing".into() };
        let read = yaml::<Option<Self>>(text).and_then(|read| read.ok_or_else(missing));
        let definition = read.map_err(|mistake| {
            mistake.in_file(
                Path::new(FILE),
                "It needs `version` and `kubernetes`, such as 1.34.3, and a `namespace` for each chart",
            )
        })?;
        definition.validate().map(|()| definition)
    }

    pub fn validate(&self) -> Result<()> {
        let is_binary = |(key, sum): (&String, &String)| {
            let is_key = matches!(key.split('/').collect::<Vec<_>>()[..],
                [version, arch, name] if version.parse::<Version>().is_ok_and(|it| it.to_string() == version) && is_label(arch) && is_label(name));
            is_key && funicular_core::text::is_sha256(sum.trim_start_matches("sha256:"))
        };
        let fault = if !is_label(&self.version) {
            "`version` must be up to 63 letters, digits, dots and dashes".to_owned()
        } else if let Some(stray) = self.via.iter().find(|via| via.minor >= self.kubernetes.minor) {
            format!("`via` has {stray}, which is not on the way to {}", self.kubernetes)
        } else if !self.architectures.iter().all(|arch| is_label(arch)) {
            "`architectures` must be such as amd64 or arm64".to_owned()
        } else if let Some((key, _)) = self.binaries.iter().find(|&entry| !is_binary(entry)) {
            format!("`binaries` must have VERSION/ARCH/NAME: sha256:HEX, and {key} does not")
        } else {
            return Ok(());
        };
        Err(Failure::new(format!("{FILE}: {fault}")).remedy("Correct it."))
    }

    /// Oldest first.
    pub fn versions(&self) -> Vec<Version> {
        let mut versions = [&self.via[..], &[self.kubernetes]].concat();
        versions.sort();
        versions
    }

    pub fn archs(&self) -> Vec<String> {
        if self.architectures.is_empty() {
            vec!["amd64".into()]
        } else {
            self.architectures.clone()
        }
    }

    pub(crate) fn listed_images(&self) -> impl Iterator<Item = (&str, Image)> {
        self.images.iter().filter_map(|(key, it)| Some((key.as_str(), it.as_ref()?.parse().ok()?)))
    }

    /// Writes a source folder that has only this.
    pub fn write_to(&self, folder: &Path) -> Result<()> {
        let file = folder.join(FILE);
        let write = || {
            let text = serde_saphyr::to_string(self).map_err(std::io::Error::other)?;
            for part in ["manifests", "machine-config"] {
                std::fs::create_dir_all(folder.join(part))?;
            }
            std::io::Write::write_all(&mut std::fs::File::create_new(&file)?, text.as_bytes())
        };
        write().map_err(|error| {
            Failure::cannot(format!("write {}", file.display()), &error)
                .remedy("Name another folder.")
        })
    }
}
