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

/// Once a member has begun, the round's versions stay as they are, and only other repairs change
/// its plan.
pub fn name(status: &mut RolloutStatus, records: &[Record]) {
    let of_round = || records.iter().filter(|it| !outlasts_round(it));
    let ready = || records.iter().filter(|it| it.state == State::Ready);
    if status.began.is_none() {
        let due = of_round().filter(|it| it.state != State::Current);
        status.versions = due.flat_map(versions).collect::<BTreeSet<_>>().into_iter().collect();
        if status.tried.is_empty() {
            let newest = ready().filter_map(|it| it.target).max();
            status.tried = newest.map(|it| it.to_string()).unwrap_or_default();
        }
    }
    let plan = plan(status, records);
    if status.began.is_some() && plan == status.plan {
        return;
    }
    status.plan = plan;

    let mut shown = status.versions.clone();
    let to_repair = ready().filter(|it| !it.repairs.is_empty()).count();
    if to_repair > 0 {
        shown.insert(0, format!("repairs on {}", text::count(to_repair, "cluster")));
    } else if shown.is_empty() {
        shown.extend(of_round().flat_map(versions).collect::<BTreeSet<_>>());
    }
    if !shown.is_empty() {
        status.target = text::list(shown);
    }
}

/// A member's repairs count however it has fared since its screening, so that an approval lasts.
fn plan(status: &RolloutStatus, records: &[Record]) -> String {
    let passed = records.iter().filter(|it| !it.state.is_left_out() || it.was_turned_back());
    let repairs: Vec<_> =
        passed.filter(|it| !it.repairs.is_empty()).map(|it| (&it.name, &it.repairs)).collect();
    let essence = json!([status.order, status.versions, repairs]).to_string();
    // The letter keeps YAML from taking it for a number.
    format!("p{}", &text::sha256(essence.as_bytes())[..7])
}
