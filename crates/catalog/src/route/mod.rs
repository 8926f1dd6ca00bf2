//! The hops that take a set of operators to where they are wanted, with each set on the way fitting.

mod back;
mod graph;
mod order;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use funicular_core::text;

pub use back::back;
pub use order::in_order;

use crate::solve::{Shelf, Slot, solve};
use crate::{Bundle, Catalog, Choice, Platform, Version};

/// What is installed, by package.
pub type Members = BTreeMap<String, Choice>;

/// Who carries the hops out, and so who chooses them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mover {
    /// It moves every member that can move, and minds neither targets nor the cluster's version.
    /// The route is a forecast, cut short where OLM would go wrong.
    Olm,
    /// It moves one operator to the version that it is told, and has no dependencies.
    OlmV1,
    /// Others move only where they must, and then as little as they can.
    Funicular,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Aim {
    Newest,
    Exactly(Version),
    /// No further than it takes to let the cluster go on to this.
    Allowing(Platform),
}

#[derive(Clone, Debug, Default)]
pub struct Aims {
    pub named: BTreeMap<String, Aim>,
    pub others: Option<Aim>,
    /// For those that are not installed yet. Otherwise a member's own counts.
    pub channel: String,
}

#[derive(Clone, Debug)]
pub struct Move {
    pub from: Option<Arc<Bundle>>,
    pub to: Choice,
}

/// Moves that belong together, in the order in which to make them.
pub type Hop = Vec<Move>;

#[derive(Clone, Debug, Default)]
pub struct Route {
    pub hops: Vec<Hop>,
    pub shortfalls: Vec<Shortfall>,
}

/// An aim that the hops do not reach.
#[derive(Clone, Debug)]
pub struct Shortfall {
    pub package: String,
    pub lack: Lack,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// The catalogs have no way there.
    Edge,
    /// The way does not fit the other operators.
    Fit,
    /// The way needs another version of the cluster.
    Platform,
}

pub struct Router<'a> {
    /// The preferred first.
    pub catalogs: &'a [Arc<Catalog>],
    pub mover: Mover,
    pub platform: Option<Platform>,
}

/// With one set of aims.
struct Search<'a> {
    router: &'a Router<'a>,
    aims: &'a Aims,
    choices: Vec<Choice>,
}

pub fn apply(members: &mut Members, hop: &[Move]) {
    members.extend(hop.iter().map(|it| (it.to.bundle.package.clone(), it.to.clone())));
}

impl Router<'_> {
    /// Leaves `members` as the route does. `first` is a hop that OLM has already proposed.
    pub fn route(&self, members: &mut Members, aims: &Aims, mut first: Option<Hop>) -> Route {
        let mut catalogs: Vec<_> = self.catalogs.iter().collect();
        catalogs.sort_by_key(|catalog| members.values().all(|it| it.catalog != catalog.name));
        let choices =
            catalogs.iter().filter(|_| self.mover != Mover::OlmV1).flat_map(|it| it.choices());
        let search = Search { router: self, aims, choices: choices.collect() };
        let (mut route, mut ahead, mut unproved) = (Route::default(), members.clone(), Vec::new());
        let mut wrong_turn = None;
        loop {
            let wanting = search.wanting(&ahead);
            if wanting.is_empty() {
                break;
            }
            let Some(hop) = first.take().or_else(|| search.next_hop(&ahead, &wanting)) else {
                break;
            };
            wrong_turn = hop.iter().find_map(|it| search.wrong_turn(it, &hop, &ahead));
            if wrong_turn.is_some() {
                break;
            }
            apply(&mut ahead, &hop);
            // A hop of others alone is worth taking only if it clears the way.
            let helps = hop.iter().any(|it| wanting.contains(&it.to.bundle.package));
            unproved.push(hop);
            if helps {
                route.hops.append(&mut unproved);
                members.clone_from(&ahead);
            }
        }
        for package in search.wanting(members) {
            let (lack, why) =
                wrong_turn.clone().unwrap_or_else(|| search.why_not(&ahead, &package));
            route.shortfalls.push(Shortfall { package, lack, why });
        }
        route
    }
}

impl Search<'_> {
    fn aim(&self, package: &str) -> Option<&Aim> {
        self.aims.named.get(package).or(self.aims.others.as_ref())
    }

    fn shelf(&self) -> Shelf<'_> {
        Shelf {
            choices: &self.choices,
            platform: self.router.platform.filter(|_| self.router.mover != Mover::Olm),
        }
    }

    /// The packages that are not where they are wanted.
    fn wanting(&self, members: &Members) -> BTreeSet<String> {
        let is_wanting = |package: &&String| match (self.aim(package), members.get(*package)) {
            (Some(aim), Some(member)) => !self.router.has_arrived(member, aim),
            (aim, _) => aim.is_some(),
        };
        members.keys().chain(self.aims.named.keys()).filter(is_wanting).cloned().collect()
    }

    /// The steps that bring a package nearer its aim, the best first.
    fn steps(&self, members: &Members, package: &str) -> Vec<Choice> {
        let Some(aim) = self.aim(package) else { return Vec::new() };
        match members.get(package) {
            Some(member) => self.router.steps_towards(member, aim),
            None => self.router.first_versions(package, &self.aims.channel, aim),
        }
    }

    /// Where a member can be after one hop, the best first.
    fn slot(&self, member: &Choice, steps: Vec<Choice>) -> Slot {
        let (router, here) = (self.router, vec![member.clone()]);
        let is_fixed = matches!(self.aim(&member.bundle.package), Some(Aim::Exactly(_)));
        let options = match router.mover {
            Mover::Olm => [router.successors(member), here].concat(),
            _ if is_fixed || !steps.is_empty() => [steps, here].concat(),
            _ => router.ways(member).into_iter().filter_map(|mut way| way.pop()).collect(),
        };
        let others: Vec<_> = options
            .iter()
            .filter(|&it| it != member)
            .map(|it| it.bundle.version.to_string())
            .collect();
        let outlook = if others.is_empty() {
            "cannot move".into()
        } else {
            format!("can move only to {}", text::list(others))
        };
        Slot { reason: format!("{} is installed and {outlook}", member.bundle), options }
    }

    fn next_hop(&self, members: &Members, wanting: &BTreeSet<String>) -> Option<Hop> {
        let others = members.keys().filter(|it| !wanting.contains(*it));
        let slot = |package: &String| {
            let steps =
                if wanting.contains(package) { self.steps(members, package) } else { Vec::new() };
            match members.get(package) {
                Some(member) => self.slot(member, steps),
                None => Slot { options: steps, reason: String::new() },
            }
        };
        let slots: Vec<_> = wanting.iter().chain(others).map(slot).collect();
        let mut moves = Vec::new();
        for to in solve(&slots, self.shelf()).ok()? {
            let Some(member) = members.get(&to.bundle.package) else {
                moves.push(Move { from: None, to });
                continue;
            };
            let way = if self.router.successors(member).contains(&to) {
                vec![member.clone(), to]
            } else {
                self.router.ways(member).into_iter().find(|way| way.last() == Some(&to))?
            };
            moves.extend(
                way.windows(2)
                    .map(|it| Move { from: Some(it[0].bundle.clone()), to: it[1].clone() }),
            );
        }
        (!moves.is_empty()).then(|| in_order(moves))
    }

    /// Why a hop that fits must not be taken all the same.
    fn wrong_turn(&self, step: &Move, hop: &[Move], before: &Members) -> Option<(Lack, String)> {
        let (router, to) = (self.router, &step.to.bundle);
        if let Some(why) = router.objection(to) {
            return Some((Lack::Platform, format!("OLM would go on to {to}, which {why}.")));
        }
        let around = || before.values().chain(hop.iter().map(|it| &it.to));
        if router.mover == Mover::Funicular
            && let Some(need) =
                to.needs.iter().find(|need| !around().any(|it| need.is_met_by(&it.bundle)))
        {
            return Some((
                Lack::Fit,
                format!(
                    "The way leads through {to}, which needs {}. Upgrade {} by itself first.",
                    need.test, to.package
                ),
            ));
        }
        let aim @ Aim::Exactly(version) = self.aim(&to.package)? else { return None };
        let is_lost = router.mover == Mover::Olm
            && !router.has_arrived(&step.to, aim)
            && router.steps_towards(&step.to, aim).is_empty();
        let from = step.from.as_ref().filter(|_| is_lost)?;
        Some((
            Lack::Edge,
            format!(
                "OLM would go from {from} to {}, and from there no way leads to {version}.",
                to.version
            ),
        ))
    }

    fn why_not(&self, members: &Members, package: &str) -> (Lack, String) {
        let mut steps = self.steps(members, package);
        if steps.is_empty() {
            let aim = self.aim(package).unwrap_or(&Aim::Newest);
            return self.router.why_no_step(package, members.get(package), &self.aims.channel, aim);
        }
        steps.truncate(1);
        let verb = if members.contains_key(package) { "comes next" } else { "is to be installed" };
        let forced = Slot { reason: format!("{} {verb}", steps[0].bundle), options: steps };
        let others = members.iter().filter(|(name, _)| *name != package);
        let others = others.map(|(name, member)| self.slot(member, self.steps(members, name)));
        let new = self.aims.named.keys().filter(|it| *it != package && !members.contains_key(*it));
        let new = new.map(|name| {
            let options = self.steps(members, name);
            let asked =
                if let [only] = &options[..] { only.bundle.to_string() } else { name.clone() };
            Slot { reason: format!("{asked} is asked for"), options }
        });
        let new = new.filter(|it| !it.options.is_empty());
        let slots: Vec<_> = [forced].into_iter().chain(others).chain(new).collect();
        let elsewhere = || vec!["It is held up by another package that was asked for.".to_owned()];
        (Lack::Fit, solve(&slots, self.shelf()).err().unwrap_or_else(elsewhere).join(" "))
    }
}
