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
use std::rc::Rc;

use funicular_cluster::{Api, Lease, Reach, Source};
use funicular_core::{Finding, Goal, Plan, Result};
use funicular_engine::{Abortable, Actor, Context, Holder, Identity, Platform, TakenBack};
use funicular_policy::About;

pub use action::{Action, TEMPORARY_CHANGES};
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
    library: Rc<Library>,
    wish: Wish,
    /// Where objects go before a repair changes them.
    saved: PathBuf,
    lease: Lease,
}

impl<'a> Operators<'a> {
    pub fn new(
        reach: &'a dyn Reach,
        name: String,
        library: Rc<Library>,
        wish: Wish,
        saved: PathBuf,
    ) -> Self {
        Self { reach, name, library, wish, saved, lease: Lease::default() }
    }

    /// What the journal calls the operators of a cluster.
    pub fn id_on(cluster: &str) -> String {
        format!("{cluster}-operators")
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
            id: Self::id_on(&state.cluster_id),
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
        let held = state.subscriptions.iter().filter_map(|it| {
            let subject = Site::Namespace(it.meta.namespace.clone()).subject(&it.package);
            Some((subject, &it.meta, it.hold.as_ref()?, action::HOLD))
        });
        let pinned = state
            .extensions
            .iter()
            .filter_map(|it| Some((it.meta.name.clone(), &it.meta, it.pin.as_ref()?, action::PIN)));
        for (subject, meta, mark, change) in held.chain(pinned) {
            let cx = &cx.about(&subject);
            if mark.by != self.wish.run() {
                cx.note(format!("the {change} is another run's, and stays. {}", mark.by.remedy()))
                    .await;
                continue;
            }
            match change {
                action::HOLD => act::hold::release(&api, meta, cx).await?,
                _ => act::hold::unpin(&api, &meta.name, cx).await?,
            }
            taken.undone.push((subject, change.into()));
        }
        if let Some(why) = state.unseen.first() {
            cx.about("operators")
                .note(format!("a hold may be left on what cannot be read: {why}"))
                .await;
            taken.unsought.extend(TEMPORARY_CHANGES);
        }
        Ok(taken)
    }
}
