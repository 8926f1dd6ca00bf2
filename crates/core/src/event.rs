//! The one stream that feeds the journal, the terminal and `-o json`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Failure, Finding, StepId, Version};

/// The version of every JSON document and event. Keys may be added within one version.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub schema: u32,
    pub at: Timestamp,
    /// Unset until the operator has agreed to a plan.
    pub run: Option<String>,
    /// The step that this is about, if any.
    pub step: Option<StepId>,
    pub subject: Option<String>,
    #[serde(flatten)]
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Happening {
    Found {
        finding: Finding,
    },
    /// The operator agreed to these steps.
    RunStarted {
        target: Version,
        resumed: bool,
        findings: Vec<Finding>,
        steps: Vec<StepId>,
    },
    /// A later observation added steps, and the operator agreed to them.
    PlanGrew {
        steps: Vec<StepId>,
    },
    StageStarted {
        stage: String,
    },
    StepStarted {
        title: String,
    },
    Doing {
        message: String,
    },
    Waiting {
        what: String,
        reason: String,
    },
    /// Recorded before the change is made.
    TemporaryChange {
        change: String,
    },
    TemporaryChangeUndone {
        change: String,
    },
    /// Something lasting that the operator should know, such as where a backup is.
    Note {
        message: String,
    },
    StepFinished {
        already_done: bool,
    },
    StepFailed {
        failure: Failure,
    },
    RunEnded {
        outcome: Outcome,
        failure: Option<Failure>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Done,
    /// The same command resumes it.
    Stopped,
    /// The cluster or an input could not be read. Nothing was changed.
    Unreadable,
    /// Nothing was changed.
    Blocked,
    /// Required evidence is missing. Nothing was changed.
    Unknown,
}
