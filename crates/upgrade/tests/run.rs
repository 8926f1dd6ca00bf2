//! The real run loop, engine and journal, on a platform that is only a list of chores.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use funicular_core::{
    Action, Failure, Finding, Goal, Happening, Outcome, Plan, Problem, Release, Result, Rule,
    Severity, Stage, Step, Version,
};
use funicular_engine::{
    Actor, Context, Events, Identity, Journal, Patience, Platform, Seen, SqliteJournal, Stop,
};
use funicular_upgrade::{Ending, Operator, upgrade};
use serde::Serialize;

/// Its name says how it behaves. Each is a stage of its own.
#[derive(Clone, Copy, PartialEq, Serialize)]
struct Chore(&'static str);

impl Action for Chore {
    fn kind(&self) -> &'static str {
        "chore"
    }
    fn subject(&self) -> &str {
        self.0
    }
    fn title(&self) -> String {
        String::new()
    }
}

#[derive(Clone, Default)]
struct State {
    left: Vec<Chore>,
    done: Vec<&'static str>,
    findings: Vec<Finding>,
    broken: Option<&'static str>,
}

struct World {
    state: RefCell<State>,
    journal: Rc<SqliteJournal>,
    /// How many more plans the operator will agree to.
    consents: Cell<u32>,
    _folder: tempfile::TempDir,
}

fn finding(rule: &Rule) -> Finding {
    rule.found(Problem::new("cluster", "", ""))
}

impl Platform for World {
    type Snapshot = State;
    type Action = Chore;

    async fn settle(&self, _: &Context) -> Result<bool> {
        Ok(false)
    }
    async fn observe(&self, _: Option<&Goal>, _: &Context) -> Result<State> {
        let seen = self.state.borrow().clone();
        self.state.borrow_mut().findings.retain(|finding| !finding.passing);
        Ok(seen)
    }
    fn identity(_: &State) -> Identity {
        Identity { id: "world".into(), name: String::new(), version: None }
    }
    fn check(state: &State, _: Option<&Goal>) -> Vec<Finding> {
        state.findings.clone()
    }
    fn plan(state: &State, _: &Goal) -> Plan<Chore> {
        let alone = |&chore: &Chore| Stage {
            name: chore.0.into(),
            changes_cluster: chore.0 != "pull",
            steps: vec![Step::new(chore)],
        };
        Plan {
            stages: state.left.iter().map(alone).collect(),
            limits: [].into(),
            disruption: Vec::new(),
        }
    }
    fn verify(state: &State, _: &Goal, _: &Plan<Chore>) -> Vec<String> {
        state
            .left
            .iter()
            .filter(|chore| chore.0 == "unsafe")
            .map(|_| "it is unsafe".into())
            .collect()
    }
    async fn claim(&self, _: &State, _: &str) -> Result<()> {
        Ok(())
    }
    fn actor<'a>(&'a self, _: &'a State, _: &'a Goal) -> impl Actor<Action = Chore> {
        self
    }
}

impl Actor for &World {
    type Action = Chore;

    async fn is_done(&self, _: &Chore) -> Result<bool> {
        Ok(false)
    }
    async fn may_start(&self, _: &Chore) -> Result<Seen<()>> {
        Ok(Seen::Done(()))
    }
    async fn perform(&self, chore: &Chore, _: &Context) -> Result<()> {
        let mut state = self.state.borrow_mut();
        if state.broken == Some(chore.0) {
            return Err(Failure::new("it broke"));
        }
        state.done.push(chore.0);
        state.left.retain(|left| left != chore || chore.0 == "futile");
        match chore.0 {
            "breeds" => state.left.push(Chore("offspring")),
            "shakes" => state.findings.push(finding(&Rule::blocker("shaken", "").passing())),
            "harms" => state.findings.push(finding(&Rule::blocker("harmed", ""))),
            _ => {}
        }
        Ok(())
    }
    async fn undo(&self, _: &Chore, _: &Context) -> Result<()> {
        Ok(())
    }
    async fn attend(&self, _: &Context) -> Result<()> {
        Ok(())
    }
}

impl Operator for World {
    async fn agrees<A>(&self, _: &Identity, _: &Plan<A>, _: bool) -> Result<bool> {
        Ok(self.consents.replace(self.consents.get().saturating_sub(1)) > 0)
    }
}

impl World {
    fn with(chores: &[&'static str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            state: RefCell::new(State {
                left: chores.iter().map(|&name| Chore(name)).collect(),
                ..State::default()
            }),
            journal: Rc::new(SqliteJournal::open(&folder.path().join("journal.db")).unwrap()),
            consents: Cell::new(1),
            _folder: folder,
        }
    }

    /// The outcome, and every chore done so far.
    async fn upgrade(&self) -> (Outcome, String) {
        let release = Release { kubernetes: Version::new(1, 34, 3), etcd: None };
        let goal = Goal::new(release);
        let cx = Context::new(
            Events::new(jiff::Timestamp::now, |_| {}),
            Patience::default(),
            Stop::default(),
        );
        let Ending { outcome, .. } = upgrade(self, &goal, self.journal.clone(), self, &cx).await;
        (outcome, self.state.borrow().done.join(" "))
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_is_resumed_as_the_same_run_and_repeats_nothing() {
    let world = World::with(&["a", "b", "c"]);
    world.consents.set(2);
    world.state.borrow_mut().broken = Some("b");
    assert_eq!(world.upgrade().await, (Outcome::Stopped, "a".into()));
    world.state.borrow_mut().broken = None;
    assert_eq!(world.upgrade().await, (Outcome::Done, "a b c".into()));

    let run = world.journal.latest("world").await.unwrap().unwrap();
    let resumed = |event: &funicular_core::Event| match event.what {
        Happening::RunStarted { resumed, .. } => Some(resumed),
        _ => None,
    };
    assert_eq!(run.events.iter().filter_map(resumed).collect::<Vec<_>>(), [false, true]);
    assert_eq!(world.upgrade().await, (Outcome::Done, "a b c".into()));
    assert_eq!(world.journal.latest("world").await.unwrap().unwrap().events, run.events);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_done_without_a_clean_check_a_verified_plan_and_consent() {
    for (rule, outcome) in [
        (Rule::blocker("b", ""), Outcome::Blocked),
        (Rule::new(Severity::Unknown, "u", ""), Outcome::Unknown),
    ] {
        let world = World::with(&["a"]);
        world.state.borrow_mut().findings.push(finding(&rule));
        assert_eq!(world.upgrade().await, (outcome, String::new()));
    }
    assert_eq!(World::with(&["a", "unsafe"]).upgrade().await, (Outcome::Unreadable, String::new()));
    let unwilling = World::with(&["a"]);
    unwilling.consents.set(0);
    assert_eq!(unwilling.upgrade().await, (Outcome::Blocked, String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_failure_while_preparing_is_a_block_because_nothing_has_changed() {
    let world = World::with(&["pull", "a"]);
    world.state.borrow_mut().broken = Some("pull");
    assert_eq!(world.upgrade().await, (Outcome::Blocked, String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_has_grown_needs_new_consent() {
    assert_eq!(World::with(&["breeds", "b"]).upgrade().await, (Outcome::Stopped, "breeds".into()));
    let willing = World::with(&["breeds", "b"]);
    willing.consents.set(2);
    assert_eq!(willing.upgrade().await, (Outcome::Done, "breeds b offspring".into()));
}

#[tokio::test(start_paused = true)]
async fn between_stages_a_passing_finding_is_waited_out_and_a_lasting_one_stops_the_run() {
    assert_eq!(World::with(&["shakes", "b"]).upgrade().await, (Outcome::Done, "shakes b".into()));
    assert_eq!(World::with(&["harms", "b"]).upgrade().await, (Outcome::Stopped, "harms".into()));
}

#[tokio::test(start_paused = true)]
async fn a_step_whose_result_does_not_hold_is_not_repeated_for_ever() {
    assert_eq!(World::with(&["futile", "b"]).upgrade().await, (Outcome::Stopped, "futile".into()));
}

#[tokio::test(start_paused = true)]
async fn a_second_run_on_this_machine_is_turned_away() {
    let world = World::with(&["a"]);
    let _first = world.journal.hold("world").await.unwrap().unwrap();
    assert_eq!(world.upgrade().await, (Outcome::Blocked, String::new()));
}
