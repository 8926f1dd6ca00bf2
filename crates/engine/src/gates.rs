//! Waiting on the owner's gates.

use std::time::Duration;

use funicular_core::{Failure, Result, text};
use funicular_policy::{About, Gate, Objects};
use tokio::time::{Instant, sleep};

use crate::{Context, Seen};

/// A soak looks at the gates this often, or as often as the most eager of them asks.
const SOAK_LOOK: Duration = Duration::from_secs(10);

/// Journaled as a temporary change from a step's first act until its gates have passed again, so
/// this text must stay as it is.
pub(crate) const OWED: &str = "gates are owed";

pub(crate) fn apply(about: &About, cx: &Context) -> bool {
    applicable(about, cx).next().is_some()
}

/// Waits until each gate has passed. Returns whether any objected first.
pub(crate) async fn pass(about: &About, objects: &impl Objects, cx: &Context) -> Result<bool> {
    let mut objected = false;
    for gate in applicable(about, cx) {
        let look = async || {
            let objection = gate.objection(about, objects).await;
            objected |= objection.is_some();
            Ok(Seen::unless(objection))
        };
        let wait = async {
            let (what, pause) =
                (format!("the gate {}", gate.name), async || sleep(gate.interval).await);
            let passed = cx.for_at_most(gate.timeout).wait_between(&what, pause, look).await;
            passed.map_err(|failure| {
                failure.remedy("Mend what the gate checks, or give it a longer `timeout`.")
            })
        };
        cx.stop.or(wait).await?;
    }
    Ok(objected)
}

/// Waits until the gates have passed for `soak` without a break.
pub(crate) async fn hold(
    soak: Duration,
    about: &About,
    objects: &impl Objects,
    cx: &Context,
) -> Result<()> {
    pass(about, objects, cx).await?;
    if apply(about, cx) {
        cx.doing(format!("gates passed: {}", text::list(applicable(about, cx).map(|it| &it.name))))
            .await;
    }
    let every = applicable(about, cx).map(|gate| gate.interval).fold(SOAK_LOOK, Duration::min);
    let began = Instant::now();
    let mut quiet_until = began + soak;
    while let Some(left) =
        quiet_until.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
    {
        cx.stop.sleep(every.min(left)).await?;
        if !pass(about, objects, cx).await? {
            continue;
        }
        if began.elapsed() > soak + cx.patience.limit {
            return Err(Failure::new(format!(
                "the gates never passed for {} without a break",
                text::duration(soak)
            ))
            .remedy("Find out why they come and go."));
        }
        cx.note("a gate objected for a while, so the soak starts again").await;
        quiet_until = Instant::now() + soak;
    }
    Ok(())
}

fn applicable<'a>(about: &About, cx: &'a Context) -> impl Iterator<Item = &'a Gate> {
    cx.policy.gates.iter().filter(|gate| gate.applies_to(about))
}
