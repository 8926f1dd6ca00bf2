//! What is installed in a cluster, and how it is doing. Plain data, without secrets.

mod extension;
mod mark;
mod olm;
mod record;

use funicular_catalog::Platform;
use funicular_cluster::workload::Workload;
use funicular_core::fields::{items, name, namespace, prose, word};
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use extension::{ClusterCatalog, Extension};
pub use mark::{Mark, Run};
pub use olm::{CatalogSource, Csv, Group, InstallPlan, Subscription, UnpackJob};
pub use record::{Record, Revision};

use crate::kinds;

/// The labels that name a Deployment's ClusterServiceVersion, ClusterExtension or package.
pub const OWNER_LABELS: [&str; 3] =
    ["olm.owner", "olm.operatorframework.io/owner-name", kinds::OWNER];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub cluster_id: String,
    /// The cluster's, for people.
    pub name: String,
    pub platform: Option<Platform>,
    /// From files, an object that is absent may only not have been saved.
    pub is_live: bool,
    pub has_olm: bool,
    pub subscriptions: Vec<Subscription>,
    /// Copies are among them only in a namespace where something is amiss.
    pub csvs: Vec<Csv>,
    pub plans: Vec<InstallPlan>,
    pub groups: Vec<Group>,
    pub sources: Vec<CatalogSource>,
    /// Read only where a Subscription complains of one.
    pub unpacks: Vec<UnpackJob>,
    pub extensions: Vec<Extension>,
    pub cluster_catalogs: Vec<ClusterCatalog>,
    pub records: Vec<Record>,
    pub deployments: Vec<Deployment>,
    /// The operators' CRDs whose conversion webhook has no ready endpoint, each with that Service.
    pub dead_conversions: Vec<(String, String)>,
    /// What could not be read.
    pub unseen: Vec<String>,
}

/// Which object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub kind: String,
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Deployment {
    pub meta: Meta,
    /// The value of one of [`OWNER_LABELS`].
    pub owner: String,
    pub selector: LabelSelector,
    /// What its rollout still lacks, if anything.
    pub unfinished: Option<String>,
}

impl Meta {
    pub fn of(object: &Value) -> Self {
        Self {
            namespace: namespace(object),
            name: name(object),
            uid: word(&object["metadata"]["uid"]),
        }
    }
}

impl Condition {
    fn all(object: &Value) -> Vec<Self> {
        let read = |it: &Value| Self {
            kind: word(&it["type"]),
            holds: it["status"] == "True" || it["status"] == true,
            reason: word(&it["reason"]),
            message: prose(&it["message"]),
        };
        items(&object["status"]["conditions"]).iter().map(read).collect()
    }

    pub fn why(&self) -> &str {
        if self.message.is_empty() { &self.reason } else { &self.message }
    }
}

/// With empty parts left out, as the API server leaves them.
pub fn selector(value: &Value) -> LabelSelector {
    let LabelSelector { match_expressions, match_labels } =
        LabelSelector::deserialize(value).unwrap_or_default();
    LabelSelector {
        match_expressions: match_expressions.filter(|it| !it.is_empty()),
        match_labels: match_labels.filter(|it| !it.is_empty()),
    }
}

impl Deployment {
    /// `None` for one that is no operator's.
    pub fn of(object: apps::Deployment) -> Option<Self> {
        let metadata = &object.metadata;
        let owner =
            OWNER_LABELS.iter().find_map(|&key| metadata.labels.as_ref()?.get(key))?.clone();
        let meta = Meta {
            namespace: metadata.namespace.clone()?,
            name: metadata.name.clone()?,
            uid: metadata.uid.clone().unwrap_or_default(),
        };
        let Workload { selector, unfinished, .. } = Workload::of_deployment(object);
        Some(Self { meta, owner, selector, unfinished })
    }
}

impl State {
    pub fn is_empty(&self) -> bool {
        self.subscriptions.is_empty()
            && self.csvs.is_empty()
            && self.plans.is_empty()
            && self.extensions.is_empty()
            && self.records.is_empty()
            && self.unseen.is_empty()
    }

    pub fn subscriptions_in(&self, namespace: &str) -> impl Iterator<Item = &Subscription> {
        self.subscriptions.iter().filter(move |it| it.meta.namespace == namespace)
    }

    /// Without copies.
    pub fn csvs_in(&self, namespace: &str) -> impl Iterator<Item = &Csv> {
        self.csvs.iter().filter(move |it| it.meta.namespace == namespace && !it.is_copy)
    }

    pub fn csv(&self, namespace: &str, name: &str) -> Option<&Csv> {
        self.csvs_in(namespace).find(|it| it.meta.name == name)
    }

    pub fn predecessor(&self, csv: &Csv) -> Option<&Csv> {
        self.csv(&csv.meta.namespace, csv.replaces.as_ref()?)
    }

    pub fn subscription_of(&self, csv: &Csv) -> Option<&Subscription> {
        self.subscriptions_in(&csv.meta.namespace).find(|it| {
            [&it.installed, &it.current].iter().any(|name| name.as_ref() == Some(&csv.meta.name))
        })
    }

    pub fn plan_of(&self, subscription: &Subscription) -> Option<&InstallPlan> {
        let is_its = |it: &&InstallPlan| {
            it.meta.namespace == subscription.meta.namespace
                && Some(&it.meta.name) == subscription.plan.as_ref()
        };
        self.plans.iter().find(is_its)
    }

    /// The newest that a Subscription waits for, and that has yet to create all its CSVs.
    pub fn open_plan(&self, namespace: &str) -> Option<&InstallPlan> {
        let is_open = |plan: &&InstallPlan| {
            !plan.is_over() && plan.bundles.iter().any(|name| self.csv(namespace, name).is_none())
        };
        self.subscriptions_in(namespace)
            .filter_map(|it| self.plan_of(it))
            .filter(is_open)
            .max_by_key(|plan| plan.generation)
    }

    pub fn deployment(&self, namespace: &str, name: &str) -> Option<&Deployment> {
        self.deployments.iter().find(|it| it.meta.namespace == namespace && it.meta.name == name)
    }

    pub fn deployments_of(
        &self,
        namespace: &str,
        owner: &str,
    ) -> impl Iterator<Item = &Deployment> {
        self.deployments
            .iter()
            .filter(move |it| it.meta.namespace == namespace && it.owner == owner)
    }

    /// Those of its Deployments that exist with another selector, which cannot be changed.
    pub fn clashes_of(&self, csv: &Csv) -> Vec<&Deployment> {
        let is_its = |it: &&Deployment| {
            it.owner == csv.meta.name || Some(&it.owner) == csv.replaces.as_ref()
        };
        let clash = |(name, selector): &(String, _)| {
            self.deployment(&csv.meta.namespace, name)
                .filter(is_its)
                .filter(|it| it.selector != *selector)
        };
        csv.deployments.iter().filter_map(clash).collect()
    }

    /// Whether it is subscribed to, in a namespace whose InstallPlan is not through yet.
    pub fn awaits_plan(&self, namespace: &str, package: &str) -> bool {
        self.subscriptions_in(namespace).any(|it| it.package == package)
            && self.open_plan(namespace).is_some()
    }

    pub fn record(&self, package: &str) -> Option<&Record> {
        self.records.iter().find(|it| it.package == package)
    }

    /// Each with its namespace.
    pub fn packages(&self) -> impl Iterator<Item = (&String, &String)> {
        let subscribed = self.subscriptions.iter().map(|it| (&it.meta.namespace, &it.package));
        let extensions = self.extensions.iter().map(|it| (&it.namespace, &it.package));
        subscribed
            .chain(extensions)
            .chain(self.records.iter().map(|it| (&it.namespace, &it.package)))
    }
}
