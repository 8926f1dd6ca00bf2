//! In place of kubelets: every pod is Ready at once, unless it is told to crash.

use anyhow::Result;
use serde_json::json;

use crate::client::{Client, POD, condition, items};

pub async fn round(client: &Client) -> Result<()> {
    for pod in client.list(POD).await? {
        let (container, metadata) = (&pod["spec"]["containers"][0], &pod["metadata"]);
        if metadata["ownerReferences"][0]["kind"] != "ReplicaSet" {
            continue;
        }
        if !metadata["deletionTimestamp"].is_null() {
            client.remove(POD, &pod).await?;
        } else if pod["status"]["phase"] == "Pending" {
            let crashes = items(&container["args"]).contains(&json!("crash"));
            let state = if crashes {
                json!({ "waiting": { "reason": "CrashLoopBackOff" } })
            } else {
                json!({ "running": {} })
            };
            let own = json!({ "name": container["name"], "image": "i", "imageID": "", "ready": !crashes, "restartCount": if crashes { 5 } else { 0 }, "state": state });
            let status = json!({ "phase": "Running", "conditions": [condition("Ready", !crashes, "", "")], "containerStatuses": [own] });
            client.set_status(POD, &pod, status).await?;
        }
    }
    Ok(())
}
