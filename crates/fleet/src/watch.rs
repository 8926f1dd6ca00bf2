//! What a rollout hears of one member's run, and its way to stop that.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Duration;

use funicular_core::{CutShort, Event, Failure, Finding, Happening};
use funicular_engine::{Stop, WINDOW};
use tokio::time::Instant;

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
pub(crate) enum Reason {
    /// It would otherwise keep its slot until its next window.
    Window,
    Deadline,
    Interruption,
}

impl Watch {
    pub(crate) fn new() -> Self {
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

    /// The first reason stands.
    pub(crate) fn set_aside(&self, reason: Reason) {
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

    pub(crate) fn age(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn silence(&self) -> Duration {
        self.progressed.get().elapsed()
    }

    pub(crate) fn activity(&self) -> String {
        self.activity.borrow().clone()
    }

    pub(crate) fn take_obstacles(&self) -> Vec<Finding> {
        self.obstacles.take()
    }
}
