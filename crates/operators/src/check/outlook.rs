//! What is not stuck yet: upgrades that OLM passes over in silence, and limits that lie ahead.

use funicular_catalog::route::{Aim, Aims, Lack, Members};
use funicular_catalog::{Choice, Platform, Test};
use funicular_core::{Finding, Problem, Rule, Severity, Version, text};

use super::health::DEPRECATED;
use super::resolution::STRANDED;
use super::way::CATALOG_NOT_SEEN;
use crate::Snapshot;
use crate::site::{Site, UNSUBSCRIBED};

const HELD_BACK: Rule = Rule::new(
    Severity::Warning,
    "operator-held-back",
    "A newer version is published, but does not fit the other operators or the cluster. OLM says \
     nothing of the first: the Subscription reads AtLatestKnown.",
);
const PINNED: Rule = Rule::new(
    Severity::Info,
    "operator-pinned",
    "Another operator admits only some versions of this one. OLM passes over any other in silence.",
);
const CEILING: Rule = Rule::new(
    Severity::Warning,
    "operator-ceiling",
    "The installed version does not support the cluster's next minor. `funicular upgrade` moves it \
     first, if its channel has a version that does.",
);
const UPGRADABLE: Rule =
    Rule::new(Severity::Info, "operator-upgradable", "The catalog has a newer version that fits.");

pub const RULES: &[Rule] = &[HELD_BACK, PINNED, CEILING, UPGRADABLE];

pub fn all(snapshot: &Snapshot) -> Vec<Finding> {
    let Snapshot { state, wish, .. } = snapshot;
    let (mut findings, mut unlisted) = (Vec::new(), Vec::new());
    for site in Site::all(state) {
        let catalogs = &site.catalogs(state, &snapshot.catalogs);
        let (members, router) =
            (site.members(state, catalogs), site.router(catalogs, state.platform));
        let is_asked = |package: &String| {
            wish.names(package) && wish.covers(&site.namespace_of(state, wish, package))
        };
        for (package, member) in
            members.iter().filter(|it| is_asked(it.0) && it.1.channel != UNSUBSCRIBED)
        {
            let problem =
                |message: &str, remedy: &str| Problem::new(&site.subject(package), message, remedy);
            findings.extend(ceiling(member, state.platform).map(|why| {
                CEILING.found(problem(&why, "Upgrade it first, or let `funicular upgrade` do so."))
            }));
            let Some((_, listed)) = router.package(package, &member.catalog) else {
                findings.extend(pins(&members, member).map(|why| {
                    PINNED.found(problem(&why, "To move it beyond that, upgrade both together."))
                }));
                unlisted.push(site.subject(package));
                continue;
            };
            let aims = Aims { named: [(package.clone(), Aim::Newest)].into(), ..Aims::default() };
            let route = router.route(&mut members.clone(), &aims, None);
            if let Some(last) =
                route.hops.iter().flatten().rfind(|it| it.to.bundle.package == *package)
            {
                let remedy = format!(
                    "`funicular operators plan {}` shows the way.",
                    text::shell_word(package)
                );
                findings.push(UPGRADABLE.found(problem(
                    &format!("{} can go to {}", member.bundle, last.to.bundle.version),
                    &remedy,
                )));
            }
            findings.extend(route.shortfalls.iter().map(|it| {
                match it.lack {
                    Lack::Edge => STRANDED
                        .found(problem(&it.why, "Choose another channel, or another catalog."))
                        .only_warning_unless(false),
                    Lack::Fit => HELD_BACK.found(problem(
                        &it.why,
                        "Add a catalog that has what is needed, or wait for its publisher.",
                    )),
                    Lack::Platform => {
                        HELD_BACK.found(problem(&it.why, "Upgrade the cluster first."))
                    }
                }
            }));
            let channel =
                listed.channel(&member.channel).ok().and_then(|it| it.1.deprecation.as_ref());
            let notice =
                listed.deprecation.as_ref().or(channel).or(member.bundle.deprecation.as_ref());
            findings.extend(
                notice
                    .filter(|_| site == Site::Cluster)
                    .map(|it| DEPRECATED.found(problem(it, "Follow its publisher's advice."))),
            );
        }
    }
    if !unlisted.is_empty() {
        let message = format!(
            "no catalog that was read has {}, so a newer version may be held back unseen",
            text::list(unlisted)
        );
        let reasons: Vec<_> =
            snapshot.unread.iter().map(|(name, why)| format!("{name}: {why}")).collect();
        let problem =
            Problem::new("catalogs", message, "Name one with --catalog.").detail(&reasons);
        findings.push(CATALOG_NOT_SEEN.found(problem).only_warning_unless(false));
    }
    findings
}

fn ceiling(member: &Choice, platform: Option<Platform>) -> Option<String> {
    let next = platform?.version().minor.next();
    let why = member
        .bundle
        .limits
        .against_moving(platform?, Platform::of(Version::new(next.0, next.1, 0)))?;
    Some(format!("{} {why}, and so holds the cluster back from {next}", member.bundle))
}

/// The needs of others that some later version would not meet.
fn pins(members: &Members, member: &Choice) -> impl Iterator<Item = String> {
    let far_ahead = funicular_catalog::Version::new(u64::MAX, 0, 0);
    members.values().filter_map(move |other| {
        let bounds = |test: &&Test| matches!(test, Test::Package { name, range } if *name == member.bundle.package && !range.contains(&far_ahead));
        Some(format!("{} needs {}", other.bundle, other.bundle.needs.iter().map(|it| &it.test).find(bounds)?))
    })
}
