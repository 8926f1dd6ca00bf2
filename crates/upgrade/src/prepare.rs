//! Running only the stage that pulls images and takes a backup, ahead of an upgrade.

use std::rc::Rc;

use funicular_core::{Failure, Goal, Happening, Outcome, Purpose, Result, text};
use funicular_engine::{Context, Journal, Platform, run_stage};

use crate::turn::{Turn, attempt_id};
use crate::{Ending, assess};

/// The cluster stays as it is, so a failure leaves no run to resume.
pub async fn prepare<P: Platform>(
    platform: &P,
    goal: &Goal,
    journal: Rc<dyn Journal>,
    name: String,
    cx: &Context,
) -> Ending {
    let turn = Turn::new(platform, journal.clone(), name, cx);
    let work = async {
        let seen = cx.stop.or(assess(platform, Some(goal), &goal.accepted, cx)).await?;
        for finding in &seen.findings {
            cx.tell(Happening::Found { finding: finding.clone() }).await;
        }
        let plan = seen.plan.as_ref().ok_or_else(|| seen.refusal(Purpose::Prepare))?;
        let Some(stage) = plan.stages.iter().find(|stage| !stage.changes_cluster) else {
            return Ok(());
        };
        // A later run in the journal would hide what that one has yet to undo.
        let earlier = turn.lock_journal(&seen.cluster).await?;
        if earlier.is_some_and(|run| run.purpose() != Purpose::Prepare) {
            return Err(Failure::new("the cluster has an unfinished run")
                .remedy("Finish it, or give it up with `funicular abort`."));
        }
        if turn.take_lease(true).await? {
            return Err(Failure::new("another client has worked on the cluster meanwhile")
                .remedy("Run the same command again."));
        }
        let run = attempt_id(cx);
        cx.events.record_to(journal, &seen.cluster.id, &run, 0).await;
        cx.record(Happening::RunStarted {
            target: goal.version(),
            resumed: false,
            findings: seen.findings.clone(),
            steps: stage.steps.iter().map(|step| step.id.clone()).collect(),
            cluster: Some(text::scrub(&seen.cluster.name)),
            from: seen.cluster.version,
            kubelets_from: None,
            purpose: Purpose::Prepare,
            task: goal.task.clone(),
            plan: plan.outline().into_iter().filter(|row| row.stage == stage.name).collect(),
        })
        .await?;
        platform.claim(&seen.snapshot, &run).await?;
        run_stage(stage, &plan.limits, &platform.actor(&seen.snapshot, goal), cx).await?;
        Result::<_>::Ok(())
    };
    let failure = turn.keep_during(work).await.err();
    let outcome = if failure.is_some() { Outcome::Blocked } else { Outcome::Done };
    cx.tell(Happening::RunEnded { outcome, failure: failure.clone() }).await;
    Ending { outcome, failure, changed_cluster: false }
}
