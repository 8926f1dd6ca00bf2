//! Taking up this replica's share of the screenings, starts, proofs and abandoned runs.

mod duty;
mod entry;
mod shift;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use funicular_cluster::is_conflict;
use funicular_core::Failure;
use funicular_engine::Stop;
use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, MissedTickBehavior, sleep_until, timeout};

pub use self::duty::Duty;
use crate::resources::{MemberRun, full_name, namespace_of, uid_of};
use crate::{Hub, Work};

/// The changes of so long are dealt with together.
const BREATH: Duration = Duration::from_millis(100);
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);
/// Less than a pod is given to end.
const GRACE: Duration = Duration::from_secs(20);
/// In each namespace, so that members which hang in one hold up no other.
const SCREENINGS_AT_ONCE: usize = 64;
/// Of those, a member with hosts or catalogs takes so many.
const HEAVY: usize = 8;

struct Crew<'a, W> {
    hub: &'a Rc<Hub>,
    work: &'a W,
    stop: &'a Stop,
    shifts: FuturesUnordered<LocalBoxFuture<'a, String>>,
    /// By each run's uid, its namespace and how many screenings it counts as.
    taken: HashMap<String, (String, usize)>,
}

/// Until `stop`, and for a little longer while members come to rest.
pub async fn all(hub: &Rc<Hub>, work: &impl Work, stop: &Stop) {
    let mut crew = Crew { hub, work, stop, shifts: FuturesUnordered::new(), taken: HashMap::new() };
    // A replica's death shows in no watch.
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut is_due, mut looked) = (true, Instant::now());
    while stop.check().is_ok() {
        // Under tokio's budget for one task, hundreds of runs would be woken only to yield.
        tokio::select! {
            biased;
            () = sleep_until(looked + BREATH), if is_due => {
                crew.take_up();
                (is_due, looked) = (false, Instant::now());
            }
            () = hub.caches.changed.notified(), if !is_due => is_due = true,
            _ = ticks.tick() => is_due = true,
            Some(run) = tokio::task::unconstrained(crew.shifts.next()) => {
                crew.taken.remove(&run);
                is_due = true;
            }
        }
    }
    let _ = timeout(GRACE, crew.shifts.count()).await;
}

impl<W: Work> Crew<'_, W> {
    fn take_up(&mut self) {
        let Hub { caches, replicas, .. } = &**self.hub;
        let Some(me) = replicas.me() else { return };
        let mut loads = HashMap::<String, usize>::new();
        for (namespace, weight) in self.taken.values() {
            *loads.entry(namespace.clone()).or_default() += weight;
        }
        for run in caches.runs.state() {
            let uid = uid_of(&*run);
            if self.taken.contains_key(uid) {
                continue;
            }
            let rollout = caches.rollout_of(&run);
            let weight = match Duty::of(&run, rollout.as_deref()) {
                None => continue,
                Some(Duty::Resume { replica }) if replica == me => {
                    self.begin(run, &me, 0);
                    continue;
                }
                Some(Duty::Resume { replica }) if replicas.knows(&replica) => continue,
                Some(Duty::Screen)
                    if loads.get(namespace_of(&*run)) >= Some(&SCREENINGS_AT_ONCE) =>
                {
                    continue;
                }
                Some(Duty::Screen) => {
                    let has_hosts = caches.member_of(&run).is_some_and(|it| it.spec.has_hosts());
                    let reads_catalogs = rollout.is_some_and(|it| it.spec.order.reads_catalogs());
                    if has_hosts || reads_catalogs { HEAVY } else { 1 }
                }
                Some(_) => 0,
            };
            if replicas.owns(uid) {
                *loads.entry(namespace_of(&*run).into()).or_default() += weight;
                self.begin(run, &me, weight);
            }
        }
    }

    fn begin(&mut self, run: Arc<MemberRun>, me: &str, weight: usize) {
        let (hub, work, stop, me) = (self.hub, self.work, self.stop, me.to_owned());
        self.taken.insert(uid_of(&*run).into(), (namespace_of(&*run).into(), weight));
        self.shifts.push(Box::pin(async move {
            let shift = Box::pin(shift::take(hub, work, stop, &me, &run));
            let failure = hub.replicas.as_long_as(&me, shift).await.and_then(Result::err);
            if let Some(failure) = failure.filter(|it: &Failure| !is_conflict(it)) {
                work.warn(&failure.about(full_name(&*run)));
                let _ = stop.sleep(AFTER_A_FAILURE).await;
            }
            uid_of(&*run).to_owned()
        }));
    }
}
