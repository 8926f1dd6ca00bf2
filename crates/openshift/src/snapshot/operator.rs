//! A `ClusterOperator`.

use funicular_core::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Conditions;
use funicular_core::fields::{items, name, some_word, version};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operator {
    pub name: String,
    /// It says that it comes with the release, and so moves with it.
    pub is_of_release: bool,
    pub version: Option<Version>,
    /// Only the machine-config operator reports it.
    pub image: Option<String>,
    pub conditions: Conditions,
}

impl Operator {
    pub const MACHINE_CONFIG: &str = "machine-config";

    pub fn read(object: &Value) -> Self {
        let versions = items(&object["status"]["versions"]);
        let reported =
            |name: &str| versions.iter().find(|it| it["name"] == name).map(|it| &it["version"]);
        let mut annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        let names_a_profile = |key: &str| {
            ["include.release.openshift.io/", "exclude.release.openshift.io/"]
                .iter()
                .any(|it| key.starts_with(it))
        };
        Self {
            name: name(object),
            is_of_release: annotations.any(|(key, _)| names_a_profile(key)),
            version: reported("operator").and_then(version),
            image: reported("operator-image").and_then(some_word),
            conditions: Conditions::within(&object["status"]),
        }
    }

    pub fn is_available(&self) -> bool {
        self.conditions.at("Available", true).is_some()
    }
}
