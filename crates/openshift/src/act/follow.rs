//! Watching the cluster's operators at work, and saying why they are stuck as soon as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use funicular_core::{Cause, Failure, Finding, Result, text};
use funicular_engine::{Abortable, Context, Seen};
use tokio::time::{Instant, sleep};

use super::Acting;
use crate::check::{self, Stall};
use crate::snapshot::{Pool, Snapshot};
use crate::status::Phase;

/// A look takes a dozen lists, so a long wait looks seldom.
const POLL: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(10));
/// The operators keep trying, and often get past a fault. One that outlasts this needs a person.
const LONGEST_STALL: Duration = Duration::from_mins(15);

#[derive(Default)]
struct Stalls {
    /// When each root cause was first seen, of those that are still there.
    since: BTreeMap<Cause, Instant>,
    told: BTreeSet<Cause>,
}

impl Stalls {
    /// The gravest that has outlasted its grace, and since when it has. New ones are told.
    async fn update(&mut self, found: Vec<Stall>, cx: &Context) -> Option<(Instant, Stall)> {
        self.since.retain(|key, _| found.iter().any(|it| it.root.key() == *key));
        self.told.retain(|key| self.since.contains_key(key));
        let (now, mut due) = (Instant::now(), Vec::new());
        for stall in found {
            let since = *self.since.entry(stall.root.key()).or_insert(now) + stall.grace;
            if since > now {
                continue;
            }
            if self.told.insert(stall.root.key()) {
                cx.note(format!("held up by {}. {}", cause(&stall.root), stall.root.remedy)).await;
            }
            due.push((since, stall));
        }
        due.into_iter().min_by_key(|(since, stall)| (!stall.can_end_the_run, *since))
    }
}

fn cause(finding: &Finding) -> String {
    finding.headline().trim_end_matches('.').to_owned()
}

impl Acting<'_> {
    /// Looks at a worker `pool`, or else the control plane, until `left` has nothing more to name.
    /// What it names counts as progress when it is new.
    pub(super) async fn follow(
        &self,
        what: &str,
        pool: Option<&str>,
        cx: &Context,
        mut left: impl AsyncFnMut(&Snapshot) -> Result<Option<String>>,
    ) -> Result<()> {
        let (began, mut stalls, mut heard) = (Instant::now(), Stalls::default(), BTreeSet::new());
        let mut progressed = began;
        let look = async || {
            let snapshot = self.platform.glance().await?;
            let Some(left) = left(&snapshot).await? else { return Ok(Seen::Done(())) };
            if heard.insert(left.clone()) {
                progressed = Instant::now();
            }
            let found = check::stalls(&snapshot, pool, &self.goal.accepted);
            let Some((since, Stall { root, can_end_the_run, .. })) = stalls.update(found, cx).await
            else {
                return Ok(Seen::Doing(left));
            };
            if can_end_the_run
                && since.max(progressed).elapsed() > LONGEST_STALL.min(cx.patience.idle / 2)
            {
                return Err(Failure::new(format!("{what} is stuck on {}", cause(&root)))
                    .detail(&left)
                    .remedy(&root.remedy));
            }
            Ok(Seen::NotYet(format!("{left}; held up by [{}] {}", root.id, root.subject)))
        };
        let pause = async || sleep((began.elapsed() / 20).clamp(POLL.0, POLL.1)).await;
        cx.stop.or(cx.wait_between(what, pause, look)).await
    }
}

/// Such as "2 of 5 nodes updated; w3 draining".
pub fn of_pool(snapshot: &Snapshot, pool: &Pool) -> String {
    let phases: Vec<_> =
        pool.machines.iter().map(|it| (&it.name, snapshot.phase(pool, it))).collect();
    let updated = phases.iter().filter(|(_, phase)| *phase == Phase::Updated).count();
    let busy = phases.iter().filter(|(_, phase)| phase.is_under_way());
    let busy = text::list(busy.map(|(name, phase)| format!("{name} {}", phase.word())));
    format!(
        "{updated} of {} updated{}{busy}",
        text::count(phases.len(), "node"),
        if busy.is_empty() { "" } else { "; " }
    )
}

/// Such as "12 of 33 operators updated; dns, network updating".
pub fn of_control_plane(snapshot: &Snapshot) -> String {
    let counts = snapshot.operator_counts();
    let busy = snapshot
        .operators
        .iter()
        .filter(|it| !snapshot.has_arrived(it) && it.conditions.at("Progressing", true).is_some());
    let busy = Some(text::list(busy.map(|it| &it.name)))
        .filter(|it| !it.is_empty())
        .map(|it| format!("{it} updating"));
    let masters = snapshot
        .pool(Pool::MASTER)
        .filter(|pool| pool.is_rolling())
        .map(|pool| of_pool(snapshot, pool));
    let operators =
        format!("{} of {} updated", counts.updated, text::count(counts.total, "operator"));
    [Some(operators), busy, masters].into_iter().flatten().collect::<Vec<_>>().join("; ")
}
