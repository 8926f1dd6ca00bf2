//! What a cluster of the stand-in shows. Its complaints differ from its neighbour's in names,
//! numbers and times, as real ones do.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::cluster::Notch;
use super::{Cluster, Fault, StandIn};

const MACHINES: &str = "machineconfiguration.openshift.io";
const MACHINE_CONFIG: &str = "machine-config-operator";
/// Those of 4.10, with the first and the last to be updated in their places.
const OPERATORS: &str = "etcd kube-apiserver kube-controller-manager kube-scheduler config-operator \
    cloud-controller-manager machine-api baremetal openshift-apiserver authentication cloud-credential \
    cluster-autoscaler console csi-snapshot-controller image-registry ingress insights \
    kube-storage-version-migrator machine-approver marketplace monitoring node-tuning \
    openshift-controller-manager openshift-samples operator-lifecycle-manager \
    operator-lifecycle-manager-catalog operator-lifecycle-manager-packageserver service-ca storage \
    network dns machine-config";

fn release(version: &str) -> Value {
    let digest = format!("{:0>64}", version.replace('.', ""));
    json!({ "version": version, "image": format!("registry.example.com/release@sha256:{digest}") })
}

fn named(name: &str, mut object: Value) -> Value {
    let (namespace, name) = name.rsplit_once('/').unwrap_or(("", name));
    object["metadata"]["name"] = name.into();
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

impl Cluster {
    /// As they would be if no client had written. `address` is the server's.
    pub(super) fn objects(&self, plural: &str, address: SocketAddr) -> Vec<Value> {
        let (pools, node) = (["master", "worker"], self.node_name());
        let one = |name: &str, object: Value| vec![named(name, object)];
        match plural {
            "clusterversions" => one("version", self.version()),
            "clusteroperators" => OPERATORS
                .split(' ')
                .enumerate()
                .map(|(place, name)| self.operator(place, name))
                .collect(),
            "machineconfigpools" => pools.map(|pool| self.pool(pool)).into(),
            "machineconfigs" => self.rendered(pools),
            "nodes" => one(&node, self.node()),
            "namespaces" => one("kube-system", json!({ "metadata": { "uid": self.id() } })),
            "infrastructures" => {
                let name = StandIn::name(self.number);
                one(
                    "cluster",
                    json!({ "status": { "infrastructureName": name, "controlPlaneTopology": "SingleReplica" } }),
                )
            }
            "etcds" => {
                let member = json!({ "nodeName": node, "currentRevision": 3 });
                one(
                    "cluster",
                    json!({ "status": { "latestAvailableRevision": 3, "nodeStatuses": [member] } }),
                )
            }
            "pods" => {
                let ready = self.condition("Ready", self.fault != Some(Fault::BlindEtcd), "", "");
                let pod = json!({
                    "metadata": { "labels": { "app": "etcd" } },
                    "spec": { "nodeName": node, "containers": [] },
                    "status": { "phase": "Running", "conditions": [ready] },
                });
                one(&format!("openshift-etcd/etcd-{node}"), pod)
            }
            "deployments" => {
                let container = json!({ "name": MACHINE_CONFIG, "image": "registry.example.com/machine-config" });
                let spec = json!({ "selector": {}, "template": { "spec": { "containers": [container] } } });
                one(
                    &format!("openshift-{MACHINE_CONFIG}/{MACHINE_CONFIG}"),
                    json!({ "spec": spec }),
                )
            }
            "configmaps" => ["openshift-config/admin-acks", "openshift-config-managed/admin-gates"]
                .map(|name| named(name, json!({ "data": {} })))
                .into(),
            "routes" => one(
                "openshift-monitoring/thanos-querier",
                json!({ "status": { "ingress": [{ "host": address }] } }),
            ),
            _ => Vec::new(),
        }
    }

    fn id(&self) -> String {
        format!("00000000-0000-4000-8000-{:012}", self.number)
    }

    fn node_name(&self) -> String {
        format!("{}.example.com", StandIn::name(self.number))
    }

    fn condition(&self, kind: &str, holds: bool, reason: &str, message: &str) -> Value {
        let since = format!("2026-01-{:02}T{:02}:00:00Z", self.number % 28 + 1, self.number % 24);
        let status = if holds { "True" } else { "False" };
        json!({ "type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": since })
    }

    fn unless(&self, kind: &str, reason: &str, complaint: Option<String>) -> Value {
        let reason = if complaint.is_some() { reason } else { "AsExpected" };
        self.condition(kind, complaint.is_some(), reason, &complaint.unwrap_or_default())
    }

    /// The new release from that notch on.
    fn release_by(&self, notch: Notch) -> &'static str {
        if self.notch >= notch { StandIn::TO } else { StandIn::FROM }
    }

    fn version(&self) -> Value {
        let desired = self.release_by(Notch::Accepted);
        let entry = |version, is_completed| {
            let mut entry = release(version);
            entry["state"] = if is_completed { "Completed" } else { "Partial" }.into();
            entry
        };
        let mut history = vec![entry(desired, !self.is_updating())];
        history.extend((desired == StandIn::TO).then(|| entry(StandIn::FROM, true)));
        let offers = Vec::from_iter((desired == StandIn::FROM).then(|| release(StandIn::TO)));
        let refusal = format!(
            "Retrieving payload failed version=\"{}\" image={} failure=The update cannot be verified",
            StandIn::TO,
            release(StandIn::TO)["image"],
        );
        let accepted = match self.notch {
            Notch::Refused => self.condition("ReleaseAccepted", false, "RetrievePayload", &refusal),
            _ => self.condition("ReleaseAccepted", true, "PayloadLoaded", "Payload loaded"),
        };
        let failing = self
            .complaint()
            .map(|(operator, _)| format!("Cluster operator {operator} is degraded"));
        let conditions = [
            self.condition("Available", true, "", ""),
            self.condition("RetrievedUpdates", true, "", ""),
            self.unless(
                "Progressing",
                "",
                self.is_updating().then(|| format!("Working towards {desired}")),
            ),
            self.unless("Failing", "ClusterOperatorDegraded", failing),
            accepted,
        ];
        json!({
            // Nothing listens there.
            "spec": { "clusterID": self.id(), "channel": "stable-4.11", "upstream": "http://127.0.0.1:1/graph" },
            "status": { "desired": release(desired), "history": history, "availableUpdates": offers, "conditions": conditions },
        })
    }

    /// The operator that is degraded, and what it says.
    fn complaint(&self) -> Option<(&'static str, String)> {
        let (number, node) = (self.number, self.node_name());
        if let Some(complaint) = &self.complaint {
            return Some(("ingress", complaint.clone()));
        }
        match self.symptom()? {
            Fault::BlindEtcd => Some((
                "etcd",
                format!(
                    "EtcdEndpointsDegraded: no etcd members are present\n\
                     UpgradeBackupControllerDegraded: etcd member {node} not found"
                ),
            )),
            Fault::OperatorDegrades => Some((
                "ingress",
                format!(
                    "pod router-default-{number:x}-q{number} on {node} has been crash-looping for {}m",
                    number % 50
                ),
            )),
            Fault::DiskFills => Some(("machine-config", "pool master has not progressed".into())),
            _ => None,
        }
    }

    fn operator(&self, place: usize, name: &str) -> Value {
        let version = self.release_by(match name {
            "machine-config" => Notch::Arrived,
            _ if place < 15 => Notch::HalfWay,
            _ => Notch::WritingSystem,
        });
        let complaint = self.complaint().filter(|it| it.0 == name).map(|it| it.1);
        let conditions = [
            self.condition("Available", true, "AsExpected", ""),
            self.condition("Progressing", false, "AsExpected", ""),
            self.unless("Degraded", "SyncError", complaint),
        ];
        named(
            name,
            json!({ "status": { "conditions": conditions, "versions": [{ "name": "operator", "version": version }] } }),
        )
    }

    fn rendered(&self, pools: [&str; 2]) -> Vec<Value> {
        let mut releases = vec![StandIn::FROM, self.release_by(Notch::WritingSystem)];
        releases.dedup();
        let config = |pool: &str, release: &str| {
            let annotations = json!({ format!("{MACHINES}/release-image-version"): release });
            named(
                &format!("rendered-{pool}-{release}"),
                json!({ "metadata": { "annotations": annotations }, "spec": {} }),
            )
        };
        releases.into_iter().flat_map(|release| pools.map(|pool| config(pool, release))).collect()
    }

    fn pool(&self, name: &str) -> Value {
        let config =
            |notch| json!({ "name": format!("rendered-{name}-{}", self.release_by(notch)) });
        let (wanted, nodes) = (config(Notch::WritingSystem), usize::from(name == "master"));
        let reached = if nodes == 0 { wanted.clone() } else { config(Notch::Rebooted) };
        let complaint = self.disk_fault().filter(|_| nodes > 0);
        let status = json!({
            "observedGeneration": 1,
            "machineCount": nodes,
            "updatedMachineCount": if reached == wanted { nodes } else { 0 },
            "configuration": reached,
            "conditions": [self.unless("NodeDegraded", "", complaint)],
        });
        let selector = json!({ "matchLabels": { format!("node-role.kubernetes.io/{name}"): "" } });
        let spec = json!({ "nodeSelector": selector, "configuration": wanted });
        named(name, json!({ "metadata": { "generation": 1 }, "spec": spec, "status": status }))
    }

    fn disk_fault(&self) -> Option<String> {
        let file = format!("/run/mco-machine-os-content/os-content-{}", self.number * 7919);
        (self.symptom() == Some(Fault::DiskFills))
            .then(|| format!("write {file}: no space left on device"))
    }

    fn node(&self) -> Value {
        let config = |notch| format!("rendered-master-{}", self.release_by(notch));
        let state = match self.disk_fault() {
            Some(_) => "Degraded",
            None if self.notch == Notch::WritingSystem => "Working",
            None => "Done",
        };
        json!({
            "metadata": {
                "labels": { "node-role.kubernetes.io/master": "", "node-role.kubernetes.io/worker": "" },
                "annotations": {
                    format!("{MACHINES}/currentConfig"): config(Notch::Rebooted),
                    format!("{MACHINES}/desiredConfig"): config(Notch::WritingSystem),
                    format!("{MACHINES}/state"): state,
                    format!("{MACHINES}/reason"): self.disk_fault().unwrap_or_default(),
                },
            },
            "status": {
                "conditions": [self.condition("Ready", true, "KubeletReady", "")],
                "nodeInfo": { "kubeletVersion": self.kubernetes() },
            },
        })
    }

    pub(super) fn kubernetes(&self) -> &'static str {
        if self.notch >= Notch::Rebooted { "v1.24.0" } else { "v1.23.5" }
    }
}
