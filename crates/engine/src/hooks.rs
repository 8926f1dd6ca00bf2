//! Running the owner's hooks in pairs. An after-hook usually undoes a before-hook, so the debt is
//! journaled as a temporary change, and is paid also after a failure or by the next run.

use funicular_core::{Failure, Result};
use funicular_policy::{About, Moment};

use crate::{Context, Run};

const PAIRS: [(Moment, Moment); 3] = [
    (Moment::BeforeRun, Moment::AfterRun),
    (Moment::BeforeNode, Moment::AfterNode),
    (Moment::BeforeControlPlane, Moment::AfterControlPlane),
];

/// The after-hooks that are owed, the last to be run first.
#[derive(Default)]
pub struct Hooked {
    owed: Vec<Debt>,
}

struct Debt {
    moment: Moment,
    subject: Option<String>,
    about: About,
}

/// Journals hold this text, so it must stay as it is.
fn change(after: Moment) -> String {
    format!("hook {after} is owed")
}

impl Hooked {
    /// What a run that was killed still owes. `about` describes a step's subject.
    pub fn left_by(run: &Run, about: impl Fn(Option<&str>) -> About) -> Self {
        let debt = |(subject, text): (Option<&str>, &str)| {
            let (_, moment) = PAIRS.into_iter().find(|&(_, after)| change(after) == text)?;
            Some(Debt { moment, subject: subject.map(str::to_owned), about: about(subject) })
        };
        Self { owed: run.open_changes().into_iter().filter_map(debt).collect() }
    }

    /// The same in words, each with its subject.
    pub fn debts_of(run: &Run) -> Vec<(Option<&str>, &str)> {
        let mut open = run.open_changes();
        open.retain(|(_, text)| PAIRS.iter().any(|&(_, after)| change(after) == *text));
        open
    }

    /// Without the hook for the end of the run, which is not due while the run goes on.
    pub fn for_steps(mut self) -> Self {
        self.owed.retain(|debt| debt.moment != Moment::AfterRun);
        self
    }

    /// Only the hooks for hosts and pools that are known and `is_fit`, and the run's own if it `has_ended`.
    pub fn only(mut self, is_fit: impl Fn(&str) -> bool, has_ended: bool) -> Self {
        self.owed.retain(|debt| match debt.moment {
            Moment::AfterRun => has_ended,
            _ => debt.about.host.as_deref().or(debt.about.pool.as_deref()).is_some_and(&is_fit),
        });
        self
    }

    pub async fn before(&mut self, moments: &[Moment], about: &About, cx: &Context) -> Result<()> {
        for (before, after) in PAIRS.into_iter().filter(|(before, _)| moments.contains(before)) {
            if cx.policy.hooks.has(after) && self.owed.iter().all(|debt| debt.moment != after) {
                cx.will_change(&change(after)).await?;
                self.owed.push(Debt { moment: after, subject: None, about: about.clone() });
            }
            run(before, about, None, cx).await?;
        }
        Ok(())
    }

    /// Runs what is owed, after a success.
    pub async fn after(&mut self, cx: &Context) -> Result<()> {
        self.pay(true, cx).await
    }

    /// Runs what is owed, after a failure or a kill.
    pub async fn after_failure(&mut self, cx: &Context) -> Result<()> {
        self.pay(false, cx).await
    }

    /// Like `after_failure`, where the first failure is the one to report.
    pub async fn give_up(&mut self, cx: &Context) {
        while let Err(failure) = self.after_failure(cx).await {
            cx.note(failure.message).await;
        }
    }

    /// A hook that fails is not run again by this process. It stays owed in the journal.
    async fn pay(&mut self, succeeded: bool, cx: &Context) -> Result<()> {
        while let Some(Debt { moment, subject, about }) = self.owed.pop() {
            let cx = subject.map_or_else(|| cx.clone(), |subject| cx.about(&subject));
            if !cx.policy.hooks.has(moment) {
                return Err(Failure::new(format!(
                    "an earlier run still owes the hook {moment}, and none is configured"
                ))
                .remedy(format!(
                    "Use that run's config file, or set `{moment}: \"true\"` to forgive it."
                )));
            }
            run(moment, &about, Some(succeeded), &cx).await?;
            cx.undid(&change(moment)).await;
        }
        Ok(())
    }
}

async fn run(moment: Moment, about: &About, succeeded: Option<bool>, cx: &Context) -> Result<()> {
    if cx.policy.hooks.has(moment) {
        cx.doing(format!("running the hook {moment}")).await;
        cx.policy.hooks.run(moment, about, succeeded).await?;
    }
    Ok(())
}
