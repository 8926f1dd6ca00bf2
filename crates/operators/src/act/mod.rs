//! Carrying steps out. Each reads afresh what it is about to change, and is safe to repeat.

mod certificates;
mod extension;
pub mod hold;
mod migrate;
mod olm;
mod own;
mod repair;
mod rollout;

use funicular_catalog::route::Move;
use funicular_cluster::Api;
use funicular_core::{Failure, Finding, Goal, Result};
use funicular_engine::{Actor, Context, Seen};
use funicular_policy::{About, Objects};

use crate::action::{Action, Deed};
use crate::site::Site;
use crate::work::Leg;
use crate::{Operators, Snapshot};

pub struct Acting<'a> {
    pub operators: &'a Operators<'a>,
    pub snapshot: &'a Snapshot,
    pub goal: &'a Goal,
}

impl Acting<'_> {
    async fn api(&self) -> Result<Api> {
        self.operators.api().await
    }

    /// The move that a step is part of.
    fn planned(&self, site: &Site, bundle: &str) -> Result<(&Leg, &Move)> {
        let mut moves = self
            .snapshot
            .work
            .legs
            .iter()
            .flat_map(|leg| leg.route.hops.iter().flatten().map(move |it| (leg, it)));
        moves
            .find(|(leg, it)| leg.site == *site && it.to.bundle.name == bundle)
            .ok_or_else(|| Failure::new(format!("{bundle} is not in the plan")))
    }

    /// Fails for the first that stands in the way, now that things have been looked at again.
    fn insist(&self, findings: Vec<Finding>) -> Result<()> {
        match Finding::weigh(findings, &self.goal.accepted)
            .into_iter()
            .find(Finding::stands_in_the_way)
        {
            Some(it) => Err(Failure::new(format!("[{}] {}: {}", it.id, it.subject, it.message))
                .detail(&it.detail.join("\n"))
                .remedy(it.remedy)),
            None => Ok(()),
        }
    }

    /// Before a version is set going, and once it works. In between, a gate must not halt it.
    async fn gates(&self, cx: &Context) -> Result<()> {
        let about = About {
            cluster: self.operators.name.clone(),
            target: self.goal.version().to_string(),
            ..About::default()
        };
        cx.pass_gates(&about, &self.api().await?).await
    }
}

impl Actor for Acting<'_> {
    type Action = Action;

    fn objects(&self) -> &impl Objects {
        &NoObjects
    }

    async fn may_start(&self, _: &Action) -> Result<Seen<()>> {
        self.api().await.map(|_| Seen::Done(()))
    }

    async fn perform(&self, action: &Action, cx: &Context) -> Result<()> {
        let Action { site, package, deed, .. } = action;
        let namespace = &site.namespace_of(&self.snapshot.state, &self.snapshot.wish, package);
        if matches!(
            deed,
            Deed::ApprovePlan { .. } | Deed::PinExtension { .. } | Deed::ApplyBundle { .. }
        ) && self.snapshot.wish.verb != crate::Verb::Rollback
        {
            self.gates(cx).await?;
        }
        match (deed, site) {
            (Deed::HoldSubscription, _) => {
                hold::hold(&self.api().await?, self.subscription(namespace, package)?, cx).await
            }
            (Deed::ReleaseOperator, Site::Extension(name)) => {
                hold::unpin(&self.api().await?, name, cx).await
            }
            (Deed::ReleaseOperator, _) => {
                hold::release(&self.api().await?, self.subscription(namespace, package)?, cx).await
            }
            (Deed::SetOperatorChannel { channel }, Site::Extension(name)) => {
                self.switch_extension(name, channel, cx).await
            }
            (Deed::SetOperatorChannel { channel }, _) => {
                self.switch_subscription(namespace, package, channel).await
            }
            (Deed::MigrateStorage { crd, .. }, _) => {
                migrate::migrate(&self.api().await?, crd, cx).await
            }
            (Deed::ApprovePlan { bundles }, _) => self.approve(site, namespace, bundles, cx).await,
            (Deed::PinExtension { bundle, version }, _) => {
                self.pin(site, package, bundle, version, cx).await
            }
            (
                Deed::ApplyBundle { .. }
                | Deed::RecreateDeployment { .. }
                | Deed::AwaitOperator { .. },
                Site::Cluster,
            ) => Box::pin(self.advance(deed, cx)).await,
            (Deed::RecreateDeployment { deployment, bundle }, _) => {
                self.make_room(site, namespace, deployment, bundle, cx).await
            }
            (Deed::AwaitOperator { version, .. }, Site::Extension(name)) => {
                self.await_extension(name, version, cx).await
            }
            (Deed::AwaitOperator { bundle, .. }, _) => {
                self.await_csv(namespace, package, Some(bundle), cx).await
            }
            (Deed::Repair(repair), _) => {
                Box::pin(self.repair(namespace, package, repair, cx)).await
            }
            (Deed::ApplyBundle { .. }, _) => Err(Failure::new("OLM applies its own bundles")),
        }
    }

    async fn confirm(&self, action: &Action, cx: &Context) -> Result<()> {
        match action.deed {
            Deed::AwaitOperator { .. } if self.snapshot.wish.verb != crate::Verb::Rollback => {
                self.gates(cx).await
            }
            _ => Ok(()),
        }
    }

    /// A hold stays when a step fails, so that OLM does not go on to what was not checked.
    async fn undo(&self, _: &Action, _: &Context) -> Result<()> {
        Ok(())
    }
}

/// No step has an occasion, so the engine asks no gate through this.
struct NoObjects;

impl Objects for NoObjects {
    async fn find(&self, _: &funicular_policy::ObjectQuery) -> Result<Vec<serde_json::Value>> {
        Err(Failure::new("these steps ask their gates themselves"))
    }
}
