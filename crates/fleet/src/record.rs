//! What is known of one member of a rollout.

use funicular_core::{Finding, Labels, Severity, Verdict, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Cause, Member, rules};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub labels: Labels,
    pub state: State,
    pub cluster_id: Option<String>,
    /// When it was screened.
    pub version: Option<Version>,
    pub target: Option<Version>,
    /// The canaries are wave 0.
    pub wave: Option<usize>,
    /// Of its last attempt. Unset if it has never been changed, and is not running.
    pub began: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// It was healthy after its wave's soak.
    pub proven: bool,
    /// It has failed, and is to be tried again.
    pub retry: bool,
    pub causes: Vec<Cause>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Done,
    Running,
    /// It waits for its turn.
    #[default]
    Ready,
    /// It had nothing to do.
    Current,
    /// It has been changed, and has not arrived.
    Failed,
    /// It is past its deadline, and still upgrading.
    TimedOut,
    Blocked,
    Unknown,
    Unreachable,
    Duplicate,
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Running => "running",
            Self::Ready => "ready",
            Self::Current => "current",
            Self::Failed => "failed",
            Self::TimedOut => "timed-out",
            Self::Blocked => "blocked",
            Self::Unknown => "unknown",
            Self::Unreachable => "unreachable",
            Self::Duplicate => "duplicate",
        }
    }

    pub fn is_in_flight(self) -> bool {
        matches!(self, Self::Running | Self::TimedOut)
    }

    /// It was not started, for a reason.
    pub fn is_left_out(self) -> bool {
        matches!(self, Self::Blocked | Self::Unknown | Self::Unreachable)
    }

    pub fn needs_nothing(self) -> bool {
        matches!(self, Self::Done | Self::Current | Self::Duplicate)
    }
}

impl Record {
    pub fn new(member: &Member) -> Self {
        Self { name: member.name.clone(), labels: member.labels.clone(), ..Self::default() }
    }

    pub fn obstacles(&self) -> impl Iterator<Item = &Cause> {
        self.causes.iter().filter(|it| it.stands_in_the_way())
    }

    pub fn verdict(&self) -> Verdict {
        match self.obstacles().map(|it| it.severity).min() {
            Some(Severity::Blocker) => Verdict::Blocked,
            Some(_) => Verdict::Unknown,
            None => Verdict::Ready,
        }
    }

    /// One that is being tried again counts until it is done.
    pub fn has_failed(&self) -> bool {
        match self.state {
            State::Failed | State::TimedOut => true,
            State::Running => self.obstacles().next().is_some(),
            _ => false,
        }
    }

    pub fn seconds(&self) -> Option<u64> {
        self.ended?.duration_since(self.began?).as_secs().try_into().ok()
    }

    /// Takes the state of a member that has not been changed from its findings.
    pub(crate) fn judge(&mut self, findings: Vec<Finding>) {
        self.causes = Cause::roots(&self.name, findings);
        self.state = match self.verdict() {
            Verdict::Ready => State::Ready,
            Verdict::Blocked => State::Blocked,
            Verdict::Unknown if self.causes.iter().any(|it| it.id == rules::UNREACHABLE.id) => {
                State::Unreachable
            }
            Verdict::Unknown => State::Unknown,
        };
    }

    /// Warnings are for the plan. A rollout's record says only why a member did not arrive.
    pub fn forget_warnings(&mut self) {
        self.causes.retain(|it| it.stands_in_the_way() || it.id == rules::DUPLICATE.id);
    }
}
