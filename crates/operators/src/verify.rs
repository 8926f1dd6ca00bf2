//! A second reading of a plan, from its steps and the catalogs alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use funicular_catalog::route::Members;
use funicular_catalog::{Bundle, Channel, Platform};
use funicular_core::{Goal, Stage, Version};

use crate::action::{Action, Deed};
use crate::check::BLOCKS_CLUSTER;
use crate::site::Site;
use crate::{Snapshot, Verb, check};

/// Plays a plan through, stage by stage, and notes each rule that it breaks.
pub struct Verifier<'a> {
    snapshot: &'a Snapshot,
    goal: &'a Goal,
    platform: Option<Platform>,
    installed: BTreeMap<Site, Members>,
    /// The subjects of Subscriptions that OLM would approve by itself, and of those that we hold or pin.
    automatic: BTreeSet<(Site, String)>,
    held: BTreeSet<(Site, String)>,
    violations: Vec<String>,
}

impl<'a> Verifier<'a> {
    pub fn new(snapshot: &'a Snapshot, goal: &'a Goal) -> Self {
        let state = &snapshot.state;
        let installed = Site::all(state).into_iter().map(|site| {
            (site.clone(), site.members(state, &site.catalogs(state, &snapshot.catalogs)))
        });
        let automatic = state
            .subscriptions
            .iter()
            .filter(|it| it.is_automatic)
            .map(|it| (Site::Namespace(it.meta.namespace.clone()), it.package.clone()));
        Self {
            snapshot,
            goal,
            platform: state.platform,
            installed: installed.collect(),
            automatic: automatic.collect(),
            held: BTreeSet::new(),
            violations: Vec::new(),
        }
    }

    /// The cluster goes on to `version`.
    pub fn cluster_moves(&mut self, version: Version) {
        // A hop that had begun before this plan is past helping.
        let is_ahead = matches!(&self.snapshot.wish.verb, Verb::Accompany(hops) if hops.iter().any(|it| it.1.minor == version.minor));
        let (next, is_waived) =
            (Platform::of(version), !is_ahead || self.goal.accepted.contains(BLOCKS_CLUSTER.id));
        let Some(now) = self.platform.filter(|it| it.version() < version) else { return };
        for member in self.installed.values().flat_map(BTreeMap::values).filter(|_| !is_waived) {
            self.violations.extend(
                member
                    .bundle
                    .limits
                    .against_moving(now, next)
                    .map(|why| format!("{} {why}, and would be on {next}", member.bundle)),
            );
        }
        self.platform = Some(next);
    }

    pub fn stage(&mut self, stage: &Stage<Action>) {
        let (mut begun, mut moved) = (Vec::<&String>::new(), BTreeSet::new());
        for (place, step) in stage.steps.iter().enumerate() {
            let Action { site, package, deed, .. } = &step.action;
            let key = (site.clone(), package.clone());
            let mut broken = |rule: &str| self.violations.push(format!("{}: {rule}", step.id));
            if place > 0 && !step.after.contains(&stage.steps[place - 1].id) {
                broken("it may run beside the step before it");
            }
            match deed {
                Deed::HoldSubscription => {
                    self.automatic.remove(&key);
                    self.held.insert(key);
                }
                Deed::ReleaseOperator if is_anothers(self.snapshot, &key) => {
                    broken("another run holds it")
                }
                Deed::ReleaseOperator => drop(self.held.remove(&key)),
                Deed::ApprovePlan { .. } | Deed::SetOperatorChannel { .. }
                    if self.automatic.iter().any(|it| it.0 == *site) =>
                {
                    broken("a Subscription beside it is not held")
                }
                Deed::ApprovePlan { bundles } => begun.extend(bundles),
                Deed::PinExtension { bundle, .. } => {
                    self.held.insert(key);
                    begun.push(bundle);
                }
                Deed::ApplyBundle { .. } if !begun.is_empty() => {
                    broken("the operator before it is not known to be healthy")
                }
                Deed::ApplyBundle { bundle, .. } => begun.push(bundle),
                Deed::MigrateStorage { .. }
                    if !self.goal.accepted.contains(check::moves::NEEDS_MIGRATION.id) =>
                {
                    broken("it was not accepted")
                }
                Deed::Repair(repair)
                    if repair.waiver().is_some_and(|it| !self.goal.accepted.contains(it.id)) =>
                {
                    broken("it was not accepted")
                }
                Deed::AwaitOperator { bundle, .. } => {
                    let is_ours = begun.contains(&bundle);
                    begun.retain(|it| *it != bundle);
                    moved.extend(is_ours.then_some(site));
                    self.arrive(site, package, bundle, is_ours);
                }
                _ => {}
            }
        }
        self.violations.extend(begun.iter().map(|bundle| format!("nothing waits for {bundle}")));
        for site in moved.into_iter().filter(|it| !matches!(it, Site::Extension(_))) {
            self.fit(site);
        }
    }

    pub fn finish(self) -> Vec<String> {
        let left = self
            .held
            .iter()
            .filter(|it| !is_anothers(self.snapshot, it))
            .map(|(site, package)| format!("{} is never released", site.subject(package)));
        self.violations.iter().cloned().chain(left).collect()
    }

    fn arrive(&mut self, site: &Site, package: &String, name: &str, is_ours: bool) {
        let Snapshot { state, catalogs, .. } = self.snapshot;
        let mut kept = state
            .record(package)
            .into_iter()
            .flat_map(|it| it.current.iter().chain(&it.earlier))
            .map(|it| &it.choice.bundle);
        let kept = kept.find(|it| *site == Site::Cluster && it.name == name);
        let listed = catalogs.iter().filter_map(|it| it.packages.get(package));
        let Some(bundle): Option<&Arc<Bundle>> =
            kept.or_else(|| listed.clone().find_map(|it| it.bundles.get(name)))
        else {
            return self.violations.extend(is_ours.then(|| format!("no catalog has {name}")));
        };
        let members = self.installed.entry(site.clone()).or_default();
        let earlier = members.insert(
            package.clone(),
            funicular_catalog::Choice {
                bundle: bundle.clone(),
                channel: String::new(),
                catalog: String::new(),
            },
        );
        if is_ours && kept.is_none() {
            let mut entries = listed.flat_map(|it| it.channels.values()).flat_map(Channel::entries);
            if let Some(earlier) = earlier
                .filter(|it| !entries.any(|entry| entry.name == name && entry.succeeds(&it.bundle)))
            {
                self.violations.push(format!("no edge leads from {} to {bundle}", earlier.bundle));
            }
            self.violations.extend(
                self.platform
                    .and_then(|it| bundle.limits.against(it))
                    .map(|why| format!("{bundle} {why}")),
            );
        }
    }

    fn fit(&mut self, site: &Site) {
        let (bundles, mut owners): (Vec<_>, _) =
            (self.installed[site].values().map(|it| &it.bundle).collect(), BTreeMap::new());
        for bundle in &bundles {
            let unmet =
                bundle.needs.iter().filter(|need| !bundles.iter().any(|it| need.is_met_by(it)));
            self.violations
                .extend(unmet.map(|need| format!("{bundle} is left without {}", need.test)));
            for api in bundle.provides.iter().map(funicular_catalog::Api::unversioned) {
                let rival =
                    owners.insert(api.clone(), &bundle.package).filter(|it| **it != bundle.package);
                self.violations
                    .extend(rival.map(|rival| format!("{rival} and {bundle} both own {api}")));
            }
        }
    }
}

fn is_anothers(Snapshot { state, wish, .. }: &Snapshot, (site, package): &(Site, String)) -> bool {
    site.mark(state, package).is_some_and(|it| it.by != wish.run())
}
