//! The conditions in an object's status.

use std::collections::BTreeMap;

use funicular_core::text;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use funicular_core::fields::{items, prose, time, word};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Condition {
    /// `None` for Unknown.
    pub status: Option<bool>,
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
}

/// By type.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Conditions(BTreeMap<String, Condition>);

impl Conditions {
    pub fn within(status: &Value) -> Self {
        let read = |it: &Value| {
            let condition = Condition {
                status: word(&it["status"]).to_lowercase().parse().ok(),
                reason: prose(&it["reason"]),
                message: prose(&it["message"]),
                since: time(&it["lastTransitionTime"]),
            };
            (word(&it["type"]), condition)
        };
        Self(items(&status["conditions"]).iter().map(read).collect())
    }

    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.get(kind)
    }

    /// The condition, if it has that status.
    pub fn at(&self, kind: &str, status: bool) -> Option<&Condition> {
        self.get(kind).filter(|condition| condition.status == Some(status))
    }

    pub fn all(&self) -> impl Iterator<Item = &Condition> {
        self.0.values()
    }
}

impl Condition {
    pub fn why(&self) -> String {
        let said = [&self.message, &self.reason].into_iter().find(|said| !said.is_empty());
        said.map_or_else(|| "it gives no reason".into(), |said| text::shorten(said, 500))
    }

    /// How long it has had its status.
    pub fn age(&self, now: Timestamp) -> Option<String> {
        Some(text::duration(now.duration_since(self.since?).try_into().ok()?))
    }
}
