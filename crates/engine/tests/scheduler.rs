//! The real scheduler, on virtual time, against an actor that only takes notes.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use funicular_core::{Action, Event, Failure, Result, Stage, Step};
use funicular_engine::{Actor, Context, Events, Journal, Patience, Run, Seen, Stop, run_stage};
use funicular_policy::{ObjectQuery, Objects};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde::Serialize;
use tokio::time::{Instant, sleep};

/// Takes ten seconds. Its name says how it behaves.
#[derive(Serialize)]
struct Job(&'static str);

impl Action for Job {
    fn kind(&self) -> &'static str {
        "job"
    }
    fn subject(&self) -> &str {
        self.0
    }
    fn title(&self) -> String {
        String::new()
    }
}

struct Notes {
    began: Instant,
    lines: RefCell<Vec<String>>,
}

impl Notes {
    fn note(&self, what: &str, job: &Job) {
        self.lines.borrow_mut().push(format!("{}s {what} {}", self.seconds(), job.0));
    }

    fn seconds(&self) -> u64 {
        self.began.elapsed().as_secs()
    }
}

struct NoObjects;

impl Objects for NoObjects {
    async fn find(&self, _: &ObjectQuery) -> Result<Vec<serde_json::Value>> {
        Ok(Vec::new())
    }
}

impl Actor for Notes {
    type Action = Job;

    fn admits(&self, job: &Job, running: &[&Job]) -> bool {
        job.0 != "shy" || running.iter().all(|other| other.0 != "a")
    }

    fn objects(&self) -> &impl Objects {
        &NoObjects
    }

    async fn is_done(&self, job: &Job) -> Result<bool> {
        Ok(job.0 == "done")
    }

    async fn may_start(&self, job: &Job) -> Result<Seen<()>> {
        Ok(Seen::unless((job.0 == "gated" && self.seconds() < 30).then(|| "no quorum".into())))
    }

    async fn perform(&self, job: &Job, _: &Context) -> Result<()> {
        self.note("start", job);
        match job.0 {
            "broken" => return Err(Failure::new("it broke")),
            "flaky" if self.seconds() < 5 => return Err(Failure::transient("connection lost")),
            _ => sleep(Duration::from_secs(10)).await,
        }
        self.note("end", job);
        Ok(())
    }

    async fn undo(&self, job: &Job, _: &Context) -> Result<()> {
        self.note("undo", job);
        Ok(())
    }
}

fn context() -> Context {
    let events = Events::new(|| jiff::Timestamp::UNIX_EPOCH, |_| {});
    Context::new(events, Patience::default(), Stop::default())
}

async fn run(steps: Vec<Step<Job>>, cx: &Context) -> (Result<()>, String) {
    let stage = Stage { name: "test".into(), changes_cluster: true, steps };
    let limits = [("one".into(), 1), ("two".into(), 2)].into();
    let notes = Notes { began: Instant::now(), lines: RefCell::default() };
    let result = run_stage(&stage, &limits, &notes, cx).await.map(drop);
    (result, notes.lines.take().join(", "))
}

fn limited(limit: &str, names: &[&'static str]) -> Vec<Step<Job>> {
    names.iter().map(|&name| Step::new(Job(name)).limited_by(limit)).collect()
}

#[tokio::test(start_paused = true)]
async fn independent_steps_run_together_within_limits_and_edges() {
    let mut steps = limited("two", &["a", "b", "c"]);
    steps.push(Step::new(Job("last")).after(&steps));
    let (result, notes) = run(steps, &context()).await;
    assert_eq!(result, Ok(()));
    let starts: Vec<_> = notes.split(", ").filter(|note| note.contains("start")).collect();
    assert_eq!(starts, ["0s start a", "0s start b", "10s start c", "20s start last"]);
}

#[tokio::test(start_paused = true)]
async fn the_window_slides_past_a_slow_step_and_past_one_that_is_not_admitted() {
    let (_, notes) = run(limited("two", &["gated", "b", "c", "d"]), &context()).await;
    assert!(notes.contains("20s start d"), "{notes}");
    let (_, notes) = run(limited("two", &["a", "shy", "c"]), &context()).await;
    assert!(
        notes.starts_with("0s start a, 0s start c") && notes.contains("10s start shy"),
        "{notes}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_undone_and_lets_running_steps_finish_but_none_start() {
    let (result, notes) = run(limited("two", &["a", "broken", "never"]), &context()).await;
    assert_eq!(result, Err(Failure::new("it broke")));
    assert_eq!(notes, "0s start a, 0s start broken, 0s undo broken, 10s end a");
}

#[tokio::test(start_paused = true)]
async fn a_step_that_was_waiting_to_start_when_another_failed_does_not_act() {
    let (_, notes) = run(limited("two", &["gated", "broken"]), &context()).await;
    assert_eq!(notes, "0s start broken, 0s undo broken, 30s undo gated");
}

#[tokio::test(start_paused = true)]
async fn done_steps_are_skipped_gates_awaited_and_transient_failures_retried() {
    let (result, notes) = run(limited("one", &["done", "flaky", "gated"]), &context()).await;
    assert_eq!(result, Ok(()));
    assert_eq!(
        notes,
        "0s start flaky, 1s start flaky, 5s start flaky, 15s end flaky, \
         30s start gated, 40s end gated"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stop_lets_the_running_step_finish() {
    let cx = context();
    let stop_soon = async {
        sleep(Duration::from_secs(3)).await;
        cx.stop.request();
    };
    let ((result, notes), ()) = tokio::join!(run(limited("one", &["a", "never"]), &cx), stop_soon);
    assert!(result.unwrap_err().message.contains("safe point"));
    assert_eq!(notes, "0s start a, 10s end a");
}

/// Accepts only so many events.
struct FillsUp(usize);

impl Journal for FillsUp {
    fn client(&self) -> LocalBoxFuture<'_, Result<String>> {
        unreachable!("only a whole run asks")
    }
    fn append<'a>(
        &'a self,
        _: &'a str,
        _: &'a str,
        position: usize,
        _: &'a Event,
    ) -> LocalBoxFuture<'a, Result<()>> {
        let result = if position < self.0 { Ok(()) } else { Err(Failure::new("disk full")) };
        async { result }.boxed_local()
    }

    fn hold<'a>(
        &'a self,
        _: &'a str,
    ) -> LocalBoxFuture<'a, Result<Option<Box<dyn std::any::Any>>>> {
        async { Ok(None) }.boxed_local()
    }

    fn latest<'a>(&'a self, _: &'a str) -> LocalBoxFuture<'a, Result<Option<Run>>> {
        async { Ok(None) }.boxed_local()
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_whose_intent_cannot_be_journaled_does_not_act() {
    let cx = context();
    // Room for the start of the stage and for one whole step.
    cx.events.record_to(Rc::new(FillsUp(3)), "cluster", "run", 0).await;
    let (result, notes) = run(limited("one", &["a", "never"]), &cx).await;
    assert_eq!(result, Err(Failure::new("disk full")));
    assert_eq!(notes, "0s start a, 10s end a");
}
