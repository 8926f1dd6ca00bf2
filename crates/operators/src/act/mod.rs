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
use funicular_engine::{Actor, Context, Occasion, Part, Platform, Seen};
use funicular_policy::{ObjectQuery, Objects};

use crate::action::{Action, Deed};
use crate::site::Site;
use crate::work::Leg;
use crate::{Operators, Snapshot, Verb};

pub struct Acting<'a> {
    pub operators: &'a Operators<'a>,
    pub snapshot: &'a Snapshot,
    pub goal: &'a Goal,
}

impl Acting<'_> {
    async fn api(&self) -> Result<Api> {
        self.operators.api().await
    }

    /// What a failing gate calls for must not wait for that gate.
    fn mends(&self) -> bool {
        matches!(self.snapshot.wish.verb, Verb::Rollback | Verb::Repair)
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
            Some(it) => {
                Err(Failure::new(it.headline()).detail(&it.detail.join("\n")).remedy(it.remedy))
            }
            None => Ok(()),
        }
    }
}

impl Actor for Acting<'_> {
    type Action = Action;

    /// Gates are asked before a version is set going, and once it works.
    fn occasion(&self, action: &Action) -> Option<Occasion> {
        let part = match action.deed {
            _ if self.mends() => return None,
            Deed::SetOperatorChannel { .. } | Deed::MigrateStorage { .. } => Part::Whole,
            Deed::ApprovePlan { .. } | Deed::PinExtension { .. } | Deed::ApplyBundle { .. } => {
                Part::First
            }
            Deed::AwaitOperator { .. } => Part::Last,
            _ => return None,
        };
        Some(Occasion {
            about: Operators::about(self.snapshot, self.goal, None),
            part,
            ..Occasion::default()
        })
    }

    fn gates_come_first(&self, subject: &str) -> bool {
        let is_under_way = |leg: &Leg| {
            leg.under_way.iter().any(|it| leg.site.subject(&it.to.bundle.package) == subject)
        };
        !self.mends() && !self.snapshot.work.legs.iter().any(is_under_way)
    }

    fn objects(&self) -> &impl Objects {
        self
    }

    async fn may_start(&self, _: &Action) -> Result<Seen<()>> {
        self.api().await.map(|_| Seen::Done(()))
    }

    async fn perform(&self, action: &Action, cx: &Context) -> Result<()> {
        let Action { site, package, deed, .. } = action;
        let namespace = &site.namespace_of(&self.snapshot.state, &self.snapshot.wish, package);
        match (deed, site) {
            (Deed::HoldSubscription, _) => {
                hold::hold(
                    &self.api().await?,
                    self.subscription(namespace, package)?,
                    self.snapshot.wish.run(),
                    cx,
                )
                .await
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

    /// A hold stays when a step fails, so that OLM does not go on to what was not checked.
    async fn undo(&self, _: &Action, _: &Context) -> Result<()> {
        Ok(())
    }
}

impl Objects for Acting<'_> {
    async fn find(&self, query: &ObjectQuery) -> Result<Vec<serde_json::Value>> {
        self.api().await?.find(query).await
    }
}
