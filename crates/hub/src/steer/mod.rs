//! Reconciling rollouts: from what the caches show to tickets, runs and news.

mod decide;
mod news;
pub mod roll;
mod rounds;
mod summary;
mod target;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use funicular_cluster::{call, is_conflict};
use funicular_core::{Failure, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::runtime::controller::{Action, Config, applier};
use kube::runtime::reflector::ObjectRef;
use tokio::time::sleep;

use self::decide::{Decision, Scene, decide};
use crate::caches::Touched;
use crate::resources::{
    FleetRollout, MemberRun, ROLLOUT_LABEL, RolloutStatus, full_name, name_of, namespace_of, uid_of,
};
use crate::settings::Settings;
use crate::tolerant::Tolerant;
use crate::{Hub, Work};

/// The changes of so long are dealt with together.
const BREATH: Duration = Duration::from_millis(200);
/// How soon a replica notices that a rollout has become its share.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
const AT_REST: Duration = Duration::from_mins(1);
const WRITES_AT_ONCE: usize = 16;
const MOST_WRITES: usize = 500;

/// It never ends.
pub async fn all(hub: &Hub, work: &impl Work) {
    let Some(mut touched) = hub.caches.touched.take() else { return };
    let rollouts = |touched| {
        let all = match touched {
            Touched::Rollout(one) => return vec![one],
            Touched::Namespace(namespace) => hub.caches.rollouts_in(&namespace),
            Touched::All => hub.caches.rollouts.state(),
        };
        all.iter().map(|it| ObjectRef::from_obj(&**it)).collect()
    };
    let queue =
        stream::poll_fn(|cx| touched.poll_recv(cx)).flat_map(|it| stream::iter(rollouts(it)));
    let told = &RefCell::default();
    let reconciler = |rollout: Arc<FleetRollout>, _| {
        Box::pin(async move {
            let action = reconcile(hub, work, &rollout, told).await;
            sleep(BREATH).await;
            action
        })
    };
    let on_failure = |rollout: Arc<FleetRollout>, failure: &Failure, _| {
        // Then the cache was behind, and is about to bring the change.
        if !is_conflict(failure) {
            work.warn(&failure.clone().about(full_name(&*rollout)));
        }
        Action::requeue(LOOK_AGAIN)
    };
    let (store, queue) = (hub.caches.rollouts.clone(), queue.map(Ok::<_, Infallible>));
    applier(reconciler, on_failure, Arc::new(()), store, queue, Config::default()).count().await;
}

/// `told` has the rollouts that have an Event about a run that cannot be made.
async fn reconcile(
    hub: &Hub,
    work: &impl Work,
    rollout: &FleetRollout,
    told: &RefCell<HashSet<String>>,
) -> Result<Action> {
    if rollout.metadata.deletion_timestamp.is_some() || !hub.replicas.owns(uid_of(rollout)) {
        return Ok(Action::requeue(LOOK_AGAIN));
    }
    let (namespace, before) = (namespace_of(rollout), rollout.status.clone().unwrap_or_default());
    let runs = runs_since(hub, rollout, &before).await?;
    let settings = Settings::of(rollout, &hub.options).and_then(|settings| {
        news::vet(&rollout.spec.webhooks)?;
        let task = work.describe(&rollout.spec.order, &rollout.spec.accept, settings.is_trusted)?;
        Ok((settings, task))
    });
    let mut decision = decide(&Scene {
        rollout,
        settings: settings.as_ref().map(|(settings, task)| (settings, task.as_str())),
        members: &hub.caches.members_in(namespace),
        neighbours: &hub.caches.rollouts_in(namespace),
        runs: &runs,
        now: Timestamp::now(),
    });

    let (rollouts, seen) = (hub.api::<Tolerant<FleetRollout>>(namespace), newest(&runs));
    let has_lost_a_run = before.seen.parse().is_ok_and(|earlier: u64| seen < Some(earlier));
    if decision.status != before || has_lost_a_run {
        decision.status.seen = seen.map(|it| it.to_string()).unwrap_or_default();
        let changed =
            Tolerant(FleetRollout { status: Some(decision.status.clone()), ..rollout.clone() });
        call(
            "write its status",
            rollouts.replace_status(name_of(rollout), &PostParams::default(), &changed),
        )
        .await?;
        news::publish(hub, work, rollout, &before, &decision).await;
    } else if !decision.delete.is_empty() {
        // A member that was excepted a moment ago may have been taken back.
        let live = call("read it", rollouts.get(name_of(rollout))).await?;
        if live.resource_version() != rollout.resource_version() {
            return Ok(Action::requeue(BREATH));
        }
    }
    if let Err(failure) = keep_runs(hub, rollout, &decision).await {
        // A quota, say. Its owner cannot read the log, and would see only a screening without end.
        if !failure.transient && told.borrow_mut().insert(uid_of(rollout).to_owned()) {
            news::record(hub, rollout, ("Warning", "RunRefused"), &failure.message).await?;
        }
        return Err(failure);
    }
    told.borrow_mut().remove(uid_of(rollout));

    let left = decision.wake.and_then(|it| Timestamp::now().duration_until(it).try_into().ok());
    Ok(Action::requeue(if decision.wake.is_some() {
        left.unwrap_or(LOOK_AGAIN).min(AT_REST)
    } else {
        AT_REST
    }))
}

/// A watch may lag behind what another replica saw when it wrote the status. Deciding on that
/// would forget a start or a failure.
async fn runs_since(
    hub: &Hub,
    rollout: &FleetRollout,
    status: &RolloutStatus,
) -> Result<Vec<Arc<MemberRun>>> {
    let cached = hub.caches.runs_of(rollout);
    if is_fresh(&cached, status) {
        return Ok(cached);
    }
    let label = MemberRun::of(rollout, "").labels()[ROLLOUT_LABEL].clone();
    let mut params = ListParams::default().labels(&format!("{ROLLOUT_LABEL}={label}")).limit(500);
    let (api, mut runs) = (hub.api::<MemberRun>(namespace_of(rollout)), Vec::new());
    loop {
        let page = call("list its runs", api.list(&params)).await?;
        runs.extend(page.items.into_iter().filter(|it| it.is_of(rollout)).map(Arc::new));
        params.continue_token = page.metadata.continue_.filter(|it| !it.is_empty());
        if params.continue_token.is_none() {
            return Ok(runs);
        }
    }
}

fn is_fresh(runs: &[Arc<MemberRun>], status: &RolloutStatus) -> bool {
    status.last_ticket == 0 || status.seen.parse().is_ok_and(|seen: u64| newest(runs) >= Some(seen))
}

/// The revisions of one kind of object are numbers that only rise. If they are not, this is `None`,
/// and the cache is never trusted.
fn newest(runs: &[Arc<MemberRun>]) -> Option<u64> {
    runs.iter().filter_map(|it| it.metadata.resource_version.as_ref()?.parse().ok()).max()
}

async fn keep_runs(hub: &Hub, rollout: &FleetRollout, decision: &Decision) -> Result<()> {
    let api = &hub.api::<MemberRun>(namespace_of(rollout));
    // Either was done already, or the cache is about to show why it cannot be.
    let unless_overtaken = |answer: kube::Result<()>| match answer {
        Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(()),
        answer => answer,
    };
    let create = |run: MemberRun| {
        call("create a MemberRun", async move {
            unless_overtaken(api.create(&PostParams::default(), &run).await.map(drop))
        })
    };
    let delete = |run: Arc<MemberRun>| {
        let unchanged = Preconditions { uid: run.uid(), resource_version: run.resource_version() };
        let params = DeleteParams::default().preconditions(unchanged);
        call("delete a MemberRun", async move {
            unless_overtaken(api.delete(name_of(&*run), &params).await.map(drop))
        })
    };
    let creations = stream::iter(&decision.create)
        .map(|it| MemberRun::of(rollout, it))
        .take(MOST_WRITES)
        .map(create);
    creations.buffer_unordered(WRITES_AT_ONCE).try_collect::<()>().await?;
    let deletions = stream::iter(decision.delete.iter().cloned()).take(MOST_WRITES).map(delete);
    deletions.buffer_unordered(WRITES_AT_ONCE).try_collect().await
}
