//! Rollouts of Deployments and DaemonSets, which are in `kube-system` unless a namespace is named.

use std::fmt::Write as _;

use funicular_core::{Failure, Image, Result};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::{ListParams, LogParams, ObjectMeta};
use kube::core::Selector;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Api;
use crate::api::{call, list};
use crate::authors::is_edited;

const NAMESPACE: &str = "kube-system";
const REVISION: &str = "deployment.kubernetes.io/revision";
/// One restart can be bad luck.
const CRASH_LOOP_RESTARTS: i32 = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    /// Of its first container.
    pub image: Option<Image>,
    /// The tool that says it owns this workload, such as Helm.
    pub managed_by: Option<String>,
    /// Something other than kubeadm wrote part of its pods' specification.
    pub is_edited: bool,
    /// A change has not reached every pod. An updated pod that is merely unready does not count.
    pub has_old_pods: bool,
    /// What the rollout still lacks, if anything.
    pub unfinished: Option<String>,
    pub selector: LabelSelector,
    #[serde(skip)]
    pub namespace: String,
    /// Of a Deployment. It is empty until its controller has seen the last change.
    #[serde(skip)]
    pub revision: Option<String>,
    /// Its path in the API.
    pub path: String,
    /// The name of its first container.
    pub container: String,
}

/// Pod counts, as a workload's controller reports them.
struct Counts {
    observed_generation: Option<i64>,
    wanted: i32,
    present: i32,
    updated: i32,
    available: i32,
}

impl Workload {
    pub async fn deployment(api: &Api, name: &str) -> Result<Option<Self>> {
        Self::deployment_in(api, NAMESPACE, name).await
    }

    pub async fn deployment_in(api: &Api, namespace: &str, name: &str) -> Result<Option<Self>> {
        let deployments = kube::Api::<Deployment>::namespaced(api.client.clone(), namespace);
        let found = call(format!("read Deployment {name}"), deployments.get_opt(name)).await?;
        Ok(found.map(Self::of_deployment))
    }

    pub fn of_deployment(Deployment { metadata, spec, status }: Deployment) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let counts = Counts {
            observed_generation: status.observed_generation,
            wanted: spec.replicas.unwrap_or(1),
            present: status.replicas.unwrap_or(0),
            updated: status.updated_replicas.unwrap_or(0),
            available: status.available_replicas.unwrap_or(0),
        };
        let revision = metadata
            .annotations
            .as_ref()
            .and_then(|it| it.get(REVISION))
            .filter(|_| status.observed_generation >= metadata.generation);
        Self {
            revision: Some(revision.cloned().unwrap_or_default()),
            ..Self::new("deployments", &metadata, spec.template, spec.selector, &counts)
        }
    }

    pub async fn daemon_set(api: &Api, name: &str) -> Result<Option<Self>> {
        let sets = kube::Api::<DaemonSet>::namespaced(api.client.clone(), NAMESPACE);
        let found = call(format!("read DaemonSet {name}"), sets.get_opt(name)).await?;
        Ok(found.map(|DaemonSet { metadata, spec, status }| {
            let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
            let counts = Counts {
                observed_generation: status.observed_generation,
                wanted: status.desired_number_scheduled,
                present: status.current_number_scheduled,
                updated: status.updated_number_scheduled.unwrap_or(0),
                available: status.number_available.unwrap_or(0),
            };
            Self::new("daemonsets", &metadata, spec.template, spec.selector, &counts)
        }))
    }

    fn new(
        resource: &str,
        metadata: &ObjectMeta,
        template: PodTemplateSpec,
        selector: LabelSelector,
        counts: &Counts,
    ) -> Self {
        let &Counts { observed_generation, wanted, present, updated, available } = counts;
        let is_unseen = observed_generation < metadata.generation;
        let has_old_pods = is_unseen || present > updated;
        let unfinished = if is_unseen {
            Some("its controller has not seen the change".to_owned())
        } else if has_old_pods || updated < wanted || available < wanted {
            Some(format!("{updated} of {wanted} pods updated, {available} available"))
        } else {
            None
        };
        let label = |name: &str| metadata.labels.as_ref()?.get(name).cloned();
        let container =
            template.spec.and_then(|spec| spec.containers.into_iter().next()).unwrap_or_default();
        let name = metadata.name.as_deref().unwrap_or_default();
        let namespace = metadata.namespace.clone().unwrap_or_default();
        Self {
            image: container.image.and_then(|image| image.parse().ok()),
            container: container.name,
            path: format!("/apis/apps/v1/namespaces/{namespace}/{resource}/{name}"),
            namespace,
            revision: None,
            is_edited: is_edited(metadata, "/f:spec/f:template/f:spec"),
            has_old_pods,
            managed_by: label("app.kubernetes.io/managed-by").or_else(|| {
                label("addonmanager.kubernetes.io/mode").map(|_| "an add-on manager".into())
            }),
            unfinished,
            selector,
        }
    }

    /// Changes the first container's image, and nothing else.
    pub async fn set_image(&self, api: &Api, image: &Image) -> Result<()> {
        let container = json!({ "name": self.container, "image": image });
        let patch = json!({ "spec": { "template": { "spec": { "containers": [container] } } } });
        let request = http::Request::patch(format!("{}?fieldManager=funicular", self.path))
            .header(http::header::CONTENT_TYPE, "application/strategic-merge-patch+json")
            .body(patch.to_string().into_bytes())
            .map_err(|error| Failure::cannot("make a request", &error))?;
        call(format!("set the image {image}"), api.client.request_text(request)).await.map(drop)
    }

    /// Looks among the pods of the current template for one that is not ready. One that keeps crashing
    /// is a failure, with its last lines; any other is described.
    pub async fn laggard(&self, api: &Api) -> Result<Option<String>> {
        let selector = Selector::try_from(self.selector.clone())
            .map_err(|e| Failure::cannot("read a selector", &e))?;
        let pods = kube::Api::<Pod>::namespaced(api.client.clone(), &self.namespace);
        let (own, mut newest) = (ListParams::default().labels_from(&selector), None);
        if let Some(revision) = &self.revision {
            // Two templates can differ in their arguments alone.
            let sets = kube::Api::<ReplicaSet>::namespaced(api.client.clone(), &self.namespace);
            let is_newest = |it: ReplicaSet| {
                it.uid().filter(|_| it.annotations().get(REVISION) == Some(revision))
            };
            newest = Some(list(&sets, own.clone(), is_newest).await?);
        }
        let mut unready = list(&pods, own, |pod| {
            let image = pod.spec.as_ref()?.containers.first()?.image.as_deref();
            let current = image == self.image.as_ref().map(Image::as_str)
                && pod.metadata.deletion_timestamp.is_none()
                && newest.as_ref().is_none_or(|sets| {
                    pod.owner_references().iter().any(|it| sets.contains(&it.uid))
                });
            let name = pod.name_any();
            let container =
                pod.status?.container_statuses?.into_iter().find(|container| !container.ready)?;
            current.then_some((name, container))
        })
        .await?;
        unready.sort_by_key(|(_, container)| container.restart_count);
        let Some((pod, ContainerStatus { name, restart_count, state, .. })) = unready.pop() else {
            return Ok(None);
        };
        let waiting = state.and_then(|state| state.waiting).unwrap_or_default();
        let reason = waiting.reason.unwrap_or_else(|| "not ready".into());
        if restart_count < CRASH_LOOP_RESTARTS || reason != "CrashLoopBackOff" {
            let mut description = format!("{pod} is {reason}");
            if let Some(message) = waiting.message {
                let _ = write!(description, " ({message})");
            }
            return Ok(Some(description));
        }
        let params =
            LogParams { container: Some(name), tail_lines: Some(15), ..LogParams::default() };
        let log = call("read its log", pods.logs(&pod, &params)).await;
        Err(Failure::new(format!("pod {}/{pod} keeps crashing", self.namespace))
            .detail(&log.unwrap_or_else(|failure| failure.message)))
    }
}
