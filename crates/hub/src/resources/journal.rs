use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FleetMember, MEMBER_LABEL, child_of, name_of, uid_of, unique_name};

/// The newest events of a cluster's last run, or one page of older ones.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[kube(
    group = "funicular.dev",
    version = "v1",
    kind = "MemberJournal",
    namespaced,
    doc = "What funicular has done to a member, written before it is done.",
    printcolumn = r#"{"name":"Run","type":"string","jsonPath":".spec.run"}"#,
    printcolumn = r#"{"name":"Replica","type":"string","jsonPath":".spec.replica"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct JournalSpec {
    /// The cluster's id.
    pub cluster: String,
    /// The run's id.
    pub run: String,
    /// Each as the line of JSON that `upgrade -o json` would print.
    pub events: Vec<String>,
    /// How many events the run has before these.
    pub earlier: i64,
    /// How many pages there have been. Each is an object with this one's name and its number, from 0.
    pub pages: i64,
    /// The first page of each of the last five runs.
    pub first_pages: Vec<i64>,
    /// The replica that alone may write, by its Lease.
    pub replica: String,
}

impl MemberJournal {
    pub fn head(member: &FleetMember, cluster: &str) -> Self {
        let name = unique_name(name_of(member), &[uid_of(member), cluster].concat());
        Self {
            metadata: child_of(member, name, &[(MEMBER_LABEL, name_of(member))]),
            spec: JournalSpec { cluster: cluster.to_owned(), ..JournalSpec::default() },
        }
    }

    pub fn page_name(&self, number: i64) -> String {
        format!("{}-{number}", name_of(self))
    }

    /// The head's events, as its next page.
    pub fn page(&self, member: &FleetMember) -> Self {
        let JournalSpec { cluster, run, events, earlier, pages, .. } = self.spec.clone();
        Self {
            metadata: child_of(member, self.page_name(pages), &[(MEMBER_LABEL, name_of(member))]),
            spec: JournalSpec { cluster, run, events, earlier, ..JournalSpec::default() },
        }
    }
}
