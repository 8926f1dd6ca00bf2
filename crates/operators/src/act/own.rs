//! OLM's job, where no OLM runs: apply a bundle, wait for it, prune the last one, or else go back.

use std::sync::Arc;

use funicular_catalog::route::Move;
use funicular_catalog::{Choice, Contents, Version};
use funicular_cluster::{Api, Source, is_conflict};
use funicular_core::fields::{items, label, name, revision, word};
use funicular_core::{Failure, Result, text};
use funicular_engine::{Context, Seen};
use serde_json::{Value, json};

use super::{Acting, certificates, rollout};
use crate::action::Deed;
use crate::check::moves;
use crate::crd::WayBack;
use crate::kinds::{self, Reference};
use crate::observe::{inspect, state, stored};
use crate::render::{self, Placement};
use crate::site::Site;
use crate::state::{Record, Revision, selector};
use crate::work;

/// How often a CRD may change under us before we give up.
const TRIES: usize = 5;

/// One version of one operator, to be put in place.
struct Job<'a> {
    acting: &'a Acting<'a>,
    step: &'a Move,
    contents: Arc<Contents>,
    placement: Placement,
    /// Where the upgrade is to end. `None` on the way back.
    heading: Option<Version>,
    cx: &'a Context,
}

impl Acting<'_> {
    pub(super) async fn advance(&self, deed: &Deed, cx: &Context) -> Result<()> {
        let (Deed::ApplyBundle { bundle, .. }
        | Deed::RecreateDeployment { bundle, .. }
        | Deed::AwaitOperator { bundle, .. }) = deed
        else {
            return Ok(());
        };
        let (leg, step) = self.planned(&Site::Cluster, bundle)?;
        let evidence = self
            .snapshot
            .evidence(&leg.site, bundle)
            .and_then(|it| Some((it.contents.clone()?, it.placement.clone())));
        let (contents, placement) = evidence
            .ok_or_else(|| Failure::new(format!("the manifests of {bundle} are not at hand")))?;
        let goes_back = moves::goes_back(&leg.site, step, self.snapshot);
        let heading = leg.heading(&step.to.bundle.package).cloned().filter(|_| !goes_back);
        let job = Job { acting: self, step, contents, placement, heading, cx };
        let result = match deed {
            Deed::ApplyBundle { .. } => job.apply().await,
            Deed::RecreateDeployment { deployment, .. } => job.recreate(Some(deployment)).await,
            _ => job.complete().await,
        };
        match result {
            Err(failure) if !failure.transient && !goes_back => {
                Err(Box::pin(self.retreat(&step.to, failure, cx)).await)
            }
            result => result,
        }
    }

    /// Restores the version that worked, and what it needs. Returns the failure, with how that went.
    async fn retreat(&self, failed: &Choice, failure: Failure, cx: &Context) -> Failure {
        let retreat = async {
            let api = self.api().await?;
            let state = state::read(Source::Live(&api)).await?;
            let package = &failed.bundle.package;
            let Some(Record { current: Some(current), pending, .. }) = state.record(package) else {
                return Ok(Vec::new());
            };
            let own = pending
                .as_ref()
                .map(|_| Move { from: Some(failed.bundle.clone()), to: current.choice.clone() });
            let others = work::back(&state, &[(package.clone(), current.choice.clone())].into())
                .map_err(Failure::new)?;
            let mut restored = Vec::new();
            for step in own.iter().chain(&others) {
                let record = state
                    .record(&step.to.bundle.package)
                    .ok_or_else(|| Failure::new("its record is gone"))?;
                let revision = record
                    .revisions()
                    .find(|it| it.choice == step.to)
                    .ok_or_else(|| Failure::new("its manifests are gone"))?;
                cx.doing(format!("restoring {}", step.to.bundle)).await;
                let placement = Placement {
                    namespace: record.namespace.clone(),
                    watched: record.watched.clone(),
                };
                let job = Job {
                    acting: self,
                    step,
                    contents: Arc::new(stored::read(&api, revision).await?),
                    placement,
                    heading: None,
                    cx,
                };
                job.apply().await?;
                job.recreate(None).await?;
                job.complete().await?;
                restored.push(step.to.bundle.to_string());
            }
            Result::<_>::Ok(restored)
        };
        let outcome = match retreat.await {
            Ok(restored) if restored.is_empty() => return failure,
            Ok(restored) => format!("restored {}", text::list(restored)),
            Err(why) => format!("the earlier version could not be restored: {why}"),
        };
        cx.note(&outcome).await;
        Failure { message: format!("{}; {outcome}", failure.message), ..failure }
            .or_remedy("Mend the cause, or name another version.")
    }
}

impl Job<'_> {
    fn package(&self) -> &str {
        &self.step.to.bundle.package
    }

    /// As they will be written, without those of add-ons that the cluster lacks.
    async fn objects(&self, api: &Api) -> Result<Vec<Value>> {
        let (namespace, mut kept) = (&self.placement.namespace, Vec::new());
        let mut objects = render::render(&self.contents, &self.placement).map_err(Failure::new)?;
        for deployment in render::serving_deployments(&self.contents) {
            let certificate =
                certificates::provide(api, namespace, &deployment, self.cx.events.now()).await?;
            render::secure(&mut objects, namespace, &deployment, &certificate);
        }
        for mut object in objects {
            object["metadata"]["labels"][kinds::OWNER] = self.package().into();
            let reference = Reference::to(&object);
            if !reference.is_optional() || api.serves(reference.query()).await? {
                kept.push(object);
            }
        }
        Ok(kept)
    }

    async fn record(&self, api: &Api) -> Result<Record> {
        let found = api
            .read(kinds::CONFIG_MAP.within(Record::NAMESPACE), &Record::name_for(self.package()))
            .await?;
        found.map_or_else(
            || Ok(Record { package: self.package().to_owned(), ..Record::default() }),
            |it| Record::of(&it),
        )
    }

    async fn save(api: &Api, record: &Record) -> Result<()> {
        api.apply(kinds::CONFIG_MAP.within(Record::NAMESPACE), &record.config_map()).await
    }

    /// The Deployment in the way of this one, if their selectors differ.
    async fn clash(api: &Api, object: &Value) -> Result<Option<Value>> {
        let reference = Reference::to(object);
        let live = if reference.kind == kinds::DEPLOYMENT.kind {
            api.read(reference.query(), &reference.name).await?
        } else {
            None
        };
        Ok(live.filter(|it| {
            selector(&it["spec"]["selector"]) != selector(&object["spec"]["selector"])
        }))
    }

    /// Everything but webhook configurations, which would refuse requests until their server is up.
    async fn apply(&self) -> Result<()> {
        let (api, Placement { namespace, watched }) = (&self.acting.api().await?, &self.placement);
        if api.read(kinds::NAMESPACE, namespace).await?.is_none() {
            api.create(kinds::NAMESPACE, &json!({ "metadata": { "name": namespace } })).await?;
        }
        let (objects, mut now) = (self.objects(api).await?, Vec::new());
        let revision = Revision { choice: self.step.to.clone(), digest: self.contents.digest() };
        let (secrets, manifests) =
            (kinds::SECRET.within(Record::NAMESPACE), stored::secret(&revision, &self.contents));
        api.rehearse(secrets, &manifests).await?;
        for object in &objects {
            let reference = Reference::to(object);
            let is_written = if reference.kind == kinds::CRD.kind {
                self.judge(api, object).await?.is_some()
            } else {
                Self::clash(api, object).await?.is_none()
            };
            if is_written {
                api.rehearse(reference.query(), object).await?;
                now.extend((!reference.is_webhook()).then_some((reference, object)));
            }
        }

        let mut record = Record {
            namespace: namespace.clone(),
            watched: watched.clone(),
            ..self.record(api).await?
        };
        let abandoned = record.pending.clone();
        record.begin(revision, self.heading.clone());
        record.objects.extend(objects.iter().map(Reference::to));
        api.apply(secrets, &manifests).await?;
        Self::save(api, &record).await?;
        Self::forget(
            api,
            abandoned.filter(|it| record.revisions().all(|kept| kept.digest != it.digest)),
        )
        .await?;
        for (reference, object) in now {
            if reference.kind == kinds::CRD.kind {
                self.define(api, object).await?
            } else {
                api.apply(reference.query(), object).await?
            }
        }
        Ok(())
    }

    /// The CRD as it is to be written over the live one, or `None` if that is to stay.
    async fn judge(&self, api: &Api, crd: &Value) -> Result<Option<Value>> {
        let mut crd = crd.clone();
        let Some(live) = api.read(kinds::CRD, &name(&crd)).await? else { return Ok(Some(crd)) };
        crd["metadata"]["resourceVersion"] = revision(&live).into();
        if live["spec"]["versions"] == crd["spec"]["versions"] {
            return Ok(Some(crd));
        }
        let change =
            inspect::change(Source::Live(api), Some(&live), live.clone(), crd.clone()).await?;
        match (&self.heading, change.way_back()) {
            (Some(_), _) => self
                .acting
                .insist(moves::of_change(self.acting.snapshot, &Site::Cluster, self.step, &change))
                .map(|()| Some(crd)),
            (None, WayBack::Restore) => Ok(Some(crd)),
            (None, WayBack::Keep) => Ok(None),
            (None, WayBack::None(why)) => Err(Failure::new(format!("{}: {why}", change.name()))),
        }
    }

    async fn define(&self, api: &Api, crd: &Value) -> Result<()> {
        let name = &name(crd);
        for tried in 1.. {
            let Some(judged) = self.judge(api, crd).await? else { return Ok(()) };
            match api.apply(kinds::CRD, &judged).await {
                Err(failure) if is_conflict(&failure) && tried < TRIES => {
                    self.cx
                        .doing(format!("{name} has changed since it was read; checking it again"))
                        .await
                }
                written => {
                    written?;
                    break;
                }
            }
        }
        let look = async || {
            let live = api.read(kinds::CRD, name).await?.unwrap_or_default();
            let conditions = items(&live["status"]["conditions"]);
            let is_served =
                conditions.iter().any(|it| it["type"] == "Established" && it["status"] == "True");
            let why = || {
                conditions
                    .iter()
                    .find(|it| it["status"] == "False")
                    .map_or_else(|| "it is not served yet".into(), |it| word(&it["message"]))
            };
            Ok(Seen::unless((!is_served).then(why)))
        };
        self.cx.wait(name, look).await
    }

    /// The Deployment of that name, or else every one, if its selector changes.
    async fn recreate(&self, only: Option<&String>) -> Result<()> {
        let api = &self.acting.api().await?;
        for object in self.objects(api).await?.iter().filter(|it| {
            it["kind"] == kinds::DEPLOYMENT.kind && only.is_none_or(|only| name(it) == *only)
        }) {
            let kind = kinds::DEPLOYMENT.within(&self.placement.namespace);
            if let Some(live) = Self::clash(api, object).await? {
                let mut twin = object.clone();
                twin["metadata"]["name"] = format!("{}-next", name(object)).into();
                api.rehearse(kind, &twin).await?;
                api.delete_as(kind, &live).await?;
            }
            api.apply(kind, object).await?;
        }
        Ok(())
    }

    async fn complete(&self) -> Result<()> {
        let deployments: Vec<_> =
            self.contents.deployments().iter().map(|it| word(&it["name"])).collect();
        let objection = async || {
            rollout::lack(&self.acting.api().await?, &self.placement.namespace, &deployments).await
        };
        rollout::steadily(self.cx, &self.step.to.bundle.to_string(), objection).await?;

        let api = &self.acting.api().await?;
        let objects = self.objects(api).await?;
        let present: Vec<_> = objects.iter().map(Reference::to).collect();
        for (reference, object) in present.iter().zip(&objects).filter(|it| it.0.is_webhook()) {
            api.apply(reference.query(), object).await?;
        }
        let mut record = self.record(api).await?;
        let mut dropped: Vec<_> = record
            .objects
            .iter()
            .filter(|it| it.kind != kinds::CRD.kind && !present.iter().any(|own| own.is(it)))
            .cloned()
            .collect();
        dropped.sort_by_key(|it| std::cmp::Reverse(kinds::rank(&it.kind)));
        for reference in dropped {
            if let Some(live) = api
                .read(reference.query(), &reference.name)
                .await?
                .filter(|it| label(it, kinds::OWNER) == self.package())
            {
                api.delete_as(reference.query(), &live).await?;
                self.cx.doing(format!("pruned {reference}")).await;
            }
        }
        record.objects.retain(|it| it.kind == kinds::CRD.kind);
        record.objects.extend(present);
        let spent = record.finish();
        Self::save(api, &record).await?;
        Self::forget(api, spent).await
    }

    async fn forget(api: &Api, revisions: impl IntoIterator<Item = Revision>) -> Result<()> {
        let secrets = kinds::SECRET.within(Record::NAMESPACE);
        for name in revisions.into_iter().map(|it| stored::name(&it)) {
            if api.read(secrets, &name).await?.is_some() {
                api.delete(secrets, &name).await?;
            }
        }
        Ok(())
    }
}
