//! Everything up to `run`, which is all that `check` and `plan` do.

use std::collections::BTreeSet;

use funicular_core::{Failure, Finding, Goal, Plan, Purpose, Result, Verdict, text};
use funicular_engine::{Context, Identity, Platform};
use funicular_policy::Policy;

pub struct Assessment<P: Platform> {
    pub snapshot: P::Snapshot,
    pub cluster: Identity,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// Verified. There is one if there was a goal and nothing stands in its way.
    pub plan: Option<Plan<P::Action>>,
}

impl<P: Platform> Assessment<P> {
    pub fn verdict(&self) -> Verdict {
        Verdict::of(&self.findings)
    }

    pub fn obstacles(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.stands_in_the_way())
    }

    pub(crate) fn refusal(&self, purpose: Purpose) -> Failure {
        let ids: BTreeSet<_> = self.obstacles().map(|finding| &finding.id).collect();
        Failure::new(format!("the {} is blocked by {}", purpose.word(), text::list(ids)))
    }
}

pub async fn assess<P: Platform>(
    platform: &P,
    goal: Option<&Goal>,
    accepted: &BTreeSet<String>,
    cx: &Context,
) -> Result<Assessment<P>> {
    let seen = judge(platform.observe(goal, cx).await?, goal, accepted, &cx.policy)?;
    if cx.cluster_id.as_deref().is_some_and(|id| id != seen.cluster.id) {
        return Err(Failure::new("it now leads to another cluster than the one that was checked")
            .remedy("Correct its kubeconfig or inventory, and try again."));
    }
    Ok(seen)
}

/// Needs no cluster, so it serves a saved snapshot too.
pub fn judge<P: Platform>(
    snapshot: P::Snapshot,
    goal: Option<&Goal>,
    accepted: &BTreeSet<String>,
    policy: &Policy,
) -> Result<Assessment<P>> {
    let findings = Finding::weigh(P::check(&snapshot, goal), accepted);
    let mut plan = None;
    if let Some(goal) = goal.filter(|_| Verdict::of(&findings) == Verdict::Ready) {
        let plan = plan.insert(P::plan(&snapshot, goal));
        if !plan.is_empty() {
            plan.disruption.extend(policy.describe());
        }
        let violations = P::verify(&snapshot, goal, plan);
        if !violations.is_empty() {
            return Err(Failure::new(
                "funicular made a plan that breaks its own safety rules, and will not use it",
            )
            .detail(&violations.join("\n"))
            .remedy("This is a bug in funicular. Please report it, with these lines."));
        }
    }
    Ok(Assessment { cluster: P::identity(&snapshot), snapshot, findings, plan })
}
