//! What a kind of cluster supplies in order to be upgraded.

use funicular_core::{Action, Finding, Goal, Plan, Result, Version};

use crate::{Context, Seen};

/// Which cluster a snapshot is of.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Stays the same for the cluster's life, however it is reached.
    pub id: String,
    /// For people.
    pub name: String,
    pub version: Option<Version>,
}

/// The way through: observe, check, plan, verify, then act. The middle three are pure.
pub trait Platform {
    type Snapshot;
    type Action: Action;

    /// Waits for work that an earlier run left going, and returns whether there was any.
    async fn settle(&self, cx: &Context) -> Result<bool>;
    /// The only source of facts. Given a goal, it also stages and renders for it.
    async fn observe(&self, goal: Option<&Goal>, cx: &Context) -> Result<Self::Snapshot>;

    fn identity(snapshot: &Self::Snapshot) -> Identity;
    fn check(snapshot: &Self::Snapshot, goal: Option<&Goal>) -> Vec<Finding>;
    /// Called only when nothing that `check` found stands in the way.
    fn plan(snapshot: &Self::Snapshot, goal: &Goal) -> Plan<Self::Action>;
    /// Lists the safety rules that some order allowed by `plan` would break.
    fn verify(snapshot: &Self::Snapshot, goal: &Goal, plan: &Plan<Self::Action>) -> Vec<String>;

    /// Shuts out older runs. Called once, before the first step, with a word that no other process uses.
    async fn claim(&self, snapshot: &Self::Snapshot, holder: &str) -> Result<()>;
    /// Whatever carries out the steps that were planned from `snapshot`.
    fn actor<'a>(
        &'a self,
        snapshot: &'a Self::Snapshot,
        goal: &'a Goal,
    ) -> impl Actor<Action = Self::Action>;
}

/// Answers four questions for each kind of step. Each may be asked again after a transient
/// failure, so `perform` must be safe to repeat.
pub trait Actor {
    type Action;

    /// Whether the running system already shows the step's result.
    async fn is_done(&self, action: &Self::Action) -> Result<bool>;
    /// Whether it is safe to start now. The engine asks until it is, or patience runs out.
    async fn may_start(&self, action: &Self::Action) -> Result<Seen<()>>;
    async fn perform(&self, action: &Self::Action, cx: &Context) -> Result<()>;
    /// Takes back the temporary changes of a step that failed or was stopped.
    async fn undo(&self, action: &Self::Action, cx: &Context) -> Result<()>;

    /// One round of upkeep, repeated beside the steps for as long as a stage runs.
    async fn attend(&self, cx: &Context) -> Result<()>;
}
