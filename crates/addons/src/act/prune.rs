//! Deleting what a release has dropped, and never a definition or a volume.

use std::collections::HashSet;

use funicular_core::{ObjectName, Result, fields, text};
use funicular_engine::Context;
use serde_json::Value;

use super::Acting;
use crate::Store;
use crate::action::is_never_pruned;
use crate::record::{self, Entry};

fn uid(object: &Value) -> String {
    fields::word(&object["metadata"]["uid"])
}

impl<S: Store> Acting<'_, S> {
    pub(super) async fn prune(&self, id: &str, cx: &Context) -> Result<()> {
        let contents = self.contents()?;
        let Some(dropped) = self.snapshot.dropped(contents).into_iter().find(|it| it.id == id)
        else {
            return Ok(());
        };
        let mut record = self.read_record(id, cx).await?;
        let entries: Vec<Entry> = dropped.objects.into_iter().cloned().collect();
        let precious: HashSet<_> = self.precious(&entries, cx).await?.iter().map(uid).collect();

        let chart = record.chart.take_if(|_| dropped.has_chart);
        if let Some(chart) = &chart {
            // Someone may have upgraded it by hand, to more than the record lists.
            let is_deployed = self
                .revisions(chart, cx)
                .await?
                .iter()
                .any(|it| fields::label(it, "status") == "deployed");
            if is_deployed
                && self.precious(&self.objects_of(chart, cx).await?, cx).await?.is_empty()
            {
                self.run_helm(
                    &["uninstall", &chart.name, "--namespace", &chart.namespace],
                    None,
                    cx,
                )
                .await?;
            }
        }
        let mut kept = Vec::new();
        for entry in &entries {
            cx.stop.check()?;
            let read = async |store: &S| store.read(&entry.name).await;
            let Some(live) = self.ask(&entry.name.to_string(), cx, read).await? else { continue };
            // One that someone has made anew under its name is theirs.
            let is_ours = if entry.uid.is_empty() {
                !entry.fields_in(&live).is_empty()
            } else {
                entry.uid == uid(&live)
            };
            if is_ours
                && !precious.contains(&uid(&live))
                && fields::annotation(&live, "helm.sh/resource-policy") != "keep"
            {
                self.delete(&entry.name, cx).await?;
            } else {
                kept.push(entry.name.to_string());
            }
        }
        if let Some(chart) = &chart {
            for revision in self.revisions(chart, cx).await? {
                self.delete(&ObjectName::of(&revision), cx).await?;
            }
        }
        if !kept.is_empty() {
            cx.note(format!(
                "left in the cluster, though the release has dropped it: {}",
                text::list(kept)
            ))
            .await;
        }
        if dropped.is_whole {
            return self.delete(&record::name(record::COMPONENT, id), cx).await;
        }
        record.objects.retain(|it| entries.iter().all(|gone| gone.name != it.name));
        self.write_record(&record.object(id), cx).await
    }

    /// The live objects among `entries` that must not be deleted: definitions, volumes, whatever owns
    /// a volume's claim, and what the release still has under another name or in another component.
    pub(super) async fn precious(&self, entries: &[Entry], cx: &Context) -> Result<Vec<Value>> {
        let (contents, payload) = (self.contents()?, self.addons.payload()?);
        let wanted: HashSet<_> =
            contents.components.iter().flat_map(|it| &it.objects).map(ObjectName::key).collect();
        let of_charts: HashSet<_> =
            payload.charts.values().flat_map(|it| &it.objects).map(ObjectName::key).collect();
        let look = async |store: &S| {
            let claims = store.list("v1", "PersistentVolumeClaim", &[]).await?;
            let owners =
                claims.iter().flat_map(|it| fields::items(&it["metadata"]["ownerReferences"]));
            let mut uids: HashSet<_> = owners.map(|it| fields::word(&it["uid"])).collect();
            let recorded = self.snapshot.components.values().flat_map(|it| &it.record.objects);
            uids.extend(
                recorded.filter(|it| wanted.contains(&it.name.key())).map(|it| it.uid.clone()),
            );
            let mut precious = Vec::new();
            for (entry, live) in self.addons.read_all(entries).await {
                let is_wanted = wanted.contains(&entry.name.key())
                    || (!entry.by_helm && of_charts.contains(&entry.name.key()));
                precious.extend(live?.filter(|live| {
                    is_wanted || is_never_pruned(&entry.name) || uids.contains(&uid(live))
                }));
            }
            Ok(precious)
        };
        self.ask("a look at its volumes", cx, look).await
    }
}
