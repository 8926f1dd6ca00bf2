mod seeds;
mod world;

use std::time::Duration;

use funicular_core::Canaries;
use funicular_policy::{Window, Windows};
use tokio::time::sleep;

use self::world::{NAME, Trouble, World};
use crate::{Amount, Group, Heading, Mode, Phase, Policy, State, Wave, rules};

const FULL: Option<Trouble> = Some(Trouble::Fails("the disk is full"));

/// With no canary, and nothing that halts it.
fn lenient(max_concurrency: usize) -> Policy {
    let (failure_budget, repeat_limit) = (Amount::Count(99), Amount::Count(99));
    Policy {
        canaries: Canaries::First(0),
        max_concurrency,
        failure_budget,
        repeat_limit,
        ..Policy::default()
    }
}

fn open(hours: &str) -> Windows {
    [Window { days: Vec::new(), hours: hours.parse().unwrap(), zone: jiff::tz::TimeZone::UTC }]
        .into_iter()
        .collect()
}

#[test]
fn the_manual_lists_every_rule() {
    let manual = include_str!("../../../../docs/fleets.md");
    for rule in rules::all() {
        assert!(manual.contains(&format!("| `{}` |", rule.id)), "{}", rule.id);
    }
}

#[tokio::test(start_paused = true)]
async fn a_straggler_holds_one_slot_and_no_batch() {
    let world = World::new(&[100, 10, 10, 10], lenient(2));
    assert_eq!(world.roll(Mode::Usual).await.phase, Phase::Done);
    assert_eq!(world.starts(), [[0], [0], [10], [20]]);
}

#[tokio::test(start_paused = true)]
async fn each_wave_soaks_before_the_next() {
    let wave = Wave {
        size: Some(Amount::Count(2)),
        soak: Some(Duration::from_secs(7)),
        ..Wave::default()
    };
    let policy = Policy { waves: vec![wave], soak: Duration::from_secs(30), ..Policy::default() };
    let world = World::new(&[10, 10, 20, 10, 10], policy);
    assert_eq!(world.roll(Mode::Usual).await.phase, Phase::Done);
    assert_eq!(world.starts(), [[0], [40], [40], [67], [67]]);
    assert_eq!(world.second(), 107);
}

#[tokio::test(start_paused = true)]
async fn a_canary_that_sickens_in_its_soak_halts_the_rest_until_it_is_well() {
    let world = World::new(&[10; 3], Policy { soak: Duration::from_secs(30), ..Policy::default() });
    world.afflict([0], Some(Trouble::Sickens));
    let ended = world.roll(Mode::Usual).await;
    assert_eq!(
        (&*ended.states(), &*ended.reason),
        ("failed ready ready", "the canary m000 has failed")
    );
    assert_eq!(world.roll(Mode::Resume).await.phase, Phase::Halted);
    world.afflict([0], None);
    world.said.take();
    assert_eq!(world.roll(Mode::Usual).await.states(), "done done done");
    assert!(!world.said.borrow().iter().any(|it| it.starts_with("halted")), "{:?}", world.said);
}

#[tokio::test(start_paused = true)]
async fn blocked_and_hung_members_are_named_first_and_are_no_canaries() {
    let world = World::new(&[10; 4], Policy::default());
    world.afflict([0], Some(Trouble::Blocked));
    world.afflict([1], Some(Trouble::Hangs));
    let ended = world.roll(Mode::Usual).await;
    assert_eq!((ended.phase, &*ended.states()), (Phase::Partial, "blocked unreachable done done"));
    assert_eq!(ended.records[2].wave, Some(0));
    let said = world.said.borrow();
    assert!(
        said[0].starts_with("left out: m000") && said[1].starts_with("left out: m001"),
        "{said:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_canary_that_cannot_start_has_proved_nothing() {
    let named = Policy { canaries: Canaries::Named(vec!["m000".into()]), ..Policy::default() };
    for (policy, trouble) in
        [(named, Trouble::Blocked), (Policy::default(), Trouble::BecomesBlocked)]
    {
        let world = World::new(&[10; 2], policy);
        world.afflict([0], Some(trouble));
        let ended = world.roll(Mode::Usual).await;
        assert_eq!(
            (&*ended.states(), &*ended.reason),
            ("blocked ready", "the canary m000 cannot start")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_ends_in_silence_is_lost_contact() {
    let world = World::new(&[10], lenient(1));
    world.afflict([0], Some(Trouble::Vanishes));
    assert_eq!(world.roll(Mode::Usual).await.records[0].causes[0].id, rules::LOST.id);
}

#[tokio::test(start_paused = true)]
async fn one_failure_over_either_threshold_halts() {
    let world = World::new(&[10; 6], Policy { repeat_limit: Amount::Count(2), ..lenient(1) });
    world.afflict([0, 2, 3], FULL);
    world.afflict([1], Some(Trouble::Fails("permission denied")));
    let ended = world.roll(Mode::Usual).await;
    assert_eq!(ended.states(), "failed failed failed failed ready ready");
    assert!(ended.reason.ends_with("has struck 3 clusters, with a limit of 2"), "{}", ended.reason);
    let sizes: Vec<_> = Group::all(&ended.records).iter().map(|it| it.clusters.len()).collect();
    assert_eq!(sizes, [3, 1]);

    let world =
        World::new(&[10; 4], Policy { failure_budget: "25%".parse().unwrap(), ..lenient(1) });
    world.afflict([0, 1], FULL);
    assert_eq!(world.roll(Mode::Usual).await.reason, "2 failures, with a budget of 1");
}

#[tokio::test(start_paused = true)]
async fn a_timed_out_member_keeps_its_slot_until_it_finishes() {
    let world = World::new(&[100, 10], Policy { timeout: Duration::from_secs(20), ..lenient(1) });
    assert_eq!(world.roll(Mode::Usual).await.states(), "done done");
    assert_eq!(world.starts(), [[0], [100]]);
    assert!(world.said.borrow().iter().any(|it| it.starts_with("m000: timed-out")));
}

#[tokio::test(start_paused = true)]
async fn a_rollout_ends_without_a_member_that_stands_still() {
    let world = World::new(&[5000, 10], Policy { timeout: Duration::from_secs(20), ..lenient(2) });
    assert_eq!(world.roll(Mode::Usual).await.states(), "timed-out done");
    assert!(world.second() < 30);
    sleep(Duration::from_secs(5000)).await;
    assert_eq!(world.roll(Mode::Resume).await.states(), "done done");
    assert_eq!(world.starts(), [[0], [0]]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_keeps_the_rest_of_its_site_out() {
    let mut world =
        World::new(&[10; 3], Policy { limits: [("site".into(), 1)].into(), ..lenient(9) });
    for (member, site) in world.members.iter_mut().zip(["a", "a", "b"]) {
        member.labels.insert("site".into(), site.into());
    }
    world.afflict([0], FULL);
    let ended = world.roll(Mode::Usual).await;
    assert_eq!((ended.phase, &*ended.states()), (Phase::Halted, "failed ready done"));
}

#[tokio::test(start_paused = true)]
async fn a_member_waits_for_its_window_and_takes_no_slot_meanwhile() {
    let mut world = World::new(&[10; 2], lenient(1));
    world.members[0].windows = open("00:02-00:03");
    assert_eq!(world.roll(Mode::Usual).await.phase, Phase::Done);
    assert_eq!(world.starts(), [[120], [0]]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_lets_those_in_flight_finish_and_starts_no_other() {
    let world = World::new(&[10; 2], lenient(1));
    let person = async {
        for (milliseconds, is_paused) in [(5000, true), (44_500, false)] {
            sleep(Duration::from_millis(milliseconds)).await;
            world.store.set_paused(NAME, is_paused).unwrap();
        }
    };
    assert_eq!(tokio::join!(world.roll(Mode::Usual), person).0.phase, Phase::Done);
    assert_eq!(world.starts(), [[0], [50]]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_of_one_cause_starts_only_its_members() {
    let world = World::new(&[10; 4], lenient(9));
    world.afflict([0], FULL);
    world.afflict([1], Some(Trouble::Fails("permission denied")));
    world.afflict([2], Some(Trouble::Blocked));
    let key = world.roll(Mode::Usual).await.records[0].causes[0].key.clone();
    world.afflict(0..4, None);
    assert_eq!(world.roll(Mode::Retry(vec![key])).await.states(), "done failed blocked done");
    assert_eq!(world.roll(Mode::Retry(Vec::new())).await.phase, Phase::Done);
    assert_eq!(world.starts(), [vec![0, 10], vec![0, 20], vec![20], vec![0]]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_leaves_a_halted_rollout_halted_until_it_is_resumed() {
    let world = World::new(&[10; 2], Policy::default());
    world.afflict([0], FULL);
    world.roll(Mode::Usual).await;
    assert_eq!(world.roll(Mode::Retry(Vec::new())).await.reason, "the canary m000 has failed");
    world.afflict([0], None);
    let ended = world.roll(Mode::Retry(Vec::new())).await;
    assert_eq!((ended.phase, &*ended.states()), (Phase::Halted, "done ready"));
    assert_eq!(world.roll(Mode::Resume).await.phase, Phase::Done);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_its_window_cuts_short_lifts_no_halt() {
    let mut world = World::new(&[10; 2], Policy { failure_budget: Amount::Count(0), ..lenient(1) });
    world.members[0].windows = open("00:00-00:01");
    world.afflict([0], FULL);
    world.roll(Mode::Usual).await;
    world.afflict([0], Some(Trouble::OutlastsWindow));
    assert!(world.roll_for(600).await.is_none());
    assert_eq!(world.starts(), [vec![0, 10], Vec::new()]);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_outlasts_a_kill() {
    let world = World::new(&[2000], Policy { timeout: Duration::from_secs(1000), ..lenient(1) });
    assert!(world.roll_for(600).await.is_none() && world.roll_for(600).await.is_none());
    assert_eq!(world.store.load(NAME).unwrap().unwrap().1[0].state, State::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn a_rollout_waits_for_another_and_gives_up_if_that_fails() {
    for (phase, starts) in [(Phase::Done, vec![60]), (Phase::Partial, Vec::new())] {
        let world = World::new(&[10], Policy { after: vec!["first".into()], ..Policy::default() });
        let other = async {
            sleep(Duration::from_millis(59_500)).await;
            world
                .store
                .put_heading(&Heading { name: "first".into(), phase, ..Heading::default() })
                .unwrap();
        };
        tokio::join!(world.roll(Mode::Usual), other);
        assert_eq!(world.starts(), [starts]);
    }
}
