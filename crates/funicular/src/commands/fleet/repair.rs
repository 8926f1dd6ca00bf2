//! Freeing a member's stuck operators, as part of its change.

use std::rc::Rc;

use funicular_core::{Finding, Outcome, Result};
use funicular_fleet::{Record, Watch};
use funicular_operators::{Installed, Operators, Wish};
use funicular_upgrade::{Assessment, Ending};

use super::task::Assignment;
use crate::arguments::Asked;
use crate::commands::assess::Checked;
use crate::commands::operators;
use crate::release::Cargo;
use crate::setup::Setup;

impl Assignment<'_> {
    /// What the operators have against the change is judged anew after the repairs, so it is no obstacle yet.
    pub(super) async fn foresee_repairs(
        &self,
        asked: &Asked,
        checked: &mut Checked,
    ) -> Result<Vec<String>> {
        let (mend, _) = self.check(asked, &Cargo::default(), Some(repair())).await?;
        if mend.steps.is_none_or(|it| it == 0) {
            let waivers =
                mend.findings.into_iter().filter(|it| it.stands_in_the_way() && it.waivable);
            let is_blocked = checked.steps.is_none();
            checked.findings.extend(waivers.filter(|_| is_blocked));
            return Ok(Vec::new());
        }
        let weigh = |finding: Finding| {
            let is_foreign = !funicular_operators::rules().any(|rule| rule.covers(&finding.id));
            finding.only_warning_unless(is_foreign)
        };
        checked.findings = std::mem::take(&mut checked.findings).into_iter().map(weigh).collect();
        checked.steps = mend.steps;
        let repairs = mend.plan.iter().map(|it| format!("{}: {}", it.subjects, it.title)).collect();
        checked.plan.splice(..0, mend.plan);
        checked.disruption.extend(mend.disruption);
        Ok(repairs)
    }

    pub(super) async fn change_with_repairs(
        &self,
        setup: &Setup,
        record: &Record,
        watch: &Rc<Watch>,
    ) -> Result<Ending> {
        let mut record = record.clone();
        // Only those that were agreed to with the screening, unless a person has asked for a retry.
        if !record.repairs.is_empty() || record.has_failed() {
            let repaired = self.repair(setup, watch).await?;
            if let Some(failed) = repaired.filter(|it| it.failure.is_some()) {
                return Ok(failed);
            }
            // OLM goes on by itself once it is freed, perhaps past what the screening found.
            let installed = self.diagnose(setup, watch).await?.snapshot.installed();
            record.operators.retain(|package, pin| {
                let is_past = |it: &Installed| {
                    it.package == *package && pin.parse().is_ok_and(|pin| it.version > pin)
                };
                !installed.iter().any(is_past)
            });
            if self.task.wish.is_some() && record.operators.is_empty() {
                return Ok(Ending { outcome: Outcome::Done, failure: None, changed_cluster: true });
            }
        }

        let first = Box::pin(self.change(setup, &record, watch)).await?;
        // Some faults, such as a leftover copy, show only once the upgrade has begun.
        let is_mended = first.failure.is_some()
            && first.changed_cluster
            && matches!(self.repair(setup, watch).await, Ok(Some(Ending { failure: None, .. })));
        if !is_mended {
            return Ok(first);
        }
        let second = Box::pin(self.change(setup, &record, watch)).await;
        Ok(second.map_or(first, |it| Ending { changed_cluster: true, ..it }))
    }

    /// `None` if nothing can be repaired.
    async fn repair(&self, setup: &Setup, watch: &Rc<Watch>) -> Result<Option<Ending>> {
        if self.diagnose(setup, watch).await?.plan.is_none_or(|it| it.is_empty()) {
            return Ok(None);
        }
        Box::pin(self.move_operators(setup, repair(), watch)).await.map(Some)
    }

    async fn diagnose(
        &self,
        setup: &Setup,
        watch: &Watch,
    ) -> Result<Assessment<Operators<'static>>> {
        let Asked { sources, accept, .. } = &self.task.asked;
        let library = setup.library(sources);
        watch.stop.or(Box::pin(operators::assess(setup, &library, repair(), accept))).await
    }
}

/// A dependency that is stuck holds up whatever needs it, so repairs are not limited to those named.
fn repair() -> Wish {
    Wish::to(funicular_operators::Verb::Repair)
}
