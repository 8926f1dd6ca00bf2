//! The `openshift` section.

use funicular_policy::Endpoint;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::probes::ServerKeys;
use crate::shape::At;
use crate::values::{Folder, Text};
use funicular_files::mistake::Mistake;

#[derive(Clone, Debug, Default)]
pub struct OpenShift {
    pub graph: Option<String>,
    pub channel: Option<String>,
    pub backup: bool,
    pub pre_pull: bool,
    pub monitoring: Option<Endpoint>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "OpenShift")]
pub struct OpenShiftKeys {
    /// The update graph: a file, or the URL of an update service.
    graph: Option<Text>,
    /// The update channel, such as eus-4.16. Default: of the same kind as the cluster's.
    channel: Option<Text>,
    /// Backs etcd up before each hop, with a privileged pod. Default: false.
    backup: Option<bool>,
    /// Pulls each hop's images beforehand, with privileged pods. Default: false.
    pre_pull: Option<bool>,
    /// Where to ask for alerts and evaluate risks. Default: the cluster's route thanos-querier.
    monitoring: Option<At<ServerKeys>>,
}

impl OpenShiftKeys {
    pub fn into_settings(self, folder: Folder) -> Result<OpenShift, Mistake> {
        let endpoint = |At { line, value }: At<ServerKeys>| {
            value
                .into_endpoint(folder)
                .map_err(|why| Mistake { line, message: format!("monitoring: {why}") })
        };
        Ok(OpenShift {
            graph: self.graph.map(|place| folder.resolve_unless_url(place.0)),
            channel: self.channel.map(|name| name.0),
            backup: self.backup.unwrap_or_default(),
            pre_pull: self.pre_pull.unwrap_or_default(),
            monitoring: self.monitoring.map(endpoint).transpose()?,
        })
    }
}
