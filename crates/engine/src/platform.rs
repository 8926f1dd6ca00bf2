//! What a kind of cluster supplies in order to be upgraded.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use funicular_core::{Action, Finding, Goal, Plan, Result, Version};
use funicular_policy::{About, Moment, Objects};

use crate::{Context, Patience, Seen};

/// Which cluster a snapshot is of.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// Stays the same for the cluster's life, however it is reached.
    pub id: String,
    /// For people.
    pub name: String,
    pub version: Option<Version>,
    pub kubelets: BTreeSet<Version>,
}

/// Who works on a cluster.
#[derive(Clone, Debug)]
pub struct Holder {
    /// For people, as `user@machine`.
    pub name: String,
    /// See [`crate::Journal::client`].
    pub client: String,
}

/// What a step is to the owner's gates and hooks.
#[derive(Clone, Debug, Default)]
pub struct Occasion {
    pub about: About,
    /// The hooks to run before it. Their counterparts run after it, in reverse.
    pub hooks: Vec<Moment>,
    /// How long the gates must go on passing after it.
    pub soak: Duration,
    pub part: Part,
}

/// Work of several steps meets the gates only at its ends, since they must not halt it half-way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Part {
    #[default]
    Whole,
    First,
    Last,
}

/// The way through: observe, check, plan, verify, then act. The middle three are pure.
pub trait Platform {
    type Snapshot;
    type Action: Action;

    /// How long its waits last, unless the owner says otherwise.
    fn patience() -> Patience {
        Patience::default()
    }

    /// Waits for work that an earlier run left going, and returns whether there was any.
    async fn settle(&self, cx: &Context) -> Result<bool>;
    /// The only source of facts. Given a goal, it also stages and renders for it.
    async fn observe(&self, goal: Option<&Goal>, cx: &Context) -> Result<Self::Snapshot>;

    fn identity(snapshot: &Self::Snapshot) -> Identity;
    /// What hooks are told of a step's subject, or of the whole run.
    fn about(snapshot: &Self::Snapshot, goal: &Goal, subject: Option<&str>) -> About;
    fn check(snapshot: &Self::Snapshot, goal: Option<&Goal>) -> Vec<Finding>;
    /// Called only when nothing that `check` found stands in the way.
    fn plan(snapshot: &Self::Snapshot, goal: &Goal) -> Plan<Self::Action>;
    /// Lists the safety rules that some order allowed by `plan` would break.
    fn verify(snapshot: &Self::Snapshot, goal: &Goal, plan: &Plan<Self::Action>) -> Vec<String>;
    /// What is left for the owner to do, once the goal is reached.
    fn afterword(_snapshot: &Self::Snapshot, _goal: &Goal) -> Option<String> {
        None
    }

    /// Takes or renews the cluster's lease, unless another client has it. Then returns who.
    async fn lease(&self, _holder: &Holder) -> Result<Option<String>> {
        Ok(None)
    }
    async fn release(&self, _holder: &Holder) -> Result<()> {
        Ok(())
    }
    /// Shuts out older runs. Called once, before the first step, with a word that no other process uses.
    async fn claim(&self, snapshot: &Self::Snapshot, holder: &str) -> Result<()>;
    /// Whatever carries out the steps that were planned from `snapshot`.
    fn actor<'a>(
        &'a self,
        snapshot: &'a Self::Snapshot,
        goal: &'a Goal,
    ) -> impl Actor<Action = Self::Action>;
    /// Takes back the temporary changes that outlast a step, and forgets whatever goes stale with
    /// time. Called when a run ends, or pauses for its next maintenance window.
    async fn rest(&self, cx: &Context) -> Result<()>;
}

/// Giving a run up, which must work on a cluster that is partly down.
pub trait Abortable: Platform {
    /// Like `observe`, but a host that cannot be reached is recorded instead of being an error.
    async fn glance(&self) -> Result<Self::Snapshot>;
    /// Shuts out older runs, and undoes every temporary change that bears our name, whichever run
    /// made it. `holder` is as for `claim`.
    async fn take_back(
        &self,
        snapshot: &Self::Snapshot,
        holder: &str,
        cx: &Context,
    ) -> Result<TakenBack>;
}

#[derive(Debug, Default)]
pub struct TakenBack {
    /// Each change, with its subject.
    pub undone: Vec<(String, String)>,
    /// The hosts that are out of reach or unhealthy, and why. Nothing may put them back in use.
    pub unfit: BTreeMap<String, String>,
    /// Each change that stays for that reason, with its subject.
    pub left: BTreeSet<(String, String)>,
    /// The kinds of change that could not be looked for. Those that the journal has open are left.
    pub unsought: Vec<&'static str>,
}

/// Answers the engine's questions for each kind of step. Each may be asked again after a transient
/// failure, so `perform` must be safe to repeat.
pub trait Actor {
    type Action;

    /// Whether the step is a good choice beside those `running`. It must be, when none is.
    fn admits(&self, _action: &Self::Action, _running: &[&Self::Action]) -> bool {
        true
    }
    /// `None` for a step that gates and hooks have nothing to do with.
    fn occasion(&self, _action: &Self::Action) -> Option<Occasion> {
        None
    }
    /// Whether the gates that an earlier run owes for `subject` come before the plan. They do not
    /// if the plan is to finish or mend that work.
    fn gates_come_first(&self, _subject: &str) -> bool {
        true
    }
    /// Where gates look for objects.
    fn objects(&self) -> &impl Objects;

    /// Whether the running system already shows the step's result.
    async fn is_done(&self, _action: &Self::Action) -> Result<bool> {
        Ok(false)
    }
    /// Whether it is safe to start now. The engine asks until it is, or patience runs out.
    async fn may_start(&self, action: &Self::Action) -> Result<Seen<()>>;
    async fn perform(&self, action: &Self::Action, cx: &Context) -> Result<()>;
    /// Waits, after the step's hooks, until what it took out of service is in use again.
    async fn confirm(&self, _action: &Self::Action, _cx: &Context) -> Result<()> {
        Ok(())
    }
    /// The same, for a temporary `change` that an earlier run left open.
    async fn confirm_earlier(&self, _subject: &str, _change: &str, _cx: &Context) -> Result<()> {
        Ok(())
    }
    /// Takes back the temporary changes of a step that failed, was stopped or was deferred.
    async fn undo(&self, action: &Self::Action, cx: &Context) -> Result<()>;

    /// One round of upkeep, repeated beside the steps for as long as a stage runs.
    async fn attend(&self, _cx: &Context) -> Result<()> {
        Ok(())
    }
}
