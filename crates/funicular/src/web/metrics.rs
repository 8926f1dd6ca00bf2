//! Prometheus's view. No label names a cluster, so the number of series does not grow with the fleet.

use std::rc::Rc;

use funicular_core::{Failure, Result};
use funicular_fleet::State;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::show::fleet::View;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MOST_CAUSES: usize = 50;

struct Metric(Family<Vec<(&'static str, String)>, Gauge>);

impl Metric {
    fn set(&self, labels: &[(&'static str, &str)], value: impl TryInto<i64>) {
        let labels = labels.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        self.0.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
    }
}

pub fn of(views: &[(&str, Rc<View>)]) -> Result<String> {
    let mut registry = Registry::with_prefix("funicular");
    let mut metric = |name, help| {
        let family = Family::default();
        registry.register(name, help, family.clone());
        Metric(family)
    };
    let build = metric("build_info", "Always 1, with funicular's version");
    let clusters = metric("clusters", "The members in each state");
    let causes = metric("cause_clusters", "The members that have a cause");
    let states = metric("rollout_state", "Always 1, with the rollout's state");
    let began = metric("rollout_start_time_seconds", "When the rollout began");
    let left =
        metric("rollout_remaining_seconds", "The work that is left, without soaks and windows");

    build.set(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    for (name, view) in views {
        let (rollout, report) = (("rollout", *name), view.report());
        for state in State::ALL {
            clusters
                .set(&[rollout, ("state", state.word())], report.overview.count(|it| it == state));
        }
        for group in report.causes.iter().take(MOST_CAUSES) {
            let cause = group.cause;
            let labels =
                [rollout, ("id", &cause.id), ("key", &cause.key), ("severity", cause.standing())];
            causes.set(&labels, group.clusters.len());
        }
        if let Some((heading, state)) = report.rollout {
            states.set(&[rollout, ("state", state)], 1);
            began.set(&[rollout], heading.began.as_second());
        }
        report.overview.seconds_left.into_iter().for_each(|it| left.set(&[rollout], it));
    }
    let mut text = String::new();
    encode(&mut text, &registry).map_err(|error| Failure::cannot("write the metrics", &error))?;
    Ok(text)
}
