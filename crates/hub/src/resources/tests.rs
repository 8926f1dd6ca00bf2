//! The definitions that are shipped, and their page of the manual, follow from the types.

use std::fmt::Write;
use std::path::Path;

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::*;

fn definitions() -> [Value; 4] {
    [FleetMember::crd(), FleetRollout::crd(), MemberRun::crd(), MemberJournal::crd()]
        .map(|it| json!(it))
}

fn is_current(file: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    let stored = std::fs::read_to_string(path).unwrap();
    assert!(stored == text, "{file} is out of date; run this test with UPDATE_GENERATED=1");
}

fn describe(page: &mut String, path: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let meaning = field["description"].as_str().unwrap_or_default();
        if meaning.starts_with("For the controller") {
            continue;
        }
        let (path, inner) = match field["type"].as_str() {
            Some("array") => (format!("{path}{name}[]"), &field["items"]),
            _ => (format!("{path}{name}"), field),
        };
        let kind = inner["type"].as_str().unwrap_or("any");
        writeln!(page, "| `{path}` | {kind} | {meaning} |").unwrap();
        if name != "conditions" {
            describe(page, &format!("{path}."), inner);
        }
    }
}

#[test]
fn the_shipped_definitions_are_current() {
    let documents = definitions().map(|it| serde_saphyr::to_string(&it).unwrap());
    let head = "# Generated from crates/hub/src/resources.\n";
    is_current("deploy/crds.yaml", &format!("{head}{}", documents.join("---\n")));
}

#[test]
fn the_reference_is_current() {
    let mut page = String::from(
        "# Custom resources\n\nThe fields of the [controller](hub.md)'s resources, all of \
         `funicular.dev/v1`. This page is generated from the code.\n",
    );
    for definition in definitions() {
        let schema = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        let [kind, about] = [&definition["spec"]["names"]["kind"], &schema["description"]]
            .map(|it| it.as_str().unwrap());
        write!(page, "\n## {kind}\n\n{about}\n\n| Field | Type | Meaning |\n|---|---|---|\n")
            .unwrap();
        for part in ["spec", "status"] {
            describe(&mut page, &format!("{part}."), &schema["properties"][part]);
        }
    }
    is_current("docs/resources.md", &page);
}

/// Hubs hold such objects, so nothing here may ever change.
#[test]
fn a_run_of_v1_is_read_whole_and_one_that_is_spoilt_is_kept_as_it_is() {
    let record = json!({
        "name": "a", "labels": {}, "state": "running", "cluster_id": "id", "version": "4.10.32",
        "target": "4.11.5", "wave": 1, "began": "2026-01-02T03:04:05Z", "ended": null,
        "proven": false, "retry": false, "causes": [], "operators": { "mesh": "2.0.0" },
        "plan": [{ "stage": "s", "subjects": "cluster", "title": "t" }],
    });
    for (record, is_read) in [(record, true), (json!({ "state": "levitating" }), false)] {
        let stored = json!({
            "apiVersion": "funicular.dev/v1", "kind": "MemberRun", "metadata": { "name": "r-a" },
            "spec": { "rollout": "r", "member": "a" },
            "status": {
                "record": record, "note": "n", "conditions": [], "replica": "p", "round": 2,
                "ticket": 7, "rolloutGeneration": 3, "retry": "once more",
            },
        });
        let run: MemberRun = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!((run.is_in_flight(), json!(run)), (is_read, stored));
    }
}
