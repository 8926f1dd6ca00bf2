//! Operators: under OLM v0, under OLM v1, or installed by funicular where no OLM runs.

mod act;
mod action;
mod check;
mod crd;
mod kinds;
mod observe;
mod overview;
mod plan;
mod render;
mod repair;
mod site;
mod state;
#[cfg(test)]
mod tests;
mod verify;
mod wish;
mod work;

use std::collections::BTreeSet;
use std::path::PathBuf;

use funicular_cluster::{Api, Lease, Reach, Source};
use funicular_core::{Finding, Goal, Plan, Result};
use funicular_engine::{Abortable, Actor, Context, Holder, Identity, Platform, TakenBack};
use funicular_policy::About;

pub use action::Action;
pub use check::{BLOCKS_CLUSTER, rules};
pub use observe::state::read;
pub use observe::{Library, Snapshot};
pub use overview::{Installed, Moved};
pub use plan::{Timed, disruption, stages};
pub use state::State;
pub use verify::Verifier;
pub use wish::{Verb, Wish};

use crate::site::Site;

pub struct Operators<'a> {
    reach: &'a dyn Reach,
    /// The cluster's, for people.
    name: String,
    library: Library,
    wish: Wish,
    /// Where objects go before a repair changes them.
    saved: PathBuf,
    lease: Lease,
}

impl<'a> Operators<'a> {
    pub fn new(
        reach: &'a dyn Reach,
        name: String,
        library: Library,
        wish: Wish,
        saved: PathBuf,
    ) -> Self {
        Self { reach, name, library, wish, saved, lease: Lease::default() }
    }

    async fn api(&self) -> Result<Api> {
        self.reach.reach().await
    }

    pub async fn look(&self, wish: Wish) -> Result<Snapshot> {
        let api = self.api().await?;
        let source = Source::Live(&api);
        let state = State { name: self.name.clone(), ..read(source).await? };
        Box::pin(Snapshot::take(state, wish, Some(source), &self.library)).await
    }

    /// These runs have a journal of their own, so to the cluster's upgrades they are another client.
    fn holder(holder: &Holder) -> Holder {
        Holder { name: holder.name.clone(), client: format!("operators-{}", holder.client) }
    }
}

impl Platform for Operators<'_> {
    type Snapshot = Snapshot;
    type Action = Action;

    /// What OLM does by itself is followed by a step.
    async fn settle(&self, _: &Context) -> Result<bool> {
        Ok(false)
    }

    async fn observe(&self, _: Option<&Goal>, _: &Context) -> Result<Snapshot> {
        self.look(self.wish.clone()).await
    }

    /// Apart from the cluster's own, so that a repair does not end an upgrade that is to be resumed.
    fn identity(Snapshot { state, .. }: &Snapshot) -> Identity {
        let version = state.platform.map(funicular_catalog::Platform::version);
        Identity {
            id: format!("{}-operators", state.cluster_id),
            name: state.name.clone(),
            version,
            kubelets: BTreeSet::new(),
        }
    }

    fn about(snapshot: &Snapshot, goal: &Goal, _: Option<&str>) -> About {
        About {
            cluster: snapshot.state.name.clone(),
            target: goal.version().to_string(),
            ..About::default()
        }
    }

    fn check(snapshot: &Snapshot, _: Option<&Goal>) -> Vec<Finding> {
        check::all(snapshot)
    }

    fn plan(snapshot: &Snapshot, _: &Goal) -> Plan<Action> {
        plan::plan(snapshot)
    }

    fn verify(snapshot: &Snapshot, goal: &Goal, plan: &Plan<Action>) -> Vec<String> {
        let mut verifier = Verifier::new(snapshot, goal);
        plan.stages.iter().for_each(|stage| verifier.stage(stage));
        verifier.finish()
    }

    async fn lease(&self, holder: &Holder) -> Result<Option<String>> {
        self.lease.take(&self.api().await?, &Self::holder(holder)).await
    }

    async fn release(&self, holder: &Holder) -> Result<()> {
        Lease::release(&self.api().await?, &Self::holder(holder)).await
    }

    /// There are no hosts to claim. Each write names the revision that it was decided on instead.
    async fn claim(&self, _: &Snapshot, _: &str) -> Result<()> {
        Ok(())
    }

    fn actor<'b>(&'b self, snapshot: &'b Snapshot, goal: &'b Goal) -> impl Actor<Action = Action> {
        act::Acting { operators: self, snapshot, goal }
    }

    /// A hold outlasts a run that stops, and ends with its last stage or with `abort`.
    async fn rest(&self, _: &Context) -> Result<()> {
        Ok(())
    }
}

impl Abortable for Operators<'_> {
    async fn glance(&self) -> Result<Snapshot> {
        Ok(Snapshot::bare(read(Source::Live(&self.api().await?)).await?))
    }

    async fn take_back(
        &self,
        Snapshot { state, .. }: &Snapshot,
        _: &str,
        cx: &Context,
    ) -> Result<TakenBack> {
        let (api, mut taken) = (self.api().await?, TakenBack::default());
        for held in state.subscriptions.iter().filter(|it| it.is_held) {
            let subject = Site::Namespace(held.meta.namespace.clone()).subject(&held.package);
            act::hold::release(&api, &held.meta, &cx.about(&subject)).await?;
            taken.undone.push((subject, action::HOLD.into()));
        }
        for name in
            state.extensions.iter().filter(|it| it.owners_range.is_some()).map(|it| &it.meta.name)
        {
            act::hold::unpin(&api, name, &cx.about(name)).await?;
            taken.undone.push((name.clone(), action::PIN.into()));
        }
        Ok(taken)
    }
}
