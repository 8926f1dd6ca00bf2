use std::fs;

use serde_json::Value;

use crate::parse;

const MANUAL: &str = include_str!("../../../../docs/config.md");
const SCHEMA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../funicular.schema.json");

pub fn examples() -> Vec<&'static str> {
    MANUAL.split("```yaml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect()
}

#[test]
fn the_committed_schema_is_current() {
    let schema = funicular_config::schema();
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(SCHEMA, format!("{schema:#}\n")).unwrap();
    }
    let committed: Value = serde_json::from_slice(&fs::read(SCHEMA).unwrap()).unwrap();
    assert!(committed == schema, "run this test with UPDATE_GENERATED=1");
}

#[test]
fn every_section_is_closed_and_every_key_is_described() {
    let schema = funicular_config::schema();
    assert_eq!(schema["$schema"], "https://json-schema.org/draft/2020-12/schema");
    for section in schema["$defs"].as_object().unwrap().values().chain([&schema]) {
        for (key, value) in section["properties"].as_object().into_iter().flatten() {
            assert_eq!(section["additionalProperties"], false, "beside {key}");
            assert!(value["description"].is_string(), "{key} has no description");
            let forms = [format!("`{key}`"), format!("{key}:")];
            assert!(forms.iter().any(|form| MANUAL.contains(form)), "the manual lacks {key}");
        }
    }
}

#[test]
fn every_example_in_the_manual_loads() {
    assert!(examples().len() >= 5);
    for example in examples() {
        parse(example).unwrap_or_else(|failure| panic!("{failure}\n{example}"));
    }
}
