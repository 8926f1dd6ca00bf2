//! Where a cluster is asked to go.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::{Tag, Version};

/// What a cluster should run. A bare Kubernetes version is the smallest release.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    pub kubernetes: Version,
    /// Overrides the cluster's and the platform's choice of etcd image.
    pub etcd: Option<Tag>,
}

/// Which part of the cluster a run may touch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    Everything,
    /// Everything on the control-plane hosts, their kubelets included.
    ControlPlane,
    /// The workers and the add-ons. No API server or etcd member restarts.
    Nodes,
}

#[derive(Clone, Debug)]
pub struct Goal {
    pub release: Release,
    pub scope: Scope,
    /// Ids of the findings that the operator has waived.
    pub accepted: BTreeSet<String>,
    /// How long a balancer is given to take an API server back before the next one leaves.
    pub balancer_delay: Duration,
}

impl Scope {
    pub fn covers_control_plane(self) -> bool {
        self != Self::Nodes
    }

    pub fn covers_workers(self) -> bool {
        self != Self::ControlPlane
    }
}

impl Goal {
    /// The whole cluster, with nothing waived.
    pub fn new(release: Release) -> Self {
        let balancer_delay = Duration::from_secs(10);
        Self { release, scope: Scope::Everything, accepted: BTreeSet::new(), balancer_delay }
    }

    pub fn version(&self) -> Version {
        self.release.kubernetes
    }
}
