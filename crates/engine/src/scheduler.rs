//! Runs one stage as a sliding window: a step starts as soon as its edges and limits allow it.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use funicular_core::{Failure, Happening, Result, Stage, Step, StepId};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::sleep;

use crate::step::{self, StepEnd};
use crate::{Actor, Context};

const ATTEND_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageEnd {
    Finished,
    /// Some steps are left for the next maintenance window. None is under way.
    OutOfWindow,
}

/// Runs the stage to its end. After a failure or a request to stop, no step starts, and those
/// under way finish.
pub async fn run_stage<A>(
    stage: &Stage<A>,
    limits: &BTreeMap<String, usize>,
    actor: &impl Actor<Action = A>,
    cx: &Context,
) -> Result<StageEnd> {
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
) -> Result<StageEnd> {
    let mut waiting: Vec<&Step<A>> = stage.steps.iter().collect();
    let halted = &Cell::new(false);
    let mut finished: HashSet<&StepId> = HashSet::new();
    let (mut running, mut actions) = (FuturesUnordered::new(), Vec::<&A>::new());
    let (mut first_failure, mut end) = (None, StageEnd::Finished);
    loop {
        if first_failure.is_none() && !halted.get() && cx.stop.check().is_ok() {
            // A window that has closed stays closed for this stage, whose facts are getting old.
            let is_open = end == StageEnd::Finished && cx.window_is_open();
            waiting.retain(|&step| {
                let is_ready = has_room(&room, &step.limits)
                    && step.after.iter().all(|id| finished.contains(id))
                    && actor.admits(&step.action, &actions);
                if is_ready && step.needs_window && !is_open {
                    end = StageEnd::OutOfWindow;
                    return true;
                }
                if is_ready {
                    adjust(&mut room, &step.limits, |room| room - 1);
                    actions.push(&step.action);
                    running.push(async move {
                        (step, step::run(step, actor, halted, &cx.within(step)).await)
                    });
                }
                !is_ready
            });
        }
        let Some((step, result)) = running.next().await else { break };
        adjust(&mut room, &step.limits, |room| room + 1);
        actions.retain(|&action| !std::ptr::eq(action, &raw const step.action));
        match result {
            Ok(StepEnd::Finished) => drop(finished.insert(&step.id)),
            Ok(StepEnd::Deferred) => end = StageEnd::OutOfWindow,
            Err(failure) => drop(first_failure.get_or_insert(failure)),
        }
    }
    match (first_failure, waiting.first()) {
        (Some(failure), _) => Err(failure),
        (None, Some(step)) if end == StageEnd::Finished => {
            cx.stop.check()?;
            Err(Failure::new(format!("the plan never lets {} start", step.id)))
        }
        (None, _) => Ok(end),
    }
}

fn has_room(room: &BTreeMap<String, usize>, limits: &[String]) -> bool {
    limits.iter().all(|limit| room.get(limit).is_some_and(|&room| room > 0))
}

fn adjust(room: &mut BTreeMap<String, usize>, limits: &[String], change: fn(usize) -> usize) {
    for limit in limits {
        room.entry(limit.clone()).and_modify(|room| *room = change(*room));
    }
}
