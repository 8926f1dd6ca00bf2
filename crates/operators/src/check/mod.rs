//! What is stuck, and what would stop or endanger a change of operators.

mod conflicts;
mod diagnosis;
mod health;
pub mod moves;
mod outlook;
mod plans;
mod refusals;
mod resolution;
mod way;

use funicular_core::{Finding, Problem, Rule, Severity, text};

pub use diagnosis::{Diagnosis, diagnose};
pub use way::BLOCKS_CLUSTER;

use crate::site::Site;
use crate::wish::Verb;
use crate::{Snapshot, repair};

const NOT_SEEN: Rule = Rule::new(
    Severity::Unknown,
    "operators-not-seen",
    "Objects of OLM, or funicular's own records of operators, could not be read. So an operator may be \
     stuck, or may not support the next version of the cluster.",
)
.waivable();

pub fn rules() -> impl Iterator<Item = &'static Rule> {
    let groups = [
        conflicts::RULES,
        plans::RULES,
        resolution::RULES,
        health::RULES,
        outlook::RULES,
        way::RULES,
        moves::RULES,
        refusals::RULES,
        repair::RULES,
    ];
    groups.into_iter().flatten().chain([&NOT_SEEN])
}

pub fn all(snapshot: &Snapshot) -> Vec<Finding> {
    let Snapshot { state, wish, work, .. } = snapshot;
    let mut findings = Vec::new();
    if !state.unseen.is_empty() {
        let problem = Problem::new(
            "operators",
            "not all that concerns operators could be read",
            "Grant the right to list it.",
        );
        // A run that went on would take what it cannot see for absent.
        let waivable = matches!(wish.verb, Verb::Check | Verb::Accompany(_));
        findings.push(Finding { waivable, ..NOT_SEEN.found(problem.detail(&state.unseen)) });
    }
    let mut diagnoses = asked_about(snapshot);
    match wish.verb {
        Verb::Check => findings
            .extend(diagnoses.into_iter().map(|it| it.finding).chain(outlook::all(snapshot))),
        Verb::Repair => {
            let repairs: Vec<_> = diagnoses
                .iter()
                .filter_map(|it| Some((&it.finding.subject, it.repair.as_ref()?)))
                .collect();
            for (subject, repair) in &repairs {
                let problem = Problem::new(
                    subject,
                    format!("the smallest repair is to {}", repair.title()),
                    "`funicular explain` has the documented way.",
                );
                findings.extend(repair.waiver().map(|rule| rule.found(problem)));
            }
            // What has no repair is told now, and is an obstacle once nothing else is left to do.
            let has_repairs = !repairs.is_empty();
            findings.extend(
                diagnoses.into_iter().map(|it| it.finding.only_warning_unless(!has_repairs)),
            );
        }
        _ => {
            let leg = |site: &Site| work.legs.iter().find(|leg| leg.site == *site);
            diagnoses
                .retain(|it| leg(&it.site).is_some() || matches!(wish.verb, Verb::Accompany(_)));
            for Diagnosis { finding, site, package, .. } in diagnoses {
                // Elsewhere, a new version may well be the cure. OLM v0 stops a whole namespace for one operator.
                let is_followed = leg(&site).is_some_and(|leg| {
                    leg.under_way.iter().any(|it| it.to.bundle.package == package)
                });
                let is_foreseen = is_followed && health::is_part_of_arriving(&finding);
                let stops =
                    matches!(site, Site::Namespace(_)) && leg(&site).is_some() && !is_foreseen;
                if leg(&site).is_none() || !health::is_of_a_run(&finding) {
                    findings.push(finding.only_warning_unless(stops));
                }
            }
            // Any hop meets every need. Without one, a run would end well beside what an earlier one broke.
            if leg(&Site::Cluster).is_some_and(|it| it.before.is_none() && !it.has_steps()) {
                findings.extend(
                    diagnose(snapshot)
                        .into_iter()
                        .map(|it| it.finding)
                        .filter(|it| it.id == health::NEED_UNMET.id),
                );
            }
            findings.extend(way::all(snapshot));
            findings.extend(moves::all(snapshot));
        }
    }
    findings
}

/// Under OLM v0, one operator's trouble is its whole namespace's.
pub fn asked_about(snapshot: &Snapshot) -> Vec<Diagnosis> {
    let Snapshot { state, wish, .. } = snapshot;
    let is_asked = |it: &Diagnosis| {
        let namespace = it.site.namespace_of(state, wish, &it.package);
        let is_neighbour = matches!(it.site, Site::Namespace(_))
            && state.packages().any(|(own, package)| *own == namespace && wish.names(package));
        wish.covers(&namespace) && (wish.names(&it.package) || is_neighbour)
    };
    diagnose(snapshot).into_iter().filter(is_asked).collect()
}

/// `kubectl VERB NAME`, to be pasted.
fn kubectl(verb: &str, meta: &crate::state::Meta) -> String {
    format!(
        "`kubectl -n {} {verb} {}`",
        text::shell_word(&meta.namespace),
        text::shell_word(&meta.name)
    )
}

const REPAIR: &str = "`funicular operators repair` mends it.";
