//! How long the cluster goes without a working controller-manager.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::watch::Observer;

/// The moments at which a leader renewed its Lease.
#[derive(Default)]
pub struct Renewals(BTreeSet<Timestamp>);

impl Observer for Renewals {
    const LIST: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases\
                        ?fieldSelector=metadata.name=kube-controller-manager&";

    fn find(&mut self, _lease: &Value) {}

    fn see(&mut self, lease: &Value) {
        // Releasing the Lease sets its time too, and so may a tool that hands it over.
        let is_held = lease["spec"]["holderIdentity"].as_str().is_some_and(|h| !h.is_empty());
        let mut writers = lease["metadata"]["managedFields"].as_array().into_iter().flatten();
        let by_another = writers.any(|writer| {
            writer["manager"] != "kube-controller-manager"
                && writer["fieldsV1"]["f:spec"]["f:renewTime"].is_object()
        });
        if is_held && !by_another {
            let renewed = lease["spec"]["renewTime"].as_str();
            self.0.extend(renewed.and_then(|time| time.parse::<Timestamp>().ok()));
        }
    }
}

impl Renewals {
    pub fn longest_gap(&self, began: Timestamp, ended: Timestamp) -> Duration {
        let between = self.0.iter().copied().filter(|moment| (began..ended).contains(moment));
        let moments: Vec<_> = [began].into_iter().chain(between).chain([ended]).collect();
        let gaps = moments.windows(2).map(|pair| pair[1].duration_since(pair[0]).unsigned_abs());
        gaps.max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn only_a_leaders_own_renewal_ends_a_gap() {
        let mut renewals = Renewals::default();
        for (second, holder, manager) in [
            (0, "cp1", "kube-controller-manager"),
            (102, "cp1", "kube-controller-manager"),
            (105, "", "kube-controller-manager"),
            (108, "cp2", "kubectl"),
            (111, "cp2", "kube-controller-manager"),
        ] {
            let writer = json!({"manager": manager, "fieldsV1": {"f:spec": {"f:renewTime": {}}}});
            renewals.see(&json!({
                "metadata": {"managedFields": [writer]},
                "spec": {"holderIdentity": holder, "renewTime": at(second)},
            }));
        }
        assert_eq!(renewals.longest_gap(at(100), at(112)), Duration::from_secs(9));
        assert_eq!(renewals.longest_gap(at(100), at(131)), Duration::from_secs(20));
    }
}
