//! Checking many members at once, each within a time of its own.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use funicular_core::{Canaries, Failure, Problem, Result, text};
use futures::{StreamExt, stream};

use crate::{Access, Cause, Clusters, Member, Policy, Record, Screening, State, rules};

/// Renews the `chosen` records. `seen` is told of each answer.
pub async fn screen(
    clusters: &impl Clusters,
    members: &[Member],
    policy: &Policy,
    records: &mut [Record],
    chosen: &[usize],
    mut seen: impl FnMut(&Record, Screening),
) {
    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    let lane = |(access, at_once): (Access, usize)| {
        let taken = chosen.iter().filter(|&&it| members[it].access == access);
        let taken: Vec<_> = taken.map(|&it| (it, records[it].target)).collect();
        let look = move |(member, target)| {
            let look = in_time(policy, &members[member], clusters.screen(member, target));
            Box::pin(async move { (member, look.await) })
        };
        stream::iter(taken).map(look).buffer_unordered(at_once)
    };
    let lanes = [(Access::Api, 128), (Access::Heavy, 8), (Access::Files, processors.min(8))];
    let mut answers = stream::select_all(lanes.map(lane));
    while let Some((member, answer)) = tokio::task::unconstrained(answers.next()).await {
        let screening = answer.unwrap_or_else(|failure| Screening {
            findings: vec![rules::unseen(&failure)],
            ..Screening::default()
        });
        let mut record = Record {
            cluster_id: screening.cluster_id.clone(),
            version: screening.version,
            target: screening.target,
            operators: screening.operators.clone(),
            repairs: screening.repairs.clone(),
            plan: screening.plan.clone(),
            ..Record::new(&members[member])
        };
        record.judge(screening.findings.clone());
        if record.state == State::Ready && screening.is_current {
            record.state = State::Current;
        }
        seen(&record, screening);
        records[member] = record;
    }
    mark_duplicates(records, chosen, policy);
}

pub(crate) async fn in_time<T>(
    policy: &Policy,
    member: &Member,
    look: impl Future<Output = Result<T>>,
) -> Result<T> {
    let limit = policy.time_to_check(member);
    tokio::time::timeout(limit, look).await.unwrap_or_else(|_| {
        Err(Failure::transient(format!("the check did not end within {}", text::duration(limit)))
            .remedy("See to its API, or allow more with --check-timeout."))
    })
}

/// Of the entries for one cluster, the one that the rollout has dealt with counts, or else a canary.
fn mark_duplicates(records: &mut [Record], screened: &[usize], policy: &Policy) {
    let is_canary =
        |name: &String| matches!(&policy.canaries, Canaries::Named(names) if names.contains(name));
    let mut order: Vec<_> =
        (0..records.len()).filter(|&it| records[it].state != State::Duplicate).collect();
    order.sort_by_cached_key(|it| {
        let Record { name, state, .. } = &records[*it];
        (screened.binary_search(it).is_ok(), !is_canary(name), state.is_left_out())
    });
    let mut firsts = HashMap::new();
    for member in order {
        let Some(id) = records[member].cluster_id.clone() else { continue };
        let first = match firsts.entry(id) {
            Entry::Occupied(_) if screened.binary_search(&member).is_err() => continue,
            Entry::Occupied(first) => &records[*first.get()],
            Entry::Vacant(place) => {
                place.insert(member);
                continue;
            }
        };
        let version = records[member].version;
        let differs = match first.state {
            State::Done => {
                records[member].state == State::Ready
                    && first.target.is_some_and(|it| Some(it) != version)
            }
            _ => first.began.is_none() && version.zip(first.version).is_some_and(|(a, b)| a != b),
        };
        let (state, finding) = if differs {
            let message = format!("it has the id of \"{}\", and another version", first.name);
            let remedy = "Upgrade it by itself, with another --state-dir.";
            (State::Blocked, rules::CLONE.found(Problem::new("cluster", message, remedy)))
        } else {
            (State::Duplicate, rules::duplicate(&records[member].name, &first.name))
        };
        let record = &mut records[member];
        record.state = state;
        record.causes.push(Cause::new(&record.name, finding));
    }
}
