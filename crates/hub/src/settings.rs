//! A rollout's `spec`, read as the same keys in a fleet's file would be.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use funicular_config::Config;
use funicular_config::fleet::{FleetFile, embedded_windows, time};
use funicular_core::{Failure, Result, Selector};
use funicular_fleet::{Access, Maintenance, Member, Policy, Selection};
use funicular_policy::Windows;
use kube::ResourceExt;
use serde_json::json;

use crate::Options;
use crate::resources::{
    FleetMember, FleetRollout, Loose, RolloutSpec, name_of, namespace_of, wrong_field,
};
use crate::tolerant::TOO_DEEP;

const FOLLOW_EVERY: Duration = Duration::from_hours(1);

pub struct Settings {
    pub policy: Policy,
    pub follow_every: Option<Duration>,
    pub is_trusted: bool,
    config: Option<Rc<Config>>,
    maintenance: Maintenance,
    usual_windows: Windows,
    selector: Selector,
    named: Selection,
    except: Selection,
    is_heavy: bool,
    /// By their JSON, since thousands of members share a few.
    own_windows: RefCell<HashMap<String, Result<Windows>>>,
}

impl Settings {
    pub fn of(rollout: &FleetRollout, options: &Options) -> Result<Self> {
        let RolloutSpec { pace, maintenance, selector, follow, .. } = &rollout.spec;
        let FleetFile { mut policy, maintenance, .. } =
            FleetFile::embedded(&json!(pace), &json!(maintenance))?;
        policy.retain_canaries(|name| !excepts(rollout, name));
        if policy.after.iter().any(|it| it == name_of(rollout)) {
            return Err(wrong_field("after", "it would wait for itself"));
        }
        let every = |text: Option<&str>| text.map_or(Ok(FOLLOW_EVERY), time::<1>);
        let follow_every = follow.as_ref().map(|it| every(it.every.as_deref())).transpose();
        let selector = selector.as_deref().map(str::parse::<Selector>).transpose();
        let is_trusted = options.trusts(namespace_of(rollout));
        Ok(Self {
            policy,
            follow_every: follow_every.map_err(|why| wrong_field("follow.every", why))?,
            is_trusted,
            config: config(rollout.spec.config.as_ref(), is_trusted)?,
            maintenance,
            usual_windows: options.config.policy.windows.clone(),
            selector: selector.map_err(|why| wrong_field("selector", why))?.unwrap_or_default(),
            named: Selection::by_name(&rollout.spec.members),
            except: Selection::by_name(&rollout.spec.except),
            is_heavy: rollout.spec.order.reads_catalogs(),
            own_windows: RefCell::default(),
        })
    }

    pub fn selects(&self, member: &FleetMember) -> bool {
        self.selector.selects(member.labels())
            && (self.named.names.is_empty() || self.named.takes_name(name_of(member)))
    }

    /// Without the named canaries that are gone. If all are, another must go first in their place.
    pub fn policy_for<'a>(&self, members: &(impl Iterator<Item = &'a Member> + Clone)) -> Policy {
        let mut policy = self.policy.clone();
        policy.retain_canaries(|name| members.clone().any(|it| it.name == name));
        policy
    }

    /// Refuses a name or a selector that takes nobody, since a typo there switches a safeguard off.
    pub fn vet(&self, all: &[Arc<FleetMember>], selected: &[Member]) -> Result<()> {
        let labelled = |it: &Arc<FleetMember>| Member {
            labels: it.labels().clone(),
            ..Member::named(name_of(&**it))
        };
        let all: Vec<_> = all.iter().map(labelled).collect();
        self.maintenance.vet(&self.policy, &all)?;
        let remedy = "Correct the name, or take it out.";
        self.named.vet(all.iter()).map_err(|it| it.about("spec.members").remedy(remedy))?;
        self.except.vet(all.iter()).map_err(|it| it.about("spec.except").remedy(remedy))?;
        self.policy.vet(selected).map_err(|it| it.remedy("Correct that, or add the member."))
    }

    /// As the scheduler sees it.
    pub fn member(&self, member: &FleetMember) -> Result<Member> {
        let (spec, labels) = (&member.spec, member.labels().clone());
        let windows = match &spec.windows {
            Some(own) => {
                let (own, mut known) = (json!(own), self.own_windows.borrow_mut());
                known.entry(own.to_string()).or_insert_with(|| embedded_windows(&own)).clone()?
            }
            None => self.maintenance.windows_for(&labels).unwrap_or(&self.usual_windows).clone(),
        };
        let access = if self.is_heavy || spec.has_hosts() { Access::Heavy } else { Access::Api };
        Ok(Member { name: name_of(member).into(), labels, windows, access })
    }

    /// Its own, or else the rollout's.
    pub fn config_of(&self, member: &FleetMember) -> Result<Option<Rc<Config>>> {
        Ok(config(member.spec.config.as_ref(), self.is_trusted)?.or(self.config.clone()))
    }
}

pub fn excepts(rollout: &FleetRollout, name: &str) -> bool {
    Selection::by_name(&rollout.spec.except).takes_name(name)
}

fn config(given: Option<&Loose>, is_trusted: bool) -> Result<Option<Rc<Config>>> {
    let Some(Loose(fields)) = given else { return Ok(None) };
    if fields == TOO_DEEP {
        return Err(Failure::new("the spec is nested too deeply to be read").remedy("Correct it."));
    }
    let config = Config::embedded("spec.config", fields)?;
    if !config.policy.windows.is_empty() {
        return Err(Failure::new("spec.config.windows is not used on a hub")
            .remedy("Move them to the member's `windows`, or the rollout's `maintenance`."));
    }
    match config.local_key().filter(|_| !is_trusted) {
        Some(key) => Err(Failure::new(format!(
            "spec.config.{key} would run a command on the controller, or use its files or variables"
        ))
        .remedy("Take it out, or start the controller with --allow-commands for this namespace.")),
        None => Ok(Some(config.into())),
    }
}
