//! What matters only before an update: admin gates, removed APIs and certificate requests.

use std::collections::BTreeMap;

use funicular_core::{Minor, Result, text};
use serde_json::Value;

use super::Reader;
use crate::kinds;
use crate::snapshot::{PendingRequest, RemovedApi};
use funicular_core::fields::{count, items, name, prose, time, word};

impl Reader<'_> {
    pub(super) async fn open_gates(&self, minor: Minor) -> Result<BTreeMap<String, String>> {
        let gates = self
            .one(kinds::CONFIG_MAP.within(kinds::MANAGED_NAMESPACE).named("admin-gates"))
            .await?;
        let acks =
            self.one(kinds::CONFIG_MAP.within(kinds::CONFIG_NAMESPACE).named("admin-acks")).await?;
        let is_open = |gate: &str| {
            gate.starts_with(&format!("ack-{minor}-")) && word(&acks["data"][gate]) != "true"
        };
        let gates =
            gates["data"].as_object().into_iter().flatten().filter(|(gate, _)| is_open(gate));
        Ok(gates.map(|(gate, says)| (text::scrub(gate), prose(says))).collect())
    }
}

/// These ask for every API that there is, and move with the release.
fn is_platform(user: &str) -> bool {
    ["system:kube-controller-manager", "system:apiserver"].contains(&user)
        || [
            "system:serviceaccount:kube-system:generic-garbage-collector",
            "system:serviceaccount:kube-system:namespace-controller",
            "system:serviceaccount:kube-system:resourcequota-controller",
            "system:serviceaccount:openshift-kube-storage-version-migrator:",
            "system:serviceaccount:openshift-kube-controller-manager:",
            "system:serviceaccount:openshift-cluster-version:",
        ]
        .iter()
        .any(|known| user.starts_with(known))
}

pub fn removed_api(object: &Value) -> Option<RemovedApi> {
    let status = &object["status"];
    let removed_in = word(&status["removedInRelease"]).parse().ok()?;
    let nodes = items(&status["last24h"]).iter().flat_map(|hour| items(&hour["byNode"]));
    let mut callers = BTreeMap::new();
    for caller in nodes.flat_map(|node| items(&node["byUser"])) {
        let (user, agent) = (prose(&caller["username"]), prose(&caller["userAgent"]));
        let program = agent.split(['/', ' ']).next().unwrap_or_default();
        if !is_platform(&user)
            && !["kube-controller-manager", "cluster-policy-controller"].contains(&program)
        {
            let requests: &mut usize = callers.entry(format!("{user} ({program})")).or_default();
            *requests = requests.saturating_add(count(&caller["requestCount"]));
        }
    }
    (!callers.is_empty()).then(|| RemovedApi { name: name(object), removed_in, callers })
}

pub fn pending_request(object: &Value) -> Option<PendingRequest> {
    let user = prose(&object["spec"]["username"]);
    let is_of_node = user.starts_with("system:node:") || user.ends_with(":node-bootstrapper");
    (is_of_node && items(&object["status"]["conditions"]).is_empty()).then(|| PendingRequest {
        name: name(object),
        user,
        since: time(&object["metadata"]["creationTimestamp"]),
    })
}
