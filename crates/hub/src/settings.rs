//! A rollout's `spec`, read as the same keys in a fleet's file would be.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use funicular_config::Config;
use funicular_config::fleet::{FleetFile, embedded_windows, time};
use funicular_core::{Failure, Result, Selector};
use funicular_fleet::{Access, Member, Policy, Selection};
use funicular_policy::Windows;
use kube::ResourceExt;
use serde_json::json;

use crate::Options;
use crate::resources::{FleetMember, FleetRollout, Loose, RolloutSpec, name_of, namespace_of};
use crate::tolerant::TOO_DEEP;

const FOLLOW_EVERY: Duration = Duration::from_hours(1);

pub struct Settings {
    pub policy: Policy,
    pub follow_every: Option<Duration>,
    pub is_trusted: bool,
    config: Option<Rc<Config>>,
    maintenance: Vec<(Selector, Windows)>,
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
        let wrong = |field: &str, why: &dyn std::fmt::Display| {
            Failure::new(format!("spec.{field}: {why}")).remedy("Correct that field.")
        };
        if policy.after.iter().any(|it| it == name_of(rollout)) {
            return Err(wrong("after", &"it would wait for itself"));
        }
        let every = |text: Option<&str>| text.map_or(Ok(FOLLOW_EVERY), time::<1>);
        let follow_every = follow.as_ref().map(|it| every(it.every.as_deref())).transpose();
        let selector = selector.as_deref().map(str::parse::<Selector>).transpose();
        let by_name = |names: &[String]| Selection { names: names.to_vec(), selectors: Vec::new() };
        let is_trusted = options.trusts(namespace_of(rollout));
        Ok(Self {
            policy,
            follow_every: follow_every.map_err(|why| wrong("follow.every", &why))?,
            is_trusted,
            config: config(rollout.spec.config.as_ref(), is_trusted)?,
            maintenance,
            usual_windows: options.config.policy.windows.clone(),
            selector: selector.map_err(|why| wrong("selector", &why))?.unwrap_or_default(),
            named: by_name(&rollout.spec.members),
            except: by_name(&rollout.spec.except),
            is_heavy: rollout.spec.order.reads_catalogs(),
            own_windows: RefCell::default(),
        })
    }

    pub fn selects(&self, member: &FleetMember) -> bool {
        self.selector.selects(member.labels())
            && (self.named.names.is_empty() || self.named.takes(&called(name_of(member))))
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
            ..called(name_of(&**it))
        };
        let all: Vec<_> = all.iter().map(labelled).collect();
        let waves = self.policy.waves.iter().map(|it| &it.selector);
        let mut selectors = waves.chain(self.maintenance.iter().map(|it| &it.0));
        if let Some(idle) =
            selectors.find(|it| !all.iter().any(|member| it.selects(&member.labels)))
        {
            return Err(Failure::new(format!("the selector {idle} takes no member"))
                .remedy("Correct it, or take that wave or window out."));
        }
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
            None => {
                let by_label = self.maintenance.iter().find(|it| it.0.selects(&labels));
                by_label.map_or(&self.usual_windows, |it| &it.1).clone()
            }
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
    let names = &rollout.spec.except;
    !names.is_empty()
        && Selection { names: names.clone(), selectors: Vec::new() }.takes(&called(name))
}

pub fn called(name: &str) -> Member {
    Member { name: name.to_owned(), ..Member::default() }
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
