//! Disruption budgets, and which pods they count.

use std::collections::BTreeMap;

use funicular_core::Result;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::{Selector, SelectorExt};

use crate::Api;
use crate::api::list;

#[derive(Clone, Debug)]
pub struct Budget {
    /// As `namespace/name`.
    pub name: String,
    /// How many of its pods may be evicted now.
    pub allowed: usize,
    /// It allows none even when all its pods are healthy, so waiting will not help.
    pub is_hopeless: bool,
}

/// By namespace.
#[derive(Default)]
pub(crate) struct Budgets(BTreeMap<String, Vec<(Selector, Budget)>>);

impl Budgets {
    pub async fn everywhere(api: &Api) -> Result<Self> {
        let mut budgets = Self::default();
        budgets.add(&kube::Api::all(api.client.clone())).await?;
        Ok(budgets)
    }

    pub async fn within(api: &Api, namespaces: impl IntoIterator<Item = &str>) -> Result<Self> {
        let mut budgets = Self::default();
        for namespace in namespaces {
            budgets.add(&kube::Api::namespaced(api.client.clone(), namespace)).await?;
        }
        Ok(budgets)
    }

    async fn add(&mut self, source: &kube::Api<PodDisruptionBudget>) -> Result<()> {
        for (namespace, selector, budget) in list(source, ListParams::default(), read).await? {
            self.0.entry(namespace).or_default().push((selector, budget));
        }
        Ok(())
    }

    pub fn covering(&self, namespace: &str, labels: &BTreeMap<String, String>) -> Vec<String> {
        let candidates = self.0.get(namespace).into_iter().flatten();
        let covering = candidates.filter(|(selector, _)| selector.matches(labels));
        covering.map(|(_, budget)| budget.name.clone()).collect()
    }

    pub fn into_list(self) -> Vec<Budget> {
        self.0.into_values().flatten().map(|(_, budget)| budget).collect()
    }
}

fn read(budget: PodDisruptionBudget) -> Option<(String, Selector, Budget)> {
    let (namespace, name) = (budget.namespace()?, budget.name_any());
    let status = budget.status.unwrap_or_default();
    let selector = Selector::try_from(budget.spec?.selector?).ok()?;
    let budget = Budget {
        name: format!("{namespace}/{name}"),
        allowed: usize::try_from(status.disruptions_allowed).unwrap_or(0),
        is_hopeless: status.expected_pods > 0 && status.desired_healthy >= status.expected_pods,
    };
    Some((namespace, selector, budget))
}
