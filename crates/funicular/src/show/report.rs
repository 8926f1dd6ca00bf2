//! A run, written up from its events.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use askama::Template;
use funicular_core::{Event, Failure, Finding, Happening, Purpose, Result, Version, text};
use funicular_engine::Run;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Summary {
    pub id: String,
    pub cluster: String,
    cluster_id: String,
    purpose: Purpose,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<String>,
    pub from: Option<Version>,
    pub target: Option<Version>,
    pub state: &'static str,
    pub began: Timestamp,
    /// Without the gaps before each resumption.
    seconds: u64,
    pub steps_finished: usize,
    pub steps_total: usize,
    /// Why it last stopped, unless it has been resumed since.
    pub failure: Option<Failure>,
}

#[derive(Template)]
#[template(path = "report.html")]
struct Report<'a> {
    run: &'a Summary,
    waivers: Vec<&'a Finding>,
    findings: Vec<&'a Finding>,
    /// Temporary changes that the journal does not show as undone.
    left: Vec<String>,
    notes: Vec<Line>,
    timeline: Timeline<'a>,
}

#[derive(Template)]
#[template(path = "timeline.html")]
pub struct Timeline<'a> {
    attempts: Vec<Attempt<'a>>,
}

/// From a start or a resumption to the next.
struct Attempt<'a> {
    began: Timestamp,
    took: String,
    failure: Option<&'a Failure>,
    /// The steps of each subject, in the order in which the subjects came up.
    lanes: Vec<(&'a str, Vec<Bar<'a>>)>,
}

struct Bar<'a> {
    title: &'a str,
    state: &'static str,
    took: String,
    /// In percent of the attempt.
    left: f64,
    width: f64,
    lines: Vec<Line>,
}

pub struct Line {
    pub at: String,
    pub text: String,
}

fn between(first: &Event, last: &Event) -> Duration {
    last.at.duration_since(first.at).try_into().unwrap_or_default()
}

/// Up to its last step: an `abort`, or a resumption with nothing to do, may come days later.
fn length(attempt: &[Event]) -> Duration {
    let last = attempt.iter().rfind(|event| event.step.is_some());
    attempt.first().zip(last).map(|(first, last)| between(first, last)).unwrap_or_default()
}

fn failure_of(attempt: &[Event]) -> Option<&Failure> {
    attempt.iter().rev().find_map(|event| match &event.what {
        Happening::RunEnded { failure, .. } => failure.as_ref(),
        Happening::StepFailed { failure } => Some(failure),
        _ => None,
    })
}

impl Summary {
    pub fn of(run: &Run, cluster_id: &str, state: &'static str) -> Self {
        let mut summary = Self {
            id: run.id.clone(),
            cluster: cluster_id.to_owned(),
            cluster_id: cluster_id.to_owned(),
            purpose: run.purpose(),
            task: run.task().cloned(),
            target: run.target(),
            state,
            began: run.events.first().map(|event| event.at).unwrap_or_default(),
            seconds: run.attempts().map(length).sum::<Duration>().as_secs(),
            failure: failure_of(run.last_attempt()).filter(|_| state != "done").cloned(),
            ..Self::default()
        };
        // A resumed run plans only what is left, and some of what it did already.
        let (mut finished, mut planned) = (HashSet::new(), HashSet::new());
        for event in &run.events {
            match &event.what {
                Happening::RunStarted { steps, cluster, from, .. } => {
                    planned = steps.iter().collect();
                    summary.from = summary.from.or(*from);
                    summary.cluster = cluster.clone().unwrap_or(summary.cluster);
                }
                Happening::PlanGrew { steps } => planned.extend(steps),
                Happening::StepFinished { .. } => finished.extend(&event.step),
                _ => {}
            }
        }
        let total = if state == "done" { finished.len() } else { planned.union(&finished).count() };
        Self { steps_finished: finished.len(), steps_total: total, ..summary }
    }

    pub fn way(&self) -> String {
        let [from, target] =
            [self.from, self.target].map(|it| it.map_or("?".into(), |it| it.to_string()));
        match self.purpose {
            Purpose::Upgrade => match &self.task {
                Some(release) if from == target => release.clone(),
                Some(release) => format!("{from} to {target}, {release}"),
                None => format!("{from} to {target}"),
            },
            Purpose::Rollback => format!("back to {target}"),
            Purpose::Operators | Purpose::Nodes => self.task.clone().unwrap_or_default(),
            Purpose::Prepare => format!("prepare for {target}"),
            Purpose::Restore => format!("restore at {target}"),
        }
    }

    pub fn took(&self) -> String {
        text::duration(Duration::from_secs(self.seconds))
    }
}

impl<'a> Timeline<'a> {
    pub fn of(run: &'a Run) -> Self {
        Self { attempts: run.attempts().map(Attempt::of).collect() }
    }
}

impl Line {
    /// What the run has said, each line with its subject, the last first.
    pub fn log(run: &Run) -> impl Iterator<Item = Self> {
        run.events.iter().rev().filter_map(|event| {
            let text = match &event.what {
                Happening::StepStarted { title } => title.clone(),
                Happening::RunEnded { failure: Some(failure), .. } => format!("stopped: {failure}"),
                Happening::RunEnded { .. } => "ended".into(),
                _ => Self::said(event)?.text,
            };
            Some(Self::of(event, format!("{}: {text}", event.subject.as_deref().unwrap_or("run"))))
        })
    }

    fn of(event: &Event, text: String) -> Self {
        Self { at: event.at.strftime("%H:%M:%S").to_string(), text }
    }

    /// What a step said of itself.
    fn said(event: &Event) -> Option<Self> {
        let text = match &event.what {
            Happening::StepStarted { .. } => "started".to_owned(),
            Happening::TemporaryChange { change } => format!("from now: {change}"),
            Happening::TemporaryChangeUndone { change } => format!("no longer: {change}"),
            Happening::Note { message } => message.clone(),
            Happening::StepFailed { failure } => format!("failed: {failure}"),
            what => what.activity()?,
        };
        Some(Self::of(event, text))
    }
}

impl<'a> Attempt<'a> {
    fn of(events: &'a [Event]) -> Self {
        // A step that was left for a later window starts more than once.
        let (mut steps, mut open) = (Vec::<Vec<&Event>>::new(), HashMap::new());
        for (event, step) in events.iter().filter_map(|event| Some((event, event.step.as_ref()?))) {
            if matches!(event.what, Happening::StepStarted { .. }) {
                open.insert(step, steps.len());
                steps.push(Vec::new());
            }
            if let Some(&place) = open.get(step) {
                steps[place].push(event);
            }
        }
        let whole = length(events);
        let percent = |part: Duration| 100.0 * part.as_secs_f64() / whole.as_secs_f64().max(0.001);
        let (mut lanes, mut places) = (Vec::<(&str, Vec<Bar>)>::new(), HashMap::new());
        for step in steps {
            let (first, last) = (step[0], step[step.len() - 1]);
            let Happening::StepStarted { title } = &first.what else { continue };
            let state = match last.what {
                Happening::StepFinished { .. } => "done",
                Happening::StepFailed { .. } => "failed",
                Happening::StepDeferred => "deferred",
                _ => "unfinished",
            };
            let subject = first.subject.as_deref().unwrap_or("cluster");
            let place = *places.entry(subject).or_insert_with(|| {
                lanes.push((subject, Vec::new()));
                lanes.len() - 1
            });
            lanes[place].1.push(Bar {
                title,
                state,
                took: text::duration(between(first, last)),
                left: percent(between(&events[0], first)),
                width: percent(between(first, last)),
                lines: step.into_iter().filter_map(Line::said).collect(),
            });
        }
        Self {
            began: events[0].at,
            took: text::duration(whole),
            failure: failure_of(events),
            lanes,
        }
    }
}

pub fn page(run: &Run, summary: &Summary) -> Result<String> {
    let (mut findings, mut notes) = (BTreeMap::new(), Vec::new());
    for event in &run.events {
        let found = match &event.what {
            Happening::RunStarted { findings, .. } => findings.as_slice(),
            Happening::Found { finding } => std::slice::from_ref(finding),
            Happening::Note { message } => {
                let subject = event.subject.as_deref().unwrap_or("cluster");
                notes.push(Line::of(event, format!("{subject}: {message}")));
                continue;
            }
            _ => continue,
        };
        findings
            .extend(found.iter().map(|it| ((it.severity, &it.id, &it.subject, &it.message), it)));
    }
    let (waivers, findings) = findings.into_values().partition(|finding| finding.accepted);
    let left = run.open_changes().into_iter().filter(|_| run.is_unfinished());
    let report = Report {
        run: summary,
        waivers,
        findings,
        left: left
            .map(|(subject, change)| format!("{}: {change}", subject.unwrap_or("cluster")))
            .collect(),
        notes,
        timeline: Timeline::of(run),
    };
    report.render().map_err(|error| Failure::cannot("write the report", &error))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const HOSTILE: &str = "<script>alert(1)</script>";

    /// Fails on w1 after 40 s, is resumed a day later, and is killed 10 s into that.
    fn run() -> Run {
        let finding = json!({
            "id": "edit-kept", "severity": "blocker", "subject": HOSTILE, "message": "m", "remedy": "r",
            "detail": ["+ --v=3"], "waivable": true, "accepted": true,
        });
        let started = |steps| json!({ "event": "run-started", "target": "1.34.3", "from": "1.33.4", "cluster": HOSTILE, "resumed": false, "findings": [finding], "steps": steps });
        let failure =
            json!({ "message": "etcd keeps crashing", "detail": [HOSTILE], "remedy": null });
        let events = [
            (0, None, started(json!(["cp1", "w1"]))),
            (0, Some("cp1"), json!({ "event": "step-started", "title": HOSTILE })),
            (10, Some("cp1"), json!({ "event": "step-finished", "already_done": false })),
            (10, Some("w1"), json!({ "event": "step-started", "title": "drain" })),
            (40, Some("w1"), json!({ "event": "step-failed", "failure": failure })),
            (40, None, json!({ "event": "run-ended", "outcome": "stopped", "failure": failure })),
            (86_400, None, started(json!(["w1"]))),
            (86_400, Some("w1"), json!({ "event": "step-started", "title": "drain" })),
            (86_410, Some("w1"), json!({ "event": "temporary-change", "change": "cordon" })),
        ];
        let event = |(second, host, mut event): (i64, Option<&str>, Value)| {
            (event["schema"], event["step"], event["subject"]) =
                (1.into(), json!(host), json!(host));
            event["at"] = json!(Timestamp::from_second(second).unwrap());
            serde_json::from_value(event).unwrap()
        };
        Run { id: "r".into(), events: events.map(event).into() }
    }

    #[test]
    fn a_resumed_run_counts_each_step_once_and_not_its_gaps() {
        let summary = Summary::of(&run(), "c", "interrupted");
        assert_eq!((summary.steps_finished, summary.steps_total, summary.seconds), (1, 2, 50));
        assert_eq!((summary.way(), summary.failure), ("1.33.4 to 1.34.3".into(), None));
    }

    #[test]
    fn the_page_has_the_cause_the_timeline_and_what_is_left_and_runs_nothing() {
        let page = page(&run(), &Summary::of(&run(), "c", "interrupted")).unwrap();
        for part in
            ["etcd keeps crashing", "left:25.00%;width:75.00%", "w1: cordon", "+ --v=3", "Waivers"]
        {
            assert!(page.contains(part), "{part} is not in {page}");
        }
        assert!(
            !page.contains("<script") && !page.contains("http://") && !page.contains("https://")
        );
    }
}
