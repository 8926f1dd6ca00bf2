//! What the templates are filled with.

use std::borrow::Borrow;

use askama::Template;
use funicular_core::{Failure, Finding, Happening, PlanRow, text};
use funicular_engine::Run;
use funicular_fleet::{Record, State};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Detail;
use super::chart::Chart;
use crate::show::fleet::{Report, View};
use crate::show::report::{Line, Timeline};

/// Up to so many clusters have a card each, with their names. More have a square each.
const MOST_CARDS: usize = 60;
const MOST_CAUSES: usize = 50;
const MOST_NAMES: usize = 30;
const MOST_IN_FLIGHT: usize = 15;
const MOST_LINES: usize = 40;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// What every page has: the way to the others.
#[derive(Default)]
pub struct Frame<'a> {
    pub names: &'a [String],
    pub name: &'a str,
}

/// Which clusters the grid shows.
pub struct Filter {
    pub state: Option<String>,
    /// Part of a name, or of a label as `KEY=VALUE`.
    pub text: Option<String>,
    pub cause: Option<String>,
}

#[derive(Template)]
#[template(path = "dashboard/fleet.html")]
pub struct FleetPage<'a> {
    frame: Frame<'a>,
    title: String,
    report: Report<'a>,
    filter: Filter,
    shown: Vec<&'a Record>,
    /// Those that have been in flight longest.
    in_flight: Vec<&'a Record>,
    chart: Option<Chart>,
}

#[derive(Template)]
#[template(path = "dashboard/cluster.html")]
pub struct ClusterPage<'a> {
    frame: Frame<'a>,
    fleet: String,
    report: Report<'a>,
    record: &'a Record,
    findings: Vec<&'a Finding>,
    plan: &'a [PlanRow],
    run: Option<&'a Run>,
}

#[derive(Template)]
#[template(path = "dashboard/problem.html")]
pub struct ProblemPage<'a> {
    pub frame: Frame<'a>,
    pub failure: &'a Failure,
}

pub fn title(view: &View) -> String {
    view.title.clone().unwrap_or_else(|| view.report().title())
}

/// So that no state is told by its colour alone.
fn glyph(state: impl Borrow<State>) -> char {
    match state.borrow() {
        State::Done => '✓',
        State::Running => '▸',
        State::Ready => '·',
        State::Current => '=',
        State::Failed => '✕',
        State::TimedOut => 'T',
        State::Blocked => '!',
        State::Unknown => '?',
        State::Unreachable => 'U',
        State::Duplicate => '2',
    }
}

fn encoded(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

impl Frame<'_> {
    fn fleet_link(name: &str) -> String {
        format!("/?rollout={}", encoded(name))
    }

    fn cluster_link(&self, cluster: &str) -> String {
        // With one rollout the query would only be ten thousand times the same.
        let rollout = if self.names.len() > 1 {
            format!("?rollout={}", encoded(self.name))
        } else {
            String::new()
        };
        format!("/clusters/{}{rollout}", encoded(cluster))
    }

    fn filter_link(&self, key: &str, value: &str) -> String {
        format!("{}&{key}={}#clusters", Self::fleet_link(self.name), encoded(value))
    }
}

impl Filter {
    fn is_set(&self) -> bool {
        self.state.is_some() || self.text.is_some() || self.cause.is_some()
    }

    fn takes(&self, record: &Record) -> bool {
        let mentions = |text: &String| {
            record.name.contains(text)
                || record.labels.iter().any(|(key, value)| format!("{key}={value}").contains(text))
        };
        self.state.as_ref().is_none_or(|it| it == record.state.word())
            && self.text.as_ref().is_none_or(mentions)
            && self
                .cause
                .as_ref()
                .is_none_or(|name| record.causes.iter().any(|it| it.is_called(name)))
    }
}

impl<'a> FleetPage<'a> {
    pub fn new(frame: Frame<'a>, view: &'a View, filter: Filter) -> Self {
        let shown: Vec<_> = view.records.iter().filter(|it| filter.takes(it)).collect();
        let mut in_flight: Vec<_> =
            view.records.iter().filter(|it| it.state.is_in_flight()).collect();
        in_flight.sort_by_key(|it| it.began);
        // A card says as much.
        in_flight.truncate(if shown.len() > MOST_CARDS { MOST_IN_FLIGHT } else { 0 });
        let chart = Chart::of(&view.records, Timestamp::now());
        Self { frame, title: title(view), report: view.report(), filter, shown, in_flight, chart }
    }

    fn has_cards(&self) -> bool {
        self.shown.len() <= MOST_CARDS
    }
}

impl<'a> ClusterPage<'a> {
    pub fn new(frame: Frame<'a>, view: &'a View, record: &'a Record, detail: &'a Detail) -> Self {
        let mut findings: Vec<_> = match &detail.findings {
            Some(all) => all.iter().collect(),
            None => record.causes.iter().map(|it| &it.finding).collect(),
        };
        let mut plan = &record.plan[..];
        // What the run itself found and planned is newer than the screening.
        let started = detail
            .run
            .iter()
            .flat_map(|it| &it.events)
            .filter(|it| record.began.is_some_and(|began| it.at >= began));
        for event in started {
            if let Happening::RunStarted { findings: found, plan: rows, resumed, .. } = &event.what
            {
                let is_new = |it: &&Finding| !findings.iter().any(|known| known.key() == it.key());
                findings.extend(found.iter().filter(is_new).collect::<Vec<_>>());
                plan = if rows.is_empty() || (*resumed && !plan.is_empty()) { plan } else { rows };
            }
        }
        Self {
            frame,
            fleet: title(view),
            report: view.report(),
            record,
            findings,
            plan,
            run: detail.run.as_ref(),
        }
    }

    pub fn json(&self) -> Value {
        let mut document = self.report.cluster_json(self.record);
        (document["rollout"], document["findings"]) =
            (json!(self.frame.name), json!(self.findings));
        document["plan"] = json!(self.plan);
        document["run"] = json!(self.run.map(|it| json!({ "id": it.id, "events": it.events })));
        document
    }

    fn begins_stage(&self, row: usize) -> bool {
        row == 0 || self.plan[row - 1].stage != self.plan[row].stage
    }

    fn labels(&self) -> String {
        self.record
            .labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn activity(&self) -> Option<String> {
        self.record.state.is_in_flight().then(|| text::shorten(&self.report.note(self.record), 300))
    }
}
