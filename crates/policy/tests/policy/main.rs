//! Gates and hooks against real commands and loopback servers, and windows against a clock.
#![cfg(test)]

mod commands;
mod objects;
mod server;
mod web;
mod windows;

use funicular_core::{Failure, Result};
use funicular_policy::{About, Gate, ObjectQuery, Objects, Probe};
use serde_json::Value;

/// Gives the same answer to every query.
struct Cluster(Result<Vec<Value>>);

impl Objects for Cluster {
    async fn find(&self, _: &ObjectQuery) -> Result<Vec<Value>> {
        self.0.clone()
    }
}

async fn ask(gate: &Gate) -> Option<String> {
    let cluster = Cluster(Err(Failure::new("no cluster")));
    gate.objection(&About::default(), &cluster).await
}

async fn objection(probe: Probe) -> Option<String> {
    ask(&Gate::new("test", probe)).await
}

#[track_caller]
fn assert_says(objection: Option<String>, words: &str) {
    let objection = objection.expect("an objection");
    assert!(objection.contains(words), "{objection}");
    assert!(!objection.contains("hunter2"), "{objection}");
}
