//! The `operators` section.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::shape::{OneOrMany, items};
use crate::values::Folder;

#[derive(Clone, Debug, Default)]
pub struct Operators {
    pub catalogs: Vec<String>,
    pub plain_http: Vec<String>,
    pub spares_registries: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Operators")]
pub struct OperatorsKeys {
    /// Folders, files or images (`docker://NAME`), the preferred first. Default: the cluster's own.
    catalogs: Option<OneOrMany<String>>,
    /// The registries that speak no TLS, each as `HOST:PORT`.
    plain_http: Option<OneOrMany<String>>,
    /// Whether this machine may ask registries for images. Default: true.
    registries: Option<bool>,
}

impl OperatorsKeys {
    pub fn into_settings(self, folder: Folder) -> Operators {
        Operators {
            catalogs: items(self.catalogs)
                .into_iter()
                .map(|it| folder.resolve_unless_url(it))
                .collect(),
            plain_http: items(self.plain_http),
            spares_registries: self.registries == Some(false),
        }
    }
}
