//! A fleet as it is at one moment: after a screening, or in a rollout.

mod csv;
mod live;
mod plan;
mod text;

use std::collections::BTreeMap;

use askama::Template;
use funicular_core::{Failure, Finding, Result, Verdict};
use funicular_fleet::{Group, Heading, Overview, Record};
use jiff::Timestamp;
use serde_json::{Value, json};

pub use self::live::{Counter, Live};
pub use self::plan::Plan;
use super::Page;
use crate::arguments::Format;

/// What a [`Report`] is made from, for whoever must keep it.
#[derive(Default)]
pub struct View {
    /// With its state.
    pub rollout: Option<(Heading, &'static str)>,
    /// What it is of, if it is no rollout.
    pub title: Option<String>,
    /// In order of name.
    pub records: Vec<Record>,
    pub activities: BTreeMap<String, String>,
}

#[derive(Template)]
#[template(path = "fleet.html")]
pub struct Report<'a> {
    pub records: &'a [Record],
    pub causes: Vec<Group<'a>>,
    pub overview: Overview,
    /// Of the policy.
    findings: &'a [Finding],
    plan: Option<&'a Plan>,
    /// With its state.
    pub rollout: Option<(&'a Heading, &'static str)>,
    /// What each member in flight is busy with.
    activities: BTreeMap<&'a str, &'a str>,
    /// The state folder's other rollouts.
    pub others: Vec<String>,
}

impl View {
    pub fn report(&self) -> Report<'_> {
        let report = match &self.rollout {
            Some((heading, state)) => Report::of_rollout(heading, state, &self.records),
            None => Report::of_screening(&self.records, &[], None),
        };
        let activities = self.activities.iter().map(|(name, it)| (name.as_str(), it.as_str()));
        Report { activities: activities.collect(), ..report }
    }
}

impl<'a> Report<'a> {
    pub fn of_screening(
        records: &'a [Record],
        findings: &'a [Finding],
        plan: Option<&'a Plan>,
    ) -> Self {
        let overview = Overview::of(records, 1, Timestamp::now());
        Self {
            records,
            causes: Group::all(records),
            overview: Overview { per_hour: None, seconds_left: None, ..overview },
            findings,
            plan,
            rollout: None,
            activities: BTreeMap::new(),
            others: Vec::new(),
        }
    }

    pub fn of_rollout(heading: &'a Heading, state: &'static str, records: &'a [Record]) -> Self {
        let mut report =
            Self { rollout: Some((heading, state)), ..Self::of_screening(records, &[], None) };
        if state == "running" {
            report.overview = Overview::of(records, heading.max_concurrency, Timestamp::now());
        }
        report
    }

    /// The gravest of any member. A rollout has a state instead.
    pub fn verdict(&self) -> Option<Verdict> {
        let all: Vec<_> =
            self.records.iter().map(Record::verdict).chain([Verdict::of(self.findings)]).collect();
        let gravest = [Verdict::Blocked, Verdict::Unknown, Verdict::Ready]
            .into_iter()
            .find(|it| all.contains(it));
        gravest.filter(|_| self.rollout.is_none())
    }

    pub fn print(&self, format: Format) -> Result<()> {
        match format {
            Format::Json => super::json(self.json()),
            Format::Csv => Page::stdout().verbatim(&csv::of(self)).print(),
            Format::Html => {
                let page =
                    self.render().map_err(|error| Failure::cannot("write the page", &error))?;
                Page::stdout().verbatim(&page).print()
            }
            _ => Page::stdout().fleet(self).print(),
        }
        // A table has no place for them, and they must not go unsaid.
        if format == Format::Csv {
            Page::stderr().findings(self.findings).print();
        }
        Ok(())
    }

    pub fn json(&self) -> Value {
        let mut document = json!({ "causes": self.causes, "progress": self.overview });
        document["clusters"] = self.records.iter().map(|it| self.cluster_json(it)).collect();
        if let Some((heading, state)) = self.rollout {
            (document["rollout"], document["task"]) = (json!(heading.name), json!(heading.task));
            (document["state"], document["reason"]) = (json!(state), json!(heading.reason));
            (document["began"], document["others"]) = (json!(heading.began), json!(self.others));
        } else {
            (document["verdict"], document["findings"]) =
                (json!(self.verdict()), json!(self.findings));
        }
        if let Some(plan) = self.plan {
            document["plan"] = json!(plan);
        }
        document
    }

    pub fn cluster_json(&self, it: &Record) -> Value {
        json!({
            "name": it.name,
            "verdict": it.verdict(),
            "state": it.state,
            "labels": it.labels,
            "version": it.version,
            "target": it.target,
            "wave": it.wave,
            "began": it.began,
            "ended": it.ended,
            "activity": self.activities.get(it.name.as_str()),
            "causes": it.causes.iter().map(|it| json!({ "key": it.key, "id": it.id, "subject": it.subject, "message": it.message })).collect::<Value>(),
        })
    }

    pub fn title(&self) -> String {
        let clusters = funicular_core::text::count(self.records.len(), "cluster");
        match (self.rollout, self.plan) {
            (Some((heading, state)), _) if heading.task.is_empty() => {
                format!("Rollout {}: {state}", heading.name)
            }
            (Some((heading, state)), _) => {
                format!("Rollout {} ({}): {state}", heading.name, heading.task)
            }
            (None, Some(plan)) => {
                format!("Plan for {clusters}: {}, as rollout {}", plan.task, plan.rollout)
            }
            (None, None) => format!("Check of {clusters}"),
        }
    }

    /// Why it is as it is, in a few words.
    pub fn note(&self, record: &Record) -> String {
        let cause = || record.obstacles().next().map(|it| it.finding.headline());
        self.activities
            .get(record.name.as_str())
            .map(|&it| it.to_owned())
            .or_else(cause)
            .unwrap_or_default()
    }

    pub fn way(record: &Record) -> String {
        let versions = [record.version, record.target.filter(|&it| Some(it) != record.version)];
        versions.into_iter().flatten().map(|it| it.to_string()).collect::<Vec<_>>().join(" to ")
    }

    pub fn took(record: &Record) -> String {
        let seconds = record.seconds().map(std::time::Duration::from_secs);
        seconds.map(funicular_core::text::duration).unwrap_or_default()
    }
}
