//! The vocabulary that every other crate speaks: versions, findings, plans and events.
//!
//! Nothing here reads a file, a socket or a clock.

mod event;
mod failure;
mod finding;
mod goal;
mod image;
mod order;
mod plan;
mod pool;
mod rollout;
mod status;
pub mod text;
mod version;

pub use event::{Event, Happening, Outcome, SCHEMA};
pub use failure::{Failure, Result};
pub use finding::{Check, Finding, Problem, Rule, Severity, Verdict};
pub use goal::{Goal, Release, Scope};
pub use image::{Image, Tag};
pub use order::Order;
pub use plan::{Action, Plan, Stage, Step, StepId};
pub use pool::{Canaries, Pool, Share};
pub use rollout::{Pools, Rollout, TurnAway};
pub use status::{HostStatus, PoolStatus, Status};
pub use version::{Minor, Version, Wanted};
