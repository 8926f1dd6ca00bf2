//! When a rollout screens its whole fleet anew, and what it waits for in other rollouts.

use funicular_core::text;
use funicular_fleet::{Record, State};
use jiff::Timestamp;

use super::decide::Scene;
use crate::resources::{FleetRollout, Phase, RolloutStatus, Stored, name_of};
use crate::settings::Settings;

pub enum Turn {
    Stay,
    Open,
    /// With why it cannot yet.
    Wait(String),
}

fn time(stored: Option<&Stored<Timestamp>>) -> Option<Timestamp> {
    stored?.read().copied()
}

pub fn turn(
    status: &RolloutStatus,
    scene: &Scene,
    settings: &Settings,
    records: &[Record],
) -> Turn {
    let spec = &scene.rollout.spec;
    let is_due = settings.follow_every.is_some()
        && time(status.next_round.as_ref()).is_some_and(|it| it <= scene.now)
        && !spec.paused
        && status.tickets.is_empty()
        && records.iter().all(|it| it.state != State::Running && !it.retry);
    if status.round > 0 && status.order == spec.order {
        return if is_due { Turn::Open } else { Turn::Stay };
    }
    let in_flight =
        text::list(records.iter().filter(|it| it.state.is_in_flight()).map(|it| &it.name));
    if !in_flight.is_empty() || !status.tickets.is_empty() {
        return Turn::Wait(format!(
            "waiting for those that were started for the earlier task: {in_flight}"
        ));
    }
    // What the other changes may be what this one needs, so it is not even screened before.
    awaited(scene, settings, None).map_or(Turn::Open, Turn::Wait)
}

pub fn open(status: &mut RolloutStatus, scene: &Scene, task: &str) {
    let order = &scene.rollout.spec.order;
    let is_new = status.round == 0 || !status.order.has_target_of(order);
    status.round = status.round.saturating_add(1);
    (status.opened, status.screened) = (Some(Stored::Read(scene.now)), None);
    (status.began, status.next_round) = (None, None);
    (status.tried, status.versions) = (String::new(), Vec::new());
    (status.order, status.task) = (order.clone(), task.to_owned());
    if is_new {
        (status.first_round, status.target, status.plan) =
            (status.round, String::new(), String::new());
        status.causes.clear();
    }
}

/// Sets and returns the time of the next round.
pub fn schedule(
    status: &mut RolloutStatus,
    settings: &Settings,
    phase: Phase,
    records: &[Record],
    now: Timestamp,
) -> Option<Timestamp> {
    let is_at_rest = match phase {
        Phase::Done | Phase::Partial => true,
        // The failure's halt would stand in a new round too.
        Phase::Halted => !records.iter().any(Record::has_failed),
        // A newer screening would ask a newer round of the other, and might never be satisfied.
        Phase::Waiting if !settings.policy.after.is_empty() => false,
        Phase::AwaitingApproval | Phase::Waiting => status.began.is_none(),
        _ => false,
    };
    let earlier = time(status.next_round.as_ref());
    let next = settings.follow_every.filter(|_| is_at_rest).and_then(|every| {
        let latest = Timestamp::from_second(now.checked_add(every).ok()?.as_second()).ok()?;
        Some(earlier.map_or(latest, |it| it.min(latest)))
    });
    status.next_round = next.map(Stored::Read);
    next
}

/// The first of the rollouts that must be done before this one, and is not. One that follows a
/// channel must have looked since this one's `screening`, or it has not tried what that found.
pub fn awaited(
    scene: &Scene,
    settings: &Settings,
    screening: Option<&Stored<Timestamp>>,
) -> Option<String> {
    let is_done = |other: &FleetRollout| {
        let status = other
            .status
            .as_ref()
            .filter(|it| Some(it.observed_generation) == other.metadata.generation);
        status.is_some_and(|it| {
            let is_fresh =
                other.spec.follow.is_none() || time(it.opened.as_ref()) >= time(screening);
            it.phase == Phase::Done && is_fresh
        })
    };
    settings.policy.after.iter().find_map(|name| {
        match scene.neighbours.iter().find(|it| name_of(&***it) == name) {
            None => Some(format!("waiting for the rollout {name}, which does not exist")),
            Some(other) => {
                (!is_done(other)).then(|| format!("waiting for the rollout {name} to be done"))
            }
        }
    })
}
