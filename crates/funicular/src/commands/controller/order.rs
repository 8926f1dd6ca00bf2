//! From a rollout's order to the task that the same flags would have given.

use funicular_core::{Failure, Result, Wanted};
use funicular_hub::resources::{Order, wrong_field};
use funicular_operators::Wish;
use jiff::Timestamp;

use crate::arguments::operators::Which;
use crate::arguments::{Asked, ForOpenShift};
use crate::commands::fleet::task::{Task, Verb};
use crate::release::Cargo;
use crate::setup::Setup;

/// A release is named, and not yet opened.
pub fn task(setup: &Setup, order: &Order, accept: &[String], is_trusted: bool) -> Result<Task> {
    setup.accepted(accept).map_err(|failure| failure.about("spec.accept"))?;
    let mut asked = Asked { accept: accept.to_vec(), ..Asked::default() };
    let mut wish = None;
    match (&order.to, &order.release, order.is_of_operators()) {
        (None, None, true) if order.all_operators == order.operators.is_empty() => {
            let packages = order
                .operators
                .iter()
                .map(|it| it.parse().map_err(|why| wrong_field("operators", why)));
            let which = Which {
                packages: packages.collect::<Result<_>>()?,
                package: Vec::new(),
                to: None,
                namespace: None,
            };
            if order.all_operators && order.channel.is_some() {
                return Err(wrong_field("channel", "it is for operators that are named"));
            }
            wish = Some(Wish {
                channel: order.channel.clone(),
                ..which.wish(funicular_operators::Verb::Upgrade)?
            });
        }
        (None, Some(release), false) if order.channel.is_none() => {
            vet_release(setup, release, is_trusted)?;
            asked.release = Some(release.clone());
        }
        (to, None, false) if to.is_some() || order.channel.is_some() => {
            let minor = || order.channel.as_ref()?.rsplit_once('-')?.1.parse::<Wanted>().ok();
            asked.to = Some(match to {
                Some(to) => to.parse().map_err(|why| wrong_field("to", why))?,
                None => minor()
                    .ok_or_else(|| wrong_field("channel", "it names no minor, so `to` must"))?,
            });
            asked.openshift =
                ForOpenShift { channel: order.channel.clone(), ..ForOpenShift::default() };
        }
        _ => {
            return Err(Failure::new("the spec must say one thing to upgrade to")
                .remedy("Set exactly one of to (or an OpenShift channel), release, operators and allOperators."));
        }
    }
    asked.etcd_version = order
        .etcd_version
        .as_deref()
        .map(str::parse)
        .transpose()
        .map_err(|why| wrong_field("etcdVersion", why))?;
    Ok(Task {
        verb: Verb::Upgrade,
        asked,
        cargo: Cargo::default(),
        wish,
        pre_pulls: order.pre_pull,
        backs_up: order.backup,
        repairs: order.repair,
        began: Timestamp::now(),
    })
}

fn vet_release(setup: &Setup, release: &str, is_trusted: bool) -> Result<()> {
    // A tag could come to name other contents than the canaries had.
    if !release.starts_with("docker://") || !release.contains("@sha256:") {
        return Err(wrong_field(
            "release",
            "it must start with `docker://` and end with a digest, after `@sha256:`",
        ));
    }
    let has_keys =
        !setup.flags().trusted_key.is_empty() || !setup.config().releases.trusted_keys.is_empty();
    (has_keys || is_trusted).then_some(()).ok_or_else(|| {
        Failure::new(
            "spec.release: the controller trusts no key, and a release's charts are rendered on it",
        )
        .remedy("Start it with --trusted-key, or with --allow-commands for this namespace.")
    })
}
