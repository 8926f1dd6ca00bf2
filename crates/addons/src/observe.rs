//! Reading the record, and looking at every object that it lists. Nothing is changed.

use std::collections::BTreeSet;
use std::time::Duration;

use funicular_core::{
    Component, Contents, Failure, Goal, ObjectName, Placement, Result, Version, fields,
};
use futures::StreamExt;
use serde_json::Value;

use crate::health::Health;
use crate::live::{MISFIT, UNSERVED};
use crate::record::{self, ComponentRecord, Entry};
use crate::snapshot::{Installed, Snapshot};
use crate::{Addons, Store, act};

const READS_AT_ONCE: usize = 8;
const REHEARSAL: Duration = Duration::from_mins(2);
/// What the API says of an object that it will never take.
const REFUSED: [&str; 3] = [" is invalid", MISFIT, "cannot be imported into the current release"];

impl<S: Store> Addons<S> {
    /// `kubernetes` is the version of the oldest API server.
    pub async fn look(&self, goal: Option<&Goal>, kubernetes: Option<Version>) -> Result<Snapshot> {
        let mut snapshot =
            Snapshot { kubernetes, applied: self.applied.borrow().clone(), ..Snapshot::default() };
        if let Some(release) = self.store.read(&record::release_name()).await? {
            snapshot.release = record::status_of(&release)?;
        }
        for object in self.store.list(record::API, record::COMPONENT, &[]).await? {
            snapshot
                .components
                .insert(fields::name(&object), self.installed(record::status_of(&object)?).await);
        }
        if snapshot.components.values().any(|it| it.health.trouble.is_some()) {
            let nodes = self.store.list("v1", "Node", &[]).await.unwrap_or_default();
            snapshot.has_our_cordon = nodes
                .iter()
                .any(|node| !fields::annotation(node, funicular_cluster::cordon::MARK).is_null());
        }
        let Some((goal, contents)) = goal.zip(goal.and_then(Goal::contents)) else {
            return Ok(snapshot);
        };
        let pending: Vec<_> = snapshot.pending(goal).collect();
        for resource in pending.iter().flat_map(|it| &it.requires).collect::<BTreeSet<_>>() {
            // One that cannot be asked is asked again before the component starts.
            let server = self.store.lacking(resource).await.unwrap_or_default();
            snapshot.unserved.extend(server.map(|server| (resource.clone(), server)));
        }
        for component in pending.into_iter().filter(|_| !self.has_begun.get()) {
            let meets_this_api = kubernetes == Some(goal.version())
                || component.placement() == Placement::BeforeControlPlane;
            let refusals = self.rehearse(contents, component, meets_this_api).await?;
            snapshot.refusals.extend(refusals.into_iter().map(|why| (component.id.clone(), why)));
        }
        Ok(snapshot)
    }

    pub(crate) async fn read_all<'a>(
        &self,
        entries: &'a [Entry],
    ) -> Vec<(&'a Entry, Result<Option<Value>>)> {
        let read = async |entry: &'a Entry| (entry, self.store.read(&entry.name).await);
        futures::stream::iter(entries).map(read).buffered(READS_AT_ONCE).collect().await
    }

    async fn installed(&self, record: ComponentRecord) -> Installed {
        let (mut drift, mut health) = (Vec::new(), Health::WHOLE);
        for (entry, live) in self.read_all(&record.objects).await {
            drift.extend(live.as_ref().ok().and_then(|live| entry.drift(live.as_ref())));
            let own = match live {
                Ok(Some(live)) => self
                    .health_of(&live, health.trouble.is_none())
                    .await
                    .unwrap_or_else(|(own, crash)| Health { trouble: Some(crash.message), ..own }),
                Ok(None)
                    if entry.uid.is_empty()
                        || !["Deployment", "DaemonSet", "StatefulSet"]
                            .contains(&entry.name.kind.as_str()) =>
                {
                    continue;
                }
                Ok(None) => Health::down(format!("{} was deleted", entry.name)),
                Err(failure) => Health::down(failure.message),
            };
            health = health.and(own);
        }
        Installed { record, drift, health }
    }

    /// If it `explains`, the trouble names a pod, and one that keeps crashing is an error.
    pub(crate) async fn health_of(
        &self,
        live: &Value,
        explains: bool,
    ) -> Result<Health, (Health, Box<Failure>)> {
        let health = Health::of(live);
        let Some(trouble) = health.trouble.as_ref().filter(|_| explains) else { return Ok(health) };
        match self.store.explain(live).await {
            Ok(Some(pod)) => Ok(Health { trouble: Some(format!("{trouble}; {pod}")), ..health }),
            Err(crash) if crash.message.starts_with("pod ") => Err((health, crash.into())),
            _ => Ok(health),
        }
    }

    /// An API that is yet to be upgraded, or to get a definition, may refuse what it will later take.
    async fn rehearse(
        &self,
        contents: &Contents,
        component: &Component,
        meets_this_api: bool,
    ) -> Result<Vec<String>> {
        let payload = self.payload()?;
        let is_refusal = |failure: &Failure, is_final: bool| {
            !failure.transient
                && REFUSED.iter().any(|sign| failure.message.contains(sign))
                && (is_final || failure.message.contains("immutable"))
        };
        let mut refusals = Vec::new();
        for object in &payload.objects[&component.id] {
            let name = ObjectName::of(object);
            let is_defined_here = contents
                .components
                .iter()
                .flat_map(|it| &it.provides)
                .any(|it| it.api_version == name.api_version);
            // No definition can add a kind to these, so one that is unknown is mistyped.
            let is_built_in =
                ["v1", "apps/v1", "batch/v1", "policy/v1", "rbac.authorization.k8s.io/v1"]
                    .contains(&name.api_version.as_str());
            // A Job that cannot be changed is made afresh.
            if name.kind != "Job"
                && let Err(failure) = self.store.rehearse(&act::as_applied(object)).await
                && (is_refusal(&failure, meets_this_api && !is_defined_here)
                    || (is_built_in && failure.message.starts_with(UNSERVED)))
            {
                refusals.push(act::without_secrets(&name, failure).message);
            }
        }
        if let Some(chart) = payload.charts.get(&component.id)
            && let Err(failure) = self
                .store
                .helm(
                    &["upgrade", "--install", "--dry-run=server", &chart.release.name],
                    Some(chart),
                    REHEARSAL,
                )
                .await
            && failure.message.contains(REFUSED[2])
        {
            refusals.push(failure.message);
        }
        Ok(refusals)
    }
}
