//! What is known of one member of a rollout.

use std::collections::BTreeMap;

use funicular_core::{Finding, Labels, PlanRow, Severity, Verdict, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Cause, End, Member, rules};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub labels: Labels,
    pub state: State,
    pub cluster_id: Option<String>,
    /// When it was screened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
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
    /// The versions that its operators were to go to when it was screened.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub operators: BTreeMap<String, String>,
    /// The repairs that were to come first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<String>,
    /// As it was then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plan: Vec<PlanRow>,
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
    pub const ALL: [Self; 10] = [
        Self::Done,
        Self::Running,
        Self::Ready,
        Self::Current,
        Self::Failed,
        Self::TimedOut,
        Self::Blocked,
        Self::Unknown,
        Self::Unreachable,
        Self::Duplicate,
    ];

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

    pub fn start(&mut self, now: Timestamp) {
        (self.state, self.began, self.ended) = (State::Running, Some(now), None);
        (self.retry, self.proven) = (false, false);
    }

    /// It passed its screening, and not the check just before its start.
    pub fn was_turned_back(&self) -> bool {
        self.state.is_left_out() && self.ended.is_some()
    }

    pub fn seconds(&self) -> Option<u64> {
        self.ended?.duration_since(self.began?).as_secs().try_into().ok()
    }

    pub fn note(&mut self, end: End, now: Timestamp) {
        match end {
            End::Done => {
                (self.state, self.ended, self.causes) = (State::Done, Some(now), Vec::new())
            }
            End::Proof(ailments) if ailments.is_empty() => self.proven = true,
            // A retry of what failed its proof has changed nothing, and has mended nothing either.
            End::LeftOut(findings) if !self.has_failed() => {
                self.judge(findings);
                (self.began, self.ended) = (None, Some(now));
            }
            End::Failed(findings) | End::Proof(findings) | End::LeftOut(findings) => {
                self.causes = Cause::roots(&self.name, findings);
                (self.state, self.ended) = (State::Failed, self.ended.or(Some(now)));
            }
            End::StillUpgrading(activity) => {
                self.causes = vec![Cause::new(&self.name, rules::timed_out(&activity))];
                self.state = State::TimedOut;
            }
            End::Interrupted { is_part_way } if is_part_way || self.has_failed() => {}
            End::Parked { .. } if self.has_failed() => {
                (self.state, self.retry) = (State::Failed, true)
            }
            End::Parked { is_part_way } | End::Interrupted { is_part_way } => {
                (self.state, self.causes) = (State::Ready, Vec::new());
                self.began = self.began.filter(|_| is_part_way);
            }
        }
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
