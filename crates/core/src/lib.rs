//! The vocabulary that every other crate speaks: versions, findings, plans and events.
//!
//! Nothing here reads a file, a socket or a clock.

/// Implements serde's traits through `Display` and `FromStr`. So YAML's `1.30` is never a number.
#[macro_export]
macro_rules! stored_as_text {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

mod contents;
mod event;
mod failure;
pub mod fields;
mod finding;
mod goal;
mod image;
pub mod knowledge;
pub mod machine;
mod order;
mod plan;
mod pool;
mod rollout;
mod selector;
mod status;
pub mod text;
mod version;

pub use contents::{
    Component, Contents, HelmRelease, ImageRole, ObjectName, Placement, ReleaseImage, Resource,
};
pub use event::{Event, Happening, Outcome, SCHEMA};
pub use failure::{CutShort, Failure, Result};
pub use finding::{Cause, Check, Finding, Problem, Rule, Severity, Verdict};
pub use goal::{Goal, Purpose, Reboot, Release, Scope};
pub use image::{Image, Tag};
pub use knowledge::Knowledge;
pub use order::Order;
pub use plan::{Action, Plan, PlanRow, Stage, Step, StepId};
pub use pool::{Canaries, Pool, Share};
pub use rollout::{Pools, Rollout, TurnAway};
pub use selector::{Labels, Selector};
pub use status::{HostStatus, PoolStatus, Status};
pub use version::{Minor, Version, Wanted};
