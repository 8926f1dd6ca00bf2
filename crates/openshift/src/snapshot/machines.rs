//! Machine config pools, their nodes, and the checks that would replace a node for rebooting.

use std::collections::BTreeMap;

use funicular_core::{Selector, Share, Version};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Conditions;
use crate::kinds::{HEALTH_CHECK_PAUSE, PAUSED_MARK};
use funicular_core::fields::{annotation, count, name, prose, revision, word};

const REQUIRED: &str = "operator.machineconfiguration.openshift.io/required-for-upgrade";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    /// An update waits for it, as for `master` and `arbiter`, so it must never be paused.
    pub is_control_plane: bool,
    pub pause: Pause,
    pub max_unavailable: usize,
    /// The rendered config that its nodes should have.
    pub config: String,
    /// Its own status says that all of them have it, and are ready.
    pub is_settled: bool,
    pub conditions: Conditions,
    pub machines: Vec<Machine>,
}

/// Whether something is paused, and by whom.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pause {
    pub is_on: bool,
    /// A mark that outlived its pause is still ours to clear, lest we lift the owner's next one.
    pub is_marked: bool,
    /// Of the object, so that a write fails if anyone got in between.
    pub revision: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub config: String,
    pub desired_config: String,
    /// The machine config daemon's: Done, Working, Rebooting, Degraded or Unreconcilable.
    pub state: String,
    pub reason: String,
    pub has_drain_outstanding: bool,
    pub is_cordoned: bool,
    /// Why it can take no pods, apart from a cordon.
    pub fault: Option<String>,
    pub kubelet: Option<Version>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HealthCheck {
    pub namespace: String,
    pub name: String,
    pub pause: Pause,
}

impl Pause {
    fn read(object: &Value, is_on: bool) -> Self {
        Self {
            is_on,
            is_marked: !annotation(object, PAUSED_MARK).is_null(),
            revision: revision(object),
        }
    }

    pub fn is_theirs(&self) -> bool {
        self.is_on && !self.is_marked
    }
}

impl Pool {
    pub const MASTER: &str = "master";
    pub const WORKER: &str = "worker";

    /// Puts each node in one pool: the master pool comes before a custom one, and that before `worker`.
    pub fn fill(objects: &[Value], machines: Vec<Machine>) -> Vec<Self> {
        let mut objects: Vec<_> = objects.iter().collect();
        objects.sort_by_key(|it| (name(it) != Self::MASTER, name(it) == Self::WORKER, name(it)));
        let mut rest = machines;
        // They carry the worker's label, and an operator of their own updates them.
        rest.retain(|it| {
            it.labels.get("kubernetes.io/os").is_none_or(|system| system != "windows")
        });
        let fill = |object: &Value| {
            // A pool's empty selector selects nothing.
            let selector = Selector::read(&object["spec"]["nodeSelector"]).unwrap_or_default();
            let is_member = |it: &mut Machine| !selector.is_empty() && selector.selects(&it.labels);
            Self::read(object, rest.extract_if(.., is_member).collect())
        };
        objects.into_iter().map(fill).collect()
    }

    fn read(object: &Value, machines: Vec<Machine>) -> Self {
        let (spec, status) = (&object["spec"], &object["status"]);
        let percent =
            spec["maxUnavailable"].as_str().and_then(|it| it.strip_suffix('%')?.parse().ok());
        let share = percent.map_or(Share::Nodes(count(&spec["maxUnavailable"])), Share::Percent);
        let all = count(&status["machineCount"]);
        Self {
            name: name(object),
            is_control_plane: name(object) == Self::MASTER
                || object["metadata"]["labels"].get(REQUIRED).is_some(),
            pause: Pause::read(object, spec["paused"] == true),
            max_unavailable: share.of(machines.len()),
            config: word(&spec["configuration"]["name"]),
            is_settled: status["observedGeneration"] == object["metadata"]["generation"]
                && status["configuration"]["name"] == spec["configuration"]["name"]
                && count(&status["updatedMachineCount"]) == all
                && count(&status["degradedMachineCount"]) == 0,
            conditions: Conditions::within(status),
            machines,
        }
    }

    /// Whether its nodes reboot, or are about to, without anyone's asking.
    pub fn is_rolling(&self) -> bool {
        let is_due =
            |it: &Machine| !self.pause.is_on && !it.config.is_empty() && it.config != self.config;
        self.machines.iter().any(|it| it.is_changing() || is_due(it))
    }
}

impl Machine {
    pub fn read(node: &Value) -> Self {
        let said =
            |key: &str| annotation(node, &format!("machineconfiguration.openshift.io/{key}"));
        let (conditions, drain) = (Conditions::within(&node["status"]), word(said("desiredDrain")));
        let unless = |kind, good, what: &str| {
            let condition = conditions.get(kind).filter(|it| it.status != Some(good))?;
            Some(format!("{what}: {}", condition.why()))
        };
        let labels = node["metadata"]["labels"].as_object().into_iter().flatten();
        Self {
            name: name(node),
            labels: labels.map(|(key, value)| (key.clone(), word(value))).collect(),
            config: word(said("currentConfig")),
            desired_config: word(said("desiredConfig")),
            state: word(said("state")),
            reason: prose(said("reason")),
            has_drain_outstanding: drain.starts_with("drain")
                && drain != word(said("lastAppliedDrain")),
            is_cordoned: node["spec"]["unschedulable"] == true,
            fault: unless("Ready", true, "is not Ready")
                .or_else(|| unless("DiskPressure", false, "is short of disk"))
                .or_else(|| unless("NetworkUnavailable", false, "has no network")),
            kubelet: node["status"]["nodeInfo"]["kubeletVersion"]
                .as_str()
                .and_then(Version::reported),
        }
    }

    /// It has been given another config, and is not yet done with it.
    pub fn is_changing(&self) -> bool {
        self.config != self.desired_config
            || ["Working", "Rebooting"].contains(&self.state.as_str())
    }

    pub fn is_degraded(&self) -> bool {
        ["Degraded", "Unreconcilable"].contains(&self.state.as_str())
    }

    pub fn is_available(&self) -> bool {
        let is_at_rest = self.is_degraded() || (self.state == "Done" && !self.is_changing());
        is_at_rest && self.fault.is_none() && !self.is_cordoned
    }
}

impl HealthCheck {
    /// `None` for the one that reacts to a spot instance's notice, and never to a reboot.
    pub fn read(object: &Value) -> Option<Self> {
        let pause = Pause::read(object, !annotation(object, HEALTH_CHECK_PAUSE).is_null());
        let check =
            Self { namespace: word(&object["metadata"]["namespace"]), name: name(object), pause };
        (check.name != "machine-api-termination-handler").then_some(check)
    }

    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}
