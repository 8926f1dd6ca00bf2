//! A fleet, as text whose length grows with its troubles and not with its size.

use funicular_core::{Severity, Verdict, text};
use funicular_fleet::{Group, Record, State};

use super::{Plan, Report};
use crate::show::Page;

const MOST_ROWS: usize = 25;
const MOST_NAMES: usize = 100;

impl Page {
    pub fn fleet(mut self, report: &Report) -> Self {
        self = report.causes.iter().fold(self.findings(report.findings), Self::group);
        let title = self.style().bold().apply_to(report.title()).to_string();
        self = self.verbatim(&title).gap();
        self = match report.plan {
            Some(plan) => self.waves(plan),
            None => self.members(report),
        };
        let (word, severity) = match (report.verdict(), report.rollout) {
            (Some(Verdict::Ready), _) if report.plan.is_none() => ("Ready", None),
            (Some(Verdict::Blocked), _) if report.plan.is_none() => {
                ("Blocked", Some(Severity::Blocker))
            }
            (Some(Verdict::Unknown), _) if report.plan.is_none() => {
                ("Unknown", Some(Severity::Unknown))
            }
            (_, Some((_, "done"))) => ("Done", None),
            _ => ("Members", Some(Severity::Info)),
        };
        let label = format!("{}: ", self.colour(severity).apply_to(word));
        self = self.line(&label, &format!("{}.", report.overview.line()));
        if let Some((heading, state)) = report.rollout {
            self = heading.reason.iter().fold(self, |page, reason| page.line("  why: ", reason));
            self = next(report, state).iter().fold(self, |page, next| page.line("  next: ", next));
        }
        if report.others.is_empty() {
            return self;
        }
        self.line("Other rollouts: ", &text::list(&report.others))
    }

    fn group(mut self, group @ Group { cause, clusters }: &Group) -> Self {
        let severity = if cause.accepted { Severity::Info } else { cause.severity };
        let head = format!(
            "{}: {} [{}] {} {}",
            self.style().bold().apply_to(text::count(clusters.len(), "cluster")),
            self.colour(Some(severity)).apply_to(cause.standing()),
            cause.id,
            self.style().bold().apply_to(&cause.subject),
            self.style().dim().apply_to(format!("({})", group.caption())),
        );
        self = self.verbatim(&head).line("  ", &cause.message);
        self = cause.detail.iter().fold(self, |page, line| page.verbatim(&format!("    {line}")));
        let names = match clusters.split_at_checked(MOST_NAMES) {
            _ if !cause.stands_in_the_way() => text::list(clusters),
            Some((first, rest @ [_, ..])) => {
                format!("{} and {} more; -o csv lists all", first.join(", "), rest.len())
            }
            _ => clusters.join(", "),
        };
        self = self.line("  on: ", &names);
        if cause.accepted || cause.severity == Severity::Info {
            return self.gap();
        }
        let waiver = Some(format!(" To go on regardless: `--accept {}`", cause.id))
            .filter(|_| cause.waivable);
        self.line("  next: ", &format!("{}{}", cause.remedy, waiver.unwrap_or_default())).gap()
    }

    fn waves(mut self, plan: &Plan) -> Self {
        if plan.waves.is_empty() {
            return self.line("", "No member is to be started.").gap();
        }
        let row = |it: &super::plan::Wave| {
            vec![it.name(), it.clusters.len().to_string(), it.soak(), text::list(&it.clusters)]
        };
        self = self.table(&["WAVE", "SIZE", "SOAK", "CLUSTERS"], plan.waves.iter().map(row)).gap();
        plan.policy
            .iter()
            .chain(&plan.disruption)
            .fold(self, |page, it| page.line("  - ", it))
            .gap()
    }

    /// All of a small fleet. Of a large one, those that have been in flight longest.
    fn members(self, report: &Report) -> Self {
        let mut shown: Vec<_> = report.records.iter().collect();
        if shown.len() > MOST_ROWS {
            shown.retain(|it| it.state.is_in_flight());
            shown.sort_by_key(|it| it.began);
            shown.truncate(MOST_ROWS);
        }
        if shown.is_empty() {
            return self;
        }
        let row = |it: &Record| {
            let note = text::shorten(&report.note(it), 70);
            vec![it.name.clone(), it.state.word().into(), Report::way(it), note]
        };
        self.table(&["CLUSTER", "STATE", "VERSION", "NOTE"], shown.into_iter().map(row)).gap()
    }
}

fn next(report: &Report, state: &str) -> Option<&'static str> {
    let has_trouble = report.overview.count(|it| it == State::Failed || it.is_left_out()) > 0;
    match state {
        "done" | "running" => None,
        "halted"
            if report
                .records
                .iter()
                .any(|it| it.wave == Some(0) && it.obstacles().next().is_some()) =>
        {
            Some(
                "Mend the canary, and run the same `fleet upgrade` again. To go on without it, add --except NAME.",
            )
        }
        "halted" if has_trouble => Some(
            "Mend the causes, and run the same `fleet upgrade` again. To go on regardless, add --except NAME, \
             or raise --failure-budget and --repeat-limit.",
        ),
        "partial" if has_trouble => {
            Some("Mend the causes, then run `funicular fleet retry`, for all or with --cause.")
        }
        _ => Some("`funicular fleet resume` goes on."),
    }
}
