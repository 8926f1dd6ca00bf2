//! Carrying out the add-ons' steps. Each is safe to repeat from any point.

mod chart;
mod component;
mod prune;
mod release;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use funicular_core::{Component, Contents, Failure, Goal, ObjectName, Result, fields};
use funicular_engine::{Actor, Context, Seen};
use funicular_policy::{ObjectQuery, Objects};
use serde_json::Value;

use crate::record::{self, ComponentRecord};
use crate::{Action, Addons, Snapshot, Store};

pub struct Acting<'a, S> {
    pub addons: &'a Addons<S>,
    pub snapshot: &'a Snapshot,
    pub goal: &'a Goal,
}

/// The API records a Secret's `stringData` as ours whatever becomes of its `data`, which would hide drift.
pub fn as_applied(object: &Value) -> Value {
    let mut object = object.clone();
    if object["kind"] == "Secret"
        && let Some(Value::Object(texts)) =
            object.as_object_mut().and_then(|it| it.remove("stringData"))
        && (object["data"].is_null() || object["data"].is_object())
    {
        texts.into_iter().for_each(|(key, text)| {
            object["data"][key] = STANDARD.encode(fields::word(&text)).into()
        });
    }
    object
}

/// The API quotes the value that it refuses.
pub fn without_secrets(name: &ObjectName, failure: Failure) -> Failure {
    if name.kind != "Secret" || failure.transient {
        return failure;
    }
    let cause =
        ["immutable", "not found", "forbidden"].into_iter().find(|it| failure.message.contains(it));
    Failure::new(format!("cannot apply {name}: the API says {:?}", cause.unwrap_or("invalid")))
}

impl<S: Store> Acting<'_, S> {
    fn contents(&self) -> Result<&Contents> {
        self.goal.contents().ok_or_else(|| Failure::new("the goal is no release"))
    }

    fn component(&self, id: &str) -> Result<&Component> {
        self.contents()?
            .component(id)
            .ok_or_else(|| Failure::new(format!("the release has no component {id}")))
    }

    /// Asks until it is answered.
    async fn ask<T>(
        &self,
        what: &str,
        cx: &Context,
        request: impl AsyncFn(&S) -> Result<T>,
    ) -> Result<T> {
        cx.wait(what, async || request(&self.addons.store).await.map(Seen::Done)).await
    }

    async fn read_record(&self, id: &str, cx: &Context) -> Result<ComponentRecord> {
        let stored = self
            .ask("its record", cx, async |store| {
                store.read(&record::name(record::COMPONENT, id)).await
            })
            .await?;
        stored.map_or(Ok(ComponentRecord::default()), |it| record::status_of(&it))
    }

    async fn write_record(&self, object: &Value, cx: &Context) -> Result<()> {
        self.ask("its record", cx, async |store| store.apply(object).await).await
    }

    /// Until it is gone, or on its way out.
    async fn delete(&self, name: &ObjectName, cx: &Context) -> Result<()> {
        let delete = async |store: &S| match store.read(name).await? {
            Some(live) if live["metadata"]["deletionTimestamp"].is_null() => {
                store.delete(&live).await
            }
            _ => Ok(()),
        };
        self.ask(&format!("the deletion of {name}"), cx, delete).await
    }
}

impl<S: Store> Actor for Acting<'_, S> {
    type Action = Action;

    fn objects(&self) -> &impl Objects {
        self
    }

    async fn may_start(&self, action: &Action) -> Result<Seen<()>> {
        let Action::ApplyComponent { component, .. } = action else { return Ok(Seen::Done(())) };
        for resource in &self.component(component)?.requires {
            if let Some(server) = self.addons.store.lacking(resource).await? {
                return Ok(Seen::NotYet(format!(
                    "the API server on {server} does not serve {resource}"
                )));
            }
        }
        Ok(Seen::Done(()))
    }

    async fn perform(&self, action: &Action, cx: &Context) -> Result<()> {
        match action {
            Action::BeginRelease { .. } => self.begin(cx).await,
            Action::ApplyComponent { component, .. } => {
                self.apply(self.component(component)?, cx).await
            }
            Action::PruneComponent { component, .. } => self.prune(component, cx).await,
            Action::CompleteRelease { .. } => self.complete(cx).await,
        }
    }

    /// What a new version has written, an old one may not read. So nothing is taken back unasked.
    async fn undo(&self, _: &Action, _: &Context) -> Result<()> {
        Ok(())
    }
}

/// No gate surrounds these steps.
impl<S> Objects for Acting<'_, S> {
    async fn find(&self, _: &ObjectQuery) -> Result<Vec<Value>> {
        Err(Failure::new("gates are the cluster's to ask"))
    }
}
