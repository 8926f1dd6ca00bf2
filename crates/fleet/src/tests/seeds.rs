//! Generated fleets, policies, failures and kills.

use std::time::Duration;

use fastrand::Rng;
use funicular_core::Canaries;

use super::world::{Cluster, Trouble, World};
use crate::{Amount, Mode, Phase, Policy, Record, State, Wave};

fn generate(random: &mut Rng) -> World {
    let seconds: Vec<_> = (0..random.usize(1..25)).map(|_| random.u64(1..6).pow(2)).collect();
    let wave = |size| Wave { size: Some(Amount::Count(size)), ..Wave::default() };
    let policy = Policy {
        canaries: Canaries::First(random.usize(0..3)),
        waves: (0..random.usize(0..3)).map(|_| wave(random.usize(1..5))).collect(),
        soak: Duration::from_secs(random.u64(0..8)),
        max_concurrency: random.usize(1..6),
        limits: [("site".into(), random.usize(1..4))].into(),
        timeout: Duration::from_secs(if random.bool() { 20 } else { 1000 }),
        failure_budget: Amount::Count(random.usize(0..5)),
        ..Policy::default()
    };
    let mut world = World::new(&seconds, policy);
    for member in 0..seconds.len() {
        world.members[member].labels.insert("site".into(), random.u8(0..4).to_string());
        let troubles = [Trouble::Blocked, Trouble::BecomesBlocked, Trouble::Fails("no space")];
        world.afflict([member], troubles.get(random.usize(0..30)).copied());
    }
    world
}

/// Judges by what the clusters saw, and takes only their waves from the records.
fn assert_safe(world: &World, records: &[Record], seed: u64) {
    let (clusters, policy) = (world.clusters.borrow(), &world.policy);
    for (member, Cluster { starts, .. }) in clusters.iter().enumerate() {
        assert!(starts.len() <= 1, "seed {seed}: {member} was started at {starts:?}");
        let Some(&now) = starts.first() else { continue };
        let is_out = |it: &usize| {
            clusters[*it].starts.iter().any(|&at| (at..at + clusters[*it].seconds).contains(&now))
        };
        let out = (0..clusters.len()).filter(is_out);
        assert!(out.clone().count() <= policy.max_concurrency, "seed {seed}");
        let beside = out.filter(|&it| world.members[it].labels == world.members[member].labels);
        assert!(beside.count() <= policy.limits["site"], "seed {seed}");

        let canaries = clusters.iter().zip(records).filter(|it| it.1.wave == Some(0));
        for (canary, _) in canaries.filter(|_| records[member].wave > Some(0)) {
            let soaked = canary.starts[0] + canary.seconds + policy.soak.as_secs();
            assert!(
                canary.has_arrived && soaked <= now,
                "seed {seed}: {member} went before a canary"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_fails_and_wherever_it_is_killed_the_limits_hold_and_all_can_finish() {
    let (mut kills, mut halts) = (0, 0);
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let mut world = generate(random);
        let ended = loop {
            match world.roll_for(random.u64(1..60)).await {
                Some(ended) => break ended,
                None => kills += 1,
            }
        };
        halts += usize::from(ended.phase == Phase::Halted);
        assert_safe(&world, &ended.records, seed);

        let before = world.starts();
        world.afflict(0..before.len(), None);
        world.policy.timeout = Duration::from_hours(1);
        let last = world.roll(Mode::Usual).await;
        assert_eq!(last.phase, Phase::Done, "seed {seed}: {}", last.states());
        assert!(world.clusters.borrow().iter().all(|it| it.has_arrived), "seed {seed}");
        for (member, _) in ended.records.iter().enumerate().filter(|it| it.1.state == State::Done) {
            assert_eq!(world.starts()[member], before[member], "seed {seed}");
        }
    }
    assert!(kills > 100 && halts > 20, "{kills} kills and {halts} halts try too little");
}
