//! What a release adds to a version of Kubernetes. It names files and objects by checksum, and holds
//! none of them, so it can be shown and saved.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::machine::MachineConfig;
use crate::{Image, Pool, Tag, fields};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// The release's own version, such as `2026.4`.
    pub name: String,
    /// Of what it renders to, so a folder and its archive have the same.
    pub digest: String,
    /// Releases, or versions of Kubernetes, from which it may be reached. Without any, all.
    pub previous: Vec<String>,
    /// For an etcd that is a static pod.
    pub etcd: Option<Tag>,
    pub images: Vec<ReleaseImage>,
    /// By level, then by name.
    pub components: Vec<Component>,
    /// By pool. The control plane and the rest always have one.
    pub machines: BTreeMap<String, MachineConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseImage {
    /// As the release writes it.
    pub image: Image,
    /// Its own, or the one that its tag had when the release was packed.
    pub digest: Option<String>,
    pub is_packed: bool,
    pub role: ImageRole,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImageRole {
    /// kubeadm names it, in the cluster's own registry, and decides which hosts need it.
    Kubernetes,
    /// Any node may need it.
    Workload,
    /// The same, but its pods pull it with secrets of their own.
    Private,
}

/// What is applied together, and waited for together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Component {
    /// `LEVEL-NAME`. A name may have files at several levels.
    pub id: String,
    pub name: String,
    pub level: u32,
    pub checksum: String,
    /// Every API server must serve these before it starts.
    pub requires: Vec<Resource>,
    /// Those that its own definitions add to the API.
    pub provides: Vec<Resource>,
    /// Without those that Helm makes.
    pub objects: Vec<ObjectName>,
    pub chart: Option<HelmRelease>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HelmRelease {
    pub name: String,
    pub namespace: String,
}

/// Such as `resource.k8s.io/v1/deviceclasses`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resource {
    pub api_version: String,
    pub plural: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectName {
    pub api_version: String,
    pub kind: String,
    /// Empty where the manifest names none.
    pub namespace: String,
    pub name: String,
}

/// When the components of a level are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    BeforeControlPlane,
    BeforeNodes,
    AfterNodes,
}

impl Contents {
    /// A pool without a configuration of its own has the workers'.
    pub fn machine(&self, pool: &str) -> Option<&MachineConfig> {
        self.machines.get(pool).or_else(|| self.machines.get(Pool::REST))
    }

    pub fn component(&self, id: &str) -> Option<&Component> {
        self.components.iter().find(|component| component.id == id)
    }

    /// The release's own entry for an image that a host needs.
    pub fn image(&self, wanted: &Image) -> Option<&ReleaseImage> {
        let is_kubeadms = |own: &&ReleaseImage| {
            own.role == ImageRole::Kubernetes
                && wanted.tag().is_some()
                && (own.image.short_name(), own.image.tag()) == (wanted.short_name(), wanted.tag())
        };
        let same = self.images.iter().find(|own| own.image == *wanted);
        same.or_else(|| self.images.iter().find(is_kubeadms))
    }

    /// Whether it carries any image, and so is meant to do without a registry.
    pub fn carries_images(&self) -> bool {
        self.images.iter().any(|image| image.is_packed)
    }
}

impl Component {
    /// OpenShift has its API servers at level 20 and its nodes at 80.
    pub fn placement(&self) -> Placement {
        match self.level {
            ..20 => Placement::BeforeControlPlane,
            20..=80 => Placement::BeforeNodes,
            _ => Placement::AfterNodes,
        }
    }
}

impl ObjectName {
    pub fn of(object: &Value) -> Self {
        Self {
            api_version: fields::word(&object["apiVersion"]),
            kind: fields::word(&object["kind"]),
            namespace: fields::namespace(object),
            name: fields::name(object),
        }
    }

    /// Empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }

    /// The same for two names of one object, whichever version of its API they use.
    pub fn key(&self) -> [&str; 4] {
        let namespace = if self.namespace.is_empty() { "default" } else { &self.namespace };
        [self.group(), &self.kind, namespace, &self.name]
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.api_version, self.plural)
    }
}
