//! Reading objects that anyone may have written.
//!
//! The API server takes a field that is nested more deeply than a parser here will follow. One such
//! object would fail every list of its kind, and so end the work for all namespaces.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// Stands as the `config` of a spec that could not be read.
pub const TOO_DEEP: &str = "(unreadable)";

#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Tolerant<K>(pub K);

#[derive(Deserialize)]
struct Parts {
    metadata: BTreeMap<String, Box<RawValue>>,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Tolerant<K> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Parts { mut metadata, spec, status } = Parts::deserialize(from)?;
        // As deep as the spec, and of no use here.
        metadata.remove("managedFields");
        metadata.remove("annotations");
        let read = |part: &RawValue| serde_json::from_str::<Value>(part.get()).ok();
        let object = json!({
            "metadata": metadata.iter().map(|(key, part)| (key, read(part))).collect::<Value>(),
            "spec": spec.and_then(|it| read(&it)).unwrap_or_else(|| json!({ "config": TOO_DEEP })),
            "status": status.map(|it| read(&it).unwrap_or_else(|| json!({ "record": TOO_DEEP }))),
        });
        serde_json::from_value(object).map(Self).map_err(D::Error::custom)
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Tolerant<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind((): &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}
