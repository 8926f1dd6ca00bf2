//! The real decisions and duties, against a model of the API whose watches lag.

mod world;

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use self::world::{World, number};
use crate::resources::{MemberRun, Phase, RolloutStatus, Stored};
use crate::work::Duty;

/// The first rule that a seeded schedule breaks.
fn play(seed: u64, minds_lag: bool) -> Option<&'static str> {
    let random = &mut Rng::with_seed(seed);
    let (size, at_once, budget) = (random.usize(4..16), random.usize(1..5), random.usize(0..3));
    let spec = json!({ "maxConcurrency": at_once, "limits": { "site": 2 }, "failureBudget": budget, "repeatLimit": 99 });
    let mut world = World::new(size, spec);
    world.minds_lag = minds_lag;
    world.doomed = (0..size).filter(|_| random.u8(..5) == 0).collect();
    for _ in 0..600 {
        match random.choice(world.runs().to_vec()) {
            Some(run) if random.u8(..3) > 0 => world.work(&run),
            _ if random.u8(..20) == 0 => world.edit("paused", json!(!world.rollout.spec.paused)),
            _ => world.steer(random.usize(..8)),
        }
        let records = || world.runs().iter().filter_map(|it| it.record());
        let in_flight: Vec<_> =
            records().filter(|it| it.state.is_in_flight()).map(|it| number(&it.name) % 3).collect();
        let is_canary_done = || records().any(|it| it.wave == Some(0) && it.proven);
        let rules = [
            (
                world.starts.iter().collect::<BTreeSet<_>>().len() == world.starts.len(),
                "started twice",
            ),
            (in_flight.len() <= at_once, "over the limit"),
            (
                (0..3).all(|site| in_flight.iter().filter(|&&it| it == site).count() <= 2),
                "over a site's limit",
            ),
            (world.starts.len() < 2 || is_canary_done(), "before the canary"),
            (records().filter(|it| it.has_failed()).count() <= budget + at_once, "over the budget"),
        ];
        if let Some((_, broken)) = rules.into_iter().find(|it| !it.0) {
            return Some(broken);
        }
    }
    world.edit("paused", json!(false));
    (world.doomed.is_empty() && world.settle().0 != Phase::Done).then_some("it did not finish")
}

#[test]
fn no_lag_starts_a_member_twice_or_exceeds_a_limit() {
    for seed in 0..60 {
        assert_eq!(play(seed, true), None, "seed {seed}");
    }
}

#[test]
fn trusting_a_watch_that_lags_would() {
    assert!((0..60).any(|seed| play(seed, false).is_some()));
}

#[test]
fn a_failed_canary_halts_until_a_retry_succeeds() {
    let mut world = World::new(3, json!({ "follow": {} }));
    world.doomed = [0].into();
    assert_eq!(world.settle(), (Phase::Halted, "2 ready, 1 failed".into()));
    world.doomed.clear();
    assert_eq!((world.an_hour_passes().0, &world.starts[..]), (Phase::Halted, &[0][..]));
    world.edit("retry", "1".into());
    assert_eq!(world.settle(), (Phase::Done, "3 done".into()));
}

#[test]
fn a_channel_is_followed_with_a_canary_each_time_and_a_failure_is_remembered() {
    let mut world = World::new(4, json!({ "follow": {}, "failureBudget": 1 }));
    world.doomed = [3].into();
    assert_eq!(world.settle(), (Phase::Partial, "3 done, 1 failed".into()));
    assert_eq!(world.an_hour_passes(), (Phase::Partial, "3 current, 1 failed".into()));
    (world.newest_patch, world.doomed, world.starts) = ("1.34.4", [0].into(), Vec::new());
    assert_eq!(world.an_hour_passes(), (Phase::Halted, "2 ready, 2 failed".into()));
    assert_eq!(world.starts, [0]);
    world.edit("except", json!(["m00", "m03"]));
    assert_eq!(world.settle(), (Phase::Done, "2 done".into()));
}

#[test]
fn an_approval_is_for_the_versions_that_were_shown() {
    let mut world = World::new(2, json!({ "follow": {}, "approval": "Manual" }));
    assert_eq!(world.settle().0, Phase::AwaitingApproval);
    let RolloutStatus { plan, target, .. } = world.status();
    assert_eq!(
        (world.an_hour_passes().0, &world.status().plan, &*target),
        (Phase::AwaitingApproval, &plan, "1.34.3")
    );
    world.edit("approved", json!(plan));
    assert_eq!(world.settle().0, Phase::Done);
    world.newest_patch = "1.34.4";
    assert_eq!((world.an_hour_passes().0, world.starts.len()), (Phase::AwaitingApproval, 2));
}

#[test]
fn a_member_that_joins_gets_the_canarys_patch_and_none_joins_after_the_end() {
    let mut world = World::new(2, json!({ "soak": "30m" }));
    assert_eq!(world.settle(), (Phase::Waiting, "1 done, 1 ready".into()));
    world.newest_patch = "1.34.4";
    world.add_member();
    world.an_hour_passes();
    assert_eq!((world.an_hour_passes().0, &*world.versions[2]), (Phase::Done, "1.34.3"));
    world.add_member();
    assert_eq!(world.settle(), (Phase::Done, "3 done".into()));
    assert!(world.status().reason.contains("before m03 came"));
}

#[test]
fn nothing_starts_outside_a_window_before_another_rollout_or_with_a_mistake() {
    let saturday = json!([{ "windows": [{ "days": "sat", "timeZone": "UTC" }] }]);
    for (spec, phase, reason) in [
        (json!({ "maintenance": saturday }), Phase::Waiting, "until 1970-01-03 00:00:00 UTC"),
        (json!({ "after": ["other"] }), Phase::Waiting, "other, which does not exist"),
        (json!({ "except": ["typo"] }), Phase::Invalid, "spec.except: no member is named typo"),
        (json!({ "soak": "soon" }), Phase::Invalid, "spec.soak:"),
        (
            json!({ "config": { "hooks": { "beforeRun": "id" } } }),
            Phase::Invalid,
            "--allow-commands",
        ),
    ] {
        let mut world = World::new(2, spec);
        assert_eq!((world.settle().0, world.starts.len()), (phase, 0), "{reason}");
        assert!(world.status().reason.contains(reason), "{}", world.status().reason);
    }
}

#[test]
fn another_goes_first_when_the_named_canary_is_gone() {
    let mut world = World::new(4, json!({ "canaries": ["m02"] }));
    world.doomed = (0..4).collect();
    world.settle();
    world.edit("except", json!(["m02"]));
    assert_eq!((world.settle().0, &world.starts[..]), (Phase::Halted, &[2, 0][..]));
}

#[test]
fn a_failed_canary_outlasts_an_edit_of_the_way_and_a_round_in_which_it_was_alone() {
    let mut world = World::new(1, json!({ "follow": {}, "failureBudget": 5 }));
    world.doomed = [0].into();
    assert_eq!(world.settle().0, Phase::Partial);
    world.an_hour_passes();
    world.add_member();
    assert_eq!(world.settle().0, Phase::Halted);
    world.edit("backup", json!(true));
    assert_eq!((world.settle().0, &world.starts[..]), (Phase::Halted, &[0][..]));
}

#[test]
fn a_patch_waits_until_the_earlier_rollout_has_looked_since_and_is_done() {
    let mut staging = World::new(1, json!({ "follow": {} }));
    let mut world = World::new(1, json!({ "follow": {}, "after": ["staging"] }));
    let show = |staging: &World, world: &mut World| {
        let mut rollout = staging.rollout.clone();
        rollout.metadata.name = Some("staging".into());
        world.neighbours = vec![rollout.into()];
    };
    staging.settle();
    show(&staging, &mut world);
    assert_eq!(world.settle().0, Phase::Done);
    (staging.newest_patch, world.newest_patch) = ("1.34.4", "1.34.4");
    assert_eq!((world.an_hour_passes().0, world.starts.len()), (Phase::Waiting, 1));
    staging.an_hour_passes();
    show(&staging, &mut world);
    assert_eq!((world.settle().0, &*world.versions[0]), (Phase::Done, "1.34.4"));
}

#[test]
fn a_ticket_keeps_its_slot_although_its_member_is_no_longer_selected() {
    let mut world = World::new(2, json!({}));
    world.steer(0);
    world.runs().to_vec().iter().for_each(|run| world.work(run));
    world.steer(0);
    world.edit("selector", "site=1".into());
    world.steer(0);
    assert_eq!((world.status().tickets.len(), world.runs().len()), (1, 2));
}

#[test]
fn a_rollout_that_is_over_stays_so_when_its_members_are_replaced() {
    let mut world = World::new(1, json!({}));
    world.versions[0] = "1.34.3".into();
    world.settle();
    world.members.clear();
    world.settle();
    world.versions.clear();
    world.add_member();
    assert_eq!((world.settle().0, world.starts.len()), (Phase::Done, 0));
}

#[test]
fn a_member_whose_run_is_deleted_is_screened_again() {
    let mut world = World::new(2, json!({}));
    world.doomed = [1].into();
    assert_eq!(world.settle().0, Phase::Partial);
    world.doomed.clear();
    world.delete_run("m01");
    assert_eq!(world.settle(), (Phase::Done, "2 done".into()));
}

#[test]
fn a_run_is_protected_for_as_long_as_it_holds_a_place() {
    let mut world = World::new(2, json!({}));
    world.doomed = [1].into();
    world.hand_out(1);
    world.work_on("m00");
    let mut run = MemberRun::clone(world.runs().last().unwrap());
    let may_go =
        |run: &_, rollout: Option<&_>| matches!(Duty::of(run, rollout), Some(Duty::Unprotect));
    assert!(!may_go(&run, Some(&world.rollout)) && may_go(&run, None));

    world.edit("except", json!(["m00"]));
    assert!(!may_go(&run, Some(&world.rollout)), "its replica has yet to stop");
    run.status.as_mut().unwrap().replica.clear();
    assert!(may_go(&run, Some(&world.rollout)));

    world.edit("except", json!([]));
    assert_eq!(world.settle().1, "1 done, 1 failed");
    assert!(world.runs().iter().all(|it| !it.is_protected()));
}

#[test]
fn a_run_that_is_being_deleted_is_not_started_and_outlasts_its_failure() {
    let mut world = World::new(2, json!({}));
    world.doomed = [0].into();
    world.hand_out(1);
    let marked = |world: &World| {
        let first = world.runs().iter().find(|it| it.spec.member == "m00").unwrap();
        let mut run = json!(**first);
        run["metadata"]["deletionTimestamp"] = json!(world.now);
        serde_json::from_value::<MemberRun>(run).unwrap()
    };
    assert!(Duty::of(&marked(&world), Some(&world.rollout)).is_none());

    world.work_on("m00");
    let mut newer = marked(&world);
    newer.status.as_mut().unwrap().record = Some(Stored::Unreadable(Value::Null));
    assert!(Duty::of(&newer, Some(&world.rollout)).is_none());

    world.put(marked(&world));
    assert_eq!(world.settle(), (Phase::Halted, "1 ready, 1 failed".into()));
    assert!(marked(&world).is_protected());
    world.edit("retry", "1".into());
    world.settle();
    assert!(!marked(&world).is_protected());
    assert_eq!(world.starts, [0]);
}

#[test]
fn deleting_a_run_lets_in_nobody_who_came_after_the_end() {
    let mut world = World::new(2, json!({}));
    world.settle();
    world.add_member();
    world.settle();
    world.delete_run("m01");
    world.settle();
    assert_eq!(world.starts, [0, 1]);
    world.edit("retry", "1".into());
    assert_eq!(world.settle().0, Phase::Done);
    assert_eq!(world.starts, [0, 1, 2]);
}

#[test]
fn the_last_ticket_is_not_used_once_the_budget_is_spent() {
    let mut world = World::new(3, json!({ "failureBudget": 0 }));
    world.doomed = [1].into();
    world.hand_out(2);
    world.work_on("m01");
    world.work_on("m01");
    assert_eq!(world.settle(), (Phase::Halted, "1 done, 1 ready, 1 failed".into()));
}

#[test]
fn the_last_tickets_are_not_used_once_the_approval_is_withdrawn() {
    let mut world = World::new(3, json!({ "approval": "Manual" }));
    world.settle();
    world.edit("approved", json!(world.status().plan));
    world.hand_out(2);
    world.edit("approved", Value::Null);
    assert_eq!(world.settle(), (Phase::AwaitingApproval, "1 done, 2 ready".into()));
}

#[test]
fn an_approval_lasts_through_its_repairs_and_covers_none_that_come_later() {
    let mut world = World::new(2, json!({ "approval": "Manual", "repair": true, "soak": "30m" }));
    world.stuck = [0, 2].into();
    world.settle();
    world.edit("approved", json!(world.status().plan));
    assert_eq!(world.settle(), (Phase::Waiting, "1 done, 1 ready".into()));
    world.add_member();
    world.settle();
    assert_eq!((world.an_hour_passes().0, world.starts.len()), (Phase::AwaitingApproval, 1));
    assert!(world.status().target.starts_with("repairs on 1 cluster"));
    world.edit("approved", json!(world.status().plan));
    world.settle();
    assert_eq!(world.an_hour_passes(), (Phase::Done, "3 done".into()));
}
