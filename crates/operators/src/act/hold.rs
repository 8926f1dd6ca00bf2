//! Keeping OLM from going on by itself. A hold and the mark that it is ours are one request.

use funicular_catalog::Version;
use funicular_cluster::{Api, Query};
use funicular_core::fields::revision;
use funicular_core::{Failure, Result};
use funicular_engine::Context;
use serde_json::{Value, json};

use crate::action::{HOLD, PIN};
use crate::kinds::{self, HELD};
use crate::observe::state::glance;
use crate::state::{Extension, Mark, Meta, Run, Subscription};

const NUDGED: &str = "funicular.dev/nudged";

pub async fn existing(api: &Api, kind: Query<'_>, name: &str) -> Result<Value> {
    api.read(kind, name).await?.ok_or_else(|| Failure::new(format!("{} {name} is gone", kind.kind)))
}

/// Applies only to the object as it was read.
fn marked(object: &Value, mark: Option<Mark>, spec: &Value) -> Value {
    let mark = mark.map(|it| it.to_string());
    json!({ "metadata": { "resourceVersion": revision(object), "annotations": { HELD: mark } }, "spec": spec })
}

pub async fn hold(
    api: &Api,
    Meta { namespace, name, .. }: &Meta,
    by: Run,
    cx: &Context,
) -> Result<()> {
    let kind = kinds::SUBSCRIPTION.within(namespace);
    let object = existing(api, kind, name).await?;
    if Subscription::of(&object).is_automatic {
        cx.will_change(HOLD).await?;
        api.merge(
            kind,
            name,
            &marked(
                &object,
                Some(Mark { by, ours: "Manual".into(), owners: "Automatic".into() }),
                &json!({ "installPlanApproval": "Manual" }),
            ),
        )
        .await?;
    }
    Ok(())
}

pub async fn release(api: &Api, Meta { namespace, name, .. }: &Meta, cx: &Context) -> Result<()> {
    let kind = kinds::SUBSCRIPTION.within(namespace);
    if let Some(object) = api.read(kind, name).await?.filter(|it| Mark::of(it).is_some()) {
        api.merge(
            kind,
            name,
            &marked(&object, None, &json!({ "installPlanApproval": "Automatic" })),
        )
        .await?;
    }
    cx.undid(HOLD).await;
    let state = glance(api, namespace).await?;
    if let Some(plan) = state
        .open_plan(namespace)
        .filter(|it| !it.is_approved && state.subscriptions.iter().all(|it| it.is_automatic))
    {
        let (name, bundles) = (&plan.meta.name, plan.bundles.join(", "));
        cx.note(format!("InstallPlan {name}, of {bundles}, was made during the hold and still waits; delete it for OLM to go on by itself")).await;
    }
    Ok(())
}

/// `more` is further fields of its source.
pub async fn pin(
    api: &Api,
    name: &str,
    version: Option<&Version>,
    mut more: Value,
    by: Run,
    cx: &Context,
) -> Result<()> {
    let object = existing(api, kinds::EXTENSION, name).await?;
    let extension = Extension::of(&object);
    let ours = version.or(extension.installed.as_ref().map(|it| &it.1)).map(Version::to_string);
    let ours =
        ours.ok_or_else(|| Failure::new(format!("OLM has installed no version of {name}")))?;
    more["version"] = json!(ours);
    // A pin stays with the kind of run that first made it.
    let by = extension.pin.as_ref().map_or(by, |it| it.by);
    let mark = Mark { by, ours, owners: extension.owners_range().clone() };
    cx.will_change(PIN).await?;
    api.merge(
        kinds::EXTENSION,
        name,
        &marked(&object, Some(mark), &json!({ "source": { "catalog": more } })),
    )
    .await
}

pub async fn unpin(api: &Api, name: &str, cx: &Context) -> Result<()> {
    if let Some(object) = api.read(kinds::EXTENSION, name).await?
        && let extension @ Extension { pin: Some(_), .. } = Extension::of(&object)
    {
        let (owners, range) = (extension.owners_range(), extension.released_range());
        let spec = json!({ "source": { "catalog": { "version": Some(&range).filter(|it| !it.is_empty()) } } });
        api.merge(kinds::EXTENSION, name, &marked(&object, None, &spec)).await?;
        if range != *owners {
            cx.note(format!("its version is now {range}, since {owners} would not admit that"))
                .await;
        }
    }
    cx.undid(PIN).await;
    Ok(())
}

/// OLM resolves a namespace when a Subscription changes, and otherwise only every quarter of an hour.
pub async fn nudge(api: &Api, Meta { namespace, name, .. }: &Meta) -> Result<()> {
    for mark in [Some("now"), None] {
        api.merge(
            kinds::SUBSCRIPTION.within(namespace),
            name,
            &json!({ "metadata": { "annotations": { NUDGED: mark } } }),
        )
        .await?;
    }
    Ok(())
}
