//! Where a cluster is asked to go.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Contents, Knowledge, Rollout, Tag, Version};

/// What a cluster should run. A bare Kubernetes version is the smallest release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    /// Of Kubernetes, or on OpenShift of that.
    #[serde(rename = "kubernetes")]
    pub version: Version,
    /// Overrides the cluster's and the platform's choice of etcd image.
    pub etcd: Option<Tag>,
    /// Without any, add-ons and hosts' configuration stay as they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<Arc<Contents>>,
}

/// One round of reboots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reboot {
    /// A host notes it once it is back, so that a run that resumes passes it over.
    pub round: String,
    /// Only the hosts whose system says that it needs one.
    pub if_required: bool,
}

/// Which part of the cluster a run may touch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    #[default]
    Everything,
    /// Everything on the control-plane hosts, their kubelets included.
    ControlPlane,
    /// The workers and the add-ons. No API server or etcd member restarts.
    Nodes,
    /// Those, and the control-plane hosts' kubelets. Only a rollback has use for it.
    Kubelets,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    #[default]
    Upgrade,
    /// Whatever is newer than the release goes back to it, and the rest stays.
    Rollback,
    /// The cluster's data goes back to a backup.
    Restore,
    /// The cluster stays at the release, and its operators change.
    Operators,
    /// Kubernetes stays as it is, and its hosts are configured or rebooted.
    Nodes,
    /// Images are pulled and a backup is taken, for an upgrade that is to come.
    Prepare,
}

#[derive(Clone, Debug)]
pub struct Goal {
    pub purpose: Purpose,
    /// What is asked, in words, where the release does not say it.
    pub task: Option<String>,
    pub release: Release,
    pub reboot: Option<Reboot>,
    pub scope: Scope,
    /// Ids of the findings that the operator has waived.
    pub accepted: BTreeSet<String>,
    /// The operator's choice of patch for minors on the way. The rest go to their newest.
    pub via: Vec<Version>,
    /// The operator's choice of OpenShift's update channel.
    pub channel: Option<String>,
    pub rollout: Rollout,
    pub knowledge: Arc<Knowledge>,
}

impl Release {
    pub fn of(version: Version) -> Self {
        Self { version, etcd: None, contents: None }
    }
}

impl Scope {
    pub fn covers_control_plane(self) -> bool {
        matches!(self, Self::Everything | Self::ControlPlane)
    }

    pub fn covers_workers(self) -> bool {
        self != Self::ControlPlane
    }
}

impl Purpose {
    /// For serde, so that what an upgrade stores needs no word for it.
    pub fn is_upgrade(&self) -> bool {
        *self == Self::Upgrade
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Upgrade => "upgrade",
            Self::Rollback => "rollback",
            Self::Restore => "restore",
            Self::Operators => "work on operators",
            Self::Nodes => "work on nodes",
            Self::Prepare => "preparation",
        }
    }
}

impl Goal {
    /// The whole cluster, with nothing waived.
    pub fn new(release: Release) -> Self {
        Self {
            purpose: Purpose::Upgrade,
            task: None,
            release,
            reboot: None,
            scope: Scope::Everything,
            accepted: BTreeSet::new(),
            via: Vec::new(),
            channel: None,
            rollout: Rollout::default(),
            knowledge: Knowledge::built_in(),
        }
    }

    pub fn version(&self) -> Version {
        self.release.version
    }

    pub fn contents(&self) -> Option<&Contents> {
        self.release.contents.as_deref()
    }

    pub fn moves_kubernetes(&self) -> bool {
        self.purpose != Purpose::Nodes
    }

    pub fn goes_back(&self) -> bool {
        self.purpose == Purpose::Rollback
    }

    /// Whether something that is at `present` is to be replaced.
    pub fn replaces(&self, present: Option<Version>) -> bool {
        let target = Some(self.version());
        if self.goes_back() {
            present > target
        } else {
            present != target && self.moves_kubernetes()
        }
    }
}
