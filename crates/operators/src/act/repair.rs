//! Carrying a repair out: diagnose again, save the objects, write with preconditions, and wait.

use std::fs::{DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::time::Duration;

use funicular_cluster::{Api, Query};
use funicular_core::fields::revision;
use funicular_core::{Failure, Result};
use funicular_engine::{Context, Seen};
use serde_json::{Value, json};

use super::hold::{existing, nudge};
use super::{Acting, migrate};
use crate::observe::state::glance;
use crate::repair::Repair;
use crate::state::Meta;
use crate::wish::Verb;
use crate::{Wish, check, kinds};

/// The annotation of a saved list. Its value is the version of the format.
const SAVED: (&str, &str) = ("funicular.dev/saved", "v1");
/// When OLM ends a resolution, it writes back the status that each Subscription had at the start,
/// whatever has happened since. So a change of one is looked at again after this long.
const RESOLUTION: Duration = Duration::from_secs(3);

impl Acting<'_> {
    pub(super) async fn repair(
        &self,
        namespace: &str,
        package: &str,
        repair: &Repair,
        cx: &Context,
    ) -> Result<()> {
        let mut is_made = false;
        let attempt = async || {
            let api = &self.api().await?;
            // Read first: a write that then succeeds is to an object that has not changed since the diagnosis.
            let mut objects = Vec::new();
            for (kind, name) in touched(repair) {
                objects.extend(api.read(kind, name).await?);
            }
            if !self.is_called_for(repair).await? {
                return Ok(Seen::Done(()));
            }
            self.save(&objects, cx).await?;
            write(api, repair, &objects, cx).await?;
            is_made = true;
            if !matches!(repair, Repair::Adopt { .. } | Repair::Rewind { .. }) {
                return Ok(Seen::Done(()));
            }
            tokio::time::sleep(RESOLUTION).await;
            Ok(Seen::NotYet("OLM has written over it".into()))
        };
        cx.wait("a moment when nothing else writes", attempt).await?;
        if !is_made {
            cx.note("it is no longer called for, and was not made").await;
            return Ok(());
        }
        let api = &self.api().await?;
        let look = async || {
            Ok(Seen::unless(
                self.is_called_for(repair).await?.then(|| "OLM has not noticed it yet".into()),
            ))
        };
        cx.wait("the repair to take", look).await?;
        if matches!(
            repair,
            Repair::DeleteCopy { .. }
                | Repair::Relink { .. }
                | Repair::DeleteDeployment { .. }
                | Repair::ResumePlan { .. }
        ) {
            self.await_freed(namespace, package, cx).await?;
        }
        // Else OLM's complaint outlives its cause, and nothing in the namespace is upgraded.
        match glance(api, namespace).await?.subscriptions.first() {
            Some(any) => nudge(api, &any.meta).await,
            None => Ok(()),
        }
    }

    /// Until the operator works, or another repair is its next need.
    async fn await_freed(&self, namespace: &str, package: &str, cx: &Context) -> Result<()> {
        let state = glance(&self.api().await?, namespace).await?;
        let found = check::diagnose(&crate::Snapshot::bare(state));
        if found.iter().any(|it| it.package == package && it.is_grave() && it.repair.is_some()) {
            return Ok(());
        }
        self.await_csv(namespace, package, None, cx).await
    }

    async fn is_called_for(&self, repair: &Repair) -> Result<bool> {
        let snapshot = self.operators.look(Wish::to(Verb::Repair)).await?;
        Ok(check::diagnose(&snapshot).iter().any(|it| it.repair.as_ref() == Some(repair)))
    }

    async fn save(&self, objects: &[Value], cx: &Context) -> Result<()> {
        let folder = &self.operators.saved;
        let path = folder.join(format!("{}.json", cx.events.now().strftime("%Y%m%d-%H%M%S-%6f")));
        let list = json!({ "apiVersion": "v1", "kind": "List", "metadata": { "annotations": { SAVED.0: SAVED.1 } }, "items": objects });
        let file =
            DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| {
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)
            });
        file.and_then(|mut file| writeln!(file, "{list:#}").and_then(|()| file.sync_all()))
            .map_err(|error| {
                Failure::cannot(format!("write {}", path.display()), &error)
                    .remedy("Pass another --state-dir.")
            })?;
        cx.note(format!("saved in {}", path.display())).await;
        Ok(())
    }
}

/// What it changes or deletes, in order.
fn touched(repair: &Repair) -> Vec<(Query<'_>, &str)> {
    fn at<'a>(kind: Query<'a>, meta: &'a Meta) -> (Query<'a>, &'a str) {
        (kind.within(&meta.namespace), &meta.name)
    }
    match repair {
        Repair::DeleteCopy { copy: csv } | Repair::Relink { csv, .. } => vec![at(kinds::CSV, csv)],
        Repair::DeleteDeployment { deployment } => vec![at(kinds::DEPLOYMENT, deployment)],
        Repair::DeleteUnpackJob { job } => vec![at(kinds::JOB, job), at(kinds::CONFIG_MAP, job)],
        Repair::MigrateStorage { crd } => vec![(kinds::CRD, crd)],
        Repair::Nudge { subscription } | Repair::Adopt { subscription, .. } => {
            vec![at(kinds::SUBSCRIPTION, subscription)]
        }
        Repair::ResumePlan { plan } => vec![at(kinds::INSTALL_PLAN, plan)],
        Repair::Rewind { subscription, pending, .. } => pending
            .iter()
            .map(|it| at(kinds::CSV, it))
            .chain([at(kinds::SUBSCRIPTION, subscription)])
            .collect(),
    }
}

async fn write(api: &Api, repair: &Repair, objects: &[Value], cx: &Context) -> Result<()> {
    let guarded = |object: &Value, part: &str, fields: Value| json!({ "metadata": { "resourceVersion": revision(object) }, part: fields });
    for (kind, name) in touched(repair) {
        let Some(object) = objects.iter().find(|it| it["kind"] == kind.kind) else { continue };
        match repair {
            Repair::Relink { replaces, .. } => {
                api.amend(kind, object, "replaces", json!(replaces)).await?
            }
            Repair::MigrateStorage { crd } => migrate::migrate(api, crd, cx).await?,
            Repair::Nudge { subscription } => nudge(api, subscription).await?,
            Repair::Adopt { csv, .. } => {
                // A Subscription that OLM has never resolved has no time, and its schema requires one.
                let status = json!({ "installedCSV": csv, "lastUpdated": cx.events.now().strftime("%FT%TZ").to_string() });
                api.merge_status(kind, name, &guarded(object, "status", status)).await?
            }
            Repair::ResumePlan { .. } => {
                let status = json!({ "phase": "Installing", "conditions": null, "message": null, "startTime": null });
                api.merge_status(kind, name, &guarded(object, "status", status)).await?
            }
            Repair::Rewind { to, pending, .. } if kind.kind == kinds::SUBSCRIPTION.kind => {
                if let Some(Meta { namespace, name, .. }) = pending {
                    let look = async || {
                        Ok(Seen::unless(
                            api.read(kinds::CSV.within(namespace), name)
                                .await?
                                .map(|_| "OLM is cleaning up after it".into()),
                        ))
                    };
                    cx.wait(&format!("{name} to go"), look).await?;
                }
                // Deleting its successor has had OLM write to it.
                let object =
                    if pending.is_some() { &existing(api, kind, name).await? } else { object };
                let status = json!({ "installedCSV": to, "currentCSV": to, "state": "AtLatestKnown", "installPlanRef": null, "installplan": null });
                api.merge_status(kind, name, &guarded(object, "status", status)).await?
            }
            Repair::DeleteCopy { .. }
            | Repair::DeleteDeployment { .. }
            | Repair::DeleteUnpackJob { .. }
            | Repair::Rewind { .. } => api.delete_as(kind, object).await?,
        }
    }
    Ok(())
}
