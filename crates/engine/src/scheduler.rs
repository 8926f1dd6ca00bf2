//! Runs one stage: every step whose edges and limits allow it, at once.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use funicular_core::{Failure, Happening, Result, Stage, Step, StepId};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use crate::{Actor, Context};

/// The pauses before a step is tried again after a transient failure.
const RETRY_AFTER: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(10)];
const ATTEND_EVERY: Duration = Duration::from_secs(2);

/// Runs the stage to its end. After a failure or a request to stop, no step starts, and those
/// under way finish.
pub async fn run_stage<A>(
    stage: &Stage<A>,
    limits: &BTreeMap<String, usize>,
    actor: &impl Actor<Action = A>,
    cx: &Context,
) -> Result<()> {
    cx.record(Happening::StageStarted { stage: stage.name.clone() }).await?;
    let result = tokio::select! {
        biased;
        result = run_steps(stage, limits.clone(), actor, cx) => result,
        never = keep_attending(actor, cx) => never,
    };
    // The last step may have left something to attend to.
    let _ = actor.attend(cx).await;
    result
}

async fn keep_attending<T>(actor: &impl Actor, cx: &Context) -> T {
    let mut reported = HashSet::new();
    loop {
        // Transient failures are expected here: the steps are restarting what upkeep talks to.
        if let Err(failure) = actor.attend(cx).await
            && !failure.transient
            && reported.insert(failure.message.clone())
        {
            cx.note(failure.message).await;
        }
        sleep(ATTEND_EVERY).await;
    }
}

async fn run_steps<A>(
    stage: &Stage<A>,
    mut room: BTreeMap<String, usize>,
    actor: &impl Actor<Action = A>,
    cx: &Context,
) -> Result<()> {
    let mut waiting: Vec<&Step<A>> = stage.steps.iter().collect();
    let mut finished: HashSet<&StepId> = HashSet::new();
    let mut running = FuturesUnordered::new();
    let mut first_failure = None;
    loop {
        if first_failure.is_none() && cx.stop.check().is_ok() {
            waiting.retain(|&step| {
                let starts = step.after.iter().all(|id| finished.contains(id))
                    && take(&mut room, &step.limits);
                if starts {
                    running
                        .push(async move { (step, run_step(step, actor, &cx.within(step)).await) });
                }
                !starts
            });
        }
        let Some((step, result)) = running.next().await else { break };
        for limit in &step.limits {
            room.entry(limit.clone()).and_modify(|room| *room += 1);
        }
        match result {
            Ok(()) => drop(finished.insert(&step.id)),
            Err(failure) => drop(first_failure.get_or_insert(failure)),
        }
    }
    match (first_failure, waiting.first()) {
        (Some(failure), _) => Err(failure),
        (None, Some(step)) => {
            cx.stop.check()?;
            Err(Failure::new(format!("the plan never lets {} start", step.id)))
        }
        (None, None) => Ok(()),
    }
}

/// Takes one unit of every limit, or of none.
fn take(room: &mut BTreeMap<String, usize>, limits: &[String]) -> bool {
    let fits = limits.iter().all(|limit| room.get(limit).is_some_and(|&room| room > 0));
    for limit in limits.iter().filter(|_| fits) {
        room.entry(limit.clone()).and_modify(|room| *room = room.saturating_sub(1));
    }
    fits
}

async fn run_step<A>(step: &Step<A>, actor: &impl Actor<Action = A>, cx: &Context) -> Result<()> {
    cx.record(Happening::StepStarted { title: step.title.clone() }).await?;
    let mut pauses = RETRY_AFTER.into_iter();
    let failure = loop {
        match attempt(&step.action, actor, cx).await {
            Ok(already_done) => return cx.record(Happening::StepFinished { already_done }).await,
            Err(failure) => match pauses.next() {
                Some(pause) if failure.transient && cx.stop.check().is_ok() => {
                    cx.doing(format!("will try again: {failure}")).await;
                    sleep(pause).await;
                }
                _ => break failure,
            },
        }
    };
    if let Err(left) = actor.undo(&step.action, cx).await {
        cx.note(format!("a temporary change is still in place, for the next run to undo: {left}"))
            .await;
    }
    cx.tell(Happening::StepFailed { failure: failure.clone() }).await;
    Err(failure)
}

/// Returns whether the step turned out to be done already.
async fn attempt<A>(action: &A, actor: &impl Actor<Action = A>, cx: &Context) -> Result<bool> {
    if actor.is_done(action).await? {
        return Ok(true);
    }
    cx.stop.or(cx.wait("a safe moment to start", async || actor.may_start(action).await)).await?;
    actor.perform(action, cx).await?;
    Ok(false)
}
