//! The one stream that feeds the journal, the terminal and `-o json`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Failure, Finding, PlanRow, Purpose, StepId, Version};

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
        /// The cluster's name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cluster: Option<String>,
        /// Its oldest API server.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<Version>,
        /// Its newest kubelet that was older than the target.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        kubelets_from: Option<Version>,
        #[serde(default, skip_serializing_if = "Purpose::is_upgrade")]
        purpose: Purpose,
        /// What was asked, where the target does not say it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        task: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        plan: Vec<PlanRow>,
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
    /// Before the step had changed anything, the maintenance window closed or another step failed.
    StepDeferred,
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
    /// It was given up, and its temporary changes were undone.
    Aborted,
}

impl Happening {
    /// What a step is busy with, if this says.
    pub fn activity(&self) -> Option<String> {
        match self {
            Self::StepStarted { title: activity } | Self::Doing { message: activity } => {
                Some(activity.clone())
            }
            Self::Waiting { what, reason } => Some(format!("waiting for {what}: {reason}")),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Journals hold these and programs read them, so no line here may ever change.
    #[test]
    fn every_event_of_schema_1_is_read_and_written_as_it_always_was() {
        let failure = json!({ "message": "m", "detail": ["d"], "remedy": null });
        let finding = json!({
            "id": "i", "severity": "blocker", "subject": "s", "message": "m", "remedy": "r",
            "detail": [], "waivable": true, "accepted": true,
        });
        for mut stored in [
            json!({ "event": "found", "finding": finding }),
            json!({ "event": "run-started", "target": "1.34.3", "resumed": false, "findings": [finding], "steps": ["a"] }),
            json!({ "event": "run-started", "target": "1.34.3", "resumed": true, "findings": [], "steps": [], "cluster": "c", "from": "1.33.4" }),
            json!({ "event": "run-started", "target": "1.34.0", "resumed": false, "findings": [], "steps": [], "kubelets_from": "1.33.4", "purpose": "rollback" }),
            json!({ "event": "run-started", "target": "1.34.0", "resumed": false, "findings": [], "steps": [], "purpose": "operators", "task": "install mesh" }),
            json!({ "event": "run-ended", "outcome": "aborted", "failure": null }),
            json!({ "event": "plan-grew", "steps": ["b"] }),
            json!({ "event": "stage-started", "stage": "nodes" }),
            json!({ "event": "step-started", "title": "t" }),
            json!({ "event": "doing", "message": "m" }),
            json!({ "event": "waiting", "what": "w", "reason": "r" }),
            json!({ "event": "temporary-change", "change": "cordon" }),
            json!({ "event": "temporary-change-undone", "change": "cordon" }),
            json!({ "event": "note", "message": "m" }),
            json!({ "event": "step-finished", "already_done": false }),
            json!({ "event": "step-deferred" }),
            json!({ "event": "step-failed", "failure": failure }),
            json!({ "event": "run-ended", "outcome": "stopped", "failure": failure }),
        ] {
            let envelope = json!({ "schema": 1, "at": "2026-01-02T03:04:05Z", "run": "r", "step": "a", "subject": null });
            stored.as_object_mut().unwrap().extend(envelope.as_object().unwrap().clone());
            let event: Event = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!(serde_json::to_value(event).unwrap(), stored);
        }
    }
}
