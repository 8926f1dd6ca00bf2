//! The `releases` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::shape::{OneOrMany, items};
use crate::values::Folder;

#[derive(Clone, Debug, Default)]
pub struct Releases {
    pub trusted_keys: Vec<PathBuf>,
    pub helm: Option<PathBuf>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Releases")]
pub struct ReleasesKeys {
    /// Files of minisign public keys. With any, a release must be signed by one of them.
    trusted_keys: Option<OneOrMany<PathBuf>>,
    /// The path of Helm. Default: `helm` on the `PATH`.
    helm: Option<PathBuf>,
}

impl ReleasesKeys {
    pub fn into_settings(self, folder: Folder) -> Releases {
        Releases {
            trusted_keys: items(self.trusted_keys).iter().map(|key| folder.resolve(key)).collect(),
            helm: self.helm.map(|path| folder.resolve(&path)),
        }
    }
}
