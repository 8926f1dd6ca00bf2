//! What a rollout hears of one member's run, and its way to stop that.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Duration;

use funicular_core::{CutShort, Event, Failure, Finding, Happening};
use funicular_engine::{Stop, WINDOW};
use jiff::Timestamp;
use tokio::time::Instant;

use crate::{Record, State};

/// For a member whose deadline passed while no process was there to see it finish.
const CATCHING_UP: Duration = Duration::from_mins(5);

pub struct Watch {
    pub stop: Stop,
    began: Instant,
    progressed: Cell<Instant>,
    heard: RefCell<HashSet<String>>,
    activity: RefCell<String>,
    obstacles: RefCell<Vec<Finding>>,
    reason: Cell<Option<Reason>>,
}

/// Why the rollout stops a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It would otherwise keep its slot until its next window.
    Window,
    Deadline,
    Interruption,
}

impl Default for Watch {
    fn default() -> Self {
        Self {
            stop: Stop::default(),
            began: Instant::now(),
            progressed: Cell::new(Instant::now()),
            heard: RefCell::default(),
            activity: RefCell::new("looking".into()),
            obstacles: RefCell::default(),
            reason: Cell::new(None),
        }
    }
}

impl Watch {
    pub fn hear(&self, event: &Event) {
        match &event.what {
            Happening::Found { finding } if finding.stands_in_the_way() => {
                self.obstacles.borrow_mut().push(finding.clone())
            }
            Happening::Waiting { what, .. } if what == WINDOW => self.set_aside(Reason::Window),
            what => {
                let Some(activity) = what.activity() else { return };
                let subject = event.subject.as_deref().unwrap_or_default();
                if self.heard.borrow_mut().insert(format!("{subject} {activity}")) {
                    self.progressed.set(Instant::now());
                }
                self.activity.replace(activity);
            }
        }
    }

    /// For a wait that comes before its run.
    pub fn wait_for(&self, what: &str) {
        self.activity.replace(format!("waiting for {what}"));
    }

    /// The first reason stands.
    pub fn set_aside(&self, reason: Reason) {
        self.reason.set(self.reason.get().or(Some(reason)));
        let why = match reason {
            Reason::Window => "until its next maintenance window",
            Reason::Deadline => "as it is past its deadline and shows no progress",
            Reason::Interruption => "as asked",
        };
        let message = format!("the rollout has set this cluster aside, {why}");
        self.stop.because(Failure::cut_short(CutShort::SetAside, message));
    }

    pub(crate) fn reason(&self) -> Option<Reason> {
        self.reason.get()
    }

    /// Whether its member has just come to count as timed out.
    pub fn is_late(&self, record: &Record, timeout: Duration, now: Timestamp) -> bool {
        let age = record.began.map(|it| now.duration_since(it).unsigned_abs());
        record.state == State::Running
            && age > Some(timeout)
            && self.began.elapsed() > timeout.min(CATCHING_UP)
    }

    pub fn silence(&self) -> Duration {
        self.progressed.get().elapsed()
    }

    pub fn activity(&self) -> String {
        self.activity.borrow().clone()
    }

    pub(crate) fn take_obstacles(&self) -> Vec<Finding> {
        self.obstacles.take()
    }
}
