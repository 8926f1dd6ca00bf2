//! What a round is to bring: the versions that are shown, approved, and kept to.

use std::collections::BTreeSet;

use funicular_core::{Failure, text};
use funicular_fleet::{Record, State};
use serde_json::json;

use super::roll::{leave_out, outlasts_round};
use crate::resources::RolloutStatus;

fn versions(record: &Record) -> impl Iterator<Item = String> {
    let operators = record.operators.iter().map(|(package, it)| format!("{package} {it}"));
    record.target.map(|it| it.to_string()).into_iter().chain(operators)
}

/// A member that comes late cannot be pinned to the operators of others, so it waits.
pub fn leave_out_untried(status: &RolloutStatus, records: &mut [Record]) {
    for record in records.iter_mut().filter(|it| status.began.is_some() && it.state == State::Ready)
    {
        let untried = text::list(versions(record).filter(|it| !status.versions.contains(it)));
        if !untried.is_empty() {
            let failure = Failure::new(format!(
                "it would go to {untried}, which is newer than this round"
            ))
            .remedy("A rollout that follows takes it at its next look. Otherwise, make another.");
            leave_out(record, &failure);
        }
    }
}

/// Once a member has begun, the round's versions and their approval stay as they are.
pub fn name(status: &mut RolloutStatus, records: &[Record]) {
    if status.began.is_some() {
        return;
    }
    let of_round = || records.iter().filter(|it| !outlasts_round(it));
    let due = || of_round().filter(|it| it.state != State::Current);
    status.versions = due().flat_map(versions).collect::<BTreeSet<_>>().into_iter().collect();
    let ready = due().filter(|it| it.state == State::Ready);
    let repairs: Vec<_> = ready
        .clone()
        .filter(|it| !it.repairs.is_empty())
        .map(|it| (&it.name, &it.repairs))
        .collect();
    let essence = json!([status.order, status.versions, repairs]).to_string();
    // The letter keeps YAML from taking it for a number.
    status.plan = format!("p{}", &text::sha256(essence.as_bytes())[..7]);
    if status.tried.is_empty() {
        status.tried =
            ready.filter_map(|it| it.target).max().map(|it| it.to_string()).unwrap_or_default();
    }

    let mut shown = status.versions.clone();
    if !repairs.is_empty() {
        shown.insert(0, format!("repairs on {}", text::count(repairs.len(), "cluster")));
    } else if shown.is_empty() {
        shown.extend(of_round().flat_map(versions).collect::<BTreeSet<_>>());
    }
    if !shown.is_empty() {
        status.target = text::list(shown);
    }
}
