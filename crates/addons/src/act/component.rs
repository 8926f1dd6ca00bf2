//! One component: record the intent, apply, wait until it is healthy, record what it is.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use funicular_core::{Component, Failure, ObjectName, Result, fields, text};
use funicular_engine::{Context, Seen};
use serde_json::Value;
use tokio::time::Instant;

use super::{Acting, as_applied, without_secrets};
use crate::Store;
use crate::health::Health;
use crate::record::{self, ComponentRecord, Entry};

/// A pod without a readiness probe is available from its start until it crashes.
const STEADY: Duration = Duration::from_secs(2);
/// A run that is ending does not wait long for an API that may be why it ends.
const LAST_WORDS: Duration = Duration::from_secs(20);

/// `own`, and after them whatever else the record has, which is yet to be pruned.
fn list_first(record: &mut ComponentRecord, own: &[Entry]) {
    let keys: HashSet<_> = own.iter().map(|it| it.name.key()).collect();
    record.objects.retain(|it| !keys.contains(&it.name.key()));
    record.objects.splice(0..0, own.iter().cloned());
}

impl<S: Store> Acting<'_, S> {
    pub(super) async fn apply(&self, component: &Component, cx: &Context) -> Result<()> {
        let Component { id, name, level, .. } = component;
        let (release, payload) = (&self.contents()?.name, self.addons.payload()?);
        let mut record = self.read_record(id, cx).await?;
        let was_under_way = record.checksum.is_empty() && record.chart == component.chart;
        if let Some(other) = record
            .chart
            .as_ref()
            .filter(|&it| component.chart.as_ref().is_some_and(|new| new != it))
        {
            return Err(Failure::new(format!(
                "{name}: its chart is installed in {}, and cannot move to another namespace",
                other.namespace
            ))
            .remedy("Give it another name in the release. The old one is then pruned."));
        }
        let of_chart = payload.charts.get(id).into_iter().flat_map(|it| &it.objects);
        let mut own = self.entries_of(component, &record, cx).await?;
        own.extend(of_chart.map(|it| Entry::new(it.clone(), true)));
        let before = self
            .snapshot
            .components
            .get(id)
            .map_or(Health { is_available: false, ..Health::WHOLE }, |it| it.health.clone());
        record.conditions = record::conditions(
            &record.conditions,
            &before,
            Some(&format!("applying {release}")),
            cx.events.now(),
        );
        (record.component, record.level, record.checksum) = (name.clone(), *level, String::new());
        record.chart = component.chart.clone().or(record.chart);
        list_first(&mut record, &own);
        self.write_record(&record.object(id), cx).await?;

        let work = async {
            for object in &payload.objects[id] {
                cx.stop.or(self.apply_object(object, cx)).await?;
            }
            if let Some(chart) = payload.charts.get(id) {
                own.retain(|it| !it.by_helm);
                own.extend(self.apply_chart(chart, &record.objects, was_under_way, cx).await?);
                record.objects.retain(|it| !it.by_helm);
                list_first(&mut record, &own);
                self.write_record(&record.object(id), cx).await?;
            }
            cx.stop.or(self.await_health(&own, cx)).await
        };
        match Box::pin(work).await {
            Ok(healthy) => list_first(&mut record, &healthy),
            Err(failure) if failure.transient || cx.stop.check().is_err() => return Err(failure),
            Err(failure) => {
                let _ =
                    self.record_failure(id, record, &failure, &cx.for_at_most(LAST_WORDS)).await;
                return Err(failure.about(name).or_remedy(format!("Mend it and run the same command, or upgrade to a release that mends it, with `--accept component-degraded-{name}`. No later level was begun.")));
            }
        }
        (record.release, record.checksum) = (release.clone(), component.checksum.clone());
        record.conditions =
            record::conditions(&record.conditions, &Health::WHOLE, None, cx.events.now());
        self.write_record(&record.object(id), cx).await?;
        self.addons.applied.borrow_mut().insert(id.clone());
        self.edit_release(|_| {}, cx).await
    }

    /// Its objects, each with whether it was in the cluster before any release named it.
    async fn entries_of(
        &self,
        component: &Component,
        record: &ComponentRecord,
        cx: &Context,
    ) -> Result<Vec<Entry>> {
        let records = self.snapshot.components.values().map(|it| &it.record).chain([record]);
        let known: Vec<_> = records.flat_map(|it| &it.objects).collect();
        let by_name: HashMap<_, _> = known.iter().map(|it| (it.name.key(), it.was_there)).collect();
        let mut entries = Vec::new();
        for name in &component.objects {
            let was_there = if let Some(&was_there) = by_name.get(&name.key()) {
                was_there
            } else {
                let live =
                    self.ask(&name.to_string(), cx, async |store| store.read(name).await).await?;
                live.is_some_and(|live| {
                    known.iter().all(|it| it.was_there || live["metadata"]["uid"] != it.uid)
                })
            };
            entries.push(Entry { was_there, ..Entry::new(name.clone(), false) });
        }
        Ok(entries)
    }

    async fn apply_object(&self, object: &Value, cx: &Context) -> Result<()> {
        let (name, object) = (ObjectName::of(object), &as_applied(object));
        let apply = async |store: &S| {
            let applied = store.apply(object).await;
            // A Job can neither be changed nor be started again, so a new one takes its place.
            if (name.group(), name.kind.as_str()) == ("batch", "Job")
                && let Some(live) = store.read(&name).await?
                && (applied.as_ref().is_err_and(|it| it.message.contains("immutable"))
                    || has_failed(&live))
            {
                store.delete(&live).await?;
                return Err(Failure::transient("its earlier run is being deleted"));
            }
            applied.map_err(|failure| without_secrets(&name, failure))
        };
        self.ask(&format!("the API to take {name}"), cx, apply).await
    }

    /// Returns the entries as they then are.
    async fn await_health(&self, own: &[Entry], cx: &Context) -> Result<Vec<Entry>> {
        let (mut since, mut completed) = (None, HashSet::new());
        let look = async || {
            let (earlier, mut healthy, mut has_pods) = (since.take(), Vec::new(), false);
            let objects = self.addons.read_all(own).await;
            // A Job may be collected once it has ended, whether or not it has failed.
            for (entry, live) in objects.iter().filter(|(entry, _)| entry.name.kind == "Job") {
                if matches!(live, Ok(Some(live)) if Health::of(live).trouble.is_none()) {
                    completed.insert(entry.name.key());
                }
            }
            for (entry, live) in objects {
                let Some(live) = live? else {
                    if !completed.contains(&entry.name.key()) {
                        return Err(Failure::new(format!(
                            "{} was deleted while it was waited for",
                            entry.name
                        )));
                    }
                    healthy.push(entry.clone());
                    continue;
                };
                let health =
                    self.addons.health_of(&live, true).await.map_err(|(_, crash)| *crash)?;
                match health.trouble {
                    Some(trouble) if has_failed(&live) => return Err(Failure::new(trouble)),
                    Some(trouble) => return Ok(Seen::NotYet(trouble)),
                    None => has_pods |= live["spec"]["template"].is_object(),
                }
                healthy.push(Entry {
                    uid: fields::word(&live["metadata"]["uid"]),
                    fields: entry.fields_in(&live),
                    ..entry.clone()
                });
            }
            let since = since.insert(earlier.unwrap_or_else(Instant::now));
            Ok(if has_pods && since.elapsed() < STEADY {
                Seen::Doing("it is up; making sure that it stays so".into())
            } else {
                Seen::Done(healthy)
            })
        };
        cx.wait("it to be healthy", look).await
    }

    async fn record_failure(
        &self,
        id: &str,
        mut record: ComponentRecord,
        failure: &Failure,
        cx: &Context,
    ) -> Result<()> {
        let objects = self.addons.read_all(&record.objects).await;
        let is_available = objects
            .iter()
            .all(|(_, live)| matches!(live, Ok(Some(live)) if Health::of(live).is_available));
        // A pod's log is for those who may read it, so it stays out of the record.
        let health = Health {
            is_available,
            is_progressing: false,
            trouble: Some(text::scrub(&failure.message)),
        };
        record.conditions = record::conditions(&record.conditions, &health, None, cx.events.now());
        self.write_record(&record.object(id), cx).await?;
        self.edit_release(|_| {}, cx).await
    }
}

fn has_failed(live: &Value) -> bool {
    live["kind"] == "Job"
        && fields::items(&live["status"]["conditions"])
            .iter()
            .any(|it| it["type"] == "Failed" && it["status"] == "True")
}
