//! What a gate or hook is asked about.

use serde::{Deserialize, Serialize};

/// Reaches a command only through its environment, so no name can be read as shell.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub cluster: String,
    pub target: String,
    pub host: Option<String>,
    pub address: Option<String>,
    pub node: Option<String>,
    pub pool: Option<String>,
}

/// A variable without a value is unset, lest one from funicular's own environment show through.
pub(crate) type Variables<'a> = [(&'static str, Option<&'a str>); 8];

impl About {
    pub(crate) fn variables<'a>(
        &'a self,
        hook: Option<&'a str>,
        succeeded: Option<bool>,
    ) -> Variables<'a> {
        [
            ("FUNICULAR_CLUSTER", Some(&self.cluster)),
            ("FUNICULAR_TARGET", Some(&self.target)),
            ("FUNICULAR_HOST", self.host.as_deref()),
            ("FUNICULAR_ADDRESS", self.address.as_deref()),
            ("FUNICULAR_NODE", self.node.as_deref()),
            ("FUNICULAR_POOL", self.pool.as_deref()),
            ("FUNICULAR_HOOK", hook),
            ("FUNICULAR_OUTCOME", succeeded.map(|yes| if yes { "succeeded" } else { "failed" })),
        ]
    }
}
