//! A rollout's status, which stays small however large its fleet is.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Order, Stored};

/// How far it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStatus {
    /// `Waiting`, `Screening`, `AwaitingApproval`, `Running`, `Paused`, `Halted`, `Partial`, `Done` or `Invalid`.
    pub phase: Phase,
    /// What it waits for, or why it has halted.
    pub reason: String,
    /// `Ready`: every member has arrived. `Progressing`: it goes on by itself. `Degraded`: it needs a person.
    pub conditions: Vec<Condition>,
    /// Of the `spec` that this describes.
    pub observed_generation: i64,
    /// Such as "upgrade to 4.16".
    pub task: String,
    /// The versions that the screening found.
    pub target: String,
    /// What to set `spec.approved` to. It changes when those versions do, or the repairs.
    pub plan: String,
    /// How many members it has.
    pub total: i64,
    /// How many are in each state.
    pub counts: BTreeMap<String, i64>,
    /// The same, in words.
    pub tally: String,
    /// Why members have failed or are left out: the 20 gravest and most common causes.
    pub causes: Vec<CauseCount>,
    /// Counts its screenings of the whole fleet.
    pub round: i64,
    /// When this round's first member was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began: Option<Stored<Timestamp>>,
    /// With `follow`, when it looks again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_round: Option<Stored<Timestamp>>,
    /// For the controller: what this round asks of each member.
    pub order: Order,
    /// For the controller: when this round was opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opened: Option<Stored<Timestamp>>,
    /// For the controller: when its screening ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screened: Option<Stored<Timestamp>>,
    /// For the controller: the versions that members may go to in this round.
    pub versions: Vec<String>,
    /// For the controller: the first round that had this target.
    pub first_round: i64,
    /// For the controller: the version that members which join must take.
    pub tried: String,
    /// For the controller: the members that may start, and have yet to.
    pub tickets: Vec<Ticket>,
    /// For the controller: whether failures forbid further starts, also while the phase is `Running`.
    pub halted: bool,
    /// For the controller: a checksum of its members' names.
    pub roll: String,
    /// For the controller: the number of the last ticket.
    pub last_ticket: i64,
    /// For the controller: the newest revision of any run that this status takes account of.
    pub seen: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Waiting,
    Screening,
    AwaitingApproval,
    Running,
    Paused,
    Halted,
    Partial,
    Done,
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CauseCount {
    /// The same for the same trouble on any cluster.
    pub key: String,
    /// Its finding's.
    pub id: String,
    /// As the first of its clusters has it.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
    /// How many clusters have it.
    pub count: i64,
    /// The first few of them.
    pub clusters: Vec<String>,
}

// It is never taken back, since its holder may be about to use it: only the run's status voids it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ticket {
    pub number: i64,
    pub kind: TicketKind,
    /// The uid of a MemberRun.
    pub run: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TicketKind {
    Start,
    Prove,
}

impl Phase {
    pub fn word(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Screening => "screening",
            Self::AwaitingApproval => "awaiting-approval",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Halted => "halted",
            Self::Partial => "partial",
            Self::Done => "done",
            Self::Invalid => "invalid",
        }
    }

    pub fn is_end(self) -> bool {
        matches!(self, Self::Partial | Self::Done)
    }
}
