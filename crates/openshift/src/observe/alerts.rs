//! Firing alerts, in each of the three forms in which they are saved.

use serde_json::Value;

use crate::snapshot::Alert;
use funicular_core::fields::{items, prose};

/// From Prometheus's alerts or rules, or from Alertmanager's list. `None` for anything else.
pub fn firing(json: &str) -> Option<Vec<Alert>> {
    let answer: Value = serde_json::from_str(json).ok()?;
    let data = &answer["data"];
    if !answer.is_array() && data.get("alerts").is_none() && data.get("groups").is_none() {
        return None;
    }
    let rules = items(&data["groups"]).iter().flat_map(|group| items(&group["rules"]));
    let all = items(&answer)
        .iter()
        .chain(items(&data["alerts"]))
        .chain(rules.flat_map(|rule| items(&rule["alerts"])));
    Some(all.filter_map(read).collect())
}

fn read(alert: &Value) -> Option<Alert> {
    let (labels, notes) = (&alert["labels"], &alert["annotations"]);
    let is_firing = alert["state"] == "firing" || alert["status"]["state"] == "active";
    let is_notable = ["critical", "warning"].contains(&labels["severity"].as_str()?)
        || labels["openShiftUpdatePrecheck"] == "true";
    let first = |within: &Value, keys: &[&str]| {
        keys.iter().map(|key| prose(&within[key])).find(|said| !said.is_empty()).unwrap_or_default()
    };
    let name = prose(&labels["alertname"]);
    let (namespace, object) =
        (prose(&labels["namespace"]), first(labels, &["poddisruptionbudget", "pod"]));
    let about = match () {
        () if name.starts_with("ClusterOperator") => prose(&labels["name"]),
        () if object.is_empty() || name.starts_with("KubeNode") => {
            first(labels, &["node", "namespace"])
        }
        () => format!("{namespace}/{object}"),
    };
    (is_firing && is_notable && !name.is_empty()).then(|| Alert {
        name,
        is_critical: labels["severity"] == "critical",
        about,
        summary: prose(&notes["summary"]),
        description: first(notes, &["description", "message"]),
    })
}
