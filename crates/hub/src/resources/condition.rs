use funicular_core::text;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    /// `True` or `False`.
    pub status: String,
    pub reason: String,
    pub message: String,
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: &str) -> Self {
        Self {
            kind: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: text::shorten(message, 1000),
            last_transition_time: String::new(),
            observed_generation: None,
        }
    }

    /// It keeps the time of an `earlier` one that said the same.
    pub fn after(self, earlier: &[Self], generation: Option<i64>, now: Timestamp) -> Self {
        let same = earlier.iter().find(|it| it.kind == self.kind && it.status == self.status);
        let since = same.map_or_else(|| format!("{now:.0}"), |it| it.last_transition_time.clone());
        Self { last_transition_time: since, observed_generation: generation, ..self }
    }
}
