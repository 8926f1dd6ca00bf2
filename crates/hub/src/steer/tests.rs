//! The real decisions and duties, against a model of the API whose watches lag.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use funicular_core::{Problem, Rule};
use funicular_fleet::{End, Record, State};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::decide::{Scene, decide};
use super::{is_fresh, newest};
use crate::Options;
use crate::resources::{
    FleetMember, FleetRollout, MemberRun, Phase, RolloutStatus, RunStatus, Stored,
};
use crate::settings::Settings;
use crate::work::Duty;

struct World {
    rollout: FleetRollout,
    members: Vec<Arc<FleetMember>>,
    /// Every state that the runs have been in, the present one last.
    history: Vec<Vec<Arc<MemberRun>>>,
    now: Timestamp,
    newest_patch: &'static str,
    versions: Vec<String>,
    doomed: BTreeSet<usize>,
    /// Those that have an operator to repair.
    stuck: BTreeSet<usize>,
    starts: Vec<usize>,
    minds_lag: bool,
    neighbours: Vec<Arc<FleetRollout>>,
}

fn number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

impl World {
    fn new(size: usize, mut spec: Value) -> Self {
        spec["to"] = "1.34".into();
        let metadata = json!({ "name": "r", "namespace": "n", "uid": "r", "generation": 1 });
        let mut world = Self {
            rollout: serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap(),
            members: Vec::new(),
            history: vec![Vec::new()],
            now: Timestamp::UNIX_EPOCH,
            newest_patch: "1.34.3",
            versions: Vec::new(),
            doomed: BTreeSet::new(),
            stuck: BTreeSet::new(),
            starts: Vec::new(),
            minds_lag: true,
            neighbours: Vec::new(),
        };
        (0..size).for_each(|_| world.add_member());
        world
    }

    fn add_member(&mut self) {
        let place = self.members.len();
        let metadata = json!({ "name": format!("m{place:02}"), "namespace": "n", "labels": { "site": (place % 3).to_string() } });
        self.members
            .push(serde_json::from_value(json!({ "metadata": metadata, "spec": {} })).unwrap());
        self.versions.push("1.33.4".into());
    }

    fn edit(&mut self, field: &str, value: Value) {
        let mut spec = json!(self.rollout.spec);
        spec[field] = value;
        self.rollout.spec = serde_json::from_value(spec).unwrap();
        self.rollout.metadata.generation = self.rollout.metadata.generation.map(|it| it + 1);
    }

    fn runs(&self) -> &[Arc<MemberRun>] {
        self.history.last().unwrap()
    }

    fn status(&self) -> RolloutStatus {
        self.rollout.status.clone().unwrap_or_default()
    }

    fn put(&mut self, mut run: MemberRun) {
        let revision = self.history.len().to_string();
        run.metadata.uid.get_or_insert(revision.clone());
        run.metadata.resource_version = Some(revision);
        let mut runs = self.runs().to_vec();
        runs.retain(|it| it.spec.member != run.spec.member);
        runs.push(run.into());
        self.history.push(runs);
    }

    /// By a replica whose watch is `lag` writes behind.
    fn steer(&mut self, lag: usize) {
        let cached = &self.history[(self.history.len() - 1).saturating_sub(lag)];
        let runs =
            if !self.minds_lag || is_fresh(cached, &self.status()) { cached } else { self.runs() };
        let options = Options {
            namespace: None,
            lease_namespace: None,
            lease_duration: Duration::ZERO,
            machine: String::new(),
            trusted: [].into(),
            config: funicular_config::Config::default(),
        };
        let settings = Settings::of(&self.rollout, &options);
        let settings = settings.as_ref().map(|it| (it, "upgrade"));
        let Self { rollout, members, now, .. } = &*self;
        let decision = decide(&Scene {
            rollout,
            settings,
            members,
            neighbours: &self.neighbours,
            runs,
            now: *now,
        });
        let seen = newest(runs).map(|it| it.to_string()).unwrap_or_default();
        self.rollout.status = Some(RolloutStatus { seen, ..decision.status });
        for member in decision.create {
            if self.runs().iter().all(|it| it.spec.member != member) {
                self.put(MemberRun::of(&self.rollout, &member));
            }
        }
        let is_kept =
            |run: &&Arc<MemberRun>| decision.delete.iter().all(|it| it.metadata != run.metadata);
        let kept: Vec<_> = self.runs().iter().filter(is_kept).cloned().collect();
        if kept.len() < self.runs().len() {
            self.history.push(kept);
        }
    }

    /// Takes one run one notch further.
    fn work(&mut self, run: &MemberRun) {
        let (place, mut status) =
            (number(&run.spec.member), run.status.clone().unwrap_or_default());
        let mut record = run.record().cloned().unwrap_or_default();
        let Some(duty) = Duty::of(run, Some(&self.rollout)) else { return };
        let mut run = run.clone();
        match duty {
            Duty::Unprotect => {
                run.metadata.finalizers = Some(run.finalizers_if(false));
                return self.put(run);
            }
            Duty::Screen => {
                let RolloutStatus { tried, round, .. } = self.status();
                let target = tried.parse().or(self.newest_patch.parse()).ok();
                let version = self.versions[place].parse().ok();
                let state = if version == target { State::Current } else { State::Ready };
                let (name, cluster_id) = (run.spec.member.clone(), Some(place.to_string()));
                (record, status.round) = (
                    Record { name, state, cluster_id, version, target, ..Record::default() },
                    round,
                );
                record.repairs.extend(self.stuck.contains(&place).then(|| "free mesh".into()));
            }
            Duty::Start(ticket) => {
                record = status.start(&ticket, "me", self.now).unwrap();
                run.metadata.finalizers = Some(run.finalizers_if(true));
                self.starts.push(place);
            }
            Duty::Prove(ticket) => {
                status.ticket = ticket.number;
                record.note(End::Proof(Vec::new()), self.now);
            }
            Duty::Decline(ticket) => {
                return self.put(MemberRun {
                    status: Some(RunStatus { ticket: ticket.number, ..status }),
                    ..run
                });
            }
            Duty::Resume { .. } if self.doomed.contains(&place) => {
                let finding =
                    Rule::blocker("ill", "").found(Problem::new("etcd", "it is ill", "Mend it."));
                record.note(End::Failed(vec![finding]), self.now);
            }
            Duty::Resume { .. } => {
                self.versions[place] = record.target.unwrap().to_string();
                record.note(End::Done, self.now);
            }
        }
        self.put(MemberRun { status: Some(status.with(record, &self.rollout, self.now)), ..run });
    }

    /// Until nothing changes any more. Returns the phase and the tally.
    fn settle(&mut self) -> (Phase, String) {
        loop {
            let before = (self.history.len(), self.status());
            self.steer(0);
            self.runs().to_vec().iter().for_each(|run| self.work(run));
            if before == (self.history.len(), self.status()) {
                return (before.1.phase, before.1.tally);
            }
        }
    }

    fn work_on(&mut self, member: &str) {
        let run = self.runs().iter().find(|it| it.spec.member == member).unwrap().clone();
        self.work(&run);
    }

    fn delete_run(&mut self, member: &str) {
        let others = self.runs().iter().filter(|it| it.spec.member != member);
        self.history.push(others.cloned().collect());
    }

    /// Until so many hold a ticket, which they have not used yet.
    fn hand_out(&mut self, tickets: usize) {
        for _ in 0..20 {
            self.steer(0);
            if self.status().tickets.len() == tickets {
                return;
            }
            self.runs().to_vec().iter().for_each(|run| self.work(run));
        }
        panic!("{:?}", self.status());
    }

    fn an_hour_passes(&mut self) -> (Phase, String) {
        self.now += Duration::from_mins(61);
        self.settle()
    }
}

/// The first rule that a seeded schedule breaks.
fn play(seed: u64, minds_lag: bool) -> Option<&'static str> {
    let random = &mut Rng::with_seed(seed);
    let (size, at_once, budget) = (random.usize(4..16), random.usize(1..5), random.usize(0..3));
    let spec = json!({ "maxConcurrency": at_once, "limits": { "site": 2 }, "failureBudget": budget, "repeatLimit": 99 });
    let mut world = World { minds_lag, ..World::new(size, spec) };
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
