use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Loose, SecretKey, Window};

/// A cluster that rollouts in the same namespace may select, by its name or its labels.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "funicular.dev",
    version = "v1",
    kind = "FleetMember",
    namespaced,
    category = "funicular",
    status = "MemberStatus",
    doc = "A cluster that funicular's controller may upgrade.",
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.version"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Rollout","type":"string","jsonPath":".status.rollout"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct MemberSpec {
    /// Its kubeconfig, with the certificates or the token embedded. Enough for OpenShift and for operators.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeconfig: Option<SecretKey>,
    /// The kubeconfig's context. Default: its current one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// The text of an Ansible inventory of its hosts, in INI or YAML.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inventory: Option<String>,
    /// A Secret with `ssh-privatekey` and `known_hosts`, for its hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_secret: Option<String>,
    /// The SSH user where the inventory names none. Without an inventory, the hosts are the Nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_user: Option<String>,
    /// The text of an SSH configuration, as for a bastion. Only with `--allow-commands`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_config: Option<String>,
    /// When it may start. Default: those of the rollout's `maintenance`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windows: Option<Vec<Window>>,
    /// The keys of `funicular.yaml`, in place of the rollout's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Loose>,
}

/// What a rollout last saw of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MemberStatus {
    /// Of Kubernetes or OpenShift.
    pub version: String,
    /// Its state in that rollout.
    pub state: String,
    /// That rollout's name.
    pub rollout: String,
    /// `Ready`: nothing was found that stands in the way of an upgrade.
    pub conditions: Vec<Condition>,
}

impl MemberSpec {
    pub fn has_hosts(&self) -> bool {
        self.inventory.is_some() || self.ssh_user.is_some()
    }
}
