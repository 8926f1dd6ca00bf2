//! A release's add-ons, in run levels, and the record of the release in the cluster.
//!
//! `observe` and `act` talk to a [`Store`]. Everything else is pure.

mod act;
mod action;
mod check;
mod health;
mod live;
#[cfg(any(test, feature = "model"))]
pub mod model;
mod observe;
mod plan;
mod record;
mod snapshot;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod verify;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use funicular_core::{Failure, Goal, Result};
use funicular_engine::Actor;
use funicular_release::Payload;

pub use action::Action;
pub use check::{check, rules};
pub use live::Live;
pub use plan::{Stages, disruption, stages};
pub use snapshot::Snapshot;
pub use status::{ComponentStatus, Status};
pub use store::Store;
pub use verify::verify;

pub struct Addons<S> {
    store: S,
    payload: Option<Rc<Payload>>,
    /// The components that this process has applied. A controller that keeps changing one of their
    /// fields must not keep the run going for ever.
    applied: RefCell<BTreeSet<String>>,
    /// Once the run has begun, nothing is rehearsed any more.
    has_begun: Cell<bool>,
}

impl<S: Store> Addons<S> {
    pub fn new(store: S, payload: Option<Rc<Payload>>) -> Self {
        Self { store, payload, applied: RefCell::default(), has_begun: Cell::default() }
    }

    pub fn begin(&self) {
        self.has_begun.set(true);
    }

    pub fn actor<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        goal: &'a Goal,
    ) -> impl Actor<Action = Action> {
        act::Acting { addons: self, snapshot, goal }
    }

    fn payload(&self) -> Result<&Payload> {
        self.payload.as_deref().ok_or_else(|| Failure::new("the release's files are not at hand"))
    }
}
