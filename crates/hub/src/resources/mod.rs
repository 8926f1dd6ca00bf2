//! The custom resources. The comments on their fields are what `kubectl explain` shows.

mod condition;
mod journal;
mod member;
mod rollout;
mod run;
mod status;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;

use funicular_core::{Failure, text};
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::condition::Condition;
pub use self::journal::{JournalSpec, MemberJournal};
pub use self::member::{FleetMember, MemberSpec, MemberStatus};
pub use self::rollout::{Approval, FleetRollout, Follow, Order, Pace, RolloutSpec, Webhook};
pub use self::run::{MemberRun, RunSpec, RunStatus};
pub use self::status::{CauseCount, Phase, RolloutStatus, Ticket, TicketKind};

pub const ROLLOUT_LABEL: &str = "funicular.dev/rollout";
pub const MEMBER_LABEL: &str = "funicular.dev/member";

/// One key of a Secret in the same namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    pub secret: String,
    /// Default: `kubeconfig` or `value` for a kubeconfig, and else `value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it starts: `sat`, `mon-fri` or a list. Default: every day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub days: Option<Loose>,
    /// Such as `22:00-04:00`. Default: all day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hours: Option<String>,
    /// An IANA name, such as `Europe/Berlin` or `UTC`.
    pub time_zone: String,
}

/// A field of several shapes, which no structural schema can say. Its reader finds its mistakes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Loose(pub Value);

/// One object that cannot be read must not end the watch of all the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Stored<T> {
    Read(T),
    Unreadable(Value),
}

impl JsonSchema for Loose {
    fn schema_name() -> Cow<'static, str> {
        "Loose".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
    }
}

impl<T> JsonSchema for Stored<T> {
    fn schema_name() -> Cow<'static, str> {
        "Stored".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Loose::json_schema(generator)
    }
}

impl<T> Stored<T> {
    pub fn read(&self) -> Option<&T> {
        match self {
            Self::Read(it) => Some(it),
            Self::Unreadable(_) => None,
        }
    }
}

pub fn namespace_of(object: &impl Resource) -> &str {
    object.meta().namespace.as_deref().unwrap_or_default()
}

pub fn name_of(object: &impl Resource) -> &str {
    object.meta().name.as_deref().unwrap_or_default()
}

pub fn uid_of(object: &impl Resource) -> &str {
    object.meta().uid.as_deref().unwrap_or_default()
}

/// As `NAMESPACE/NAME`.
pub fn full_name(object: &impl Resource) -> String {
    format!("{}/{}", namespace_of(object), name_of(object))
}

/// A name that people can read, and that is another for any other `essence`.
fn unique_name(start: &str, essence: &str) -> String {
    format!("{}-{}", cut(start, 200), &text::sha256(essence.as_bytes())[..8])
}

fn cut(name: &str, most: usize) -> &str {
    name.get(..most).unwrap_or(name).trim_end_matches(['-', '.'])
}

/// For an object that goes when its owner does.
fn child_of<K: Resource<DynamicType = ()>>(
    owner: &K,
    name: String,
    labels: &[(&str, &str)],
) -> ObjectMeta {
    let labels = labels.iter().map(|&(key, value)| (key.to_owned(), cut(value, 63).to_owned()));
    ObjectMeta {
        name: Some(name),
        namespace: owner.namespace(),
        labels: Some(labels.collect::<BTreeMap<_, _>>()),
        owner_references: Some(owner.controller_owner_ref(&()).into_iter().collect()),
        ..ObjectMeta::default()
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn wrong_field(field: &str, why: impl Display) -> Failure {
    Failure::new(format!("spec.{field}: {why}")).remedy("Correct that field.")
}
