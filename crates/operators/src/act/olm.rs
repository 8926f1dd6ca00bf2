//! Driving OLM v0.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use funicular_catalog::Contents;
use funicular_cluster::{Api, Source};
use funicular_core::fields::{revision, word};
use funicular_core::{Failure, Result, text};
use funicular_engine::{Context, Seen};
use serde_json::json;
use tokio::time::Instant;

use super::hold::{existing, nudge};
use super::{Acting, rollout};
use crate::check::{self, Diagnosis, moves};
use crate::observe::inspect::{Evidence, Inspector};
use crate::observe::{in_plan, state::glance};
use crate::repair::Repair;
use crate::site::Site;
use crate::state::{InstallPlan, Meta, State, selector};
use crate::{Snapshot, kinds};

const NUDGE_EVERY: Duration = Duration::from_secs(5);

/// What stands out in a namespace, the gravest first. What cannot pass by itself is a failure.
pub(super) fn trouble(
    state: State,
    concerns: impl Fn(&Diagnosis) -> bool,
) -> Result<Option<String>> {
    let mut found: Vec<_> = check::diagnose(&Snapshot::bare(state))
        .into_iter()
        .filter(concerns)
        .map(|it| it.finding)
        .collect();
    found.sort_by_key(|it| (it.severity, it.passing));
    let Some(first) = found.into_iter().next() else { return Ok(None) };
    if first.stands_in_the_way() && !first.passing {
        return Err(Failure::new(first.headline())
            .remedy("`funicular operators check` says more, and `repair` may mend it."));
    }
    Ok(Some(first.message))
}

impl Acting<'_> {
    pub(super) fn subscription(&self, namespace: &str, package: &str) -> Result<&Meta> {
        let found =
            self.snapshot.state.subscriptions_in(namespace).find(|it| it.package == package);
        found
            .map(|it| &it.meta)
            .ok_or_else(|| Failure::new(format!("{package} has no Subscription in {namespace}")))
    }

    pub(super) async fn switch_subscription(
        &self,
        namespace: &str,
        package: &str,
        channel: &str,
    ) -> Result<()> {
        let (name, patch) = (
            &self.subscription(namespace, package)?.name,
            json!({ "spec": { "channel": channel } }),
        );
        self.api().await?.merge(kinds::SUBSCRIPTION.within(namespace), name, &patch).await
    }

    pub(super) async fn approve(
        &self,
        site: &Site,
        namespace: &str,
        bundles: &[String],
        cx: &Context,
    ) -> Result<()> {
        let mut nudged = Instant::now();
        let look = async || {
            let api = self.api().await?;
            let state = glance(&api, namespace).await?;
            if bundles.iter().all(|it| state.csv(namespace, it).is_some()) {
                return Ok(Seen::Done(None));
            }
            match state.open_plan(namespace).cloned() {
                Some(plan) if plan.is_unpacking && !plan.is_approved => {
                    return Ok(Seen::NotYet("OLM is fetching its manifests".into()));
                }
                Some(plan) if plan.is_approved || plan.phase == "RequiresApproval" => {
                    return Ok(Seen::Done(Some((plan, state))));
                }
                None if nudged.elapsed() > NUDGE_EVERY
                    && let Some(first) = state.subscriptions.first() =>
                {
                    nudged = Instant::now();
                    nudge(&api, &first.meta).await?;
                }
                _ => {}
            }
            Ok(Seen::NotYet(
                trouble(state, Diagnosis::is_grave)?
                    .unwrap_or_else(|| "OLM has made none yet".into()),
            ))
        };
        let Some((plan, state)) = cx.stop.or(cx.wait("OLM's InstallPlan", look)).await? else {
            return Ok(());
        };
        let (api, kind) = (self.api().await?, kinds::INSTALL_PLAN.within(namespace));
        let object = existing(&api, kind, &plan.meta.name).await?;
        let plan = InstallPlan::of(&object);
        let new: BTreeSet<_> = plan
            .bundles
            .iter()
            .filter(|it| bundles.contains(it) || state.csv(namespace, it).is_none())
            .collect();
        if !new.iter().copied().eq(bundles) {
            return Err(Failure::new(format!(
                "InstallPlan {} has {}, and not the planned {}; it is not approved",
                plan.meta.name,
                text::list(new),
                text::list(bundles)
            ))
            .remedy("Run the same command again, which starts from that plan."));
        }
        if plan.is_approved {
            return Ok(());
        }
        for bundle in bundles {
            let contents = in_plan(Source::Live(&api), &plan.meta, bundle).await?.map(Arc::new);
            let unseen = || {
                Failure::new(format!(
                    "InstallPlan {} lacks some manifests of {bundle}, so it cannot be checked",
                    plan.meta.name
                ))
                .remedy("Delete that InstallPlan for OLM to make another, and run the same command again.")
            };
            self.check_again(&api, &state, site, bundle, contents.ok_or_else(unseen)?).await?;
        }
        api.merge(kind, &plan.meta.name, &json!({ "metadata": { "resourceVersion": revision(&object) }, "spec": { "approved": true } })).await
    }

    /// Just before OLM is set going, with what the cluster holds at that moment.
    pub(super) async fn check_again(
        &self,
        api: &Api,
        state: &State,
        site: &Site,
        bundle: &str,
        contents: Arc<Contents>,
    ) -> Result<()> {
        let (leg, step) = self.planned(site, bundle)?;
        let mut inspector = Inspector::new(Some(Source::Live(api)), state, &self.snapshot.wish);
        let images = self.operators.library.images(contents.images().into_iter()).await;
        let evidence = Evidence {
            images,
            ..inspector.inspect(site, &step.to.bundle, Ok(contents), leg.platform).await?
        };
        let foreseen = self.snapshot.evidence(site, bundle).map(|it| &it.recreated);
        if evidence.crds.iter().any(|it| !it.dropped().is_empty() && it.can_migrate())
            || (!evidence.recreated.is_empty() && Some(&evidence.recreated) != foreseen)
        {
            return Err(Failure::new(format!(
                "{bundle} needs a step that the plan lacks, now that its manifests are known"
            ))
            .remedy("Run the same command again."));
        }
        self.insist(moves::of_move(self.snapshot, state, site, step, &evidence))
    }

    /// Deletes a Deployment that OLM is failing to update. Any sooner, and OLM would bring the old one back.
    pub(super) async fn make_room(
        &self,
        site: &Site,
        namespace: &str,
        name: &str,
        bundle: &str,
        cx: &Context,
    ) -> Result<()> {
        let described = self
            .snapshot
            .contents(site, bundle)
            .and_then(|it| it.deployments().iter().find(|it| word(&it["name"]) == name));
        let look = async || {
            let api = self.api().await?;
            let state = glance(&api, namespace).await?;
            let wanted = match (site, state.csv(namespace, bundle)) {
                (Site::Extension(_), _) => described.map(|it| selector(&it["spec"]["selector"])),
                (_, Some(csv))
                    if !["", "Pending"].contains(&&*csv.phase)
                        || csv.reason == "NeedsReinstall" =>
                {
                    csv.deployments.iter().find(|it| it.0 == name).map(|it| it.1.clone())
                }
                _ => {
                    return Ok(Seen::NotYet(
                        trouble(state, |it| {
                            it.is_grave()
                                && !matches!(it.repair, Some(Repair::DeleteDeployment { .. }))
                        })?
                        .unwrap_or_else(|| format!("{bundle} is not being installed yet")),
                    ));
                }
            };
            let kind = kinds::DEPLOYMENT.within(namespace);
            if let Some(live) = api.read(kind, name).await?.filter(|it| {
                wanted.is_some_and(|wanted| selector(&it["spec"]["selector"]) != wanted)
            }) {
                api.delete_as(kind, &live).await?;
            }
            Ok(Seen::Done(()))
        };
        cx.wait("OLM to begin", look).await
    }

    /// Until the package has one CSV, which is `bundle` if one is named, and its pods work.
    pub(super) async fn await_csv(
        &self,
        namespace: &str,
        package: &str,
        bundle: Option<&String>,
        cx: &Context,
    ) -> Result<()> {
        let objection = async || {
            let api = self.api().await?;
            let state = glance(&api, namespace).await?;
            let own: Vec<_> = state
                .csvs_in(namespace)
                .filter(|it| it.bundle.package == package || Some(&it.meta.name) == bundle)
                .cloned()
                .collect();
            let Some(csv) =
                own.iter().find(|it| bundle.map_or(!it.is_leaving(), |name| it.meta.name == *name))
            else {
                let why = trouble(state, |it| it.is_grave() && it.package == package)?;
                return Ok(Some(why.unwrap_or_else(|| "OLM has not made its CSV yet".into())));
            };
            let is_its_turn = state.deployments_of(namespace, &csv.meta.name).next().is_some();
            let pods = if is_its_turn {
                rollout::lack(&api, namespace, csv.deployments.iter().map(|it| &it.0)).await?
            } else {
                None
            };
            if pods.is_some() || csv.has_succeeded() {
                return Ok(pods.or_else(|| {
                    own.iter()
                        .find(|it| it.meta != csv.meta)
                        .map(|it| format!("OLM has yet to remove {}", it.meta.name))
                }));
            }
            let why = trouble(state, |it| it.is_grave() && it.package == package)?;
            Ok(Some(
                why.unwrap_or_else(|| {
                    format!("{} is {}: {}", csv.meta.name, csv.phase, csv.message)
                }),
            ))
        };
        rollout::steadily(cx, bundle.map_or(package, String::as_str), objection).await
    }
}
