//! Whether there is a way to what is wished, and whether it is ours to take.

use std::collections::BTreeSet;

use funicular_catalog::route::{Lack, Shortfall};
use funicular_core::{Failure, Finding, Problem, Rule, Severity, text};

use super::health::DEPRECATED;
use crate::Snapshot;
use crate::site::Site;
use crate::wish::Verb;
use crate::work::Leg;

const NO_WAY: Rule = Rule::blocker(
    "operator-has-no-way",
    "No set of versions reaches what was asked for. The message has the fewest facts that cannot all hold.",
);
const STOPS_SHORT: Rule = Rule::blocker(
    "operator-stops-short",
    "The operator cannot reach the head of its channel. Accept this to go as far as it can, or name a \
     version. It is a warning where the operator was not named, or keeps its channel and only the cluster's \
     version is in the way.",
)
.waivable();
pub const BLOCKS_CLUSTER: Rule = Rule::blocker(
    "operator-blocks-cluster",
    "An installed operator says that it does not support a version that the cluster is to have, and \
     cannot be brought to one that does. OpenShift refuses such an update whether or not this is accepted.",
)
.waivable();
const HAS_OTHERS: Rule = Rule::blocker(
    "install-plan-has-others",
    "OLM v0 makes one InstallPlan for a whole namespace, and this one would also upgrade an operator \
     that was not named, and that nothing calls for. It cannot be approved in part.",
)
.waivable();
pub const CATALOG_NOT_SEEN: Rule = Rule::new(
    Severity::Unknown,
    "catalog-not-seen",
    "A catalog that an operator comes from could not be read, or lacks what OLM proposes. funicular \
     reaches a cluster's catalog through a forwarded port or the API's proxy, and else by its image.",
);
const WRONG_COMMAND: Rule = Rule::blocker(
    "operator-not-as-expected",
    "`install` is for an operator that is not there, `upgrade` for one that is, and `rollback` for one \
     that funicular installed: OLM has no way back. `--watch` is for a first install alone.",
);
const OLM_IN_CHARGE: Rule = Rule::blocker(
    "olm-in-charge",
    "This cluster runs OLM, which would not know of an operator that funicular installed itself, and \
     might install a second owner of its APIs.",
)
.waivable();

pub const RULES: &[Rule] = &[
    NO_WAY,
    STOPS_SHORT,
    BLOCKS_CLUSTER,
    HAS_OTHERS,
    CATALOG_NOT_SEEN,
    WRONG_COMMAND,
    OLM_IN_CHARGE,
];

pub fn all(snapshot: &Snapshot) -> Vec<Finding> {
    let of_package = |it: &String| of_command(snapshot, it).or_else(|| of_watch(snapshot, it));
    let mut findings: Vec<_> = snapshot.wish.packages.keys().filter_map(of_package).collect();
    for leg in &snapshot.work.legs {
        findings.extend(leg.route.shortfalls.iter().map(|it| of_shortfall(snapshot, leg, it)));
        findings.extend(of_hops(snapshot, leg));
        findings.extend(of_channel(snapshot, leg));
    }
    let is_unknown = |it: &&crate::state::Extension| {
        snapshot.work.legs.iter().all(|leg| leg.site != Site::Extension(it.meta.name.clone()))
            && snapshot.catalogs.iter().all(|catalog| !catalog.packages.contains_key(&it.package))
    };
    if matches!(&snapshot.wish.verb, Verb::Accompany(hops) if hops.iter().any(|it| it.0.minor != it.1.minor))
    {
        for extension in snapshot.state.extensions.iter().filter(is_unknown) {
            let problem = Problem::new(
                &extension.meta.name,
                "no catalog was read that says which versions of the cluster it supports",
                "Name one with --catalog.",
            );
            findings.push(CATALOG_NOT_SEEN.found(problem).only_warning_unless(false));
        }
    }
    findings
}

fn of_command(Snapshot { state, wish, .. }: &Snapshot, package: &String) -> Option<Finding> {
    let record = state.record(package);
    let mut installed = Site::all(state).into_iter().filter(|site| {
        wish.verb == Verb::Install || wish.covers(&site.namespace_of(state, wish, package))
    });
    let installed = installed.find_map(|site| site.members(state, &[]).remove(package));
    let is_olms = record.is_none() && state.packages().any(|it| it.1 == package);
    let is_coming = state
        .packages()
        .any(|(namespace, _)| wish.covers(namespace) && state.awaits_plan(namespace, package));
    let (message, remedy) = match (&wish.verb, &installed) {
        (Verb::Upgrade | Verb::InstallOrUpgrade, None) if is_coming => {
            let channel = Site::all(state).iter().find_map(|site| {
                site.new_channel(state, wish, package)
                    .filter(|_| wish.covers(&site.namespace_of(state, wish, package)))
            })?;
            (
                format!("OLM's plan is to install it from another channel than {channel}"),
                "Leave --channel out, or subscribe to it anew.",
            )
        }
        (Verb::Rollback, _) if is_olms => (
            "OLM manages it, and has no way back".to_owned(),
            "Uninstall it, and install the older version.",
        ),
        (Verb::Upgrade | Verb::Rollback, None) => {
            let place = wish.namespace.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
            (
                format!("it is not installed{place}"),
                "`funicular operators check` lists what is; `install` adds it.",
            )
        }
        (Verb::Install, Some(it))
            if wish.packages[package]
                .as_ref()
                .is_some_and(|wanted| *wanted != it.bundle.version) =>
        {
            (
                format!("{} is installed already", it.bundle),
                "Use `funicular operators upgrade`, or `rollback`.",
            )
        }
        (Verb::Install | Verb::InstallOrUpgrade, None) if is_olms => (
            "OLM has been asked for it already".to_owned(),
            "`funicular operators check` says what it waits for.",
        ),
        (Verb::Install | Verb::InstallOrUpgrade, None)
            if state.has_olm && record.is_none() && !is_olms =>
        {
            return Some(OLM_IN_CHARGE.found(Problem::new(
                package,
                "it is not installed, and this cluster runs OLM",
                "Make a Subscription or a ClusterExtension for it.",
            )));
        }
        _ => return None,
    };
    Some(WRONG_COMMAND.found(Problem::new(package, message, remedy)))
}

/// What an operator watches is settled when it is installed.
fn of_watch(Snapshot { state, wish, .. }: &Snapshot, package: &String) -> Option<Finding> {
    let (message, remedy) = match state.record(package) {
        _ if wish.watched.is_empty() => return None,
        Some(record) if record.current.is_some() => {
            let [present, asked] = [&record.watched, &wish.watched].map(BTreeSet::from_iter);
            let place = match &record.watched[..] {
                _ if present == asked => return None,
                [] => "all namespaces".to_owned(),
                some => text::list(some),
            };
            (
                format!("it watches {place}, and --watch cannot change that"),
                "Name only new operators together with --watch.",
            )
        }
        None if state.packages().any(|it| it.1 == package) => (
            "OLM decides what it watches, not --watch".to_owned(),
            "Change its OperatorGroup or ClusterExtension, and name only new operators together with --watch.",
        ),
        _ => return None,
    };
    Some(WRONG_COMMAND.found(Problem::new(package, message, remedy)))
}

fn of_shortfall(
    snapshot: &Snapshot,
    leg: &Leg,
    Shortfall { package, lack, why }: &Shortfall,
) -> Finding {
    let Snapshot { state, wish, .. } = snapshot;
    let (subject, member) = (&leg.site.subject(package), leg.members.get(package));
    let catalogs = &leg.site.catalogs(state, &snapshot.catalogs);
    let own = member.and_then(|it| snapshot.unread.get(&it.catalog));
    if let (Some(next), Some(now), Some(member)) = (leg.before, leg.platform, member) {
        let limit = member.bundle.limits.against_moving(now, next).unwrap_or_default();
        let why =
            own.map_or_else(|| why.clone(), |why| format!("Its catalog could not be read: {why}."));
        let remedy = "Move it to a channel that goes further, with `funicular operators upgrade --channel`, or name its catalog with --catalog.";
        return BLOCKS_CLUSTER.found(Problem::new(
            subject,
            format!("{} {limit}. {why}", member.bundle),
            remedy,
        ));
    }
    if wish.verb != Verb::Rollback && (catalogs.is_empty() || own.is_some()) {
        let reasons: Vec<_> =
            snapshot.unread.iter().map(|(name, why)| format!("{name}: {why}")).collect();
        return CATALOG_NOT_SEEN.found(
            Problem::new(subject, "no catalog was read for it", "Name one with --catalog.")
                .detail(&reasons),
        );
    }
    let remedy = match lack {
        _ if wish.verb == Verb::Rollback => {
            "Name a version that ran here before, as PACKAGE@VERSION."
        }
        Lack::Edge => "Check the name, or name another version, channel or catalog.",
        Lack::Fit if wish.channel.is_some() => {
            "Name its dependencies too, for them to change their channel, or add a catalog that has what is needed."
        }
        Lack::Fit => "Add a catalog that has what is needed, or name other versions.",
        Lack::Platform => "Name an earlier version, or upgrade the cluster first.",
    };
    let (problem, named) = (Problem::new(subject, why, remedy), wish.packages.get(package));
    let is_had = member.is_some() || leg.heading(package).is_some();
    let lacks_channel = named.is_some() && unknown_channel(snapshot, leg, package).is_some();
    if wish.verb == Verb::Rollback || named.is_some_and(Option::is_some) || !is_had || lacks_channel
    {
        NO_WAY.found(problem)
    } else {
        // On a new channel, OLM would go on by itself to what we stop short of.
        let is_switched = leg.site.new_channel(state, wish, package).is_some();
        let matters =
            named.is_some() && member.is_some() && (is_switched || *lack != Lack::Platform);
        STOPS_SHORT.found(problem).only_warning_unless(matters)
    }
}

fn of_hops(snapshot: &Snapshot, leg: &Leg) -> Vec<Finding> {
    let (site, mut findings) = (&leg.site, Vec::new());
    if let (Site::Namespace(namespace), false) =
        (site, leg.strangers.is_empty() || snapshot.catalogs.is_empty())
    {
        let message = format!(
            "OLM's waiting InstallPlan has {}, which the catalogs lack",
            text::list(&leg.strangers)
        );
        findings.push(CATALOG_NOT_SEEN.found(Problem::new(
            namespace,
            message,
            "Name the catalog that OLM uses, or delete the plan for OLM to make another.",
        )));
    }
    for package in &leg.bystanders {
        let message = format!(
            "the same InstallPlan would take it to {}, and nobody asked for that",
            text::list(leg.heading(package).map(ToString::to_string))
        );
        findings.push(HAS_OTHERS.found(Problem::new(
            &site.subject(package),
            message,
            "Name it too, or upgrade it first.",
        )));
    }
    for step in leg
        .route
        .hops
        .iter()
        .flatten()
        .filter(|it| leg.heading(&it.to.bundle.package) == Some(&it.to.bundle.version))
    {
        let (router, bundle) = (site.router(&snapshot.catalogs, None), &step.to.bundle);
        let package = router.package(&bundle.package, &step.to.catalog).map(|it| it.1);
        let channel =
            package.and_then(|it| it.channel(&step.to.channel).ok()?.1.deprecation.as_ref());
        let notices = package
            .and_then(|it| it.deprecation.as_ref())
            .into_iter()
            .chain(channel)
            .chain(&bundle.deprecation);
        findings.extend(notices.map(|it| {
            DEPRECATED.found(Problem::new(
                &site.subject(&bundle.package),
                it,
                "Follow its publisher's advice.",
            ))
        }));
    }
    findings
}

/// A channel that is switched to must exist, even if no hop needs it.
fn of_channel(snapshot: &Snapshot, leg: &Leg) -> Vec<Finding> {
    let named = snapshot.wish.packages.keys().filter(|_| leg.route.shortfalls.is_empty());
    let lack = |package: &String| {
        let Failure { message, remedy, .. } = unknown_channel(snapshot, leg, package)?;
        Some(NO_WAY.found(Problem::new(
            &leg.site.subject(package),
            message,
            remedy.unwrap_or_default(),
        )))
    };
    named.filter_map(lack).collect()
}

fn unknown_channel(snapshot: &Snapshot, leg: &Leg, package: &str) -> Option<Failure> {
    let router = leg.site.router(&snapshot.catalogs, None);
    let (_, listed) = router.package(package, &leg.members.get(package)?.catalog)?;
    listed.channel(snapshot.wish.channel.as_ref()?).err()
}
