//! From legs to stages of steps. Each hop is a stage, so the cluster is looked at afresh between two.

use std::collections::{BTreeMap, BTreeSet};

use funicular_catalog::route::{Hop, Move};
use funicular_catalog::{Choice, Need};
use funicular_core::{Plan, Stage, Step, Version, text};

use crate::Snapshot;
use crate::action::{Action, Deed};
use crate::check::{self, moves};
use crate::crd::{Change, WayBack};
use crate::repair::Repair;
use crate::site::Site;
use crate::wish::Verb;
use crate::work::Leg;

/// A stage, and the version of the cluster that must wait for it.
pub type Timed = (Option<Version>, Stage<Action>);

pub fn plan(snapshot: &Snapshot) -> Plan<Action> {
    let stages = stages(snapshot).into_iter().map(|it| it.1).collect();
    Plan { stages, limits: BTreeMap::new(), disruption: disruption(snapshot) }
}

pub fn stages(snapshot: &Snapshot) -> Vec<Timed> {
    let Snapshot { state, wish, work, .. } = snapshot;
    let mut stages = Vec::new();
    let mut push = |before: Option<Version>, name: &str, steps: Vec<Step<Action>>| {
        stages.extend((!steps.is_empty()).then(|| (before, stage(name, steps))));
    };
    if wish.verb == Verb::Repair {
        let (mut seen, mut diagnoses) = (Vec::new(), check::asked_about(snapshot));
        // OLM keeps a complaint for as long as another operator in the namespace is stuck.
        diagnoses.sort_by_key(|it| matches!(it.repair, Some(Repair::Nudge { .. })));
        for it in diagnoses {
            if let Some(repair) = it.repair.filter(|it| !seen.contains(it)) {
                seen.push(repair.clone());
                push(
                    None,
                    "repair",
                    vec![Step::new(Action::new(&it.site, &it.package, Deed::Repair(repair)))],
                );
            }
        }
        return stages;
    }
    for (place, leg) in work.legs.iter().enumerate() {
        let (before, is_own) =
            (leg.before.map(funicular_catalog::Platform::version), |it: &Leg| it.site == leg.site);
        let legs = || work.legs.iter().filter(|it| is_own(it));
        let is_held = is_switched(snapshot, leg) || legs().any(|it| !it.route.hops.is_empty());
        if !work.legs[..place].iter().any(is_own) {
            push(before, "hold", preparation(snapshot, leg, is_held));
        }
        push(before, "follow", following(snapshot, leg));
        for hop in &leg.route.hops {
            let named = hop.iter().rfind(|it| wish.packages.contains_key(&it.to.bundle.package));
            let name = named.or(hop.last()).map(|it| it.to.bundle.to_string()).unwrap_or_default();
            push(before, &name, steps(snapshot, leg, hop));
        }
        if !work.legs[place + 1..].iter().any(is_own) {
            push(before, "release", release(snapshot, &leg.site, is_held));
        }
    }
    if matches!(wish.verb, Verb::Accompany(_)) {
        let idle = Site::all(state)
            .into_iter()
            .filter(|site| work.legs.iter().all(|leg| leg.site != *site));
        let left = idle.flat_map(|site| release(snapshot, &site, false)).collect::<Vec<_>>();
        stages.splice(..0, (!left.is_empty()).then(|| (None, stage("release", left))));
    }
    stages
}

/// One step after another.
fn stage(name: &str, mut steps: Vec<Step<Action>>) -> Stage<Action> {
    for place in 1..steps.len() {
        steps[place].after = vec![steps[place - 1].id.clone()];
    }
    Stage { name: text::scrub(name), changes_cluster: true, steps }
}

fn is_switched(snapshot: &Snapshot, leg: &Leg) -> bool {
    leg.members
        .keys()
        .any(|package| leg.site.new_channel(&snapshot.state, &snapshot.wish, package).is_some())
}

/// A new channel has OLM plan at once, so the holds come first.
fn preparation(
    Snapshot { state, wish, .. }: &Snapshot,
    Leg { site, members, .. }: &Leg,
    holds: bool,
) -> Vec<Step<Action>> {
    let step = |package: &str, deed| Step::new(Action::new(site, package, deed));
    let automatic = state.subscriptions.iter().filter(|it| {
        holds && it.is_automatic && *site == Site::Namespace(it.meta.namespace.clone())
    });
    let switches = members.keys().filter_map(|package| {
        let channel = site.new_channel(state, wish, package)?.clone();
        Some(step(package, Deed::SetOperatorChannel { channel }))
    });
    automatic.map(|it| step(&it.package, Deed::HoldSubscription)).chain(switches).collect()
}

/// Of what this kind of run holds already, or is to.
fn release(Snapshot { state, wish, .. }: &Snapshot, site: &Site, holds: bool) -> Vec<Step<Action>> {
    let packages: Vec<_> = match site {
        Site::Namespace(it) => {
            state.subscriptions_in(it).map(|it| (&it.package, holds && it.is_automatic)).collect()
        }
        Site::Extension(name) => state
            .extensions
            .iter()
            .filter(|it| it.meta.name == *name)
            .map(|it| (&it.package, holds))
            .collect(),
        Site::Cluster => Vec::new(),
    };
    packages
        .into_iter()
        .filter(|&(package, is_to_be_held)| {
            site.mark(state, package).map_or(is_to_be_held, |it| it.by == wish.run())
        })
        .map(|(package, _)| Step::new(Action::new(site, package, Deed::ReleaseOperator)))
        .collect()
}

fn step(site: &Site, step: &Move, deed: Deed) -> Step<Action> {
    Step::new(Action::new(site, &step.to.bundle.package, deed))
}

/// The steps after OLM or funicular has set a move going.
fn arrival(site: &Site, it: &Move, recreated: &[String]) -> Vec<Step<Action>> {
    let (bundle, version) = (it.to.bundle.name.clone(), it.to.bundle.version.clone());
    let recreate = recreated.iter().map(|name| {
        step(
            site,
            it,
            Deed::RecreateDeployment { deployment: name.clone(), bundle: bundle.clone() },
        )
    });
    recreate
        .chain([step(site, it, Deed::AwaitOperator { bundle: bundle.clone(), version })])
        .collect()
}

fn following(snapshot @ Snapshot { state, .. }: &Snapshot, leg: &Leg) -> Vec<Step<Action>> {
    let clashes = |Move { to: Choice { bundle, .. }, .. }: &Move| {
        let namespace = leg.site.namespace_of(state, &crate::Wish::default(), &bundle.package);
        match state.csv(&namespace, &bundle.name) {
            Some(csv) => state.clashes_of(csv).iter().map(|it| it.meta.name.clone()).collect(),
            None => snapshot
                .evidence(&leg.site, &bundle.name)
                .map(|it| it.recreated.clone())
                .unwrap_or_default(),
        }
    };
    leg.under_way.iter().flat_map(|it| arrival(&leg.site, it, &clashes(it))).collect()
}

fn steps(snapshot: &Snapshot, Leg { site, .. }: &Leg, hop: &Hop) -> Vec<Step<Action>> {
    let (mut before, mut steps) = (Vec::new(), Vec::new());
    for it in hop {
        let (bundle, version) = (it.to.bundle.name.clone(), it.to.bundle.version.clone());
        let Some(evidence) = snapshot.evidence(site, &bundle) else { continue };
        let forward = evidence.crds.iter().filter(|_| !moves::goes_back(site, it, snapshot));
        let migrate = |change: &Change| {
            step(site, it, Deed::MigrateStorage { crd: change.name(), bundle: bundle.clone() })
        };
        let migrations = forward.clone().filter(|it| !it.dropped().is_empty()).map(migrate);
        match site {
            Site::Namespace(_) => before.extend(migrations),
            Site::Extension(_) => steps.extend(migrations.chain([step(
                site,
                it,
                Deed::PinExtension { bundle: bundle.clone(), version },
            )])),
            Site::Cluster => {
                let (from, namespace) = (
                    it.from.as_ref().map(|it| it.version.clone()),
                    evidence.placement.namespace.clone(),
                );
                let digest = evidence.contents.as_ref().map(|it| it.digest()).unwrap_or_default();
                let apply = step(
                    site,
                    it,
                    Deed::ApplyBundle { bundle: bundle.clone(), from, version, namespace, digest },
                );
                steps.extend(
                    migrations.chain([Step {
                        no_return: forward.clone().any(Change::is_final),
                        ..apply
                    }]),
                );
            }
        }
        steps.extend(arrival(site, it, &evidence.recreated));
    }
    if let (Site::Namespace(_), Some(last)) = (site, hop.last()) {
        let bundles = hop.iter().map(|it| it.to.bundle.name.clone()).collect::<BTreeSet<_>>();
        before.push(step(site, last, Deed::ApprovePlan { bundles: bundles.into_iter().collect() }));
    }
    before.into_iter().chain(steps).collect()
}

pub fn disruption(snapshot: &Snapshot) -> Vec<String> {
    let Snapshot { state, wish, work, .. } = snapshot;
    if wish.verb == Verb::Repair {
        let has_any = check::asked_about(snapshot).iter().any(|it| it.repair.is_some());
        return Vec::from_iter(has_any.then(|| "Each object is saved in the state folder first, and is changed only if it is still as it was read. No CRD is deleted.".into()));
    }
    let mut sentences = Vec::new();
    for leg @ Leg { site, route, .. } in &work.legs {
        for it in route.hops.iter().flatten() {
            let (bundle, goes_back) = (&it.to.bundle, moves::goes_back(site, it, snapshot));
            sentences.push(match site {
                Site::Cluster if goes_back => "No CRD or custom resource is deleted. What a newer operator did to its operands stays.".into(),
                Site::Cluster => "A version that does not become healthy gives way to the one before it, where its CRDs allow. No CRD or custom resource is deleted.".into(),
                _ => "OLM has no way back: a version that does not become healthy stops the run, and stays.".into(),
            });
            let Some(evidence) = snapshot.evidence(site, &bundle.name) else { continue };
            sentences.extend((!evidence.recreated.is_empty()).then(|| format!("OUTAGE of {} itself while its Deployment is recreated. What it manages runs on.", bundle.package)));
            for change in &evidence.crds {
                if goes_back && change.way_back() == WayBack::Keep {
                    sentences.push(format!("The newer {} stays, since the older would lose data. It serves all that {bundle} uses.", change.name()));
                } else if !goes_back && *site == Site::Cluster && change.is_final() {
                    sentences.push(format!("Once {} is that of {bundle}, no earlier version can be restored, even if this one fails to start.", change.name()));
                }
            }
        }
        let mut told: BTreeSet<_> = wish.packages.keys().collect();
        for (hop, it) in route.hops.iter().flat_map(|hop| hop.iter().map(move |it| (hop, it))) {
            let package = &it.to.bundle.package;
            let why = why_along(it, hop).filter(|_| !wish.names(package) && told.insert(package));
            sentences
                .extend(why.map(|why| format!("Though not named, {package} is included: {why}.")));
        }
        if leg.has_steps() || is_switched(snapshot, leg) {
            let stops_early = |package: &String| {
                wish.packages.get(package).is_some_and(Option::is_some)
                    || route.shortfalls.iter().any(|it| it.package == *package)
            };
            let automatic = state.subscriptions.iter().filter(|it| {
                *site == Site::Namespace(it.meta.namespace.clone())
                    && (it.is_automatic || it.hold.is_some())
            });
            sentences.extend(automatic.filter(|it| stops_early(&it.package)).map(|it| {
                format!(
                    "The Subscription of {} is Automatic, so OLM may take it further afterwards.",
                    it.package
                )
            }));
        }
    }
    let mut said = BTreeSet::new();
    sentences.into_iter().map(|it| text::scrub(&it)).filter(|it| said.insert(it.clone())).collect()
}

/// The need that would go unmet if this move were left out of its hop.
fn why_along(own: &Move, hop: &[Move]) -> Option<String> {
    let is_met_before = |need: &Need, it: &Move| it.from.iter().any(|from| need.is_met_by(from));
    hop.iter().filter(|it| it.to.bundle.package != own.to.bundle.package).find_map(|other| {
        let calls = other
            .to
            .bundle
            .needs
            .iter()
            .find(|need| need.is_met_by(&own.to.bundle) && !is_met_before(need, own));
        let (bundle, need) = calls.map(|need| (&other.to.bundle, need)).or_else(|| {
            let from = own.from.as_ref()?;
            Some((
                from,
                from.needs
                    .iter()
                    .find(|need| is_met_before(need, other) && !need.is_met_by(&other.to.bundle))?,
            ))
        })?;
        Some(format!("{bundle} needs {}", need.test))
    })
}
