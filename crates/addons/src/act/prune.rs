//! Deleting what a release has dropped, and never a definition or a volume.

use std::collections::HashSet;

use funicular_core::{HelmRelease, ObjectName, Result, fields, text};
use funicular_engine::Context;
use serde_json::Value;

use super::Acting;
use crate::Store;
use crate::record::{self, Entry};

fn uid(object: &Value) -> String {
    fields::word(&object["metadata"]["uid"])
}

/// Someone has asked for it to be kept, or has made it anew under its name.
fn is_theirs(entry: &Entry, live: &Value) -> bool {
    let is_another = if entry.uid.is_empty() {
        entry.fields_in(live).is_empty()
    } else {
        entry.uid != uid(live)
    };
    is_another || fields::annotation(live, "helm.sh/resource-policy") == "keep"
}

/// The uids of everything whose deletion would take a volume's claim with it.
async fn owners_of_claims(store: &impl Store) -> Result<HashSet<String>> {
    let (mut owned, mut uids) =
        (store.list("v1", "PersistentVolumeClaim", &[]).await?, HashSet::new());
    while let Some(object) = owned.pop() {
        for owner in fields::items(&object["metadata"]["ownerReferences"]) {
            // A pod's own volume ends with it anyway, at every restart of its workload.
            if uids.insert(fields::word(&owner["uid"])) && owner["kind"] != "Pod" {
                let name = ObjectName {
                    api_version: fields::word(&owner["apiVersion"]),
                    kind: fields::word(&owner["kind"]),
                    namespace: fields::namespace(&object),
                    name: fields::word(&owner["name"]),
                };
                owned.extend(store.read(&name).await?);
            }
        }
    }
    Ok(uids)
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
        let precious: HashSet<_> =
            self.precious(&entries, None, cx).await?.iter().map(uid).collect();
        let (mut doomed, mut kept) = (Vec::new(), Vec::new());
        for entry in &entries {
            let read = async |store: &S| store.read(&entry.name).await;
            match self.ask(&entry.name.to_string(), cx, read).await? {
                Some(live) if precious.contains(&uid(&live)) || is_theirs(entry, &live) => {
                    kept.push(entry)
                }
                Some(_) => doomed.push(entry),
                None => {}
            }
        }

        let chart = record.chart.take_if(|_| dropped.has_chart);
        // Helm runs the chart's hooks, but spares nothing that we would.
        if let Some(chart) = chart.as_ref().filter(|_| kept.iter().all(|it| !it.by_helm)) {
            self.uninstall(chart, cx).await?;
        }
        for entry in doomed {
            cx.stop.check()?;
            self.delete(&entry.name, cx).await?;
        }
        if let Some(chart) = &chart {
            for revision in self.revisions(chart, cx).await? {
                self.delete(&ObjectName::of(&revision), cx).await?;
            }
        }
        if !kept.is_empty() {
            let kept = text::list(kept.iter().map(|it| it.name.to_string()));
            cx.note(format!("left in the cluster, though the release has dropped it: {kept}"))
                .await;
        }
        if dropped.is_whole {
            return self.delete(&record::name(record::COMPONENT, id), cx).await;
        }
        record.objects.retain(|it| entries.iter().all(|gone| gone.name != it.name));
        self.write_record(&record.object(id), cx).await
    }

    async fn uninstall(&self, chart: &HelmRelease, cx: &Context) -> Result<()> {
        let revisions = self.revisions(chart, cx).await?;
        // Someone may have upgraded it by hand, to more than the record lists.
        if revisions.iter().any(|it| fields::label(it, "status") == "deployed")
            && self.precious(&self.objects_of(chart, cx).await?, None, cx).await?.is_empty()
        {
            self.run_helm(&["uninstall", &chart.name, "--namespace", &chart.namespace], None, cx)
                .await?;
        }
        Ok(())
    }

    /// The live objects among `entries` that must not be deleted: definitions, volumes, whatever owns
    /// a volume's claim, and what the release still has in a manifest or in a chart other than `own`.
    pub(super) async fn precious(
        &self,
        entries: &[Entry],
        own: Option<&HelmRelease>,
        cx: &Context,
    ) -> Result<Vec<Value>> {
        let (contents, payload) = (self.contents()?, self.addons.payload()?);
        let charts: Vec<_> =
            payload.charts.values().filter(|it| Some(&it.release) != own).collect();
        let wanted: HashSet<_> = (contents.components.iter().flat_map(|it| &it.objects))
            .chain(charts.iter().flat_map(|it| &it.objects))
            .map(ObjectName::key)
            .collect();
        // An object without a namespace is recorded under that of its chart, so names can differ.
        let mut staying = HashSet::new();
        for record in self.snapshot.components.values().map(|it| &it.record) {
            let has_chart = charts.iter().any(|it| Some(&it.release) == record.chart.as_ref());
            let stays = |it: &&Entry| (has_chart && it.by_helm) || wanted.contains(&it.name.key());
            staying.extend(record.objects.iter().filter(stays).map(|it| &it.uid));
        }
        let look = async |store: &S| {
            let (owners, mut precious) = (owners_of_claims(store).await?, Vec::new());
            for (entry, live) in self.addons.read_all(entries).await {
                precious.extend(live?.filter(|live| {
                    entry.is_never_pruned()
                        || wanted.contains(&entry.name.key())
                        || staying.contains(&uid(live))
                        || owners.contains(&uid(live))
                }));
            }
            Ok(precious)
        };
        self.ask("a look at its volumes", cx, look).await
    }
}
