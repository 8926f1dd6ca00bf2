//! Running a plan one stage at a time, looking at the cluster afresh before each.
//!
//! There is no separate way to resume. Whatever an earlier run finished is simply not in the plan.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use funicular_core::{
    Failure, Finding, Goal, Happening, Outcome, Plan, Purpose, Result, StepId, Verdict, text,
};
use funicular_engine::{
    Context, Hooked, Identity, Journal, Platform, Run, Seen, StageEnd, confirm_earlier, run_stage,
};
use funicular_policy::Moment;

use crate::turn::{Turn, attempt_id};
use crate::{Assessment, assess};

/// How long a cluster may take to look healthy again after a step.
const SETTLING: Duration = Duration::from_mins(2);

/// Whoever must agree before anything changes.
pub trait Operator {
    /// What other clients are told, while they wait for this one.
    fn name(&self) -> String;
    /// Asked once, and again if the plan has `grown` beyond what was agreed.
    async fn agrees<A>(&self, cluster: &Identity, plan: &Plan<A>, grown: bool) -> Result<bool>;
}

#[derive(Debug)]
pub struct Ending {
    pub outcome: Outcome,
    pub failure: Option<Failure>,
    /// Whether this invocation began a step that changes the cluster.
    pub changed_cluster: bool,
}

struct Upgrade<'a, P, O> {
    platform: &'a P,
    goal: &'a Goal,
    journal: Rc<dyn Journal>,
    operator: &'a O,
    cx: &'a Context,
    /// How it ends if it fails now, provided that the cluster is still unchanged.
    early_outcome: Outcome,
    changed_cluster: bool,
    /// Has the journal's lock until the ending is recorded.
    turn: &'a Turn<'a, P>,
    told: Vec<Finding>,
}

pub async fn upgrade<P: Platform>(
    platform: &P,
    goal: &Goal,
    journal: Rc<dyn Journal>,
    operator: &impl Operator,
    cx: &Context,
) -> Ending {
    let turn = &Turn::new(platform, journal.clone(), operator.name(), cx);
    let mut upgrade = Upgrade {
        platform,
        goal,
        journal,
        operator,
        cx,
        early_outcome: Outcome::Unreadable,
        changed_cluster: false,
        turn,
        told: Vec::new(),
    };
    let failure = turn.keep_during(upgrade.run()).await.err();
    let outcome = match failure {
        None => Outcome::Done,
        Some(_) if upgrade.changed_cluster || cx.stop.check().is_err() => Outcome::Stopped,
        Some(_) => upgrade.early_outcome,
    };
    cx.tell(Happening::RunEnded { outcome, failure: failure.clone() }).await;
    Ending { outcome, failure, changed_cluster: upgrade.changed_cluster }
}

impl<P: Platform, O: Operator> Upgrade<'_, P, O> {
    async fn run(&mut self) -> Result<()> {
        let Self { platform, goal, cx, turn, .. } = *self;
        let mut found_work_going = cx.stop.or(platform.settle(cx)).await?;
        let mut seen = cx.stop.or(assess(platform, Some(goal), &goal.accepted, cx)).await?;
        self.early_outcome = Outcome::Blocked;
        let mut earlier = turn.lock_journal(&seen.cluster).await?;
        let is_same = |run: &Run| {
            (run.purpose(), run.target(), run.task())
                == (goal.purpose, Some(goal.version()), goal.task.as_ref())
        };
        let resumes = earlier.as_ref().is_some_and(is_same);
        // What a run owes may need the API that a restore is yet to bring back.
        if let Some(run) = earlier.take_if(|_| goal.purpose == Purpose::Restore) {
            for (subject, debt) in Hooked::debts_of(&run) {
                cx.about(subject.unwrap_or("cluster"))
                    .note(format!("see to this yourself: {debt}"))
                    .await;
            }
        }
        if turn.take_lease(false).await? {
            cx.stop.or(platform.settle(cx)).await?;
            (seen, found_work_going) = (self.reassess().await?, true);
        }
        self.early_outcome = Outcome::Unreadable;
        if let Some(run) = &earlier {
            // They undo what an earlier consent allowed, so no finding holds them up.
            let owed = Hooked::left_by(run, |subject| P::about(&seen.snapshot, goal, subject));
            let mut owed = if resumes { owed.for_steps() } else { owed };
            self.within_earlier_run(&seen.cluster, owed.after_failure(cx)).await?;
        }
        if (found_work_going || resumes) && is_settling(&seen) {
            seen = self.reassess().await?;
        }
        let plan = self.take_plan(&mut seen).await?;
        if let Some(run) = &earlier {
            let (actor, about) = (platform.actor(&seen.snapshot, goal), |subject: Option<&str>| {
                P::about(&seen.snapshot, goal, subject)
            });
            self.within_earlier_run(&seen.cluster, confirm_earlier(run, about, &actor, cx)).await?;
        }
        let unfinished = self.journal.latest(&seen.cluster.id).await?.filter(|_| resumes);
        // A run that resumes may owe its last hook already.
        let about = P::about(&seen.snapshot, goal, None);
        let mut hooked = unfinished
            .as_ref()
            .map(|run| Hooked::left_by(run, |_| about.clone()))
            .unwrap_or_default();
        if plan.is_empty() {
            if let Some(run) = unfinished {
                self.record_to(&seen.cluster, &run.id, run.events.len()).await;
            }
            self.tell_afterword(&seen).await;
            return hooked.after(cx).await;
        }

        self.early_outcome = Outcome::Blocked;
        if turn.take_lease(true).await? {
            return Err(Failure::new(
                "another client has worked on the cluster since this plan was made",
            )
            .remedy("Run the same command again."));
        }
        self.early_outcome = Outcome::Unreadable;
        self.ask(&seen.cluster, &plan, false).await?;
        self.begin(&seen, &plan, unfinished).await?;
        let result = self.run_stages(seen, plan, &mut hooked, resumes).await;
        self.rest().await;
        match result {
            Ok(()) => hooked.after(cx).await?,
            Err(_) => hooked.give_up(cx).await,
        }
        result
    }

    async fn run_stages(
        &mut self,
        mut seen: Assessment<P>,
        mut plan: Plan<P::Action>,
        hooked: &mut Hooked,
        resumes: bool,
    ) -> Result<()> {
        let Self { platform, goal, cx, .. } = *self;
        let mut is_announced = false;
        let mut agreed: HashSet<StepId> = plan.steps().map(|step| step.id.clone()).collect();
        let mut finished = HashSet::new();
        while let Some(stage) = plan.stages.first() {
            if let Some(step) = stage.steps.iter().find(|step| finished.contains(&step.id)) {
                return Err(Failure::new(format!("{}: \"{}\" finished, but its result is gone", step.subject, step.title))
                    .remedy("Find what undoes it: configuration management, or a kubelet freeing a full disk."));
            }
            cx.stop.check()?;
            // A hook that silences alerts must not run days before the first window.
            if !is_announced && cx.window_is_open() {
                is_announced = true;
                hooked
                    .before(&[Moment::BeforeRun], &P::about(&seen.snapshot, goal, None), cx)
                    .await?;
            }
            // What an earlier run has set in motion is followed outside a window too.
            let only_follows = resumes && stage.steps.iter().all(|step| !step.needs_window);
            let end = if is_announced || !stage.changes_cluster || only_follows {
                self.changed_cluster |= stage.changes_cluster;
                run_stage(stage, &plan.limits, &platform.actor(&seen.snapshot, goal), cx).await?
            } else {
                StageEnd::OutOfWindow
            };
            if end == StageEnd::Finished {
                finished.extend(stage.steps.iter().map(|step| step.id.clone()));
            } else {
                self.rest().await;
                cx.wait_for_window().await?;
                // After a pause, a backup is worth taking again, and an image may have been collected.
                finished.clear();
            }

            seen = self.reassess().await?;
            plan = self.take_plan(&mut seen).await?;
            let added: Vec<_> = plan
                .steps()
                .map(|step| step.id.clone())
                .filter(|id| !agreed.contains(id))
                .collect();
            if !added.is_empty() {
                self.ask(&seen.cluster, &plan, true).await?;
                agreed.extend(added.iter().cloned());
                cx.record(Happening::PlanGrew { steps: added }).await?;
            }
        }
        self.tell_afterword(&seen).await;
        Ok(())
    }

    async fn tell_afterword(&self, seen: &Assessment<P>) {
        if let Some(afterword) = P::afterword(&seen.snapshot, self.goal) {
            self.cx.note(afterword).await;
        }
    }

    async fn rest(&self) {
        if let Err(left) = self.platform.rest(self.cx).await {
            let message =
                format!("a temporary change is still in place, for the next run to undo: {left}");
            self.cx.note(message).await;
        }
    }

    /// Journals `work` as part of the run that left it to do. If it fails, that run is still stopped.
    async fn within_earlier_run(
        &mut self,
        cluster: &Identity,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        if let Some(run) = self.journal.latest(&cluster.id).await? {
            self.record_to(cluster, &run.id, run.events.len()).await;
        }
        work.await.inspect_err(|_| self.changed_cluster = true)?;
        self.cx.events.stop_recording().await;
        Ok(())
    }

    /// Looks again, waiting out a lost connection and findings that pass by themselves.
    async fn reassess(&self) -> Result<Assessment<P>> {
        let Self { platform, goal, cx, .. } = *self;
        let began = tokio::time::Instant::now();
        let has_time = || began.elapsed() < SETTLING.min(cx.patience.idle / 2);
        let look = async || match assess(platform, Some(goal), &goal.accepted, cx).await {
            Ok(seen) if is_settling(&seen) && has_time() => Ok(Seen::NotYet(text::list(
                seen.obstacles().map(|found| format!("{}: {}", found.subject, found.message)),
            ))),
            Err(failure) if failure.transient && has_time() => Err(failure),
            result => Ok(Seen::Done(result)),
        };
        // Looking at a large cluster can take longer than any one wait is given.
        let mut patient = cx.clone();
        patient.patience.idle = cx.patience.limit;
        cx.stop.or(patient.wait("the cluster to settle", look)).await.flatten()
    }

    /// Reports new findings, and fails if they leave no plan.
    async fn take_plan(&mut self, seen: &mut Assessment<P>) -> Result<Plan<P::Action>> {
        // One look may find several of a kind on one subject, and each is news.
        let earlier = self.told.len();
        for finding in &seen.findings {
            let is_known =
                |told: &Finding| (&told.id, &told.subject) == (&finding.id, &finding.subject);
            if !self.told[..earlier].iter().any(is_known) {
                self.told.push(finding.clone());
                self.cx.tell(Happening::Found { finding: finding.clone() }).await;
            }
        }
        seen.plan.take().ok_or_else(|| {
            self.early_outcome = if seen.verdict() == Verdict::Unknown {
                Outcome::Unknown
            } else {
                Outcome::Blocked
            };
            seen.refusal(self.goal.purpose)
        })
    }

    async fn ask(&mut self, cluster: &Identity, plan: &Plan<P::Action>, grown: bool) -> Result<()> {
        let agrees = self.cx.stop.or(self.operator.agrees(cluster, plan, grown)).await?;
        self.early_outcome = Outcome::Blocked;
        if agrees { Ok(()) } else { Err(Failure::new("the plan was declined")) }
    }

    async fn begin(
        &self,
        seen: &Assessment<P>,
        plan: &Plan<P::Action>,
        unfinished: Option<Run>,
    ) -> Result<()> {
        let attempt = attempt_id(self.cx);
        let (run, position) =
            unfinished.as_ref().map_or((&attempt, 0), |run| (&run.id, run.events.len()));
        self.record_to(&seen.cluster, run, position).await;
        let started = Happening::RunStarted {
            target: self.goal.version(),
            resumed: unfinished.is_some(),
            findings: seen.findings.clone(),
            steps: plan.steps().map(|step| step.id.clone()).collect(),
            cluster: Some(text::scrub(&seen.cluster.name)),
            from: seen.cluster.version,
            kubelets_from: seen.cluster.kubelets.range(..self.goal.version()).next_back().copied(),
            purpose: self.goal.purpose,
            task: self.goal.task.clone(),
            plan: plan.outline(),
        };
        self.cx.record(started).await?;
        self.platform.claim(&seen.snapshot, &attempt).await
    }

    async fn record_to(&self, cluster: &Identity, run: &str, position: usize) {
        self.cx.events.record_to(self.journal.clone(), &cluster.id, run, position).await;
    }
}

fn is_settling<P: Platform>(seen: &Assessment<P>) -> bool {
    seen.verdict() != Verdict::Ready && seen.obstacles().all(|finding| finding.passing)
}
