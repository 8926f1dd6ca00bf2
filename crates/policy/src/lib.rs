//! An operator's own conditions on a rollout: gates, hooks and maintenance windows.
//!
//! This crate answers one question at a time. When to ask, and how long to wait, is the engine's.

mod about;
mod command;
mod endpoint;
mod gate;
mod hooks;
mod http;
mod object;
mod promql;
mod windows;
pub mod zone;

pub use about::About;
pub use command::{Command, Line};
pub use endpoint::{Address, Endpoint, Header, Secret};
pub use gate::{Gate, Probe};
pub use hooks::{Hook, Hooks, Moment};
pub use http::Http;
pub use object::{FieldPath, Object, ObjectQuery, Objects, Requirement};
pub use promql::{Expect, Promql};
pub use windows::{Hours, Window, Windows};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub gates: Vec<Gate>,
    pub hooks: Hooks,
    pub windows: Windows,
}

impl Policy {
    /// Whether anything is to be asked, or run, between one node and the next.
    pub fn paces_nodes(&self) -> bool {
        let has_hooks =
            [Moment::BeforeNode, Moment::AfterNode].into_iter().any(|it| self.hooks.has(it));
        has_hooks || !self.gates.is_empty() || !self.windows.is_empty()
    }

    /// One line for each gate, hook and window, with nothing that could hold a credential.
    pub fn describe(&self) -> Vec<String> {
        let gates = self.gates.iter().map(Gate::describe);
        let lines = gates.chain(self.hooks.describe()).chain(self.windows.describe());
        lines.map(|line| funicular_core::text::scrub(&line)).collect()
    }
}
