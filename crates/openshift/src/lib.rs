//! OpenShift 4 and OKD, which update themselves. funicular says whether they should, asks them hop
//! by hop, holds the workers back, and says what is stuck.

mod act;
mod action;
mod capture;
mod channel;
mod check;
mod graph;
mod hosting;
mod kinds;
mod leftovers;
mod observe;
mod plan;
pub mod route;
pub mod snapshot;
pub mod status;
#[cfg(test)]
mod tests;
mod verify;
mod work;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use funicular_cluster::{Api, Lease, Login, Source};
use funicular_core::{Finding, Goal, Plan, Pool, Result, StepId, Wanted, text};
use funicular_engine::{
    Abortable, Actor, Context, Holder, Identity, Patience, Platform, TakenBack,
};
use funicular_policy::{About, Endpoint};
use futures::StreamExt;

pub use action::Action;
pub use capture::Capture;
pub use check::{POOL_LEFT_BEHIND, UNDER_WAY, rules, says_in_motion};
pub use observe::updates::Updates;
pub use snapshot::Snapshot;

use crate::graph::{Exposure, Exposures};
use crate::observe::monitoring::Monitoring;
use crate::observe::{Depth, Inspected, Reader};

const QUERIES_AT_ONCE: usize = 4;

pub struct OpenShift {
    login: Login,
    updates: Updates,
    monitoring: Option<Endpoint>,
    lease: Lease,
    inspected: Inspected,
    /// Only those that were decided, so that the way stays the same from stage to stage.
    exposures: RefCell<Exposures>,
    done: RefCell<BTreeSet<StepId>>,
}

/// Asks discovery, which every user may, so that a plain cluster's limited user is not refused.
pub async fn is_openshift(api: &Api) -> Result<bool> {
    // First, so that a cluster that is out of reach is not reported in OpenShift's terms.
    api.version().await?;
    match api.get(&format!("/apis/{}", kinds::VERSION.api_version)).await {
        Ok(kinds) => Ok(kinds.contains(&format!("\"{}\"", kinds::VERSION.plural))),
        Err(failure) if failure.transient || Login::has_lapsed(&failure) => Err(failure),
        Err(_) => Ok(false),
    }
}

impl OpenShift {
    pub fn new(login: Login, updates: Updates, monitoring: Option<Endpoint>) -> Self {
        Self {
            login,
            updates,
            monitoring,
            lease: Lease::default(),
            inspected: Inspected::default(),
            exposures: RefCell::default(),
            done: RefCell::default(),
        }
    }

    /// Everything, and for a `target` the graph and its risks.
    pub async fn look(&self, target: Option<Wanted>, channel: Option<&str>) -> Result<Snapshot> {
        let mut snapshot = self.read(Depth::Thorough).await?;
        let monitoring = self.add_alerts(&mut snapshot).await;
        if let Some(target) = target {
            self.updates.complete(&mut snapshot, target, channel, true).await?;
            self.evaluate_risks(&mut snapshot, target, monitoring).await;
        }
        Ok(snapshot)
    }

    /// Enough for `status`.
    pub async fn glance_with_alerts(&self) -> Result<Snapshot> {
        let mut snapshot = self.glance().await?;
        let _ = self.add_alerts(&mut snapshot).await;
        Ok(snapshot)
    }

    async fn read(&self, depth: Depth) -> Result<Snapshot> {
        let read = async |api: &Api| {
            Box::pin(Reader::new(Source::Live(api)).snapshot(
                jiff::Timestamp::now(),
                depth,
                &self.inspected,
            ))
            .await
        };
        let snapshot = self.login.with(read).await?;
        Ok(Snapshot { done: self.done.borrow().clone(), ..snapshot })
    }

    /// Returns the monitoring, if it answers.
    async fn add_alerts(&self, snapshot: &mut Snapshot) -> Result<Monitoring<'_>> {
        let ask = async {
            let monitoring = Monitoring::find(&self.login, self.monitoring.as_ref()).await?;
            Result::<_>::Ok((monitoring.alerts().await?, monitoring))
        };
        let (alerts, monitoring) = ask.await.inspect_err(|failure| {
            snapshot.unheard.push(format!("alerts and metrics: {failure}"))
        })?;
        snapshot.alerts = alerts;
        Ok(monitoring)
    }

    async fn evaluate_risks(
        &self,
        snapshot: &mut Snapshot,
        target: Wanted,
        monitoring: Result<Monitoring<'_>>,
    ) {
        let graph = &snapshot.graph;
        let edges = graph
            .edges
            .range(snapshot.version.desired.version..)
            .flat_map(|(&from, edges)| edges.keys().map(move |&to| (from, to)));
        let risks = edges
            .filter(|(_, to)| to.minor <= target.minor())
            .flat_map(|(from, to)| graph.risks_of(from, to));
        let queries: BTreeSet<_> = risks.flat_map(graph::Risk::queries).cloned().collect();
        let evaluate = async |query: String| {
            let known = self.exposures.borrow().get(&query).cloned();
            let exposure = match (known, &monitoring) {
                (Some(known), _) => known,
                (None, Ok(monitoring)) => monitoring.exposure(&query).await,
                (None, Err(failure)) => Exposure::Unknown(failure.message.clone()),
            };
            (query, exposure)
        };
        let evaluated: Vec<_> =
            futures::stream::iter(queries).map(evaluate).buffered(QUERIES_AT_ONCE).collect().await;
        for (query, exposure) in evaluated {
            // Where the cluster has a verdict of its own, it stands unless ours is graver.
            let theirs =
                snapshot.exposures.remove(&query).filter(|_| exposure != Exposure::Exposed);
            let exposure = theirs.unwrap_or(exposure);
            if !matches!(exposure, Exposure::Unknown(_)) {
                self.exposures.borrow_mut().insert(query.clone(), exposure.clone());
            }
            snapshot.exposures.insert(query, exposure);
        }
    }
}

impl Platform for OpenShift {
    type Snapshot = Snapshot;
    type Action = Action;

    /// The cluster itself calls its slowest operator slow after 90 minutes, and a pool can take days.
    fn patience() -> Patience {
        Patience { idle: Duration::from_mins(90), limit: Duration::from_hours(72) }
    }

    /// What the cluster does by itself is followed by a step.
    async fn settle(&self, _: &Context) -> Result<bool> {
        Ok(false)
    }

    async fn observe(&self, goal: Option<&Goal>, _: &Context) -> Result<Snapshot> {
        self.look(
            goal.map(|goal| Wanted::Exactly(goal.version())),
            goal.and_then(|goal| goal.channel.as_deref()),
        )
        .await
    }

    fn identity(snapshot: &Snapshot) -> Identity {
        Identity {
            id: snapshot.version.id.clone(),
            name: text::scrub(&snapshot.name),
            version: Some(snapshot.version.completed()),
            kubelets: BTreeSet::new(),
        }
    }

    fn about(snapshot: &Snapshot, goal: &Goal, subject: Option<&str>) -> About {
        let rules = subject
            .and_then(|name| snapshot.pool(name))
            .map(|pool| work::rules_for(goal, pool).name.clone());
        About {
            cluster: snapshot.name.clone(),
            target: goal.version().to_string(),
            pool: subject.filter(|&it| it == Pool::CONTROL_PLANE).map(str::to_owned).or(rules),
            ..About::default()
        }
    }

    fn check(snapshot: &Snapshot, goal: Option<&Goal>) -> Vec<Finding> {
        check::all(snapshot, goal)
    }

    fn plan(snapshot: &Snapshot, goal: &Goal) -> Plan<Action> {
        plan::plan(snapshot, goal)
    }

    fn verify(snapshot: &Snapshot, goal: &Goal, plan: &Plan<Action>) -> Vec<String> {
        verify::verify(snapshot, goal, plan)
    }

    async fn lease(&self, holder: &Holder) -> Result<Option<String>> {
        self.login.with(async |api| self.lease.take(api, holder).await).await
    }

    async fn release(&self, holder: &Holder) -> Result<()> {
        self.login.with(async |api| Lease::release(api, holder).await).await
    }

    /// There are no hosts to claim. Each write names the revision that it was decided on instead.
    async fn claim(&self, _: &Snapshot, _: &str) -> Result<()> {
        Ok(())
    }

    fn actor<'a>(&'a self, snapshot: &'a Snapshot, goal: &'a Goal) -> impl Actor<Action = Action> {
        act::Acting::new(self, snapshot, goal)
    }

    async fn rest(&self, cx: &Context) -> Result<()> {
        self.done.borrow_mut().retain(|step| !step.to_string().starts_with("back-up-etcd/"));
        self.rest_now(cx).await
    }
}

impl Abortable for OpenShift {
    async fn glance(&self) -> Result<Snapshot> {
        self.read(Depth::Glance).await
    }

    async fn take_back(&self, snapshot: &Snapshot, _: &str, cx: &Context) -> Result<TakenBack> {
        act::take_back(self, snapshot, cx).await
    }
}
