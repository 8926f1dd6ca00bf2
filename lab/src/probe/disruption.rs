//! Counts evictions and drains, from the marks that they leave on pods and nodes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::watch::Observer;

#[derive(Default)]
pub struct Evictions {
    pub pods: Vec<String>,
    uids: BTreeSet<String>,
}

impl Evictions {
    /// Notes an evicted pod, and says whether it was news.
    fn note(&mut self, pod: &Value) -> bool {
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["reason"] == "EvictionByEvictionAPI")
            && self.uids.insert(metadata(pod, "uid").to_owned())
    }
}

impl Observer for Evictions {
    const LIST: &str = "/api/v1/pods?";

    fn find(&mut self, pod: &Value) {
        self.note(pod);
    }

    fn see(&mut self, pod: &Value) {
        if self.note(pod) {
            self.pods.push(format!("{}/{}", metadata(pod, "namespace"), metadata(pod, "name")));
        }
    }
}

#[derive(Default)]
pub struct Drains {
    pub counts: BTreeMap<String, u32>,
    cordoned: BTreeSet<String>,
}

impl Drains {
    /// Notes a node's state, and says whether it has just been cordoned.
    fn note(&mut self, node: &Value) -> bool {
        let name = metadata(node, "name");
        self.counts.entry(name.to_owned()).or_default();
        if node["spec"]["unschedulable"] == true {
            return self.cordoned.insert(name.to_owned());
        }
        self.cordoned.remove(name);
        false
    }
}

impl Observer for Drains {
    const LIST: &str = "/api/v1/nodes?";

    fn find(&mut self, node: &Value) {
        self.note(node);
    }

    fn see(&mut self, node: &Value) {
        if self.note(node) {
            *self.counts.entry(metadata(node, "name").to_owned()).or_default() += 1;
        }
    }
}

fn metadata<'a>(object: &'a Value, key: &str) -> &'a str {
    object["metadata"][key].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_counts_once_and_only_if_evicted_during_the_watch() {
        let pod = |name: &str, reason: &str| {
            json!({
                "metadata": {"namespace": "default", "name": name, "uid": name},
                "status": {"conditions": [{"type": "DisruptionTarget", "reason": reason}]},
            })
        };
        let mut evictions = Evictions::default();
        evictions.find(&pod("earlier", "EvictionByEvictionAPI"));
        for name in ["earlier", "web", "web"] {
            evictions.see(&pod(name, "EvictionByEvictionAPI"));
        }
        evictions.see(&pod("preempted", "PreemptionByScheduler"));
        assert_eq!(evictions.pods, ["default/web"]);
    }

    #[test]
    fn each_new_cordon_is_a_drain() {
        let node = |name: &str, cordoned: bool| json!({"metadata": {"name": name}, "spec": {"unschedulable": cordoned}});
        let mut drains = Drains::default();
        drains.find(&node("w1", false));
        drains.find(&node("w2", true));
        for cordoned in [true, true, false, true] {
            drains.see(&node("w1", cordoned));
        }
        drains.see(&node("w2", true));
        assert_eq!(Vec::from_iter(drains.counts), [("w1".into(), 2), ("w2".into(), 0)]);
    }
}
