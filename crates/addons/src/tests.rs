use funicular_cluster::Layer;
use funicular_core::{Goal, Plan, Stage, Step};
use funicular_release::Payload;
use serde::Serialize;
use serde_json::json;

use crate::health::Health;
use crate::record::{ComponentRecord, ReleaseRecord};
use crate::{Action, Snapshot, rules, stages, verify};

#[derive(Clone, Serialize)]
enum Any {
    Own(Action),
    ControlPlane,
    Nodes,
}

impl funicular_core::Action for Any {
    fn kind(&self) -> &'static str {
        "any"
    }

    fn subject(&self) -> &'static str {
        ""
    }

    fn title(&self) -> String {
        String::new()
    }
}

#[test]
fn the_verifier_notices_any_two_stages_that_change_places() {
    let object = |name| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}} }}");
    let payload = Payload::of_texts(&[
        ("release.yaml", "{version: a, kubernetes: 1.34.3}"),
        ("manifests/0000_5_a.yaml", &object("a")),
        ("manifests/0000_20_b.yaml", &object("b")),
        ("manifests/0000_80_c.yaml", &object("c")),
        ("manifests/0000_100_d.yaml", &object("d")),
    ]);
    let (snapshot, goal) = (Snapshot::default(), Goal::new(payload.release()));
    let own = stages(&snapshot, &goal);
    let own = own.levels.into_iter().map(|(_, stage)| stage).chain(own.last);
    let mut stages: Vec<_> =
        own.map(|stage| stage.filter_map(|it| Some(Any::Own(it.clone())))).collect();
    for (place, action) in [(2, Any::ControlPlane), (5, Any::Nodes)] {
        stages.insert(
            place,
            Stage { name: String::new(), changes_cluster: true, steps: vec![Step::new(action)] },
        );
    }
    let violations = |stages| {
        let plan = Plan { stages, limits: [].into(), disruption: Vec::new() };
        let layer = |it: &Any| match it {
            Any::Own(_) => None,
            Any::ControlPlane => Some(Layer::ControlPlane),
            Any::Nodes => Some(Layer::Nodes),
        };
        verify(
            &snapshot,
            &goal,
            &plan,
            |it| if let Any::Own(own) = it { Some(own) } else { None },
            layer,
        )
    };
    assert_eq!(violations(stages.clone()), [""; 0]);
    for place in 1..stages.len() {
        let mut swapped = stages.clone();
        swapped.swap(place - 1, place);
        assert!(!violations(swapped).is_empty(), "at {place}");
    }
    for place in [0, 1, 6] {
        let mut short = stages.clone();
        short.remove(place);
        assert!(!violations(short).is_empty(), "without {place}");
    }
}

#[test]
fn health_is_read_from_the_usual_signs_of_any_kind() {
    let condition = |kind, status| json!({ "conditions": [{ "type": kind, "status": status, "message": "why" }] });
    let set = |updated: u8| json!({ "observedGeneration": 2, "replicas": 1, "updatedReplicas": updated, "availableReplicas": 1 });
    for (api_version, kind, status, trouble) in [
        ("v1", "ConfigMap", json!(null), ""),
        (
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            json!(null),
            "CustomResourceDefinition a is not Established",
        ),
        ("a.example/v1", "Widget", condition("Ready", "False"), "Widget a is not Ready: why"),
        ("a.example/v1", "Widget", condition("Degraded", "True"), "Widget a is Degraded: why"),
        (
            "a.example/v1",
            "Widget",
            json!({ "observedGeneration": 1 }),
            "Widget a: its controller has not seen the change",
        ),
        ("batch/v1", "Job", json!({}), "Job a: it has not completed"),
        ("batch/v1", "Job", condition("Failed", "True"), "Job a: it has failed: why"),
        ("batch/v1", "Job", condition("Complete", "True"), ""),
        ("apps/v1", "StatefulSet", set(0), "StatefulSet a: 0 of 1 pods updated, 1 available"),
        ("apps/v1", "StatefulSet", set(1), ""),
    ] {
        let object = json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": "a", "generation": 2 }, "status": status });
        assert_eq!(Health::of(&object).trouble.unwrap_or_default(), trouble);
    }
}

/// Clusters keep these, so they must always be read.
#[test]
fn records_of_v1_are_read_and_written_as_they_always_were() {
    let time = "2026-01-02T03:04:05Z";
    let conditions = json!([{ "type": "Available", "status": "True", "reason": "r", "message": "m", "lastTransitionTime": time }]);
    let release = json!({
        "history": [{ "version": "a", "kubernetes": "1.34.3", "digest": "d", "state": "Completed", "started": time, "completed": time }],
        "conditions": conditions,
    });
    let component = json!({
        "component": "c", "level": 5, "release": "a", "checksum": "s", "chart": { "name": "c", "namespace": "n" }, "conditions": conditions,
        "objects": [{ "apiVersion": "v1", "kind": "Secret", "namespace": "n", "name": "o", "byHelm": true, "uid": "u", "fields": "f" }],
    });
    assert_eq!(json!(serde_json::from_value::<ReleaseRecord>(release.clone()).unwrap()), release);
    assert_eq!(
        json!(serde_json::from_value::<ComponentRecord>(component.clone()).unwrap()),
        component
    );
}

#[test]
fn every_rule_has_a_row_in_the_manual() {
    let manual = include_str!("../../../docs/release-checks.md");
    for rule in rules().chain(funicular_release::rules()) {
        assert!(manual.contains(&format!("| `{}` |", rule.id.replace('*', "NAME"))), "{}", rule.id);
    }
}
