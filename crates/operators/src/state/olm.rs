//! The objects of OLM v0.

use std::collections::BTreeMap;
use std::sync::Arc;

use funicular_catalog::{Bundle, Version};
use funicular_core::fields::{annotation, count, items, label, prose, some_word, word, words};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, Mark, Meta, selector};
use crate::kinds;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Subscription {
    pub meta: Meta,
    pub package: String,
    pub channel: String,
    /// As `namespace/name`.
    pub catalog: String,
    pub is_automatic: bool,
    /// It was Automatic until we made it Manual.
    pub hold: Option<Mark>,
    /// That a CSV is named here says only that it was once there.
    pub installed: Option<String>,
    pub current: Option<String>,
    pub plan: Option<String>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Csv {
    pub meta: Meta,
    pub bundle: Arc<Bundle>,
    pub replaces: Option<String>,
    pub phase: String,
    pub reason: String,
    pub message: String,
    /// OLM takes turns between this and reinstalling, so its history tells it better than its reason.
    pub has_owner_conflict: bool,
    pub unmet: Vec<String>,
    pub is_copy: bool,
    /// Where it says that its operator runs.
    pub home: Option<String>,
    pub copied_from: Option<String>,
    pub crds: Vec<String>,
    pub deployments: Vec<(String, LabelSelector)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InstallPlan {
    pub meta: Meta,
    pub generation: usize,
    pub is_approved: bool,
    /// An older OLM makes the plan first, and fetches its manifests then.
    pub is_unpacking: bool,
    pub phase: String,
    pub message: String,
    pub bundles: Vec<String>,
    /// What OLM meant each of them to replace.
    pub replaces: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    pub meta: Meta,
    /// Empty for all namespaces, and `None` for a selector that OLM has matched with none.
    pub targets: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogSource {
    pub meta: Meta,
    pub priority: i64,
    pub image: Option<String>,
    pub address: Option<String>,
    /// Of OLM's connection to it.
    pub state: Option<String>,
}

/// Unless it is a retry, it has a ConfigMap of the same name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UnpackJob {
    pub meta: Meta,
    pub image: String,
    pub has_failed: bool,
}

impl Subscription {
    pub fn of(object: &Value) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        Self {
            meta: Meta::of(object),
            package: word(&spec["name"]),
            channel: word(&spec["channel"]),
            catalog: format!("{}/{}", word(&spec["sourceNamespace"]), word(&spec["source"])),
            is_automatic: spec["installPlanApproval"] != "Manual",
            hold: Mark::of(object),
            installed: some_word(&status["installedCSV"]),
            current: some_word(&status["currentCSV"]),
            plan: some_word(&status["installPlanRef"]["name"])
                .or_else(|| some_word(&status["installplan"]["name"])),
            conditions: Condition::all(object).into_iter().filter(|it| it.holds).collect(),
        }
    }

    /// If it is True.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.kind == kind)
    }
}

impl Csv {
    /// `subscriptions` tell the package of one that an old OLM made.
    pub fn of(object: &Value, subscriptions: &[Subscription]) -> Self {
        let (meta, spec, status) = (Meta::of(object), &object["spec"], &object["status"]);
        let is_its = |it: &&Subscription| {
            let is_labelled =
                !label(object, &format!("operators.coreos.com/{}.{}", it.package, meta.namespace))
                    .is_null();
            it.meta.namespace == meta.namespace
                && (is_labelled || it.installed.as_ref() == Some(&meta.name))
        };
        let stem = meta.name.split('.').next().unwrap_or_default();
        let package = subscriptions.iter().find(is_its).map_or(stem, |it| &it.package);
        let bundle = Bundle::of_csv(object, package, Vec::new())
            .unwrap_or_else(|_| Bundle::bare(&meta.name, package, Version::new(0, 0, 0)));
        let (phase, reason, home) = (
            word(&status["phase"]),
            word(&status["reason"]),
            some_word(annotation(object, "olm.operatorNamespace")),
        );
        let recent =
            items(&status["conditions"]).iter().rev().take(3).map(|it| word(&it["reason"]));
        let deployments = items(&spec["install"]["spec"]["deployments"]).iter();
        let copied_from = some_word(label(object, "olm.copiedFrom"));
        Self {
            bundle: Arc::new(bundle),
            replaces: some_word(&spec["replaces"]),
            message: prose(&status["message"]),
            has_owner_conflict: ["Pending", "Failed"].contains(&&*phase)
                && recent.chain([reason.clone()]).any(|it| it == "OwnerConflict"),
            unmet: unmet(&status["requirementStatus"]),
            is_copy: reason == "Copied"
                || copied_from.is_some()
                || home.as_ref().is_some_and(|it| *it != meta.namespace),
            crds: items(&spec["customresourcedefinitions"]["owned"])
                .iter()
                .map(|it| word(&it["name"]))
                .collect(),
            deployments: deployments
                .map(|it| (word(&it["name"]), selector(&it["spec"]["selector"])))
                .collect(),
            meta,
            phase,
            reason,
            home,
            copied_from,
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.phase == "Succeeded"
    }

    pub fn is_leaving(&self) -> bool {
        ["Replacing", "Deleting"].contains(&&*self.phase)
    }
}

/// That a ServiceAccount is still the predecessor's mends itself, so it counts only if nothing else does.
fn unmet(requirements: &Value) -> Vec<String> {
    let lacking = items(requirements).iter().filter(|it| it["status"] != "Present");
    let (minor, major): (Vec<_>, Vec<_>) =
        lacking.partition(|it| word(&it["message"]).contains("owned by another"));
    let say = |it: &&Value| {
        format!("{} {}: {}", word(&it["kind"]), word(&it["name"]), prose(&it["message"]))
    };
    if major.is_empty() { minor } else { major }.iter().map(say).collect()
}

impl InstallPlan {
    pub fn of(object: &Value) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        let failure =
            Condition::all(object).into_iter().find(|it| it.kind == "Installed" && !it.holds);
        let inline = items(&status["plan"])
            .iter()
            .map(|it| &it["resource"])
            .filter(|it| it["kind"] == kinds::CSV.kind);
        let inline = inline.filter_map(|it| {
            let manifest: Value = serde_json::from_str(it["manifest"].as_str()?).ok()?;
            // A manifest that was unpacked elsewhere is only referred to, and the reference says it.
            Some((
                word(&it["name"]),
                some_word(&manifest["spec"]["replaces"])
                    .or_else(|| some_word(&manifest["replaces"]))?,
            ))
        });
        Self {
            meta: Meta::of(object),
            generation: count(&spec["generation"]),
            is_approved: spec["approved"] == true,
            is_unpacking: items(&status["plan"]).is_empty()
                || items(&status["bundleLookups"])
                    .iter()
                    .flat_map(|it| items(&it["conditions"]))
                    .any(|it| it["type"] == "BundleLookupPending" && it["status"] == "True"),
            phase: word(&status["phase"]),
            message: failure.map_or_else(|| prose(&status["message"]), |it| it.why().to_owned()),
            bundles: words(&spec["clusterServiceVersionNames"]),
            replaces: inline.collect(),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.phase == "Failed"
    }

    pub fn is_over(&self) -> bool {
        self.has_failed() || self.phase == "Complete"
    }
}

impl Group {
    pub fn of(object: &Value) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        let lists = [&spec["targetNamespaces"], &status["namespaces"]];
        // The status has one empty name for all namespaces, which `words` leaves out.
        let listed = lists.into_iter().find(|it| !items(it).is_empty()).map(words);
        let targets = listed.or_else(|| spec["selector"].is_null().then(Vec::new));
        Self { meta: Meta::of(object), targets }
    }
}

impl CatalogSource {
    pub fn of(object: &Value) -> Self {
        Self {
            meta: Meta::of(object),
            priority: object["spec"]["priority"].as_i64().unwrap_or(0),
            image: some_word(&object["spec"]["image"]),
            address: some_word(&object["spec"]["address"]),
            state: some_word(&object["status"]["connectionState"]["lastObservedState"]),
        }
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.meta.namespace, self.meta.name)
    }
}

impl UnpackJob {
    /// `None` for another Job, or one that has succeeded.
    pub fn unfinished(object: &Value) -> Option<Self> {
        let (meta, pod) = (Meta::of(object), &object["spec"]["template"]["spec"]);
        let pull = items(&pod["initContainers"]).iter().find(|it| it["name"] == "pull")?;
        let is_retry =
            object["metadata"]["labels"]["operatorframework.io/bundle-unpack-ref"].is_string();
        let is_olms = items(&object["metadata"]["ownerReferences"])
            .iter()
            .any(|it| it["kind"] == "ConfigMap" && (is_retry || it["name"] == meta.name));
        let is = |kind| Condition::all(object).iter().any(|it| it.kind == kind && it.holds);
        (is_olms && !is("Complete")).then(|| Self {
            meta,
            image: word(&pull["image"]),
            has_failed: is("Failed"),
        })
    }
}
