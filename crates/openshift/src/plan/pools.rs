//! Releasing worker pools: in the owner's order, canaries first.

use funicular_core::{Canaries, Step, Version, text};

use super::Steps;
use crate::action::Action;
use crate::snapshot::Pool;
use crate::work::Work;

/// One stage for each set of the owner's pools that go together.
pub fn stages(work: &Work, due: &[&Pool], version: Version) -> Vec<(String, Steps)> {
    let snapshot = work.snapshot;
    let mut all: Vec<_> = snapshot.worker_pools().filter(|pool| work.rolls(pool)).collect();
    // Among pools under the same rules, a fault should show where it costs least.
    all.sort_by_key(|pool| {
        (!pool.name.contains("canary"), pool.name == Pool::WORKER, pool.machines.len())
    });
    let is_due = |pool: &Pool| due.iter().any(|it| it.name == pool.name);
    // A soak that a kill cut short is made up for, unless what it held back has begun.
    let owes_soaks =
        !due.is_empty() && due.iter().all(|pool| work.snapshot.started(pool, version) == 0);

    let mut stages = Vec::new();
    for turn in work.goal.rollout.pools.turns() {
        let (mut steps, mut names) = (Steps::new(), Vec::new());
        for rules in turn {
            let mut actions = Vec::new();
            for &pool in all.iter().filter(|pool| work.rules_for(pool).name == rules.name) {
                let before = actions.len();
                if is_due(pool) {
                    actions.extend(roll(work, pool, version));
                } else if owes_soaks && snapshot.pool_runs(pool, version) {
                    actions.extend(soak(work, pool, version, false));
                }
                names.extend((actions.len() > before).then_some(&pool.name));
            }
            let mut chain = Steps::new();
            for action in actions {
                chain.push(Step::new(action).after(chain.last()));
            }
            steps.extend(chain);
        }
        stages.extend(
            (!steps.is_empty()).then(|| (format!("{} to {version}", text::list(names)), steps)),
        );
    }
    stages
}

/// The pool's own `maxUnavailable` says how many nodes begin at once, so a wave is a multiple of it.
fn roll(work: &Work, pool: &Pool, version: Version) -> Vec<Action> {
    let (size, total) = (pool.max_unavailable.max(1), pool.machines.len());
    let canaries = match work.rules_for(pool).canaries {
        Canaries::First(count) => count.min(total).next_multiple_of(size),
        Canaries::Named(_) => 0,
    };
    let finished = pool.machines.iter().filter(|it| work.snapshot.runs(it, version)).count();
    let wave = |until| Action::RollPool { pool: pool.name.clone(), version, until };
    let is_stop =
        |until: &usize| *until == canaries || (*until > canaries && work.goal.rollout.is_paced);
    let mut actions = Vec::new();
    for until in (size..total).step_by(size).filter(is_stop) {
        actions.extend((until > finished).then(|| wave(Some(until))));
        if until == canaries && work.snapshot.started(pool, version) <= canaries {
            actions.extend(soak(work, pool, version, true));
        }
    }
    actions.push(wave(None));
    actions.extend(soak(work, pool, version, false));
    actions
}

fn soak(work: &Work, pool: &Pool, version: Version, after_canaries: bool) -> Option<Action> {
    let seconds = work.rules_for(pool).soak.as_secs();
    let soak =
        Step::new(Action::Soak { pool: pool.name.clone(), version, after_canaries, seconds });
    (seconds > 0 && !work.snapshot.done.contains(&soak.id)).then_some(soak.action)
}
