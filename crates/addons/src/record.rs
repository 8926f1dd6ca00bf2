//! What the cluster itself knows of its release: one `ClusterRelease`, and a `ReleaseComponent` for each part.
//!
//! No agent keeps them fresh, so their conditions are those of the last run that wrote them.

use funicular_core::{Failure, HelmRelease, ObjectName, Result, Version, fields, text};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::action::is_never_pruned;
use crate::health::Health;

/// Its version is that of the stored format.
pub const API: &str = "funicular.dev/v1";
pub const RELEASE: &str = "ClusterRelease";
pub const COMPONENT: &str = "ReleaseComponent";
const LONGEST_HISTORY: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReleaseRecord {
    /// Newest first.
    pub history: Vec<Attempt>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub version: String,
    pub kubernetes: Version,
    pub digest: String,
    pub state: State,
    pub started: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completed: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Partial,
    Completed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ComponentRecord {
    pub component: String,
    pub level: u32,
    /// The last release in which it was seen to be healthy.
    pub release: String,
    /// Of what has been applied and seen to be healthy. Empty while that is under way.
    pub checksum: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart: Option<HelmRelease>,
    /// Whatever it may have made, written before it is made.
    pub objects: Vec<Entry>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub name: ObjectName,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_helm: bool,
    /// The release found it, and may set only a field or two of it. So it is never pruned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_there: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// A hash of which fields were ours. Whoever changes one takes it over.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fields: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Timestamp,
}

pub fn release_name() -> ObjectName {
    name(RELEASE, "cluster")
}

pub fn name(kind: &str, name: &str) -> ObjectName {
    ObjectName {
        api_version: API.into(),
        kind: kind.into(),
        namespace: String::new(),
        name: name.into(),
    }
}

pub fn status_of<T: DeserializeOwned>(object: &Value) -> Result<T> {
    serde_json::from_value(object["status"].clone()).map_err(|error| {
        Failure::cannot(format!("read the {}", ObjectName::of(object)), &error)
            .remedy("Use the funicular that wrote it, or undo the edit.")
    })
}

/// The API keeps no fractions.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// `progress` is what is under way, if anything is. A condition that stays keeps its time.
pub fn conditions(
    earlier: &[Condition],
    health: &Health,
    progress: Option<&str>,
    now: Timestamp,
) -> Vec<Condition> {
    let trouble = health.trouble.as_deref();
    let progress = progress.or(trouble.filter(|_| health.is_progressing));
    let all = [
        ("Available", health.is_available, trouble.filter(|_| !health.is_available), "Unavailable"),
        ("Progressing", progress.is_some(), progress, "Applying"),
        ("Degraded", trouble.is_some(), trouble, "Unhealthy"),
    ];
    let condition = |(kind, holds, message, reason): (&str, bool, Option<&str>, &str)| {
        let status = if holds { "True" } else { "False" };
        let same = earlier.iter().find(|it| it.kind == kind && it.status == status);
        Condition {
            kind: kind.into(),
            status: status.into(),
            reason: if message.is_some() { reason } else { "AsExpected" }.into(),
            message: text::shorten(message.unwrap_or_default(), 1000),
            last_transition_time: same.map_or(whole_seconds(now), |it| it.last_transition_time),
        }
    };
    all.map(condition).into()
}

impl ReleaseRecord {
    /// The one that the cluster is at, or on its way to.
    pub fn desired(&self) -> Option<&Attempt> {
        self.history.first()
    }

    pub fn last_completed(&self) -> Option<&Attempt> {
        self.history.iter().find(|it| it.state == State::Completed)
    }

    pub fn object(&self) -> Value {
        let desired =
            self.desired().map(|it| json!({ "version": it.version, "kubernetes": it.kubernetes }));
        json!({
            "apiVersion": API,
            "kind": RELEASE,
            "metadata": { "name": release_name().name },
            "spec": desired,
            "status": {
                "version": self.last_completed().map_or("", |it| &it.version),
                "history": self.history[..self.history.len().min(LONGEST_HISTORY)],
                "conditions": self.conditions,
            },
        })
    }
}

impl ComponentRecord {
    pub fn object(&self, id: &str) -> Value {
        json!({ "apiVersion": API, "kind": COMPONENT, "metadata": { "name": id }, "status": self })
    }
}

impl Entry {
    pub fn new(name: ObjectName, by_helm: bool) -> Self {
        Self { name, by_helm, was_there: false, uid: String::new(), fields: String::new() }
    }

    pub fn is_never_pruned(&self) -> bool {
        self.was_there || is_never_pruned(&self.name)
    }

    /// Empty if whoever applies it has no field of the `live` object.
    pub fn fields_in(&self, live: &Value) -> String {
        let is_ours = |it: &&Value| {
            let is_manager = if self.by_helm {
                it["manager"] == "helm"
            } else {
                it["manager"] == "funicular" && it["operation"] == "Apply"
            };
            is_manager && it["subresource"].is_null()
        };
        let ours: Vec<_> = fields::items(&live["metadata"]["managedFields"])
            .iter()
            .filter(is_ours)
            .map(|it| &it["fieldsV1"])
            .collect();
        if ours.is_empty() {
            String::new()
        } else {
            text::sha256(json!(ours).to_string().as_bytes())[..16].to_owned()
        }
    }

    /// How the object differs from what was applied, if it does.
    pub fn drift(&self, live: Option<&Value>) -> Option<String> {
        match live {
            _ if self.uid.is_empty() => None,
            // A finished Job may be collected.
            None => (self.name.kind != "Job").then(|| format!("{} was deleted", self.name)),
            Some(live) if self.fields_in(live) == self.fields => None,
            Some(live) => {
                let managers = fields::items(&live["metadata"]["managedFields"]).iter();
                let editors = managers.filter(|it| {
                    it["subresource"] != "status"
                        && !["funicular", "helm"].contains(&fields::word(&it["manager"]).as_str())
                });
                let last = editors.max_by_key(|it| fields::time(&it["time"]));
                let by = last
                    .map(|it| format!(" by {}", fields::prose(&it["manager"])))
                    .unwrap_or_default();
                Some(format!("{} was changed{by}", self.name))
            }
        }
    }
}

/// The CRDs of the two kinds.
pub fn definitions() -> [Value; 2] {
    let column =
        |name: &str, path: &str| json!({ "name": name, "type": "string", "jsonPath": path });
    let of = |kind: &str, field: &str| format!(".status.conditions[?(@.type==\"{kind}\")].{field}");
    let health =
        ["Available", "Progressing", "Degraded"].map(|kind| column(kind, &of(kind, "status")));
    let definition = |kind: &str, own: &[(&str, &str)]| {
        let plural = format!("{}s", kind.to_lowercase());
        let own = own.iter().map(|(name, path)| column(name, path));
        let columns: Vec<_> = own
            .chain(health.clone())
            .chain([column("Message", &of("Degraded", "message"))])
            .collect();
        let open = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{plural}.funicular.dev") },
            "spec": {
                "group": "funicular.dev",
                "scope": "Cluster",
                "names": { "kind": kind, "plural": plural, "categories": ["funicular"] },
                "versions": [{
                    "name": "v1",
                    "served": true,
                    "storage": true,
                    "additionalPrinterColumns": columns,
                    "schema": { "openAPIV3Schema": {
                        "type": "object",
                        "description": "Written by funicular, as of its last run. Editing it changes nothing in the cluster.",
                        "properties": { "spec": open, "status": open },
                    } },
                }],
            },
        })
    };
    [
        definition(
            RELEASE,
            &[
                ("Version", ".status.version"),
                ("Desired", ".spec.version"),
                ("Kubernetes", ".spec.kubernetes"),
            ],
        ),
        definition(COMPONENT, &[("Release", ".status.release")]),
    ]
}
