//! The parts of a rollout's status that are only for people and their scripts.

use funicular_core::text;
use funicular_fleet::{Group, Overview};
use jiff::Timestamp;

use super::decide::Scene;
use super::roll::Roll;
use crate::resources::{CauseCount, Condition, Phase, RolloutStatus};

const MOST_CAUSES: usize = 20;
const MOST_NAMES: usize = 5;

fn number(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub fn count(status: &mut RolloutStatus, roll: &Roll, now: Timestamp) {
    let (overview, unscreened) =
        (Overview::of(&roll.records, 1, now), roll.unscreened.len() + roll.newcomers.len());
    let counts = overview.counts.iter().map(|(state, &count)| (state.word(), count));
    let counts: Vec<_> = counts.chain([("unscreened", unscreened)]).filter(|it| it.1 > 0).collect();
    status.total = number(overview.total + unscreened);
    status.tally = counts
        .iter()
        .map(|(state, count)| format!("{count} {state}"))
        .collect::<Vec<_>>()
        .join(", ");
    status.counts =
        counts.into_iter().map(|(state, count)| (state.to_owned(), number(count))).collect();

    // A cause that is found again at every look must not be news each time.
    if unscreened > 0 && status.began.is_none() {
        return;
    }
    let brief = |Group { cause, clusters }: Group| CauseCount {
        key: cause.key.clone(),
        id: cause.id.clone(),
        message: text::shorten(&format!("{}: {}", cause.subject, cause.message), 500),
        remedy: text::shorten(&cause.remedy, 500),
        count: number(clusters.len()),
        clusters: clusters.into_iter().take(MOST_NAMES).map(str::to_owned).collect(),
    };
    let groups = Group::all(&roll.records).into_iter().filter(|it| it.cause.stands_in_the_way());
    status.causes = groups.take(MOST_CAUSES).map(brief).collect();
}

pub fn conclude(status: &mut RolloutStatus, phase: Phase, reason: String, scene: &Scene) {
    let generation = scene.rollout.metadata.generation;
    // A look that finds nothing new must not make a fleet seem out of date for a moment.
    let only_looks = phase == Phase::Screening
        && status.round > status.first_round
        && Some(status.observed_generation) == generation;
    (status.phase, status.reason, status.observed_generation) =
        (phase, reason, generation.unwrap_or_default());
    if only_looks {
        return;
    }
    let first_cause = status
        .causes
        .first()
        .map(|it| format!("{}: [{}] {}", text::list(&it.clusters), it.id, it.message));
    let summary = if status.reason.is_empty() { &status.tally } else { &status.reason };
    let is_stuck = matches!(phase, Phase::Halted | Phase::Invalid);
    let trouble = is_stuck.then(|| summary.clone()).or(first_cause);
    let name = format!("{phase:?}");
    let conditions = [
        Condition::new("Ready", phase == Phase::Done, &name, summary),
        Condition::new(
            "Progressing",
            matches!(phase, Phase::Waiting | Phase::Screening | Phase::Running),
            &name,
            summary,
        ),
        match trouble {
            Some(trouble) => Condition::new(
                "Degraded",
                true,
                if is_stuck { &name } else { "MembersNeedAttention" },
                &trouble,
            ),
            None => Condition::new("Degraded", false, "AsExpected", ""),
        },
    ];
    status.conditions =
        conditions.map(|it| it.after(&status.conditions, generation, scene.now)).into();
}
