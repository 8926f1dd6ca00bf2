use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Loose, RolloutStatus, SecretKey, Window, is_default};

/// One change for the members of this namespace, or a channel for them to follow.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "funicular.dev",
    version = "v1",
    kind = "FleetRollout",
    namespaced,
    category = "funicular",
    status = "RolloutStatus",
    doc = "An upgrade of many clusters, in canaries and waves.",
    printcolumn = r#"{"name":"Target","type":"string","jsonPath":".status.target"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Members","type":"string","jsonPath":".status.tally"}"#,
    printcolumn = r#"{"name":"Why","type":"string","jsonPath":".status.reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct RolloutSpec {
    #[serde(flatten)]
    pub order: Order,
    #[serde(flatten)]
    pub pace: Pace,
    /// Only the members with these labels, written as for `kubectl -l`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// Only the members with these names, where `*` stands for any text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub members: Vec<String>,
    /// Not these, even if they have begun or failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub except: Vec<String>,
    /// The ids of findings to waive.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accept: Vec<String>,
    /// The first entry that selects a member gives it its windows, unless it has its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub maintenance: Vec<Maintenance>,
    /// The keys of `funicular.yaml`, in place of the controller's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<Loose>,
    /// Where to post what happens.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub webhooks: Vec<Webhook>,
    /// With it, the rollout looks again after it has ended, and takes whatever is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow: Option<Follow>,
    /// With `Manual`, nothing starts until `approved` is set. Default: `Automatic`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Approval,
    /// The `status.plan` that has been approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<String>,
    /// No further member starts. Those in flight go on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    /// Any text. When it changes, the members that have failed are tried again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry: String,
}

/// What is asked of every member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a field that people set")]
pub struct Order {
    /// A version, or a minor for its newest patch, in quotes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// A release, as `docker://NAME@sha256:DIGEST`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// Operators to upgrade in place of the cluster, each as `PACKAGE` or `PACKAGE@VERSION`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operators: Vec<String>,
    /// Upgrades every operator in place of the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub all_operators: bool,
    /// The channel of the named operators, or else OpenShift's. One such as `stable-4.16` needs no `to`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// etcd's image tag. Default: the cluster's pin, else the target kubeadm's choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_version: Option<String>,
    /// On OpenShift, backs etcd up before each hop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: bool,
    /// On OpenShift, pulls each hop's images beforehand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pre_pull: bool,
    /// First frees stuck operators, by the repairs that need no waiver or have one in `accept`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repair: bool,
}

/// As in the `rollout` section of a fleet's file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pace {
    /// How many go first, or a list of their names. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canaries: Option<Loose>,
    /// Each is a size such as 10 or `25%`, or has `size`, `selector` and `soak`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waves: Option<Vec<Loose>>,
    /// How long the canaries, and each wave, must stay healthy. Default: `0s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<String>,
    /// How many may be upgrading at once, over all replicas. Default: 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_concurrency: Option<i64>,
    /// The same, among members with one value of a label, as in `{site: 1}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<BTreeMap<String, i64>>,
    /// Each member's deadline. Default: `4h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    /// How long one member's check may take. Default: `2m`; with hosts or operators, `15m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check_timeout: Option<String>,
    /// How many may fail, or what share; one more halts the rollout. Default: `2%`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_budget: Option<Loose>,
    /// The same, for any one cause. Default: 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat_limit: Option<Loose>,
    /// Rollouts in this namespace that must be done first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Maintenance {
    /// Labels, written as for `kubectl -l`. Default: every member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// When those members may start.
    pub windows: Vec<Window>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    /// Where to post.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// In place of `url`, for one that is itself a secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url_from: Option<SecretKey>,
    /// Sent as `Authorization: Bearer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bearer_token: Option<SecretKey>,
    /// Further headers, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, SecretKey>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Follow {
    /// How long it rests between looks. Default: `1h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    #[default]
    Automatic,
    Manual,
}

impl RolloutSpec {
    pub fn approves(&self, plan: &str) -> bool {
        self.approval == Approval::Automatic || self.approved.as_deref() == Some(plan)
    }
}

impl Order {
    pub fn is_of_operators(&self) -> bool {
        self.all_operators || !self.operators.is_empty()
    }

    /// Whether the two differ only in how they get there.
    pub fn has_target_of(&self, other: &Self) -> bool {
        let Self { etcd_version, backup, pre_pull, repair, .. } = self.clone();
        *self == Self { etcd_version, backup, pre_pull, repair, ..other.clone() }
    }

    pub fn reads_catalogs(&self) -> bool {
        self.is_of_operators() || self.repair
    }
}
