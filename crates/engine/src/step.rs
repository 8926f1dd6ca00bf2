//! One step, from its start to its end:
//!
//! done already? → gates → safe? → window → hooks → perform → hooks → confirm → gates

use std::cell::Cell;
use std::time::Duration;

use funicular_core::{Happening, Result, Step};
use funicular_policy::About;
use tokio::time::sleep;

use crate::{Actor, Context, Hooked, Part, Run, gates};

/// The pauses before something is tried again after a transient failure.
const RETRY_AFTER: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(10)];
/// How often the gates and the platform are asked in turn, for both to be clear without a wait.
const ROUNDS: usize = 4;

pub(crate) enum StepEnd {
    Finished,
    /// While the step waited to start, the window closed or another step failed.
    Deferred,
}

/// `halted` is shared by a stage's steps, and set by the first to fail.
pub(crate) async fn run<A>(
    step: &Step<A>,
    actor: &impl Actor<Action = A>,
    halted: &Cell<bool>,
    cx: &Context,
) -> Result<StepEnd> {
    cx.record(Happening::StepStarted { title: step.title.clone() }).await?;
    let mut hooked = Hooked::default();
    let result = carry_out(step, actor, halted, &mut hooked, cx).await;
    if let Ok(finished @ Happening::StepFinished { .. }) = result {
        return cx.record(finished).await.map(|()| StepEnd::Finished);
    }

    // Before the undo, which makes room that a waiting step would take.
    halted.set(halted.get() || result.is_err());
    match actor.undo(&step.action, cx).await {
        Ok(()) => hooked.give_up(cx).await,
        // A hook must not put a host that is still in the works back in use. It stays owed.
        Err(left) => cx.note(format!("something is left for the next run to undo: {left}")).await,
    }
    match result {
        Ok(deferred) => cx.record(deferred).await.map(|()| StepEnd::Deferred),
        Err(failure) => {
            cx.tell(Happening::StepFailed { failure: failure.clone() }).await;
            Err(failure)
        }
    }
}

/// Returns the event that says how it ended.
async fn carry_out<A>(
    step: &Step<A>,
    actor: &impl Actor<Action = A>,
    halted: &Cell<bool>,
    hooked: &mut Hooked,
    cx: &Context,
) -> Result<Happening> {
    let action = &step.action;
    if retrying(cx, async |_| actor.is_done(action).await).await? {
        return Ok(Happening::StepFinished { already_done: true });
    }
    let occasion = actor.occasion(action);
    let gated = occasion.as_ref().filter(|occasion| gates::apply(&occasion.about, cx));
    let asked_first = gated.filter(|occasion| occasion.part != Part::Last);
    let ends = occasion.as_ref().filter(|occasion| occasion.part != Part::First);
    // Whatever was waited for last is fresh, and what was asked before it is not.
    for _ in 0..ROUNDS {
        let mut waited = false;
        if let Some(occasion) = asked_first {
            waited = gates::pass(&occasion.about, actor.objects(), cx).await?;
        }
        waited |= safe_moment(action, actor, cx).await?;
        if halted.get() || (step.needs_window && !cx.window_is_open()) {
            return Ok(Happening::StepDeferred);
        }
        if !waited || asked_first.is_none() {
            break;
        }
    }
    if let Some(occasion) = &occasion {
        hooked.before(&occasion.hooks, &occasion.about, cx).await?;
    }
    if gated.is_some() {
        cx.will_change(gates::OWED).await?;
    }
    retrying(cx, async |is_retry| {
        if is_retry {
            if actor.is_done(action).await? {
                return Ok(());
            }
            safe_moment(action, actor, cx).await?;
        }
        actor.perform(action, cx).await
    })
    .await?;
    let sequel = async {
        hooked.after(cx).await?;
        retrying(cx, async |_| actor.confirm(action, cx).await).await?;
        if let Some(occasion) = ends {
            gates::hold(occasion.soak, &occasion.about, actor.objects(), cx).await?;
        }
        Result::<_>::Ok(())
    };
    if let Err(failure) = sequel.await {
        cx.note("its work is done; only what should have followed it is not").await;
        return Err(failure);
    }
    if gated.is_some() && ends.is_some() {
        cx.undid(gates::OWED).await;
    }
    Ok(Happening::StepFinished { already_done: false })
}

/// Returns whether it had to wait.
async fn safe_moment<A>(action: &A, actor: &impl Actor<Action = A>, cx: &Context) -> Result<bool> {
    let mut looks = 0;
    let look = async || {
        looks += 1;
        actor.may_start(action).await
    };
    cx.stop.or(cx.wait("a safe moment to start", look)).await?;
    Ok(looks > 1)
}

/// Waits for what the steps of an earlier run were still waiting for when it ended. Such a step is
/// in no plan any more, because its work is done.
pub async fn confirm_earlier(
    run: &Run,
    about: impl Fn(Option<&str>) -> About,
    actor: &impl Actor,
    cx: &Context,
) -> Result<()> {
    for (subject, change) in run.open_changes() {
        let Some(name) = subject else { continue };
        let cx = &cx.about(name);
        if change != gates::OWED {
            actor.confirm_earlier(name, change, cx).await?;
        } else if actor.gates_come_first(name) {
            gates::pass(&about(subject), actor.objects(), cx).await?;
            cx.undid(change).await;
        }
    }
    Ok(())
}

async fn retrying<T>(cx: &Context, mut attempt: impl AsyncFnMut(bool) -> Result<T>) -> Result<T> {
    let mut result = attempt(false).await;
    for pause in RETRY_AFTER {
        match &result {
            Err(failure) if failure.transient && cx.stop.check().is_ok() => {
                cx.doing(format!("will try again: {failure}")).await;
            }
            _ => break,
        }
        sleep(pause).await;
        result = attempt(true).await;
    }
    result
}
