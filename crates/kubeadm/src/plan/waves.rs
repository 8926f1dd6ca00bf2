//! Cutting the pools into waves. A wave is a sliding window, and ends before the next begins: after
//! a pool's canaries, after each of its zones if it asks for that, and after its last node.

use std::collections::{BTreeMap, HashSet};

use funicular_cluster::Node;
use funicular_core::{Canaries, Pool, Version};

use crate::action::Soak;
use crate::snapshot::Host;
use crate::work::Work;

pub struct Wave<'a> {
    pub pool: &'a Pool,
    /// Such as "gpu canaries" or "workers in zone-a".
    pub name: String,
    pub hosts: Vec<&'a Host>,
    pub soak: Option<Soak>,
}

/// A pool's canaries, or the rest of it.
struct Part<'a> {
    are_canaries: bool,
    pending: Vec<&'a Host>,
    /// Some member has the version already.
    is_begun: bool,
}

/// The waves that run together, first to last. Pools of one order keep in step.
pub fn to<'a>(work: &Work<'a>, version: Version) -> Vec<Vec<Wave<'a>>> {
    let mut members = members(work);
    let mut parts_of = |pool: &'a Pool| {
        let members =
            members.remove(pool.name.as_str()).filter(|_| !pool.paused).unwrap_or_default();
        (pool, parts(work, version, pool, &members))
    };
    let turns = work.goal.rollout.pools.turns().into_iter();
    let turns: Vec<Vec<_>> =
        turns.map(|turn| turn.into_iter().map(&mut parts_of).collect()).collect();

    let mut all = Vec::new();
    for (number, turn) in turns.iter().enumerate() {
        let later_turns = turns[number + 1..].iter().flatten().flat_map(|(_, parts)| parts);
        let mut together: Vec<Vec<Wave>> = Vec::new();
        for (pool, parts) in turn {
            let waves = parts.iter().enumerate().flat_map(|(place, part)| {
                let next = parts[place + 1..].iter().chain(later_turns.clone()).next();
                waves(pool, part, soak(work, version, pool, part, next))
            });
            for (place, wave) in waves.enumerate() {
                together.resize_with(together.len().max(place + 1), Vec::new);
                together[place].push(wave);
            }
        }
        all.extend(together);
    }
    all
}

/// The workers of each pool, by its name, in the inventory's order.
pub fn members<'a>(work: &Work<'a>) -> BTreeMap<&'a str, Vec<&'a Host>> {
    let mut members: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for host in &work.snapshot.hosts {
        work.pool(host).inspect(|pool| members.entry(pool.name.as_str()).or_default().push(host));
    }
    members
}

fn parts<'a>(work: &Work, version: Version, pool: &Pool, members: &[&'a Host]) -> Vec<Part<'a>> {
    let (first, named) = match &pool.canaries {
        Canaries::First(count) => (*count, HashSet::new()),
        Canaries::Named(names) => (0, names.iter().collect()),
    };
    let part = |are_canaries: bool| {
        let belongs = |&(place, host): &(usize, &Host)| {
            (place < first || named.contains(&host.name) || named.contains(&host.node))
                == are_canaries
        };
        let hosts: Vec<_> =
            members.iter().copied().enumerate().filter(belongs).map(|(_, host)| host).collect();
        let pending = hosts.iter().copied().filter(|host| work.visits(host, version));
        let is_begun = hosts.iter().any(|host| work.has_had_its_turn(host, version));
        let part = Part { are_canaries, pending: pending.collect(), is_begun };
        (is_begun || !part.pending.is_empty()).then_some(part)
    };
    [true, false].into_iter().filter_map(part).collect()
}

/// The cluster does not show whether an earlier run sat out a soak. It is taken to have, once
/// whatever comes next has begun.
fn soak(
    work: &Work,
    version: Version,
    pool: &Pool,
    part: &Part,
    next: Option<&Part>,
) -> Option<Soak> {
    let seconds = pool.soak.as_secs();
    let soak =
        Soak { pool: pool.name.clone(), version, after_canaries: part.are_canaries, seconds };
    let may_be_owed =
        next.is_some_and(|next| !next.is_begun) && !work.snapshot.done.soaks.contains(&soak);
    (seconds > 0 && (!part.pending.is_empty() || may_be_owed)).then_some(soak)
}

fn waves<'a>(pool: &'a Pool, part: &Part<'a>, soak: Option<Soak>) -> Vec<Wave<'a>> {
    let mut zones: BTreeMap<&str, Vec<&Host>> = BTreeMap::new();
    for &host in &part.pending {
        let zone = if pool.one_zone_at_a_time { Node::zone(&host.labels) } else { "" };
        zones.entry(zone).or_default().push(host);
    }
    if zones.is_empty() && soak.is_some() {
        zones.insert("", Vec::new());
    }
    let wave = |(zone, hosts): (&str, _)| {
        let canaries = if part.are_canaries { " canaries" } else { "" };
        let within = if zone.is_empty() { "" } else { " in " };
        Wave { pool, name: format!("{}{canaries}{within}{zone}", pool.name), hosts, soak: None }
    };
    let mut waves: Vec<_> = zones.into_iter().map(wave).collect();
    if let Some(last) = waves.last_mut() {
        last.soak = soak;
    }
    waves
}
