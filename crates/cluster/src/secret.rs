//! The Secrets of one namespace, and no others.

use std::collections::BTreeMap;
use std::sync::Arc;

use funicular_core::{Failure, Result, text};
use k8s_openapi::api::core::v1 as core;

use crate::Login;
use crate::api::call;

#[derive(Clone)]
pub struct Secrets {
    hub: Arc<Login>,
    namespace: String,
}

/// It has no `Debug`, so that it cannot be printed by accident.
pub struct Secret {
    name: String,
    values: BTreeMap<String, Vec<u8>>,
}

impl Secrets {
    pub fn of(hub: Arc<Login>, namespace: &str) -> Self {
        Self { hub, namespace: namespace.to_owned() }
    }

    pub async fn read(&self, name: &str) -> Result<Secret> {
        // The name becomes part of a path, where `..` or an escape could lead out of the namespace.
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if !name.starts_with(is_plain) || !name.chars().all(|c| is_plain(c) || "-.".contains(c)) {
            return Err(Failure::new(format!("{:?} is no Secret's name", text::shorten(name, 80)))
                .remedy("Name one in the same namespace, without the namespace."));
        }
        let Self { hub, namespace } = self;
        let secrets = kube::Api::<core::Secret>::namespaced(hub.api().client, namespace);
        let found = call(format!("read the Secret {name}"), secrets.get_opt(name)).await;
        let found = found.map_err(|failure| {
            if failure.transient {
                return failure;
            }
            failure.remedy(format!(
                "Bind the ClusterRole funicular-secrets to the controller in the namespace {namespace}."
            ))
        });
        let found = found?.ok_or_else(|| {
            Failure::new(format!("the Secret {name} does not exist"))
                .remedy(format!("Create it in the namespace {namespace}."))
        })?;
        let values = found.data.into_iter().flatten().map(|(key, value)| (key, value.0));
        Ok(Secret { name: name.to_owned(), values: values.collect() })
    }
}

impl Secret {
    /// Under the first of the keys that it has.
    pub fn text(&self, keys: &[&str]) -> Result<&str> {
        let value = keys.iter().find_map(|&key| self.values.get(key));
        value.and_then(|it| str::from_utf8(it).ok()).ok_or_else(|| {
            Failure::new(format!(
                "the Secret {} has no text under the key {}",
                self.name,
                keys.join(" or ")
            ))
            .remedy(format!("Put one there. Its keys are: {}.", text::list(self.values.keys())))
        })
    }
}
