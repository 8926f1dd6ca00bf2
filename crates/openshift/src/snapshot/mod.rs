//! All that is known of an OpenShift cluster at one moment, as plain data.

mod condition;
mod machines;
mod operator;
mod version;

use std::collections::{BTreeMap, BTreeSet};

use funicular_cluster::Objects;
use funicular_core::{Minor, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use condition::{Condition, Conditions};
pub use machines::{HealthCheck, Machine, Pause, Pool};
pub use operator::Operator;
pub use version::{ClusterVersion, Offer, Payload, Request};

use crate::graph::{Exposures, Graph};

/// OpenShift 4.y has Kubernetes 1.(y + 13).
const KUBERNETES_OFFSET: u32 = 13;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    /// For saved objects, when they were saved.
    pub now: Timestamp,
    pub name: String,
    pub is_single_node: bool,
    pub version: ClusterVersion,
    pub operators: Vec<Operator>,
    pub pools: Vec<Pool>,
    /// The release that each rendered config was made for, where it says.
    pub rendered_for: BTreeMap<String, Version>,
    /// By rendered config, the static pods in it that lack an image.
    pub imageless: BTreeMap<String, Vec<String>>,
    /// By the name of each of the machine-config operator's image lists, the release that it is of.
    pub image_lists: BTreeMap<String, String>,
    pub machine_config_image: Option<String>,
    pub health_checks: Vec<HealthCheck>,
    pub etcd: Etcd,
    /// Only budgets, and the pods that they count.
    pub objects: Objects,
    /// The admin gates of the present minor that have no ack, and what each says.
    pub open_gates: BTreeMap<String, String>,
    pub removed_apis: Vec<RemovedApi>,
    /// Nodes' certificate requests that nobody has decided on.
    pub pending_requests: Vec<PendingRequest>,
    /// The firing ones.
    pub alerts: Vec<Alert>,
    /// What checks need, and could not be read.
    pub unseen: Vec<String>,
    /// What would have added to them.
    pub unheard: Vec<String>,
    pub graph: Graph,
    pub exposures: Exposures,
    /// Why the update service did not add to the graph.
    pub graph_fault: Option<String>,
    /// Steps of this process whose result the cluster cannot show.
    #[serde(skip)]
    pub done: BTreeSet<funicular_core::StepId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Etcd {
    pub conditions: Conditions,
    /// By node, whether its member has the newest revision.
    pub members: BTreeMap<String, bool>,
    /// By node, whether the API reports its member's pod as Ready.
    pub pods: BTreeMap<String, bool>,
    /// What etcd itself said to a must-gather.
    pub faults: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemovedApi {
    pub name: String,
    /// Of Kubernetes.
    pub removed_in: Minor,
    /// The requests of the last day, by user and program, without the platform's own.
    pub callers: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PendingRequest {
    pub name: String,
    pub user: String,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    pub name: String,
    pub is_critical: bool,
    /// The operator, budget, node, pod or namespace that it is about.
    pub about: String,
    pub summary: String,
    pub description: String,
}

pub fn kubernetes_of(minor: Minor) -> Option<Minor> {
    (minor.0 == 4).then(|| Minor(1, minor.1.saturating_add(KUBERNETES_OFFSET)))
}

impl Snapshot {
    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.pools.iter().flat_map(|pool| &pool.machines)
    }

    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// Those that have nodes.
    pub fn worker_pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().filter(|pool| !pool.is_control_plane && !pool.machines.is_empty())
    }

    pub fn control_plane_pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.iter().filter(|pool| pool.is_control_plane)
    }

    pub fn masters(&self) -> &[Machine] {
        self.pool(Pool::MASTER).map_or(&[], |pool| &pool.machines)
    }

    /// Before 4.10 a config does not say, but a pool's newest is of its operator's release.
    pub fn release_of(&self, config: &str) -> Option<Version> {
        self.rendered_for.get(config).copied().or_else(|| {
            self.pools.iter().find(|pool| pool.config == config && !config.is_empty())?;
            self.operators.iter().find(|it| it.name == Operator::MACHINE_CONFIG)?.version
        })
    }

    /// The oldest minor that a node of the pool runs.
    pub fn minor_of(&self, pool: &Pool) -> Minor {
        let minor = |machine: &Machine| {
            let by_kubelet =
                || Some(Minor(4, machine.kubelet?.minor.1.checked_sub(KUBERNETES_OFFSET)?));
            self.release_of(&machine.config).map(|it| it.minor).or_else(by_kubelet)
        };
        pool.machines.iter().filter_map(minor).min().unwrap_or(self.version.completed().minor)
    }

    pub fn runs(&self, machine: &Machine, version: Version) -> bool {
        self.release_of(&machine.config) == Some(version) && !machine.is_changing()
    }

    /// How many of its nodes have the version, or have been told to get it.
    pub fn started(&self, pool: &Pool, version: Version) -> usize {
        pool.machines
            .iter()
            .filter(|it| self.release_of(&it.desired_config) == Some(version))
            .count()
    }

    /// By its nodes, as a pool calls itself updated before the new config exists. One that is only
    /// joining has no config yet.
    pub fn pool_runs(&self, pool: &Pool, version: Version) -> bool {
        let joined = pool.machines.iter().filter(|it| !it.config.is_empty());
        let runs = joined.map(|it| it.config == pool.config && self.runs(it, version));
        runs.reduce(|all, runs| all && runs).unwrap_or(pool.machines.is_empty())
    }

    /// Whether an accepted update has yet to reach the operators or the control plane's nodes.
    pub fn is_updating(&self) -> bool {
        let desired = self.version.desired.version;
        let is_behind =
            |it: &Machine| self.release_of(&it.config).is_some_and(|release| release < desired);
        self.version.is_partial()
            || self.control_plane_pools().flat_map(|it| &it.machines).any(is_behind)
    }

    /// Whether nodes may reboot, whatever funicular does next.
    pub fn is_in_motion(&self) -> bool {
        self.is_updating()
            || self.version.request.is_some()
            || self.pools.iter().any(Pool::is_rolling)
    }
}
