//! Every image that a release names, wherever it names it.

use std::collections::BTreeMap;

use funicular_core::{Finding, Image, ImageRole, ObjectName, Problem, ReleaseImage, fields, text};
use serde_json::Value;

use crate::Definition;
use crate::archive::index::Index;
use crate::definition::{self, VERSIONED, is_kubeadms};
use crate::rules::{IMAGE_ALWAYS_PULLED, IMAGE_EMPTY, IMAGE_MALFORMED, IMAGE_UNPINNED, MIXED};

/// Other kinds may have containers that only amend those of their operator.
const WORKLOADS: [&str; 9] = [
    "Pod",
    "PodTemplate",
    "ReplicationController",
    "ReplicaSet",
    "Deployment",
    "DaemonSet",
    "StatefulSet",
    "Job",
    "CronJob",
];

#[derive(Default)]
pub struct Images {
    uses: BTreeMap<Image, Use>,
    findings: Vec<Finding>,
}

struct Use {
    place: String,
    role: ImageRole,
    is_in_a_pod: bool,
    is_always_pulled: bool,
}

/// Stricter than what is read from a cluster, where a runtime has had its say.
fn well_formed(text: &str) -> Option<Image> {
    let image: Image = text.parse().ok()?;
    let has_digest = |digest: &str| digest.strip_prefix("sha256:").is_some_and(text::is_sha256);
    (!image.location().1.contains(|c: char| c.is_ascii_uppercase() || c == '[')
        && image.digest().is_none_or(has_digest))
    .then_some(image)
}

impl Images {
    fn read(&mut self, place: &str, owner: &str, text: &str) -> Option<Image> {
        let image = well_formed(text);
        if text.trim().is_empty() {
            self.findings.push(IMAGE_EMPTY.found(Problem::new(
                place,
                format!("{owner} has no image"),
                "Name one, as in {{ images.NAME }}.",
            )));
        } else if image.is_none() {
            let message = format!(
                "{owner} has the image {:?}, which is not well formed",
                text::shorten(text, 200)
            );
            self.findings.push(IMAGE_MALFORMED.found(Problem::new(
                place,
                message,
                "Write it as REGISTRY/NAME:TAG@sha256:HEX, in lower case.",
            )));
        }
        image
    }

    pub fn add_listed(&mut self, definition: &Definition) {
        for (key, text) in &definition.images {
            let Some(text) = text.as_deref().map(str::trim).filter(|it| !it.is_empty()) else {
                continue;
            };
            let Some(image) = self.read(definition::FILE, &format!("`images.{key}`"), text) else {
                continue;
            };
            let version = image
                .tag()
                .map(|tag| tag.version)
                .filter(|_| VERSIONED.contains(&image.short_name()));
            if let Some(version) = version.filter(|it| !definition.versions().contains(it)) {
                self.findings.push(MIXED.found(Problem::new(
                    definition::FILE,
                    format!(
                        "`images.{key}` is of Kubernetes {version}, and the release is of {}",
                        definition.kubernetes
                    ),
                    "Take Kubernetes' own images from `funicular release new`.",
                )));
            }
            let role =
                if is_kubeadms(&image) { ImageRole::Kubernetes } else { ImageRole::Workload };
            self.uses.insert(
                image,
                Use {
                    place: definition::FILE.into(),
                    role,
                    is_in_a_pod: false,
                    is_always_pulled: false,
                },
            );
        }
    }

    pub fn add_of(&mut self, place: &str, object: &Value) {
        let name = ObjectName::of(object);
        if name.kind != "CustomResourceDefinition" {
            self.search(place, &name, object);
        }
    }

    fn search(&mut self, place: &str, name: &ObjectName, value: &Value) {
        let is_workload = WORKLOADS.contains(&name.kind.as_str());
        let containers = ["initContainers", "containers", "ephemeralContainers"]
            .map(|key| fields::items(&value[key]));
        let containers = containers
            .into_iter()
            .flatten()
            .filter(|it| is_workload || it.get("image").is_some_and(Value::is_string));
        let containers =
            containers.map(|it| ("container", it, &it["image"], &it["imagePullPolicy"]));
        let volumes = fields::items(&value["volumes"]).iter().filter(|it| it["image"].is_object());
        let volumes =
            volumes.map(|it| ("volume", it, &it["image"]["reference"], &it["image"]["pullPolicy"]));
        for (noun, holder, text, policy) in containers.chain(volumes) {
            let owner = format!("the {noun} {} of {name}", fields::word(&holder["name"]));
            let Some(image) = self.read(place, &owner, &fields::word(text)) else { continue };
            let is_always_pulled = policy == "Always" || (policy.is_null() && image.is_latest());
            let has_secrets = !fields::items(&value["imagePullSecrets"]).is_empty();
            let role = if has_secrets { ImageRole::Private } else { ImageRole::Workload };
            let new = Use { place: place.into(), role, is_in_a_pod: true, is_always_pulled };
            match self.uses.get_mut(&image).filter(|known| known.is_in_a_pod) {
                Some(known) => {
                    known.role = known.role.min(role);
                    known.is_always_pulled |= is_always_pulled;
                }
                None => drop(self.uses.insert(image, new)),
            }
        }
        match value {
            Value::Object(fields) => fields.values().for_each(|it| self.search(place, name, it)),
            Value::Array(items) => items.iter().for_each(|it| self.search(place, name, it)),
            _ => {}
        }
    }

    pub fn finish(mut self, index: Option<&Index>) -> (Vec<ReleaseImage>, Vec<Finding>) {
        let packed = |image: &Image| Some(format!("sha256:{}", index?.images.get(image)?.sha256));
        let mut images = Vec::new();
        for (image, Use { place, role, is_always_pulled, .. }) in &self.uses {
            let is_packed = packed(image).is_some();
            let digest = image.digest().map(str::to_owned).or_else(|| packed(image));
            if digest.is_none() {
                let problem = Problem::new(
                    place,
                    format!("{image} is not pinned by a digest"),
                    "Add @sha256:HEX to it, or pack the release without --thin.",
                );
                self.findings.push(IMAGE_UNPINNED.found(problem));
            } else if is_packed && *is_always_pulled {
                let problem = Problem::new(
                    place,
                    format!("{image} is pulled at every start"),
                    "Set `imagePullPolicy: IfNotPresent`.",
                );
                self.findings.push(IMAGE_ALWAYS_PULLED.found(problem));
            }
            let own = |role| ReleaseImage {
                image: image.clone(),
                digest: digest.clone(),
                is_packed,
                role,
            };
            images.push(own(*role));
            // A pod of the release may use one that kubeadm needs too.
            images.extend(
                (*role != ImageRole::Kubernetes && is_kubeadms(image))
                    .then(|| own(ImageRole::Kubernetes)),
            );
        }
        // Those that `pack` has added.
        for image in index
            .iter()
            .flat_map(|index| index.images.keys())
            .filter(|it| !self.uses.contains_key(it) && is_kubeadms(it))
        {
            images.push(ReleaseImage {
                image: image.clone(),
                digest: packed(image),
                is_packed: true,
                role: ImageRole::Kubernetes,
            });
        }
        (images, self.findings)
    }
}
