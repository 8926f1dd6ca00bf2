//! The best way through the update graph.
//!
//! Best is the fewest hops with a risk that applies, then the fewest with one that may, then the
//! fewest hops, then the newest releases on the way. A risk that has been accepted does not count.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use funicular_core::{Failure, Goal, Image, Minor, Release, Result, Version, Wanted, text};

use crate::channel;
use crate::graph::{Exposure, Risk};
use crate::snapshot::{Payload, Snapshot};

#[derive(Clone, Debug)]
pub struct Hop<'a> {
    pub from: Version,
    pub to: Payload,
    /// What the cluster's channel is to be, if it has one.
    pub channel: Option<String>,
    pub risks: Vec<&'a Risk>,
    /// It has been asked for already, so it needs only to be followed.
    pub is_requested: bool,
}

/// Hops with a risk that applies, hops with one that may, and hops.
pub type Cost = [usize; 3];

pub struct Router<'a> {
    pub snapshot: &'a Snapshot,
    pub goal: &'a Goal,
}

impl Hop<'_> {
    pub fn changes_minor(&self) -> bool {
        self.from.minor != self.to.version.minor
    }
}

/// The cluster refuses to skip a minor, whatever a graph says.
pub fn is_one_step(from: Minor, to: Minor) -> bool {
    to == from || to == from.next() || to == Minor(from.0.saturating_add(1), 0)
}

impl<'a> Router<'a> {
    /// The update that the cluster is on, or is about to begin.
    pub fn requested(&self) -> Option<Hop<'a>> {
        let cluster = &self.snapshot.version;
        let to = match cluster.standing_request() {
            Some(request) => Payload { version: request.version?, image: request.image.clone() },
            None => self.snapshot.is_updating().then(|| cluster.desired.clone())?,
        };
        Some(Hop {
            from: cluster.completed(),
            to,
            channel: None,
            risks: Vec::new(),
            is_requested: true,
        })
    }

    /// All hops to the goal, or `None` if the graph has no way.
    pub fn hops(&self) -> Option<Vec<Hop<'a>>> {
        let mut hops = Vec::from_iter(self.requested());
        let mut at =
            hops.last().map_or(self.snapshot.version.desired.version, |hop| hop.to.version);
        let mut stops: Vec<_> = self.goal.via.iter().copied().filter(|&via| via > at).collect();
        stops.sort();
        for stop in stops.into_iter().chain([self.goal.version()]) {
            for to in self.best(at, stop)?.1 {
                hops.push(self.hop(std::mem::replace(&mut at, to), to)?);
            }
        }
        Some(hops)
    }

    /// The versions after `start`, up to `end`.
    pub fn best(&self, start: Version, end: Version) -> Option<(Cost, Vec<Version>)> {
        // Edges only lead upwards, so one pass from the top settles every release.
        let mut best = BTreeMap::from([(end, ([0; 3], Reverse(end)))]);
        for (&from, edges) in self.snapshot.graph.edges.range(start..end.max(start)).rev() {
            let through = |&to: &Version| {
                let (rest, own) = (best.get(&to)?.0, self.cost(&self.hop(from, to)?));
                Some((std::array::from_fn(|part| rest[part] + own[part]), Reverse(to)))
            };
            if let Some(choice) = edges.keys().filter_map(through).min() {
                best.insert(from, choice);
            }
        }
        let next = |at: &Version| (*at != end).then(|| best[at].1.0);
        Some((best.get(&start)?.0, std::iter::successors(next(&start), next).collect()))
    }

    /// `None` for an edge that this cluster cannot take.
    pub fn hop(&self, from: Version, to: Version) -> Option<Hop<'a>> {
        let graph = &self.snapshot.graph;
        graph.edges.get(&from)?.get(&to).filter(|_| is_one_step(from.minor, to.minor))?;
        let release = graph.releases.get(&to)?;
        release.image.parse::<Image>().ok().filter(Image::is_pinned_by_digest)?;
        let cluster = &self.snapshot.version;
        let is_offered = from == cluster.desired.version
            && cluster.offers.iter().any(|it| it.payload.version == to);
        let channel = match self.goal.channel.as_ref().or(cluster.channel.as_ref()) {
            Some(channel) if is_offered && Some(channel) == cluster.channel.as_ref() => {
                Some(channel.clone())
            }
            Some(channel) => Some(channel::with(channel, to, graph)?),
            None if is_offered => None,
            None => channel::with(channel::USUAL, to, graph).map(|_| None)?,
        };
        let payload = Payload { version: to, image: release.image.clone() };
        Some(Hop {
            from,
            to: payload,
            channel,
            risks: graph.risks_of(from, to).collect(),
            is_requested: false,
        })
    }

    pub fn cost(&self, hop: &Hop) -> Cost {
        let mut cost = [0, 0, 1];
        for risk in hop.risks.iter().filter(|risk| !self.goal.accepted.contains(&risk.id())) {
            match risk.exposure(&self.snapshot.exposures) {
                Exposure::Exposed => cost[0] = 1,
                Exposure::Unknown(_) => cost[1] = 1,
                Exposure::Clear => {}
            }
        }
        cost
    }
}

/// Whether [`vet`] has anything to hold against a snapshot.
pub fn needs_vetting(goal: &Goal) -> bool {
    goal.channel.is_some() || !goal.via.is_empty()
}

/// Refuses a channel or a stop that cannot be what was meant.
pub fn vet(snapshot: &Snapshot, goal: &Goal) -> Result<()> {
    let (graph, cluster) = (&snapshot.graph, &snapshot.version);
    if snapshot.graph_fault.is_some() || !needs_vetting(goal) {
        return Ok(());
    }
    let kinds: BTreeSet<_> =
        graph.releases.values().flat_map(|it| &it.channels).map(|it| channel::kind(it)).collect();
    if let Some(name) =
        goal.channel.as_ref().filter(|it| !kinds.is_empty() && !kinds.contains(channel::kind(it)))
    {
        return Err(Failure::new(format!("no release is in a channel like {name}"))
            .remedy(format!("The known kinds are {}.", text::list(kinds))));
    }
    // A resumption has the same flags, and may have passed a stop already.
    let is_passed = |via: Version| {
        via == cluster.desired.version || cluster.history.iter().any(|it| it.version == Some(via))
    };
    let router = Router { snapshot, goal };
    match goal
        .via
        .iter()
        .find(|&&via| !is_passed(via) && router.best(cluster.desired.version, via).is_none())
    {
        Some(via) => Err(Failure::new(format!(
            "no supported updates lead from {} to --via {via}",
            cluster.desired.version
        ))
        .remedy("Name another stop, or none.")),
        None => Ok(()),
    }
}

/// For a minor: the update under way, else its newest release that no risk stands before, else its
/// newest. `goal` gives everything but the version.
pub fn resolve(snapshot: &Snapshot, wanted: Wanted, goal: &Goal) -> Option<Version> {
    let Wanted::NewestOf(minor) = wanted else { return wanted.exactly() };
    let requested = Router { snapshot, goal }.requested().map(|hop| hop.to.version);
    let present =
        Some(requested.unwrap_or(snapshot.version.desired.version)).filter(|it| it.minor == minor);
    if present.is_some() && (requested.is_some() || !goal.scope.covers_control_plane()) {
        return present;
    }
    let rank = |&version: &Version| {
        let goal = &Goal { release: Release::of(version), ..goal.clone() };
        let router = Router { snapshot, goal };
        let hops = router.hops().filter(|hops| !hops.is_empty())?;
        Some((hops.iter().all(|hop| router.cost(hop) == [0, 0, 1]), version))
    };
    let releases = snapshot.graph.releases.keys().filter(|version| version.minor == minor);
    releases.filter_map(rank).max().map(|(_, version)| version).or(present)
}
