//! Whether a live resource is valid under a schema, as the API server would judge it.
//!
//! Rules in CEL (`x-kubernetes-validations`) are not evaluated.

use std::fmt;

use funicular_core::fields::{name, namespace};
use funicular_core::text;
use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::{Value, json};

/// The API server looks after these itself.
const ENVELOPE: [&str; 3] = ["apiVersion", "kind", "metadata"];

pub struct Schema {
    source: Value,
    validator: Validator,
}

/// It never quotes a value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Misfit {
    /// The field is unknown to the schema, so its value would be dropped.
    pub is_loss: bool,
    pub object: String,
    pub field: String,
    pub why: String,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.object, self.field, self.why)
    }
}

impl Schema {
    pub fn new(source: &Value) -> Result<Self, String> {
        let options =
            jsonschema::options().with_draft(Draft::Draft4).should_validate_formats(false);
        let validator = options
            .with_pattern_options(PatternOptions::regex())
            .build(&as_json_schema(source.clone()));
        Ok(Self {
            source: source.clone(),
            validator: validator.map_err(|error| text::shorten(&error.to_string(), 200))?,
        })
    }

    pub fn misfits(&self, mut resource: Value) -> Vec<Misfit> {
        let object =
            [namespace(&resource), name(&resource)].join("/").trim_start_matches('/').to_owned();
        let mut lost = Vec::new();
        settle(&self.source, &mut resource, "", &mut lost);
        let misfit = |is_loss, field: &str, why| Misfit {
            is_loss,
            object: object.clone(),
            field: field.to_owned(),
            why,
        };
        let invalid = self.validator.iter_errors(&resource).map(|error| {
            let field = error.instance_path().as_str().replace('/', ".");
            misfit(
                false,
                if field.is_empty() { "." } else { &field },
                text::shorten(&error.masked_with("it").to_string(), 200),
            )
        });
        invalid
            .chain(lost.iter().map(|field| misfit(true, field, "it would be dropped".into())))
            .collect()
    }
}

/// Drops unknown fields and fills in defaults, as the API server does before it validates.
fn settle(schema: &Value, value: &mut Value, path: &str, lost: &mut Vec<String>) {
    match value {
        Value::Array(items) if schema["items"].is_object() => {
            for (index, item) in items.iter_mut().enumerate() {
                settle(&schema["items"], item, &format!("{path}.{index}"), lost);
            }
        }
        Value::Object(fields) => {
            let has_envelope = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
            let keeps_unknown = schema["x-kubernetes-preserve-unknown-fields"] == true
                || schema["additionalProperties"] == true;
            fields.retain(|key, field| {
                let known = schema["properties"]
                    .get(key)
                    .or(schema.get("additionalProperties").filter(|it| it.is_object()));
                match known {
                    _ if has_envelope && ENVELOPE.contains(&&**key) => {}
                    Some(own) if field.is_null() => return own["nullable"] == true,
                    Some(own) => settle(own, field, &format!("{path}.{key}"), lost),
                    None if keeps_unknown => {}
                    None => {
                        // The operator writes its status anew.
                        lost.extend(
                            Some(format!("{path}.{key}")).filter(|it| !it.starts_with(".status")),
                        );
                        return false;
                    }
                }
                true
            });
            for (key, own) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = own.get("default").filter(|_| !fields.contains_key(key)) {
                    settle(own, fields.entry(key).or_insert(default.clone()), key, &mut Vec::new());
                }
            }
        }
        _ => {}
    }
}

fn as_json_schema(mut schema: Value) -> Value {
    let Some(fields) = schema.as_object_mut() else { return schema };
    fields.retain(|key, value| key != "$ref" && *value != json!([]));
    if fields.get("nullable") == Some(&true.into()) {
        fields.entry("type").and_modify(|it| *it = json!([it, "null"]));
    }
    for (key, inner) in fields {
        let parts: Vec<&mut Value> = match (&**key, inner) {
            ("properties", Value::Object(named)) => named.values_mut().collect(),
            ("allOf" | "anyOf" | "oneOf", Value::Array(listed)) => listed.iter_mut().collect(),
            ("items" | "additionalProperties" | "not", single) => vec![single],
            _ => Vec::new(),
        };
        for part in parts {
            *part = as_json_schema(part.take());
        }
    }
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_is_named_and_no_value_is_quoted() {
        let fields = json!({
            "size": { "type": "integer", "maximum": 10 },
            "key": { "type": "string", "pattern": "^[a-f]+$" },
            "mode": { "type": "string", "default": "fast" },
            "note": { "type": "string", "nullable": true },
            "free": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
            "ports": { "type": "array", "items": { "x-kubernetes-int-or-string": true } },
        });
        let spec = json!({ "type": "object", "required": ["mode", "size"], "properties": fields });
        let schema =
            Schema::new(&json!({ "type": "object", "properties": { "spec": spec } })).unwrap();
        let misfits = |spec| {
            let resource = json!({ "kind": "Jig", "metadata": { "namespace": "shop", "name": "a" }, "spec": spec, "status": {} });
            schema.misfits(resource).iter().map(Misfit::to_string).collect::<Vec<_>>()
        };
        assert_eq!(
            misfits(json!({ "size": 3, "note": null, "free": { "a": 1 }, "ports": [1, "b"] })),
            [""; 0]
        );
        let found = misfits(json!({ "size": 50, "key": "hunter2", "old": "hunter2" }));
        let fields: Vec<_> = found.iter().filter_map(|it| it.split(':').next()).collect();
        assert_eq!(fields, ["shop/a .spec.key", "shop/a .spec.size", "shop/a .spec.old"]);
        assert!(!found.concat().contains("hunter2") && !found.concat().contains("50"), "{found:?}");
    }
}
