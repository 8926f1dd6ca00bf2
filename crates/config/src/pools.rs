//! The `pools` section.

use std::collections::BTreeMap;

use funicular_core::{Canaries, Pool, Share};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::shape::{At, OneOrMany, Shape, items, schema};
use crate::values::{Name, Time};
use funicular_files::mistake::Mistake;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Pool")]
pub struct PoolKeys {
    /// Unique. `workers` is the pool of those that no other takes; `control-plane` is reserved.
    name: Name,
    /// A member has all of these node labels.
    labels: Option<BTreeMap<String, Option<String>>>,
    /// A member is in one of these inventory groups.
    groups: Option<OneOrMany<String>>,
    /// How many nodes may be out at once. A percentage rounds down, never to 0. Default: 1.
    max_unavailable: Option<MaxUnavailable>,
    /// Lowest goes first, and equals together. Pools without one follow, in the file's order.
    order: Option<i64>,
    /// The nodes that go before the rest: a count, or a list of names.
    canaries: Option<CanariesKey>,
    /// How long the gates must hold after the canaries, and after the last node. Default: 0s.
    soak: Option<Time<0>>,
    /// Leaves the pool alone. It still counts for version skew. Default: false.
    paused: Option<bool>,
    /// Goes zone by zone, by the label topology.kubernetes.io/zone. Default: false.
    one_zone_at_a_time: Option<bool>,
}

pub fn read(given: Vec<At<PoolKeys>>) -> Result<Vec<Pool>, Mistake> {
    let mut pools = Vec::new();
    for At { line, value } in given {
        let pool = value.into_pool();
        if let Some(message) = conflict(&pool, &pools) {
            return Err(Mistake { line, message: format!("pool {}: {message}", pool.name) });
        }
        pools.push(pool);
    }
    Ok(pools)
}

fn conflict(pool: &Pool, earlier: &[Pool]) -> Option<String> {
    let takes_all = |pool: &Pool| pool.labels.is_empty() && pool.groups.is_empty();
    if pool.name == Pool::CONTROL_PLANE {
        return Some("the name is reserved; pools hold workers only".into());
    }
    if earlier.iter().any(|other| other.name == pool.name) {
        return Some("another pool has the same name".into());
    }
    if pool.name == Pool::REST && !takes_all(pool) {
        return Some("it holds those that no other pool takes, so has no labels or groups".into());
    }
    // Otherwise the nodes of a paused pool could be upgraded as members of another.
    let greedy = earlier.iter().find(|other| other.name != Pool::REST && takes_all(other))?;
    Some(format!("it would be empty: pool {} has no labels or groups, so takes all", greedy.name))
}

impl PoolKeys {
    fn into_pool(self) -> Pool {
        let usual = Pool::new(&self.name.0);
        let labels = self.labels.into_iter().flatten();
        Pool {
            labels: labels.map(|(key, value)| (key, value.unwrap_or_default())).collect(),
            groups: items(self.groups),
            max_unavailable: self.max_unavailable.map_or(usual.max_unavailable, |it| it.0),
            order: self.order,
            canaries: self.canaries.map_or(usual.canaries, |it| it.0),
            soak: self.soak.map_or(usual.soak, |time| time.0),
            paused: self.paused.unwrap_or(usual.paused),
            one_zone_at_a_time: self.one_zone_at_a_time.unwrap_or(usual.one_zone_at_a_time),
            name: usual.name,
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct MaxUnavailable(Share);

impl TryFrom<String> for MaxUnavailable {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match (text.parse(), text.strip_suffix('%').map(|number| number.trim().parse())) {
            (Ok(nodes @ 1..), _) => Ok(Self(Share::Nodes(nodes))),
            (_, Some(Ok(percent @ 1..=100))) => Ok(Self(Share::Percent(percent))),
            _ => Err("maxUnavailable is a whole number from 1, or a percentage from 1% to 100%"),
        }
    }
}

schema!(MaxUnavailable, "MaxUnavailable", |_| {
    "type": ["integer", "string"],
    "minimum": 1,
    "pattern": "^([1-9][0-9]*|([1-9][0-9]?|100) ?%)$",
});

#[derive(Deserialize)]
#[serde(try_from = "Shape<String>")]
pub struct CanariesKey(pub Canaries);

impl TryFrom<Shape<String>> for CanariesKey {
    type Error = &'static str;

    fn try_from(shape: Shape<String>) -> Result<Self, Self::Error> {
        let canaries = match shape {
            Shape::Text(count) => count.parse().ok().map(Canaries::First),
            Shape::List(names) => Some(Canaries::Named(names)),
            Shape::Null | Shape::Map(_) => None,
        };
        canaries.map(Self).ok_or("canaries is a count, or a list of names such as [node1]")
    }
}

schema!(CanariesKey, "Canaries", |_| {
    "type": ["integer", "array"],
    "minimum": 0,
    "items": { "type": "string" },
});
