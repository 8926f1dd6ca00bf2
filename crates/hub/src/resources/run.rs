use funicular_fleet::Record;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Condition, FleetRollout, MEMBER_LABEL, ROLLOUT_LABEL, Stored, child_of, name_of, namespace_of,
    uid_of, unique_name,
};

/// While a run is in flight. One that vanished would give up its place under the limits, although
/// its cluster is still upgrading.
const FINALIZER: &str = "funicular.dev/in-flight";

/// The controller makes one for each member of each rollout.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[kube(
    group = "funicular.dev",
    version = "v1",
    kind = "MemberRun",
    namespaced,
    category = "funicular",
    status = "RunStatus",
    doc = "One member's part in one rollout.",
    printcolumn = r#"{"name":"Member","type":"string","jsonPath":".spec.member"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.record.state"}"#,
    printcolumn = r#"{"name":"From","type":"string","jsonPath":".status.record.version"}"#,
    printcolumn = r#"{"name":"To","type":"string","jsonPath":".status.record.target"}"#,
    printcolumn = r#"{"name":"Note","type":"string","jsonPath":".status.note"}"#,
    printcolumn = r#"{"name":"Replica","type":"string","jsonPath":".status.replica","priority":1}"#
)]
pub struct RunSpec {
    /// The FleetRollout's name.
    pub rollout: String,
    /// The FleetMember's name.
    pub member: String,
}

/// How far it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RunStatus {
    /// Its `state`, `version`, `target`, `wave`, `began`, `ended`, `causes` and `plan`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<Stored<Record>>,
    /// What it is busy with, or why it has not arrived.
    pub note: String,
    /// `Ready`: it has arrived. `Progressing`: it is upgrading. `Degraded`: it has failed or is left out.
    pub conditions: Vec<Condition>,
    /// The replica that works on it, by its Lease.
    pub replica: String,
    /// The rollout's round that the record is of.
    pub round: i64,
    /// For the controller: the last ticket that it has used or declined.
    pub ticket: i64,
    /// For the controller: the rollout's generation when the record was written.
    pub rollout_generation: i64,
    /// For the controller: the rollout's `retry` at that time.
    pub retry: String,
}

impl MemberRun {
    pub fn of(rollout: &FleetRollout, member: &str) -> Self {
        let name = name_of(rollout);
        let unique = unique_name(&format!("{name}-{member}"), &[uid_of(rollout), member].concat());
        Self {
            metadata: child_of(rollout, unique, &[(ROLLOUT_LABEL, name), (MEMBER_LABEL, member)]),
            spec: RunSpec { rollout: name.to_owned(), member: member.to_owned() },
            status: None,
        }
    }

    /// A rollout that was deleted and made again is another.
    pub fn is_of(&self, rollout: &FleetRollout) -> bool {
        namespace_of(self) == namespace_of(rollout)
            && self.owner_references().iter().any(|it| it.uid == uid_of(rollout))
    }

    /// A rollout that is being deleted keeps none.
    pub fn is_kept_by(&self, rollout: &FleetRollout) -> bool {
        self.is_of(rollout) && rollout.metadata.deletion_timestamp.is_none()
    }

    pub fn record(&self) -> Option<&Record> {
        self.status.as_ref()?.record.as_ref()?.read()
    }

    pub fn is_in_flight(&self) -> bool {
        self.record().is_some_and(|it| it.state.is_in_flight())
    }

    pub fn is_being_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Deleting it then takes effect only later.
    pub fn is_protected(&self) -> bool {
        self.finalizers().iter().any(|it| it == FINALIZER)
    }

    /// Those of others are kept.
    pub fn finalizers_if(&self, is_protected: bool) -> Vec<String> {
        let others = self.finalizers().iter().filter(|it| *it != FINALIZER).cloned();
        others.chain(is_protected.then(|| FINALIZER.into())).collect()
    }

    /// Empty if none works on it.
    pub fn replica(&self) -> &str {
        self.status.as_ref().map_or("", |it| &it.replica)
    }

    pub fn last_ticket(&self) -> i64 {
        self.status.as_ref().map_or(0, |it| it.ticket)
    }
}
