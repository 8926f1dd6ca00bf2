//! What runs on a node before its drain, so that it can be told when all of that runs again.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use funicular_core::{Failure, Result};
use k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::Selector;

use crate::api::{call, list};
use crate::budget::Budgets;
use crate::{Api, Budget, Owner, Pod};

#[derive(Default)]
pub struct Tenants {
    pub(crate) pods: Vec<Pod>,
    pub(crate) budgets: Vec<Budget>,
    workloads: BTreeMap<Owner, Workload>,
}

struct Workload {
    namespace: String,
    ready_before: usize,
    is_back: Cell<bool>,
}

/// An owner's pods, as they are now.
struct Strength {
    /// Without limit for an owner that does not say.
    wanted: usize,
    /// Those that are not on their way out.
    pods: Vec<Pod>,
}

impl Tenants {
    pub async fn of(api: &Api, node: &str) -> Result<Self> {
        let labelled =
            |object: core::Pod| Some((Pod::if_evictable(&object)?, object.labels().clone()));
        let pods = list(&kube::Api::all(api.client.clone()), on_node(node), labelled).await?;
        let namespaces: BTreeSet<_> = pods.iter().map(|(pod, _)| pod.namespace.as_str()).collect();
        let budgets = Budgets::within(api, namespaces).await?;

        let mut tenants = Self::default();
        for (pod, labels) in pods {
            let owner = pod.owner.as_ref().filter(|_| pod.is_serving() && !pod.runs_to_an_end);
            if let Some(owner) = owner.filter(|owner| !tenants.workloads.contains_key(owner)) {
                let ready_before = Strength::of(api, &pod.namespace, owner).await?.ready();
                let (namespace, is_back) = (pod.namespace.clone(), Cell::new(false));
                tenants
                    .workloads
                    .insert(owner.clone(), Workload { namespace, ready_before, is_back });
            }
            tenants.pods.push(Pod { budgets: budgets.covering(&pod.namespace, &labels), ..pod });
        }
        Ok(Self { budgets: budgets.into_list(), ..tenants })
    }

    pub(crate) fn ready(&self, owner: &Owner) -> Option<usize> {
        Some(self.workloads.get(owner)?.ready_before)
    }

    /// One pod of each workload that has several, all of them here, and no budget to keep one.
    pub(crate) fn last_of_their_kind(&self) -> Vec<&Pod> {
        let mut by_owner: BTreeMap<&Owner, Vec<&Pod>> = BTreeMap::new();
        for pod in self.pods.iter().filter(|pod| pod.is_serving()) {
            pod.unbudgeted_owner().inspect(|owner| by_owner.entry(owner).or_default().push(pod));
        }
        let all_here = |(owner, pods): &(&Owner, Vec<&Pod>)| {
            pods.len() > 1 && self.ready(owner) <= Some(pods.len())
        };
        by_owner.into_iter().filter(all_here).map(|(_, pods)| pods[0]).collect()
    }

    /// A workload that has fewer Ready pods than it had, and than it now wants.
    pub async fn shortfall(&self, api: &Api) -> Result<Option<String>> {
        for (owner, workload) in
            self.workloads.iter().filter(|(_, workload)| !workload.is_back.get())
        {
            let now = Strength::of(api, &workload.namespace, owner).await?;
            let needed = workload.ready_before.min(now.wanted);
            if now.ready() < needed {
                let Owner { kind, name, .. } = owner;
                let laggard =
                    now.pods.iter().find(|pod| !pod.is_ready).map(|pod| match pod.node.as_str() {
                        "" => format!("; {} has no node", pod.name),
                        node => format!("; {} on {node} is not Ready", pod.name),
                    });
                return Ok(Some(format!(
                    "{kind} {}/{name} has {} of {needed} pods Ready{}",
                    workload.namespace,
                    now.ready(),
                    laggard.unwrap_or_default()
                )));
            }
            workload.is_back.set(true);
        }
        Ok(None)
    }
}

/// Whether a sibling of `pod` serves on another node.
pub(crate) async fn is_relieved(api: &Api, pod: &Pod) -> Result<bool> {
    let Some(owner) = &pod.owner else { return Ok(true) };
    let now = Strength::of(api, &pod.namespace, owner).await?;
    Ok(now.wanted < 2 || now.pods.iter().any(|other| other.is_ready && other.node != pod.node))
}

pub(crate) fn on_node(node: &str) -> ListParams {
    ListParams::default().fields(&format!("spec.nodeName={node}"))
}

impl Strength {
    /// Counts the pods themselves: an owner's status lags behind an eviction.
    async fn of(api: &Api, namespace: &str, owner: &Owner) -> Result<Self> {
        let (mut params, mut wanted) = (ListParams::default(), None);
        if owner.keeps_replicas {
            let Some((replicas, selector)) = specification(api, namespace, owner).await? else {
                return Ok(Self { wanted: 0, pods: Vec::new() });
            };
            let selector =
                Selector::try_from(selector).map_err(|e| Failure::cannot("read a selector", &e))?;
            params = params.labels_from(&selector);
            wanted = usize::try_from(replicas.unwrap_or(1)).ok();
        }
        let own = |object: core::Pod| {
            Pod::if_evictable(&object)
                .filter(|pod| pod.owner.as_ref() == Some(owner) && !pod.is_terminating)
        };
        let pods = list(&kube::Api::namespaced(api.client.clone(), namespace), params, own).await?;
        Ok(Self { wanted: wanted.unwrap_or(usize::MAX), pods })
    }

    fn ready(&self) -> usize {
        self.pods.iter().filter(|pod| pod.is_ready).count()
    }
}

/// `None` if the owner is gone, or another has taken its name.
async fn specification(
    api: &Api,
    namespace: &str,
    owner: &Owner,
) -> Result<Option<(Option<i32>, LabelSelector)>> {
    let (client, action) =
        (api.client.clone(), format!("read {} {namespace}/{}", owner.kind, owner.name));
    let found = if owner.kind == "StatefulSet" {
        let set = call(
            action,
            kube::Api::<StatefulSet>::namespaced(client, namespace).get_opt(&owner.name),
        )
        .await?;
        set.and_then(|set| {
            Some((set.metadata.uid?, set.spec.map(|spec| (spec.replicas, spec.selector))?))
        })
    } else {
        let set = call(
            action,
            kube::Api::<ReplicaSet>::namespaced(client, namespace).get_opt(&owner.name),
        )
        .await?;
        set.and_then(|set| {
            Some((set.metadata.uid?, set.spec.map(|spec| (spec.replicas, spec.selector))?))
        })
    };
    Ok(found.filter(|(uid, _)| *uid == owner.uid).map(|(_, specification)| specification))
}
