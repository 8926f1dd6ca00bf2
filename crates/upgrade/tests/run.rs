//! The real run loop, engine and journal, on a platform that is only a list of chores.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use funicular_core::{
    Action, Failure, Finding, Goal, Happening, Outcome, Plan, Problem, Release, Result, Rule,
    Severity, Stage, Step, Version,
};
use funicular_engine::{
    Actor, Context, Events, Holder, Identity, Journal, Occasion, Patience, Platform, Seen,
    SqliteJournal, Stop,
};
use funicular_policy::{About, Moment, ObjectQuery, Objects};
use funicular_upgrade::{Ending, Operator, upgrade};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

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
    fn needs_window(&self) -> bool {
        self.0 != "pull"
    }
}

/// One object, which is unhealthy in these minutes after the world began.
struct Storage {
    began: Instant,
    unhealthy: std::ops::Range<u64>,
}

impl Storage {
    fn minute(&self) -> u64 {
        self.began.elapsed().as_secs() / 60
    }
}

impl Objects for Storage {
    async fn find(&self, _: &ObjectQuery) -> Result<Vec<Value>> {
        let health = if self.unhealthy.contains(&self.minute()) { "degraded" } else { "ok" };
        Ok(vec![json!({ "metadata": { "name": "ceph" }, "health": health })])
    }
}

#[derive(Clone, Default)]
struct State {
    left: Vec<Chore>,
    done: Vec<&'static str>,
    findings: Vec<Finding>,
    broken: Option<&'static str>,
    /// The minute at which each chore began, and each rest.
    timeline: Vec<String>,
}

struct World {
    state: RefCell<State>,
    journal: Rc<SqliteJournal>,
    /// How many more plans the operator will agree to.
    consents: Cell<u32>,
    storage: Storage,
    /// The minutes in which another client has the lease.
    rival: std::ops::Range<u64>,
    /// As in `funicular.yaml`.
    config: &'static str,
    folder: tempfile::TempDir,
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
        Identity { id: "world".into(), ..Identity::default() }
    }
    fn about(_: &State, _: &Goal, subject: Option<&str>) -> About {
        About { host: subject.map(str::to_owned), ..About::default() }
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
    async fn lease(&self, _: &Holder) -> Result<Option<String>> {
        Ok(self.rival.contains(&self.storage.minute()).then(|| "them".into()))
    }
    async fn claim(&self, _: &State, _: &str) -> Result<()> {
        Ok(())
    }
    fn actor<'a>(&'a self, _: &'a State, _: &'a Goal) -> impl Actor<Action = Chore> {
        self
    }
    async fn rest(&self, _: &Context) -> Result<()> {
        self.state.borrow_mut().timeline.push(format!("rest@{}", self.storage.minute()));
        Ok(())
    }
}

impl Actor for &World {
    type Action = Chore;

    fn occasion(&self, chore: &Chore) -> Option<Occasion> {
        let about = About { host: Some(chore.0.into()), ..About::default() };
        let soak = Duration::from_mins(if chore.0 == "canary" { 10 } else { 0 });
        Some(Occasion { about, hooks: vec![Moment::BeforeNode], soak, ..Occasion::default() })
    }
    fn objects(&self) -> &impl Objects {
        &self.storage
    }
    async fn may_start(&self, _: &Chore) -> Result<Seen<()>> {
        Ok(Seen::Done(()))
    }
    async fn perform(&self, chore: &Chore, _: &Context) -> Result<()> {
        self.state.borrow_mut().timeline.push(format!("{}@{}", chore.0, self.storage.minute()));
        if chore.0 == "long" {
            sleep(Duration::from_mins(90)).await;
        }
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
}

impl Operator for World {
    fn name(&self) -> String {
        "us".into()
    }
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
            storage: Storage { began: Instant::now(), unhealthy: 0..0 },
            rival: 0..0,
            config: "",
            folder,
        }
    }

    /// The world begins at midnight.
    async fn run(&self) -> Ending {
        let goal = Goal::new(Release::of(Version::new(1, 34, 3)));
        let began = self.storage.began;
        let events = Events::new(move || jiff::Timestamp::UNIX_EPOCH + began.elapsed(), |_| {});
        let mut cx = Context::new(events, Patience::default(), Stop::default());
        let config = funicular_config::Config::parse(
            self.config,
            &self.folder.path().join("funicular.yaml"),
        );
        cx.policy = Rc::new(config.unwrap().policy);
        upgrade(self, &goal, self.journal.clone(), self, &cx).await
    }

    /// The outcome, and every chore done so far.
    async fn upgrade(&self) -> (Outcome, String) {
        (self.run().await.outcome, self.state.borrow().done.join(" "))
    }

    fn timeline(&self) -> String {
        self.state.borrow().timeline.join(" ")
    }

    /// What the hooks have written since this was last asked.
    fn hooks_said(&self) -> String {
        let log = self.folder.path().join("log");
        let said = std::fs::read_to_string(&log).unwrap_or_default();
        std::fs::write(log, "").unwrap();
        said.lines().map(str::trim).collect::<Vec<_>>().join(", ")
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

const GATE: &str = "gates: [{name: ceph, timeout: 5m, object: {apiVersion: v1, kind: Ceph, name: ceph, field: health, equals: ok}}]";

fn gated(chores: &[&'static str], unhealthy: std::ops::Range<u64>) -> World {
    let mut world = World { config: GATE, ..World::with(chores) };
    world.storage.unhealthy = unhealthy;
    world
}

#[tokio::test(start_paused = true)]
async fn a_gate_holds_the_next_step_back_and_stops_the_run_if_it_never_passes() {
    let recovers = gated(&["long", "b"], 80..93);
    assert_eq!(recovers.run().await.outcome, Outcome::Done);
    assert_eq!(recovers.timeline(), "long@0 b@93 rest@93");

    let stays_ill = gated(&["long", "b"], 80..999);
    let Ending { outcome, failure, .. } = stays_ill.run().await;
    let message = failure.unwrap().message;
    assert!(message.contains("the gate ceph") && message.contains("degraded"), "{message}");
    assert_eq!((outcome, stays_ill.timeline().as_str()), (Outcome::Stopped, "long@0 rest@95"));
}

#[tokio::test(start_paused = true)]
async fn a_soak_starts_again_when_a_gate_objects_during_it() {
    for (unhealthy, timeline) in [(0..0, "canary@0 b@10 rest@10"), (7..8, "canary@0 b@18 rest@18")]
    {
        let world = gated(&["canary", "b"], unhealthy);
        assert_eq!(
            (world.run().await.outcome, world.timeline().as_str()),
            (Outcome::Done, timeline)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_disruptive_starts_outside_a_window_and_what_is_under_way_finishes() {
    let config = "windows: [{hours: '02:00-03:00', timeZone: UTC}]";
    let world = World { config, ..World::with(&["pull", "long", "b"]) };
    assert_eq!(world.run().await.outcome, Outcome::Done);
    assert_eq!(world.timeline(), "pull@0 rest@0 long@120 rest@210 b@1560 rest@1560");
}

#[tokio::test(start_paused = true)]
async fn a_step_that_waits_past_the_end_of_its_window_is_left_for_the_next() {
    let config = format!("{GATE}\nwindows: [{{hours: '00:00-00:02', timeZone: UTC}}]").leak();
    let world = World { config, ..gated(&["a"], 0..3) };
    assert_eq!(world.run().await.outcome, Outcome::Done);
    assert_eq!(world.timeline(), "rest@3 a@1440 rest@1440");
}

/// Real commands run here, so time is real too.
const HOOKS: &str = r#"
hooks:
  beforeRun: &say echo $FUNICULAR_HOOK $FUNICULAR_HOST $FUNICULAR_OUTCOME >>log
  afterRun: *say
  beforeNode: [*say, 'test "$FUNICULAR_HOST" != vetoed']
  afterNode: *say
"#;

#[tokio::test]
async fn hooks_run_in_pairs_also_when_a_step_or_a_hook_fails() {
    let world = World { config: HOOKS, ..World::with(&["a"]) };
    assert_eq!(world.upgrade().await, (Outcome::Done, "a".into()));
    assert_eq!(
        world.hooks_said(),
        "beforeRun, beforeNode a, afterNode a succeeded, afterRun succeeded"
    );

    for chore in ["breaks", "vetoed"] {
        let world = World { config: HOOKS, ..World::with(&[chore, "b"]) };
        world.state.borrow_mut().broken = Some("breaks");
        assert_eq!(world.upgrade().await, (Outcome::Stopped, String::new()));
        assert_eq!(
            world.hooks_said(),
            format!("beforeRun, beforeNode {chore}, afterNode {chore} failed, afterRun failed")
        );
    }
}

#[tokio::test]
async fn a_hook_that_a_killed_run_owed_is_run_by_the_next() {
    let world = World { config: HOOKS, ..World::with(&["long"]) };
    let is_under_way = async {
        while world.timeline().is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        ending = world.run() => panic!("{ending:?}"),
        () = is_under_way => assert_eq!(world.hooks_said(), "beforeRun, beforeNode long"),
    }
    // The host finished alone.
    world.state.borrow_mut().left.clear();
    assert_eq!(world.run().await.outcome, Outcome::Done);
    assert_eq!(world.hooks_said(), "afterNode long failed, afterRun succeeded");
    assert_eq!((world.run().await.outcome, world.hooks_said()), (Outcome::Done, String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_gate_that_failed_after_the_last_step_is_asked_again_on_resume() {
    let world = gated(&["long"], 80..102);
    for outcome in [Outcome::Stopped, Outcome::Stopped, Outcome::Done] {
        assert_eq!(world.upgrade().await, (outcome, "long".into()));
    }
}

#[tokio::test]
async fn a_hook_that_is_owed_is_not_forgiven_by_running_without_its_config() {
    let mut world = World { config: "hooks: {afterNode: 'false'}", ..World::with(&["a", "b"]) };
    world.consents.set(2);
    assert_eq!(world.upgrade().await, (Outcome::Stopped, "a".into()));
    world.config = "";
    assert!(world.run().await.failure.unwrap().message.contains("owes the hook afterNode"));
    world.config = "hooks: {afterNode: 'true'}";
    assert_eq!(world.upgrade().await, (Outcome::Done, "a b".into()));
}

#[tokio::test(start_paused = true)]
async fn a_run_waits_for_the_lease_and_names_its_holder_when_it_gives_up() {
    let world = World { rival: 0..20, ..World::with(&["a"]) };
    assert_eq!(world.run().await.outcome, Outcome::Done);
    assert_eq!(world.state.borrow().timeline, ["a@20", "rest@20"]);

    let ending = World { rival: 0..999, ..World::with(&["a"]) }.run().await;
    assert_eq!((ending.outcome, ending.changed_cluster), (Outcome::Blocked, false));
    assert!(ending.failure.unwrap().message.ends_with("them is working on this cluster"));
}

#[tokio::test(start_paused = true)]
async fn a_run_that_has_lost_the_lease_starts_no_further_step() {
    let world = World { rival: 30..999, ..World::with(&["long", "next"]) };
    assert_eq!(world.run().await.outcome, Outcome::Stopped);
    assert_eq!(world.state.borrow().done, ["long"]);
}
