//! Reading objects of any age: Go writes null for an empty list, and old releases lack fields.

use jiff::Timestamp;
use serde_json::Value;

use crate::{Version, text};

const LONGEST_PROSE: usize = 2000;

/// Empty for what is absent. YAML that was written again may have lost its quotes.
pub fn word(value: &Value) -> String {
    match value {
        Value::String(word) => word.clone(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        _ => String::new(),
    }
}

pub fn some_word(value: &Value) -> Option<String> {
    Some(word(value)).filter(|word| !word.is_empty())
}

/// What an operator wrote for people, fit to be shown and saved.
pub fn prose(value: &Value) -> String {
    let line = word(value).split_whitespace().collect::<Vec<_>>().join(" ");
    text::shorten(&text::scrub(&line), LONGEST_PROSE)
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn words(value: &Value) -> Vec<String> {
    items(value).iter().filter_map(some_word).collect()
}

pub fn count(value: &Value) -> usize {
    value.as_u64().and_then(|number| number.try_into().ok()).unwrap_or(0)
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// Without the architecture that a graph may add.
pub fn version(value: &Value) -> Option<Version> {
    value.as_str()?.split('+').next()?.parse().ok()
}

pub fn name(object: &Value) -> String {
    word(&object["metadata"]["name"])
}

pub fn revision(object: &Value) -> String {
    word(&object["metadata"]["resourceVersion"])
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][key]
}

pub fn label<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["labels"][key]
}

pub fn namespace(object: &Value) -> String {
    word(&object["metadata"]["namespace"])
}
