//! One change for many clusters: who goes when, when to halt, and what the failures have in common.
//!
//! Nothing here touches a cluster. Each member gets the ordinary run, through [`Clusters`].

mod attend;
mod board;
mod cause;
mod gist;
mod member;
mod news;
mod overview;
mod policy;
mod record;
mod rollout;
mod roster;
pub mod rules;
mod screen;
mod store;
#[cfg(test)]
mod tests;
mod watch;
mod waves;
mod webhooks;

use std::collections::BTreeMap;
use std::rc::Rc;

use funicular_core::{Failure, Finding, PlanRow, Result, Version};

pub use attend::{Attendant, End};
pub use board::{Board, Turn};
pub use cause::{Cause, Group};
pub use gist::gist;
pub use member::{Access, Maintenance, Member, Selection};
pub use news::{News, Notice};
pub use overview::Overview;
pub use policy::{Amount, Policy, Wave, name};
pub use record::{Record, State};
pub use rollout::{Audience, Rollout};
pub use roster::{Mode, Roster};
pub use screen::screen;
pub use store::{Heading, Invocation, Phase, Store};
pub use watch::{Reason, Watch};
pub use waves::wave_name;
pub use webhooks::Webhooks;

/// The members, each by its place in the fleet.
pub trait Clusters {
    /// What `check` says of the change. A `target` was chosen by an earlier screening, and stands.
    async fn screen(&self, member: usize, target: Option<Version>) -> Result<Screening>;
    /// The single-cluster run, which checks again first. `is_resumed`: an earlier process began it.
    async fn run(
        &self,
        member: usize,
        record: &Record,
        is_resumed: bool,
        watch: &Rc<Watch>,
    ) -> Attempt;
    /// What `check` says with no change in mind.
    async fn examine(&self, member: usize) -> Result<Health>;
}

#[derive(Default)]
pub struct Screening {
    /// As the journal knows it. Files may not say.
    pub cluster_id: Option<String>,
    pub version: Option<Version>,
    pub target: Option<Version>,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// Its plan is empty.
    pub is_current: bool,
    pub disruption: Vec<String>,
    pub plan: Vec<PlanRow>,
    /// The version that each operator is to go to.
    pub operators: BTreeMap<String, String>,
    pub repairs: Vec<String>,
}

#[derive(Default)]
pub struct Attempt {
    pub failure: Option<Failure>,
    /// It failed before it had seen the cluster.
    pub is_unread: bool,
    /// This attempt or an earlier one has changed the cluster.
    pub is_part_way: bool,
}

#[derive(Default)]
pub struct Health {
    /// What would stop an upgrade, the gravest first.
    pub ailments: Vec<Finding>,
    /// The cluster goes on upgrading by itself.
    pub is_in_motion: bool,
}
