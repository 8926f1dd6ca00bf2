//! What lies between what is installed and what is wished.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use funicular_catalog::route::{
    self, Aim, Aims, Hop, Lack, Members, Move, Mover, Route, Router, Shortfall,
};
use funicular_catalog::{Catalog, Choice, Platform, Version};

use crate::site::{Site, UNSUBSCRIBED};
use crate::state::{Csv, Extension, Record, State};
use crate::wish::{Verb, Wish};

/// One site's way, at one version of the cluster.
pub struct Leg {
    pub site: Site,
    pub platform: Option<Platform>,
    /// The version that the cluster is waiting to go to.
    pub before: Option<Platform>,
    /// At its start.
    pub members: Members,
    /// What OLM has begun, and needs only to be followed.
    pub under_way: Hop,
    pub route: Route,
    /// Those that OLM would move along, though nothing calls for it.
    pub bystanders: BTreeSet<String>,
    /// The bundles of a waiting InstallPlan that the catalogs lack.
    pub strangers: Vec<String>,
}

#[derive(Default)]
pub struct Work {
    pub legs: Vec<Leg>,
}

pub fn needs_catalogs(state: &State, wish: &Wish) -> bool {
    match &wish.verb {
        Verb::Rollback => false,
        Verb::Repair => {
            !state.unpacks.is_empty() || state.csvs.iter().any(|it| it.has_owner_conflict)
        }
        // Under OLM v1, only the catalog knows a bundle's limits.
        Verb::Accompany(hops) => platforms(state, hops).any(|(now, next)| {
            let is_in_the_way = |it: &Choice| it.bundle.limits.against_moving(now, next).is_some();
            !state.extensions.is_empty()
                || Site::all(state)
                    .iter()
                    .any(|site| site.members(state, &[]).values().any(is_in_the_way))
        }),
        _ => true,
    }
}

fn platforms(
    state: &State,
    hops: &[(funicular_core::Version, funicular_core::Version)],
) -> impl Iterator<Item = (Platform, Platform)> {
    let at = |version| {
        state.platform.filter(|it| it.version() == version).unwrap_or_else(|| Platform::of(version))
    };
    hops.iter()
        .filter(|(from, to)| from.minor != to.minor)
        .map(move |&(from, to)| (at(from), at(to)))
}

impl Work {
    pub fn new(state: &State, wish: &Wish, all: &[Arc<Catalog>]) -> Self {
        let mut legs = Vec::new();
        for site in Site::all(state) {
            let catalogs = &site.catalogs(state, all);
            let mut planner = Planner {
                state,
                wish,
                catalogs,
                members: site.members(state, catalogs),
                site,
                has_begun: false,
            };
            match &wish.verb {
                Verb::Check | Verb::Repair => {}
                Verb::Rollback => legs.extend(planner.back()),
                Verb::Accompany(hops) => {
                    for (now, next) in platforms(state, hops) {
                        let aims = Aims { others: Some(Aim::Allowing(next)), ..Aims::default() };
                        let leg = Leg { before: Some(next), ..planner.leg(&aims, Some(now)) };
                        legs.extend(
                            Some(leg)
                                .filter(|it| it.has_steps() || !it.route.shortfalls.is_empty()),
                        );
                    }
                }
                _ => legs.extend(planner.aims().map(|aims| planner.leg(&aims, state.platform))),
            }
        }
        legs.sort_by_key(|leg| leg.before.map(Platform::version));
        Self { legs }
    }
}

impl Leg {
    pub fn has_steps(&self) -> bool {
        !self.route.hops.is_empty() || !self.under_way.is_empty()
    }

    /// Where it leaves a package that it moves.
    pub fn heading(&self, package: &str) -> Option<&Version> {
        self.route
            .hops
            .iter()
            .flatten()
            .rfind(|it| it.to.bundle.package == package)
            .map(|it| &it.to.bundle.version)
    }
}

struct Planner<'a> {
    state: &'a State,
    wish: &'a Wish,
    catalogs: &'a [Arc<Catalog>],
    site: Site,
    /// As the legs so far leave them.
    members: Members,
    has_begun: bool,
}

impl Planner<'_> {
    /// `None` if nothing is asked of this site.
    fn aims(&mut self) -> Option<Aims> {
        let (state, wish, site) = (self.state, self.wish, &self.site);
        let aim = |package: &String| {
            wish.packages.get(package).cloned().flatten().map_or(Aim::Newest, Aim::Exactly)
        };
        let is_asked = |package: &String| {
            wish.names(package)
                && (wish.verb == Verb::Install
                    || wish.covers(&site.namespace_of(state, wish, package)))
        };
        let mut named = BTreeMap::new();
        for (package, member) in self
            .members
            .iter()
            .filter(|(package, it)| is_asked(package) && it.channel != UNSUBSCRIBED)
        {
            let stay = Aim::Exactly(member.bundle.version.clone());
            named.insert(
                package.clone(),
                if wish.verb == Verb::Install { stay } else { aim(package) },
            );
        }
        if *site == Site::Cluster && wish.verb != Verb::Upgrade {
            let is_new = |package: &&String| {
                !self.members.contains_key(*package)
                    && (state.record(package).is_some()
                        || state.packages().all(|it| it.1 != *package))
            };
            named.extend(
                wish.packages.keys().filter(is_new).map(|package| (package.clone(), aim(package))),
            );
        }
        if let Site::Namespace(namespace) = site
            && wish.verb != Verb::Install
        {
            let is_new = |package: &&String| {
                !self.members.contains_key(*package)
                    && is_asked(package)
                    && state.awaits_plan(namespace, package)
            };
            named.extend(
                wish.packages.keys().filter(is_new).map(|package| (package.clone(), aim(package))),
            );
        }
        for member in self.members.values_mut().filter(|it| {
            wish.packages.contains_key(&it.bundle.package) && wish.verb != Verb::Install
        }) {
            wish.channel.iter().for_each(|channel| member.channel.clone_from(channel));
        }
        let is_unsettled = matches!(site, Site::Namespace(it) if state.subscriptions_in(it).any(|it| is_asked(&it.package)));
        (!named.is_empty() || is_unsettled).then(|| Aims {
            named,
            others: None,
            channel: wish.channel.clone().unwrap_or_default(),
        })
    }

    fn leg(&mut self, aims: &Aims, platform: Option<Platform>) -> Leg {
        let mut leg = self.empty_leg(platform);
        let router = self.site.router(self.catalogs, platform);
        let mut first = None;
        if !std::mem::replace(&mut self.has_begun, true) {
            leg.under_way = self.under_way();
            first = self.proposed(&router, &mut leg.strangers);
        }
        let is_approved = matches!(&self.site, Site::Namespace(it) if self.state.open_plan(it).is_some_and(|it| it.is_approved));
        if is_approved && let Some(hop) = first.take() {
            route::apply(&mut self.members, &hop);
            leg.under_way.extend(hop);
        }
        leg.route = router.route(&mut self.members, aims, first);
        if router.mover == Mover::Olm {
            leg.bystanders = bystanders(&leg, aims, platform);
        } else if aims.others.is_none() {
            self.settle(&mut leg, |package| aims.named.contains_key(package));
        }
        leg
    }

    fn empty_leg(&self, platform: Option<Platform>) -> Leg {
        let (site, members) = (self.site.clone(), self.members.clone());
        Leg {
            site,
            platform,
            before: None,
            members,
            under_way: Hop::new(),
            route: Route::default(),
            bystanders: BTreeSet::new(),
            strangers: Vec::new(),
        }
    }

    /// A change that was cut short, and that no hop supersedes, is undone.
    fn settle(&self, leg: &mut Leg, is_asked: impl Fn(&str) -> bool) {
        let is_left = |it: &&Record| {
            self.site == Site::Cluster
                && it.pending.is_some()
                && is_asked(&it.package)
                && leg.heading(&it.package).is_none()
        };
        let current =
            self.state.records.iter().filter(is_left).filter_map(|it| it.current.as_ref());
        let hop: Hop = current
            .map(|it| Move { from: Some(it.choice.bundle.clone()), to: it.choice.clone() })
            .collect();
        leg.route.hops.extend(Some(hop).filter(|it| !it.is_empty()));
    }

    fn under_way(&self) -> Hop {
        let (state, is_own_wish) = (self.state, !matches!(self.wish.verb, Verb::Accompany(_)));
        let moved =
            |package: &String, from| Some(Move { from, to: self.members.get(package)?.clone() });
        match &self.site {
            Site::Namespace(namespace)
                if is_own_wish || state.subscriptions_in(namespace).any(|it| it.hold.is_some()) =>
            {
                let is_held = state.subscriptions_in(namespace).any(|it| it.hold.is_some());
                let is_arriving = |it: &&Csv| {
                    !it.is_leaving()
                        && (state.predecessor(it).is_some() || (is_held && !it.has_succeeded()))
                };
                let arriving = state.csvs_in(namespace).filter(is_arriving).filter_map(|it| {
                    moved(&it.bundle.package, state.predecessor(it).map(|it| it.bundle.clone()))
                });
                route::in_order(arriving.collect())
            }
            Site::Extension(name) => {
                let is_rolling = |it: &&Extension| {
                    state.deployments_of(&it.namespace, name).any(|it| it.unfinished.is_some())
                };
                let pinned =
                    state.extensions.iter().filter(|it| it.meta.name == *name && it.pin.is_some());
                let arrived = pinned.filter(|it| {
                    it.installed
                        .as_ref()
                        .is_some_and(|(_, version)| version.to_string() == it.range)
                });
                arrived.filter(is_rolling).filter_map(|it| moved(&it.package, None)).collect()
            }
            _ => Hop::new(),
        }
    }

    /// The hop of the InstallPlan that OLM has already made.
    fn proposed(&self, router: &Router, strangers: &mut Vec<String>) -> Option<Hop> {
        let Site::Namespace(namespace) = &self.site else { return None };
        let mut moves = Vec::new();
        for name in self
            .state
            .open_plan(namespace)?
            .bundles
            .iter()
            .filter(|it| self.state.csv(namespace, it).is_none())
        {
            let mut packages = router
                .catalogs
                .iter()
                .flat_map(|catalog| catalog.packages.values().map(move |it| (catalog, it)));
            let Some((catalog, package)) = packages.find(|(_, it)| it.bundles.contains_key(name))
            else {
                strangers.push(name.clone());
                continue;
            };
            let (member, bundle) = (self.members.get(&package.name), package.bundles[name].clone());
            let subscription =
                self.state.subscriptions_in(namespace).find(|it| it.package == package.name);
            let to = member.map_or_else(
                || catalog.choice(&bundle, subscription.map_or("", |it| &it.channel)),
                |it| Choice { bundle: bundle.clone(), ..it.clone() },
            );
            moves.push(Move { from: member.map(|it| it.bundle.clone()), to });
        }
        strangers.is_empty().then(|| route::in_order(moves))
    }

    fn back(&self) -> Option<Leg> {
        let asked: Vec<_> = self
            .state
            .records
            .iter()
            .filter(|it| self.site == Site::Cluster && self.wish.names(&it.package))
            .collect();
        let (mut leg, mut targets) = (self.empty_leg(self.state.platform), Members::new());
        let short = |package: &String, lack, why| Shortfall { package: package.clone(), lack, why };
        for record @ Record { package, .. } in &asked {
            let wanted = self
                .wish
                .packages
                .get(package)
                .cloned()
                .flatten()
                .or_else(|| record.way_back().cloned());
            let kept = || record.current.iter().chain(&record.earlier).map(|it| &it.choice);
            match (kept().find(|it| Some(&it.bundle.version) == wanted.as_ref()), wanted) {
                (Some(target), _) => drop(targets.insert(package.clone(), target.clone())),
                (None, None) => leg.route.shortfalls.push(short(
                    package,
                    Lack::Edge,
                    format!("{package} has never been upgraded here."),
                )),
                (None, Some(version)) => {
                    let kept =
                        funicular_core::text::list(kept().map(|it| it.bundle.version.to_string()));
                    leg.route.shortfalls.push(short(
                        package,
                        Lack::Edge,
                        format!(
                            "{package} {version} is not kept in the cluster. These are: {kept}."
                        ),
                    ));
                }
            }
        }
        match back(self.state, &targets) {
            Ok(hop) => leg.route.hops.extend(Some(hop).filter(|it| !it.is_empty())),
            Err(why) => leg.route.shortfalls.extend(
                targets.keys().take(1).map(|package| short(package, Lack::Fit, why.clone())),
            ),
        }
        self.settle(&mut leg, |_| true);
        (!asked.is_empty()).then_some(leg)
    }
}

/// What it takes for the operators that funicular installed to fit `targets`.
pub fn back(state: &State, targets: &Members) -> Result<Hop, String> {
    let earlier =
        |it: &Record| (it.package.clone(), it.earlier.iter().map(|it| it.choice.clone()).collect());
    route::back(
        &Site::Cluster.members(state, &[]),
        &state.records.iter().map(earlier).collect(),
        targets,
    )
}

/// Those that are not asked for, not needed by one that is, and not forced along by one that moves.
fn bystanders(leg: &Leg, aims: &Aims, platform: Option<Platform>) -> BTreeSet<String> {
    let moves: Vec<_> = leg.route.hops.iter().flatten().collect();
    let is_asked = |it: &Move| match (&aims.others, platform, &it.from) {
        (Some(Aim::Allowing(next)), Some(now), Some(from)) => {
            from.limits.against_moving(now, *next).is_some()
        }
        _ => aims.named.contains_key(&it.to.bundle.package),
    };
    let mut wanted: BTreeSet<_> = moves
        .iter()
        .filter(|it| is_asked(it))
        .map(|it| &it.to.bundle.package)
        .chain(aims.named.keys())
        .collect();
    loop {
        let ours = || moves.iter().filter(|it| wanted.contains(&it.to.bundle.package));
        let members = || leg.members.values().filter(|it| wanted.contains(&it.bundle.package));
        let is_needed = |it: &Move| {
            ours()
                .map(|it| &it.to)
                .chain(members())
                .any(|other| other.bundle.depends_on(&it.to.bundle))
        };
        let is_forced = |it: &Move| {
            let mut needs = it.from.iter().flat_map(|from| &from.needs);
            needs.any(|need| {
                ours().any(|other| {
                    other.from.iter().any(|from| need.is_met_by(from))
                        && !need.is_met_by(&other.to.bundle)
                })
            })
        };
        match moves
            .iter()
            .find(|it| !wanted.contains(&it.to.bundle.package) && (is_needed(it) || is_forced(it)))
        {
            Some(found) => wanted.insert(&found.to.bundle.package),
            None => {
                return moves
                    .iter()
                    .map(|it| &it.to.bundle.package)
                    .filter(|it| !wanted.contains(it))
                    .cloned()
                    .collect();
            }
        };
    }
}
