//! What an owner changed by hand, and how it is carried into the new version.

pub mod corefile;
mod diff;
pub mod kubelet;
pub mod lines;
mod merge;
#[cfg(test)]
mod tests;

use funicular_core::{Failure, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::diff::Settings;
use crate::manifest::{Component, Manifest};

/// kubeadm mounts each of these only if the folder exists when it renders, so they come and go.
const OPTIONAL_MOUNTS: [&str; 5] = [
    "etc-ca-certificates",
    "etc-pki",
    "etc-pki-ca-trust",
    "usr-local-share-ca-certificates",
    "usr-share-ca-certificates",
];
/// kubeadm writes these from the configuration's networks and name, not from its `extraArgs`.
const CONFIGURED_FLAGS: [&str; 4] =
    ["--service-cluster-ip-range", "--cluster-cidr", "--cluster-name", "--service-account-issuer"];

/// Each is lines of a diff, without secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edits {
    /// From what kubeadm would write, to what will be written.
    pub kept: Vec<String>,
    /// From the file, to what will be written: the new kubeadm changes these too.
    pub lost: Vec<String>,
    /// From the file, to what the cluster's configuration says.
    pub unapplied: Vec<String>,
    /// The kept flags and volumes, as kubeadm's configuration would have them.
    pub lasting: Value,
}

/// What the kubeadm that wrote a manifest makes of the cluster's configuration today.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub configured: &'a Manifest,
    /// Without the configuration's extra arguments, volumes and variables.
    pub bare: &'a Manifest,
}

/// How many settings tell a file from what may have been its original.
pub fn distance(original: &Manifest, on_disk: &Manifest) -> usize {
    let [original, on_disk] =
        [original, on_disk].map(|manifest| Settings::of(&without_optional(&manifest.pod)));
    original.differing(&on_disk).count()
}

/// `next`, with whatever sets the file on disk apart from its origin.
pub fn carry_over(
    component: Component,
    origin: Origin,
    on_disk: &Manifest,
    next: &Manifest,
) -> Result<(Manifest, Edits)> {
    let [bare, configured, own] =
        [origin.bare, origin.configured, on_disk].map(|manifest| without_optional(&manifest.pod));
    let merged = merge::three_ways([&configured, &bare], &own, &next.pod);

    let [bare, configured, own, plain, written] =
        [&bare, &configured, &own, &next.pod, &merged].map(Settings::of);
    let is_configured = |path: &&String| {
        configured.get(path) != bare.get(path)
            || CONFIGURED_FLAGS.iter().any(|flag| path.ends_with(flag))
    };
    let (unapplied, edited): (Vec<_>, Vec<_>) = configured.differing(&own).partition(is_configured);
    let kept: Vec<_> = plain.differing(&written).collect();
    let edits = Edits {
        lost: own.diff(&written, edited),
        unapplied: own.diff(&configured, unapplied),
        lasting: lasting(&next.pod, &merged),
        kept: plain.diff(&written, kept),
    };
    if edits.kept.is_empty() {
        return Ok((next.clone(), edits));
    }
    let text = serde_saphyr::to_string(&merged)
        .map_err(|error| Failure::cannot("write the manifest", &error))?;
    Ok((Manifest::parse(component, text)?, edits))
}

fn without_optional(pod: &Value) -> Value {
    let mut pod = pod.clone();
    for pointer in ["/spec/volumes", "/spec/containers/0/volumeMounts"] {
        if let Some(Value::Array(items)) = pod.pointer_mut(pointer) {
            items.retain(|item| !OPTIONAL_MOUNTS.iter().any(|name| item["name"] == *name));
        }
    }
    pod
}

/// In the form of `kubeadm.k8s.io/v1beta4`. Null if nothing that was kept can be said there.
fn lasting(plain: &Value, merged: &Value) -> Value {
    let [known, own] = [plain, merged].map(|pod| &pod["spec"]["containers"][0]);
    let [known_flags, own_flags] =
        [known, own].map(|container| merge::flags(&container["command"]));
    let flags = own_flags.iter().filter(|flag| !known_flags.contains(flag));
    let flags: Vec<_> = flags
        .filter_map(|(name, value)| {
            Some(json!({ "name": name.strip_prefix("--")?, "value": value }))
        })
        .collect();

    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let (known_mounts, volumes) =
        (items(&known["volumeMounts"]), items(&merged["spec"]["volumes"]));
    let volume = |mount: Value| {
        let source =
            volumes.iter().find(|volume| volume["name"] == mount["name"])?.get("hostPath")?;
        let (name, at, is_read_only) =
            (&mount["name"], &mount["mountPath"], mount["readOnly"] == true);
        Some(
            json!({ "name": name, "hostPath": source["path"], "mountPath": at, "readOnly": is_read_only }),
        )
    };
    let mounts =
        items(&own["volumeMounts"]).into_iter().filter(|mount| !known_mounts.contains(mount));
    let mounts: Vec<_> = mounts.filter_map(volume).collect();

    let mut section = Value::Null;
    for (key, items) in [("extraArgs", flags), ("extraVolumes", mounts)] {
        if !items.is_empty() {
            section[key] = crate::secrets::redacted(&items.into());
        }
    }
    section
}

impl Edits {
    /// Whether any of those that are kept changes a command line.
    pub fn has_flags(&self) -> bool {
        self.kept
            .iter()
            .any(|line| ["+ -", "+ command", "+ args"].iter().any(|start| line.starts_with(start)))
    }

    /// Takes in those of another version of the same file.
    pub fn extend(&mut self, other: Self) {
        for (own, more) in [
            (&mut self.kept, other.kept),
            (&mut self.lost, other.lost),
            (&mut self.unapplied, other.unapplied),
        ] {
            let new: Vec<_> = more.into_iter().filter(|line| !own.contains(line)).collect();
            own.extend(new);
        }
        self.lasting = other.lasting;
    }
}
