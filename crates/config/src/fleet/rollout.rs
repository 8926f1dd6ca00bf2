//! The `rollout` section of a fleet's file.

use std::collections::BTreeMap;

use funicular_core::Selector;
use funicular_files::mistake::Mistake;
use funicular_fleet::{Amount, Policy, Wave};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::pools::CanariesKey;
use crate::probes::WebhookKeys;
use crate::shape::{At, OneOrMany, Shape, items};
use crate::values::{Folder, Parsed, Time};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RolloutKeys {
    name: Option<RolloutName>,
    canaries: Option<CanariesKey>,
    waves: Option<Vec<WaveKey>>,
    soak: Option<Time<0>>,
    max_concurrency: Option<AtOnce>,
    limits: Option<BTreeMap<String, AtOnce>>,
    timeout: Option<Time>,
    check_timeout: Option<Time>,
    failure_budget: Option<Parsed<Amount>>,
    repeat_limit: Option<Parsed<Amount>>,
    after: Option<OneOrMany<RolloutName>>,
    webhooks: Option<Vec<At<WebhookKeys>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WaveKeys {
    size: Option<Parsed<Amount>>,
    selector: Option<Parsed<Selector>>,
    soak: Option<Time<0>>,
}

impl RolloutKeys {
    pub fn into_policy(self, folder: Folder) -> Result<Policy, Mistake> {
        let usual = Policy::default();
        let webhook = |At { line, value }: At<WebhookKeys>| {
            value
                .into_endpoint(folder)
                .map_err(|why| Mistake { line, message: format!("webhook: {why}") })
        };
        Ok(Policy {
            name: self.name.map(|it| it.0),
            canaries: self.canaries.map_or(usual.canaries, |it| it.0),
            waves: self.waves.into_iter().flatten().map(|it| it.0).collect(),
            soak: self.soak.map_or(usual.soak, |it| it.0),
            max_concurrency: self.max_concurrency.map_or(usual.max_concurrency, |it| it.0),
            limits: self.limits.into_iter().flatten().map(|(key, most)| (key, most.0)).collect(),
            timeout: self.timeout.map_or(usual.timeout, |it| it.0),
            check_timeout: self.check_timeout.map(|it| it.0),
            failure_budget: self.failure_budget.map_or(usual.failure_budget, |it| it.0),
            repeat_limit: self.repeat_limit.map_or(usual.repeat_limit, |it| it.0),
            after: items(self.after).into_iter().map(|it| it.0).collect(),
            webhooks: self.webhooks.into_iter().flatten().map(webhook).collect::<Result<_, _>>()?,
            ..usual
        })
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct RolloutName(String);

impl TryFrom<String> for RolloutName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        funicular_fleet::name(&text).map(Self)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct AtOnce(usize);

impl TryFrom<String> for AtOnce {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().ok().filter(|&it| it > 0).map(Self).ok_or("expected a whole number from 1")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Shape<IgnoredAny, WaveKeys>")]
struct WaveKey(Wave);

impl TryFrom<Shape<IgnoredAny, WaveKeys>> for WaveKey {
    type Error = &'static str;

    fn try_from(shape: Shape<IgnoredAny, WaveKeys>) -> Result<Self, Self::Error> {
        match shape {
            Shape::Text(size) => Ok(Self(Wave {
                size: Some(size.parse::<Amount>()?.at_least_one()?),
                ..Wave::default()
            })),
            Shape::Map(WaveKeys { size, selector, soak }) => Ok(Self(Wave {
                size: size.map(|it| it.0.at_least_one()).transpose()?,
                selector: selector.map(|it| it.0).unwrap_or_default(),
                soak: soak.map(|it| it.0),
            })),
            _ => Err("a wave is a size such as 10 or 25%, or has size, selector and soak"),
        }
    }
}
