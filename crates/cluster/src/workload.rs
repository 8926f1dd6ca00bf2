//! Rollouts of workloads, which are in `kube-system` unless a namespace is named.

use std::fmt::Write as _;

use funicular_core::{Failure, Image, Result};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{
    ContainerState, ContainerStateWaiting, ContainerStatus, Pod, PodStatus, PodTemplateSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::{ListParams, LogParams, ObjectMeta};
use kube::core::Selector;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Api;
use crate::api::{call, list};
use crate::authors::is_edited;

const NAMESPACE: &str = "kube-system";
const REVISION: &str = "deployment.kubernetes.io/revision";
/// One restart can be bad luck.
const CRASH_LOOP_RESTARTS: i32 = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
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
    /// The label that the pods of its newest template have, for other kinds.
    #[serde(skip)]
    pub newest: Option<(&'static str, String)>,
    /// Some pod serves, unless none is wanted.
    #[serde(skip)]
    pub is_available: bool,
    /// Of a Job: it has given up.
    #[serde(skip)]
    pub has_failed: bool,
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
        Ok(found.map(Self::of_daemon_set))
    }

    /// `None` for an object of any other kind.
    pub fn of(object: &Value) -> Option<Self> {
        match (object["apiVersion"].as_str()?, object["kind"].as_str()?) {
            ("apps/v1", "Deployment") => {
                Deployment::deserialize(object).ok().map(Self::of_deployment)
            }
            ("apps/v1", "DaemonSet") => {
                DaemonSet::deserialize(object).ok().map(Self::of_daemon_set)
            }
            ("apps/v1", "StatefulSet") => {
                StatefulSet::deserialize(object).ok().map(Self::of_stateful_set)
            }
            ("batch/v1", "Job") => Job::deserialize(object).ok().map(Self::of_job),
            _ => None,
        }
    }

    fn of_daemon_set(DaemonSet { metadata, spec, status }: DaemonSet) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let is_by_hand =
            spec.update_strategy.and_then(|it| it.type_).is_some_and(|it| it == "OnDelete");
        let counts = Counts {
            observed_generation: status.observed_generation,
            wanted: status.desired_number_scheduled,
            present: status.current_number_scheduled,
            updated: if is_by_hand {
                status.current_number_scheduled
            } else {
                status.updated_number_scheduled.unwrap_or(0)
            },
            available: status.number_available.unwrap_or(0),
        };
        let generation = metadata
            .annotations
            .as_ref()
            .and_then(|it| it.get("deprecated.daemonset.template.generation"));
        Self {
            newest: generation
                .filter(|_| !is_by_hand)
                .map(|it| ("pod-template-generation", it.clone())),
            ..Self::new("daemonsets", &metadata, spec.template, spec.selector, &counts)
        }
    }

    fn of_stateful_set(StatefulSet { metadata, spec, status }: StatefulSet) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let strategy = spec.update_strategy.unwrap_or_default();
        let held_back = match strategy.type_.as_deref() {
            Some("OnDelete") => status.replicas,
            _ => strategy.rolling_update.and_then(|it| it.partition).unwrap_or(0),
        };
        let counts = Counts {
            observed_generation: status.observed_generation,
            wanted: spec.replicas.unwrap_or(1),
            present: status.replicas,
            updated: status
                .updated_replicas
                .unwrap_or(0)
                .saturating_add(held_back)
                .min(status.replicas),
            available: status.available_replicas.unwrap_or(0),
        };
        let is_seen = status.observed_generation >= metadata.generation;
        Self {
            newest: Some((
                "controller-revision-hash",
                status.update_revision.filter(|_| is_seen).unwrap_or_default(),
            )),
            ..Self::new("statefulsets", &metadata, spec.template, spec.selector, &counts)
        }
    }

    fn of_job(Job { metadata, spec, status }: Job) -> Self {
        let (spec, conditions) =
            (spec.unwrap_or_default(), status.and_then(|it| it.conditions).unwrap_or_default());
        let holding =
            |kind: &str| conditions.iter().find(|it| it.type_ == kind && it.status == "True");
        let failure = holding("Failed")
            .map(|it| format!("it has failed: {}", it.message.as_deref().unwrap_or_default()));
        let is_under_way =
            holding("Complete").or(holding("Suspended")).is_none() && failure.is_none();
        let counts = Counts {
            observed_generation: metadata.generation,
            wanted: 0,
            present: 0,
            updated: 0,
            available: 0,
        };
        Self {
            has_failed: failure.is_some(),
            has_old_pods: is_under_way,
            unfinished: failure.or(is_under_way.then(|| "it has not completed".into())),
            ..Self::new(
                "jobs",
                &metadata,
                spec.template,
                spec.selector.unwrap_or_default(),
                &counts,
            )
        }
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
            newest: None,
            is_available: available > 0 || wanted == 0,
            has_failed: false,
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
            let current = match (&newest, &self.newest) {
                (Some(sets), _) => pod.owner_references().iter().any(|it| sets.contains(&it.uid)),
                (_, Some((label, value))) => pod.labels().get(*label) == Some(value),
                _ => self.has_failed || image == self.image.as_ref().map(Image::as_str),
            };
            let name = pod.name_any();
            Some((name, holding_up(pod.status?)?))
                .filter(|_| current && pod.metadata.deletion_timestamp.is_none())
        })
        .await?;
        unready.sort_by_key(|(_, container)| container.restart_count);
        let Some((pod, ContainerStatus { name, restart_count, state, last_state, .. })) =
            unready.pop()
        else {
            return Ok(None);
        };
        let waiting = state.and_then(|state| state.waiting).unwrap_or_default();
        let reason = waiting.reason.unwrap_or_else(|| "not ready".into());
        if !self.has_failed && (restart_count < CRASH_LOOP_RESTARTS || reason != "CrashLoopBackOff")
        {
            let mut description = format!("{pod} is {reason}");
            if let Some(message) = waiting.message {
                let _ = write!(description, " ({message})");
            }
            return Ok(Some(description));
        }
        let params =
            LogParams { container: Some(name), tail_lines: Some(15), ..LogParams::default() };
        let log = call("read its log", pods.logs(&pod, &params)).await;
        let fate = if self.has_failed { "has failed" } else { "keeps crashing" };
        // Of these ends its log says nothing.
        let cause =
            last_state.and_then(|it| it.terminated).and_then(|it| match it.reason.as_deref()? {
                "OOMKilled" => Some("it runs out of memory".to_owned()),
                "StartError" | "ContainerCannotRun" => it.message,
                _ => None,
            });
        let cause = cause.map(|it| format!(": {it}")).unwrap_or_default();
        Err(Failure::new(format!("pod {}/{pod} {fate}{cause}", self.namespace))
            .detail(&log.unwrap_or_else(|failure| failure.message)))
    }
}

/// The first container that is not ready. A pod that no node takes has none, so its reason stands in.
fn holding_up(status: PodStatus) -> Option<ContainerStatus> {
    let has_succeeded = |it: &ContainerStatus| {
        it.state.as_ref().and_then(|it| it.terminated.as_ref()).is_some_and(|it| it.exit_code == 0)
    };
    let containers =
        [status.init_container_statuses, status.container_statuses].into_iter().flatten().flatten();
    let unscheduled = status
        .conditions
        .into_iter()
        .flatten()
        .find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let unscheduled = unscheduled.map(|it| {
        let waiting = Some(ContainerStateWaiting { reason: it.reason, message: it.message });
        ContainerStatus {
            state: Some(ContainerState { waiting, ..ContainerState::default() }),
            ..ContainerStatus::default()
        }
    });
    containers.into_iter().find(|it| !it.ready && !has_succeeded(it)).or(unscheduled)
}
