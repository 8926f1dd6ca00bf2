//! Giving a run up: what it did for a while is undone, and what it finished stays.

use std::rc::Rc;

use funicular_core::{Failure, Goal, Happening, Outcome, Release, Result};
use funicular_engine::{Abortable, Actor, Context, Hooked, Journal, Run, TakenBack};

use crate::turn::{Turn, attempt_id};

#[derive(Default)]
pub struct Aborted {
    /// The unfinished run that this journal had, if any.
    pub run: Option<String>,
    /// While anything is left, the run stays open.
    pub taken_back: TakenBack,
    /// Why it did not get to its end, after it had begun to change things.
    pub failure: Option<Failure>,
}

/// `goal_for` gives the goal of the unfinished run, which its hooks are told of.
pub async fn abort<P: Abortable>(
    platform: &P,
    journal: Rc<dyn Journal>,
    name: String,
    goal_for: impl Fn(Release) -> Goal,
    cx: &Context,
) -> Result<Aborted> {
    let turn = Turn::new(platform, journal.clone(), name, cx);
    let work = async {
        // A step may have the only API server down. A host that fails here shows in the glance.
        let _ = platform.settle(cx).await;
        let cluster = P::identity(&platform.glance().await?);
        let run = turn.lock_journal(&cluster).await?;
        turn.take_lease(true).await?;
        let snapshot = platform.glance().await?;
        if let Some(run) = &run {
            cx.events.record_to(journal.clone(), &cluster.id, &run.id, run.events.len()).await;
        }
        let mut aborted = Aborted { run: run.map(|run| run.id), ..Aborted::default() };
        let undo = async {
            aborted.taken_back = platform.take_back(&snapshot, &attempt_id(cx), cx).await?;
            let run = journal.latest(&cluster.id).await?.filter(Run::is_unfinished);
            let Some((version, run)) = run.and_then(|run| Some((run.target()?, run))) else {
                return Ok(());
            };
            let goal = goal_for(Release::of(version));
            close(platform, &snapshot, &goal, &run, &mut aborted.taken_back, cx).await
        };
        aborted.failure = undo.await.err();
        Ok(aborted)
    };
    turn.keep_during(work).await
}

/// Pays what only the journal knows to be owed, and ends the run if nothing is left.
async fn close<P: Abortable>(
    platform: &P,
    snapshot: &P::Snapshot,
    goal: &Goal,
    run: &Run,
    TakenBack { unfit, left, unsought, .. }: &mut TakenBack,
    cx: &Context,
) -> Result<()> {
    let open =
        run.open_changes().into_iter().filter_map(|(subject, change)| Some((subject?, change)));
    let (held, due): (Vec<_>, Vec<_>) = open
        .partition(|(subject, change)| unfit.contains_key(*subject) || unsought.contains(change));
    left.extend(held.into_iter().map(|(subject, change)| (subject.to_owned(), change.to_owned())));

    let owed = Hooked::left_by(run, |subject| P::about(snapshot, goal, subject));
    owed.only(|host| !unfit.contains_key(host), left.is_empty()).after_failure(cx).await?;
    // Once the run is closed, no later one would wait for a balancer to take a server back.
    let actor = platform.actor(snapshot, goal);
    for (subject, change) in due {
        actor.confirm_earlier(subject, change, &cx.about(subject)).await?;
    }
    if left.is_empty() {
        cx.record(Happening::RunEnded { outcome: Outcome::Aborted, failure: None }).await?;
    }
    Ok(())
}
