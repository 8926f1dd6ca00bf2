//! Disruption budgets, and which pods they count.

use std::collections::{BTreeMap, HashMap, HashSet};

use funicular_core::Result;
use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};

use crate::source::Query;
use crate::{Api, Pod, Source};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// As `namespace/name`.
    pub name: String,
    /// How many of its pods may be evicted now.
    pub allowed: usize,
    /// It allows none even when all its pods are healthy, so waiting will not help.
    pub is_hopeless: bool,
    /// Why its controller cannot work it out, if it cannot.
    pub fault: Option<String>,
    /// A pod that is not Ready may be evicted whatever it allows.
    pub lets_unready_go: bool,
    /// It counts pods, and they were left out of what was saved.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_unseen_pods: bool,
}

/// By namespace.
#[derive(Default)]
pub(crate) struct Budgets(BTreeMap<String, Vec<Entry>>);

struct Entry {
    selector: Selector,
    budget: Budget,
    /// `minAvailable` as a number, which the controller holds against the pods that exist.
    least: Option<i32>,
    counts_pods: bool,
    /// Kept for a budget without a status, as in a file that someone wrote.
    unreported: Option<PodDisruptionBudgetSpec>,
}

#[derive(Deserialize)]
struct Workload {
    spec: WorkloadSpec,
}

#[derive(Deserialize)]
struct WorkloadSpec {
    replicas: Option<i32>,
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    metadata: ObjectMeta,
}

/// A selector that cannot be read selects nothing, as in Kubernetes.
pub fn selects(selector: &LabelSelector, labels: &BTreeMap<String, String>) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(labels))
}

impl Budgets {
    pub async fn everywhere(source: Source<'_>) -> Result<Self> {
        let mut budgets = Self::default();
        source.each(Query::of::<PodDisruptionBudget>(), |budget| budgets.add(budget)).await?;
        Ok(budgets)
    }

    pub async fn within(api: &Api, namespaces: impl IntoIterator<Item = &str>) -> Result<Self> {
        let mut budgets = Self::default();
        for namespace in namespaces {
            let query = Query { namespace: Some(namespace), ..Query::of::<PodDisruptionBudget>() };
            Source::Live(api).each(query, |budget| budgets.add(budget)).await?;
        }
        Ok(budgets)
    }

    fn add(&mut self, object: PodDisruptionBudget) {
        let namespace = object.namespace().unwrap_or_else(|| "default".into());
        let name = format!("{namespace}/{}", object.name_any());
        let spec = object.spec.unwrap_or_default();
        let Some(Ok(selector)) = spec.selector.clone().map(Selector::try_from) else { return };
        let status = object.status.unwrap_or_default();
        let failed = status.conditions.iter().flatten().find(|is| is.reason == "SyncFailed");
        let budget = Budget {
            name,
            allowed: usize::try_from(status.disruptions_allowed).unwrap_or(0),
            is_hopeless: failed.is_some()
                || (status.expected_pods > 0 && status.desired_healthy >= status.expected_pods),
            fault: failed.map(|condition| condition.message.clone()),
            lets_unready_go: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            has_unseen_pods: false,
        };
        let is_reported =
            failed.is_some() || status.observed_generation.is_some() || status.expected_pods > 0;
        let least = match spec.min_available {
            Some(IntOrString::Int(number)) => Some(number),
            _ => None,
        };
        let entry = Entry {
            selector,
            budget,
            least,
            counts_pods: status.expected_pods > 0,
            unreported: (!is_reported).then_some(spec),
        };
        self.0.entry(namespace).or_default().push(entry);
    }

    pub fn covering(&self, namespace: &str, labels: &BTreeMap<String, String>) -> Vec<String> {
        let candidates = self.0.get(namespace).into_iter().flatten();
        let covering = candidates.filter(|entry| entry.selector.matches(labels));
        covering.map(|entry| entry.budget.name.clone()).collect()
    }

    /// Does the controller's sums for the budgets that lack them.
    pub fn count_where_unreported(&mut self, pods: &[Pod]) {
        let mut counts: HashMap<&String, (usize, usize)> = HashMap::new();
        for (budget, pod) in
            pods.iter().flat_map(|pod| pod.budgets.iter().map(move |budget| (budget, pod)))
        {
            let (all, healthy) = counts.entry(budget).or_default();
            *all += 1;
            *healthy += usize::from(pod.is_serving());
        }
        for Entry { budget, unreported, .. } in self.0.values_mut().flatten() {
            let (Some(spec), Some(&(all, healthy))) = (unreported, counts.get(&budget.name)) else {
                continue;
            };
            let number = |share: &IntOrString| match share {
                IntOrString::Int(number) => usize::try_from(*number).unwrap_or(0),
                IntOrString::String(percent) => all
                    .saturating_mul(percent.trim_end_matches('%').parse().unwrap_or(0))
                    .div_ceil(100),
            };
            let spared =
                spec.max_unavailable.as_ref().map(|share| all.saturating_sub(number(share)));
            let needed = spared.or(spec.min_available.as_ref().map(number)).unwrap_or(0);
            (budget.allowed, budget.is_hopeless) = (healthy.saturating_sub(needed), needed >= all);
        }
    }

    /// A workload that is short of pods, as a StatefulSet is behind a sick one, may yet recover.
    pub async fn count_wanted_pods(&mut self, source: Source<'_>) {
        for (namespace, entries) in &mut self.0 {
            for entry in entries.iter_mut().filter(|entry| entry.budget.is_hopeless) {
                let Some(least) = entry.least else { continue };
                let mut wanted = 0_i64;
                for query in [Query::of::<Deployment>(), Query::of::<StatefulSet>()] {
                    let count = |Workload { spec }| {
                        if entry
                            .selector
                            .matches(&spec.template.metadata.labels.unwrap_or_default())
                        {
                            wanted += i64::from(spec.replicas.unwrap_or(1));
                        }
                    };
                    // Without the list, the controller's word stands.
                    let _ = source.each(Query { namespace: Some(namespace), ..query }, count).await;
                }
                entry.budget.is_hopeless = wanted <= least.into() || entry.budget.fault.is_some();
            }
        }
    }

    /// For what was saved, where a budget's status may be all that is known of its pods.
    pub fn note_unseen(&mut self, pods: &[Pod]) {
        let seen: HashSet<_> = pods.iter().flat_map(|pod| &pod.budgets).collect();
        for Entry { budget, counts_pods, .. } in self.0.values_mut().flatten() {
            budget.has_unseen_pods = *counts_pods && !seen.contains(&budget.name);
        }
    }

    pub fn into_list(self) -> Vec<Budget> {
        self.0.into_values().flatten().map(|entry| entry.budget).collect()
    }
}
