//! The differences between two schemas that can make a resource invalid, or change what it means.

use std::collections::BTreeSet;
use std::fmt;

use funicular_core::fields::{items, word};
use serde_json::Value;

/// These say nothing of what is valid.
const HARMLESS: [&str; 4] = ["description", "title", "example", "externalDocs"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// The version, then the path of the field.
    pub place: String,
    pub what: String,
    /// False for one whose effect is not known.
    pub is_unsafe: bool,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.what)
    }
}

pub fn compare(place: &str, old: &Value, new: &Value, found: &mut Vec<Difference>) {
    if old == new {
        return;
    }
    let keys: BTreeSet<_> =
        [old, new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
    for key in keys.into_iter().filter(|&key| old[key] != new[key] && !HARMLESS.contains(&&**key)) {
        match &**key {
            "properties" => {
                for (name, field) in old[key].as_object().into_iter().flatten() {
                    let place = format!("{place}.{name}");
                    match new[key].get(name) {
                        Some(kept) => compare(&place, field, kept, found),
                        None if new["x-kubernetes-preserve-unknown-fields"] == true => {}
                        None => found.push(Difference {
                            place,
                            what: "is removed".into(),
                            is_unsafe: true,
                        }),
                    }
                }
            }
            "items" | "additionalProperties" if old[key].is_object() && new[key].is_object() => {
                compare(&format!("{place}[*]"), &old[key], &new[key], found)
            }
            _ => {
                let judged = judge(key, &old[key], &new[key]);
                found.extend(judged.map(|(what, is_unsafe)| Difference {
                    place: place.to_owned(),
                    what,
                    is_unsafe,
                }));
            }
        }
    }
}

/// `None` for a change that only admits more.
fn judge(key: &str, old: &Value, new: &Value) -> Option<(String, bool)> {
    let missing_from = |these: &Value, those: &Value| {
        let missing: Vec<_> =
            items(these).iter().filter(|it| !items(those).contains(it)).map(word).collect();
        (!missing.is_empty()).then(|| funicular_core::text::list(missing))
    };
    let what = match key {
        "type" => format!("changes its type from {old} to {new}"),
        "default" => "changes its default".into(),
        "required" => format!("now requires {}", missing_from(new, old)?),
        "nullable" | "x-kubernetes-preserve-unknown-fields" if *old == true => {
            format!("is no longer {key}")
        }
        "nullable" | "x-kubernetes-preserve-unknown-fields" => return None,
        _ if new.is_null() => return None,
        "enum" if old.is_null() => "now admits only some values".into(),
        "enum" => format!("no longer admits {}", missing_from(old, new)?),
        _ if key.starts_with("max")
            && old.as_f64().is_some_and(|old| new.as_f64() >= Some(old)) =>
        {
            return None;
        }
        _ if key.starts_with("min")
            && old.as_f64().is_some_and(|old| new.as_f64() <= Some(old)) =>
        {
            return None;
        }
        _ if key.starts_with("max") || key.starts_with("min") => format!("gets the {key} {new}"),
        "pattern" => "gets another pattern".into(),
        "oneOf" | "anyOf"
            if !old.is_null() && items(old).iter().all(|it| items(new).contains(it)) =>
        {
            // What meets an old alternative may meet a new one too, and `oneOf` allows just one.
            return (key == "oneOf").then(|| ("gets more alternatives in its oneOf".into(), false));
        }
        "oneOf" | "anyOf" | "allOf" | "not" => format!("gets another {key}"),
        _ => return Some((format!("gets another {key}, whose effect is not known"), false)),
    };
    Some((what, true))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn differences(old: Value, new: Value) -> Vec<String> {
        let (within, mut found) =
            (|field| json!({ "properties": { "list": { "items": field } } }), Vec::new());
        compare("v1", &within(old), &within(new), &mut found);
        found.iter().filter(|it| it.is_unsafe).map(Difference::to_string).collect()
    }

    #[test]
    fn narrowing_is_unsafe_and_widening_is_not() {
        for (wide, narrow) in [
            (json!({ "properties": { "a": {} } }), json!({ "properties": {} })),
            (json!({ "required": ["a"] }), json!({ "required": ["a", "b"] })),
            (json!({}), json!({ "enum": ["a"] })),
            (json!({ "enum": ["a", "b"] }), json!({ "enum": ["b"] })),
            (json!({}), json!({ "maximum": 10 })),
            (json!({ "maxLength": 9 }), json!({ "maxLength": 8 })),
            (json!({ "minItems": 1 }), json!({ "minItems": 2 })),
            (json!({ "nullable": true }), json!({})),
            (json!({ "description": "any" }), json!({ "pattern": "^a" })),
        ] {
            let found = differences(wide.clone(), narrow.clone());
            assert!(
                matches!(&found[..], [only] if only.starts_with("v1.list[*]")),
                "{narrow}: {found:?}"
            );
            assert_eq!(differences(narrow, wide), [""; 0]);
        }
    }
}
