use funicular_policy::{About, FieldPath, Gate, Object, ObjectQuery, Probe, Requirement};
use serde_json::{Value, json};

use crate::{Cluster, assert_says, objection};

fn probe(kind: &str, requirement: Requirement) -> Probe {
    let query = ObjectQuery {
        api_version: "v1".into(),
        kind: kind.into(),
        namespace: Some("db".into()),
        name: None,
        selector: Some("app=x".into()),
    };
    Probe::Object(Object { query, requirement })
}

fn ready() -> Probe {
    probe("Thing", Requirement::Condition { name: "Ready".into(), status: "True".into() })
}

fn field(kind: &str, path: &str, any_of: &[&str]) -> Probe {
    let any_of = any_of.iter().map(ToString::to_string).collect();
    probe(kind, Requirement::Field { path: path.parse().unwrap(), any_of })
}

async fn judge(probe: Probe, statuses: &[Value]) -> Option<String> {
    let metadata = json!({ "namespace": "db", "name": "a", "generation": 2 });
    let objects = statuses.iter().map(|status| json!({ "metadata": metadata, "status": status }));
    Gate::new("test", probe).objection(&About::default(), &Cluster(Ok(objects.collect()))).await
}

#[tokio::test]
async fn missing_evidence_is_no_pass() {
    assert_says(objection(ready()).await, "no cluster");
    assert_says(judge(ready(), &[]).await, "found no Thing with app=x in db");
    assert_says(judge(ready(), &[json!(7)]).await, "there is no condition Ready");
    assert_says(judge(field("Thing", "status.a.b", &["x"]), &[json!({})]).await, "is not set");
    assert_says(judge(field("Thing", "status", &["x"]), &[json!({})]).await, "not a single value");
}

#[tokio::test]
async fn every_match_needs_the_condition() {
    let is =
        |status| json!({ "conditions": [{ "type": "Ready", "status": status, "reason": "Why" }] });
    assert_eq!(judge(ready(), &[is("True"), is("True")]).await, None);
    assert_eq!(
        judge(ready(), &[is("True"), is("False"), is("Unknown")]).await.unwrap(),
        "Thing db/a (and 1 more of 3): Ready is False, not True: Why"
    );
}

#[tokio::test]
async fn a_condition_about_an_older_generation_does_not_count() {
    for (own, overall, passes) in
        [(Some(1), Some(2), false), (None, Some(1), false), (Some(2), Some(1), true)]
    {
        let condition = json!({ "type": "Ready", "status": "True", "observedGeneration": own });
        let status = json!({ "observedGeneration": overall, "conditions": [condition] });
        assert_eq!(judge(ready(), &[status]).await.is_none(), passes, "{own:?} {overall:?}");
    }
}

#[tokio::test]
async fn a_field_equals_any_of_the_values() {
    let status = [json!({ "health": "WARN", "up": [3, "True"], "a.io/b": true, "key": "hunter2" })];
    for (path, any_of) in [
        ("status.health", &["OK", "WARN"][..]),
        (".status.up[0]", &["3"]),
        ("status.up.1", &["true"]),
        (r"status.a\.io/b", &["true"]),
    ] {
        assert_eq!(judge(field("Thing", path, any_of), &status).await, None);
    }
    assert_says(
        judge(field("Thing", "status.health", &["warn"]), &status).await,
        "is WARN, not warn",
    );
    assert_says(judge(field("Secret", "status.key", &["hunter22"]), &status).await, "[redacted]");
}

#[test]
fn a_path_is_not_json_path() {
    for path in ["", "a..b", "{.a}", "$.a", "a[*].b", "a[0", "a[?(@.x)]"] {
        assert!(path.parse::<FieldPath>().is_err(), "{path}");
    }
}
