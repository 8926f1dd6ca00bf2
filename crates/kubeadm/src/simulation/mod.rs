//! The real engine against a model of a cluster, on a virtual clock, while things go wrong.
//!
//! `cargo xtask simulate` runs many more seeds than the tests do, or one with its events.

mod journal;
mod process;
mod release;
mod world;

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use funicular_addons::Addons;
use funicular_cluster::Cordon;
use funicular_core::{
    Event, Goal, Outcome, Plan, Pool, Pools, Purpose, Reboot, Result, Share, Version,
};
use funicular_engine::{Context, Events, Identity, Patience, Stop};
use funicular_release::Payload;
use funicular_together::Released;
use funicular_upgrade::{Ending, Operator, upgrade};
use futures::future::{OptionFuture, join_all};
use jiff::Timestamp;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep, timeout};

use self::journal::Diary;
use self::process::Process;
use self::world::{Outage, Sabotage, World};
use crate::model::{self, NEW, OLD};
use crate::snapshot::{Host, Snapshot};

/// As `FIRST..END`.
const SEEDS: &str = "FUNICULAR_SEEDS";
const QUICK_SEEDS: std::ops::Range<u64> = 0..40;
/// A run that says nothing for longer has left its operator guessing.
const LONGEST_SILENCE: Duration = Duration::from_mins(1);
const LONGEST_RUN: Duration = Duration::from_hours(3);

/// What befalls one process.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Spared,
    /// See [`Diary::fuse`].
    KilledAtWrite(usize),
    Killed(Duration),
    Interrupted(Duration),
    /// A closed laptop: when, and for how long.
    Frozen(Duration, Duration),
}

struct Scenario {
    cluster: Snapshot,
    goal: Goal,
    /// The cluster has had one release, and the goal is the next.
    has_releases: bool,
    ill_luck: u32,
    /// When each begins, and how long it lasts.
    outages: Vec<(String, Outage, Duration, Duration)>,
    /// When each client begins, and the fates of the processes that it starts one after another.
    clients: Vec<(Duration, Vec<Fate>)>,
}

impl Scenario {
    fn calm(planes: u64, workers: usize, from: Version, to: Version) -> Self {
        let purpose = if to < from { Purpose::Rollback } else { Purpose::Upgrade };
        let mut cluster = model::cluster(planes, workers, from, "3.5.21-0");
        cluster.objects.nodes[0].cordon = Cordon::Theirs;
        let goal = Goal { purpose, ..model::goal(to) };
        Self {
            cluster,
            goal,
            has_releases: false,
            ill_luck: 0,
            outages: Vec::new(),
            clients: Vec::new(),
        }
    }

    fn with_releases(self) -> Self {
        Self { has_releases: true, ..self }
    }

    fn only_rebooting(mut self) -> Self {
        self.goal.release.version = self.cluster.api_server_versions().min().unwrap();
        self.goal.reboot = Some(Reboot { round: "one".into(), if_required: false });
        self.goal.purpose = Purpose::Nodes;
        self
    }

    fn of(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let patch = Version::new(1, 34, 0);
        let ways =
            [(OLD, NEW), (OLD, NEW), (patch, NEW), (Version::new(1, 31, 4), NEW), (NEW, patch)];
        let ((from, to), planes) =
            (random.choice(ways).unwrap(), random.choice([1, 3, 3, 3, 5]).unwrap());
        let mut it = Self::calm(planes, random.usize(0..4), from, to);
        it.cluster.plane_mut("cp1").controllers_are_local = random.bool();
        let max_unavailable = Share::Nodes(random.usize(1..3));
        it.goal.rollout.pools = Pools::new(vec![Pool { max_unavailable, ..Pool::new(Pool::REST) }]);
        it.ill_luck = random.choice([0, 5, 30]).unwrap();

        let time = |random: &mut Rng| Duration::from_millis(random.u64(..400_000));
        for _ in 0..random.usize(0..4) {
            let host = random.choice(&it.cluster.hosts).unwrap();
            let has_member = host.control_plane.is_some() && random.bool();
            let outage = if has_member { Outage::MemberFailed } else { Outage::HostDead };
            it.outages.push((host.name.clone(), outage, time(&mut random), time(&mut random)));
        }
        let fate = |random: &mut Rng| match random.u8(..5) {
            0 => Fate::KilledAtWrite(random.usize(..200)),
            1 => Fate::Killed(time(random)),
            2 => Fate::Interrupted(time(random)),
            3 => Fate::Frozen(time(random), time(random)),
            _ => Fate::Spared,
        };
        for number in 0..random.u32(1..3) {
            let fates = (0..random.usize(1..4)).map(|_| fate(&mut random)).collect();
            it.clients.push((time(&mut random) * number, fates));
        }
        match random.u8(..8) {
            0 => it.only_rebooting(),
            1..4 if !it.goal.goes_back() => it.with_releases(),
            _ => it,
        }
    }

    /// Returns what went against the rules, and how many events the first client journaled.
    fn play(self, seed: u64, sabotage: Option<Sabotage>, is_shown: bool) -> (Vec<String>, usize) {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        LocalSet::new().block_on(&runtime.unwrap(), async {
            let present = self.cluster.api_server_versions().min().unwrap();
            let world = World::new(self.cluster, self.goal.clone(), seed, sabotage);
            let stage_for = |payload: Option<Rc<Payload>>| {
                let release = payload.as_ref().map_or(self.goal.release.clone(), |it| it.release());
                world.goal.replace(Goal { release, ..self.goal.clone() });
                Stage {
                    world: &world,
                    goal: world.goal.borrow().clone(),
                    payload,
                    began: Instant::now(),
                    is_shown,
                }
            };
            if self.has_releases {
                let first = stage_for(Some(release::payload("1", present)));
                first.require_finished(first.attempt(&Rc::default(), Fate::Spared).await);
            }
            let stage = stage_for(
                self.has_releases.then(|| release::payload(release::LAST, self.goal.version())),
            );
            world.ill_luck.set(self.ill_luck);
            let diaries = ["first", "second"]
                .map(|name| Rc::new(Diary { client: name.into(), ..Diary::default() }));
            let suffer =
                async |(host, outage, start, length): (String, Outage, Duration, Duration)| {
                    sleep(start).await;
                    world.outages.borrow_mut().insert(host.clone(), outage);
                    sleep(length).await;
                    world.outages.borrow_mut().remove(&host);
                };
            let work = async |((start, fates), diary): ((Duration, Vec<Fate>), &Rc<Diary>)| {
                sleep(start).await;
                for fate in fates {
                    stage.attempt(diary, fate).await;
                    sleep(world.seconds(0..30)).await;
                }
            };
            tokio::join!(
                join_all(self.outages.into_iter().map(suffer)),
                join_all(self.clients.into_iter().zip(&diaries).map(work))
            );

            // Once nothing goes wrong any more, the same command must finish the job.
            world.ill_luck.set(0);
            let last = stage.attempt(&diaries[0], Fate::Spared).await;
            stage.require_finished(last);
            if self.has_releases {
                world.require_release();
            }
            (
                world.violations.take(),
                diaries[0].runs.take().iter().map(|run| run.events.len()).sum(),
            )
        })
    }
}

struct Stage<'a> {
    world: &'a Rc<World>,
    goal: Goal,
    payload: Option<Rc<Payload>>,
    began: Instant,
    is_shown: bool,
}

impl Operator for Stage<'_> {
    fn name(&self) -> String {
        "someone".into()
    }

    async fn agrees<A>(&self, _: &Identity, _: &Plan<A>, _: bool) -> Result<bool> {
        Ok(true)
    }
}

impl Stage<'_> {
    /// `None` if it was killed.
    async fn attempt(&self, diary: &Rc<Diary>, fate: Fate) -> Option<Ending> {
        let Self { world, began, is_shown, .. } = *self;
        let spoke = Rc::new(Cell::new(Instant::now()));
        let (listener, heard, client) = (world.clone(), spoke.clone(), diary.client.clone());
        let show = move |event: &Event| {
            let silence = heard.replace(Instant::now()).elapsed();
            listener.require(silence <= LONGEST_SILENCE, || {
                format!("silence: {silence:?} before {:?}", event.what)
            });
            if is_shown {
                println!("{:>9.1?} {client} {:?} {:?}", began.elapsed(), event.subject, event.what);
            }
        };
        let events = Events::new(move || Timestamp::UNIX_EPOCH + began.elapsed(), show);
        let (process, cx) =
            (Process::new(world), Context::new(events, Patience::default(), Stop::default()));

        let (fuse, moment) = match fate {
            Fate::Spared => (None, None),
            Fate::KilledAtWrite(fuse) => (Some(fuse), None),
            Fate::Killed(at) | Fate::Interrupted(at) | Fate::Frozen(at, _) => (None, Some(at)),
        };
        diary.fuse.set(fuse);
        let platform = Released {
            cluster: &process,
            addons: Addons::new(release::Api(world), self.payload.clone()),
        };
        let mut run = pin!(timeout(
            LONGEST_RUN,
            Box::pin(upgrade(&platform, &self.goal, diary.clone(), self, &cx))
        ));
        let ending = tokio::select! {
            biased;
            () = diary.killed.notified() => return None,
            ending = &mut run => ending,
            Some(()) = OptionFuture::from(moment.map(sleep)) => {
                match fate {
                    Fate::Interrupted(_) => cx.stop.request(),
                    Fate::Frozen(_, length) => {
                        sleep(length).await;
                        spoke.set(Instant::now());
                    }
                    _ => return None,
                }
                run.await
            }
        };
        world.require(ending.is_ok(), || "a run never ended".into());
        let failure = ending.as_ref().ok().and_then(|ending| ending.failure.as_ref());
        let is_bug =
            |message: &str| message.contains("bug:") || message.contains("own safety rules");
        world.require(failure.is_none_or(|it| !is_bug(&it.message)), || format!("{failure:?}"));
        ending.ok()
    }

    fn require_finished(&self, last: Option<Ending>) {
        let Self { world, goal, .. } = self;
        let is_done = last.as_ref().is_some_and(|ending| ending.outcome == Outcome::Done);
        world.require(is_done, move || format!("the last run did not finish: {last:?}"));
        let cluster = world.cluster.borrow();
        let behind =
            cluster.hosts.iter().flat_map(Host::running).find(|&(_, it)| it != goal.version());
        world.require(behind.is_none(), || format!("goal: {behind:?} is left"));
        world.require(cluster.hosts.iter().all(|host| world.is_configured(host)), || {
            "goal: a host is left".into()
        });
        for (place, node) in cluster.objects.nodes.iter().enumerate() {
            let owners = if place == 0 { Cordon::Theirs } else { Cordon::None };
            world.require(node.cordon == owners && !node.is_avoided, || {
                format!(
                    "cordon: {} is left {:?}, tainted: {}",
                    node.name, node.cordon, node.is_avoided
                )
            });
        }
    }
}

fn kill_at_every_write(scenario: fn() -> Scenario) {
    let play = |fuse: Option<usize>| {
        let clients =
            Vec::from_iter(fuse.map(|fuse| (Duration::ZERO, vec![Fate::KilledAtWrite(fuse)])));
        Scenario { clients, ..scenario() }.play(0, None, false)
    };
    let (violations, writes) = play(None);
    assert!(violations.is_empty() && writes > 30, "{violations:?} in {writes} writes");
    for fuse in 0..writes * 2 {
        assert_eq!(play(Some(fuse)).0, [""; 0], "at moment {fuse} of {writes} writes");
    }
    println!("killed before and after each of {writes} writes");
}

#[test]
fn a_run_that_is_killed_before_or_after_any_journal_write_is_finished_by_the_next() {
    kill_at_every_write(|| Scenario::calm(3, 1, OLD, NEW));
}

#[test]
fn so_is_a_release_with_add_ons_and_reboots() {
    kill_at_every_write(|| Scenario::calm(1, 1, OLD, NEW).with_releases());
}

#[test]
fn so_is_a_round_of_reboots() {
    kill_at_every_write(|| Scenario::calm(3, 1, OLD, NEW).only_rebooting());
}

#[test]
fn no_schedule_of_faults_breaks_a_rule() {
    let seeds = std::env::var(SEEDS).map_or(QUICK_SEEDS, |text| {
        let (first, end) = text.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (is_shown, threads) =
        (seeds.end - seeds.start == 1, std::thread::available_parallelism().unwrap().get());
    let failure = |seed| {
        let violations = Scenario::of(seed).play(seed, None, is_shown).0;
        Some(format!("`cargo xtask simulate --seed {seed}`: {}", violations.first()?))
    };
    let failures: Vec<_> = std::thread::scope(|scope| {
        let share = |turn| {
            seeds
                .clone()
                .skip(turn)
                .step_by(threads)
                .filter_map(failure)
                .take(5)
                .collect::<Vec<_>>()
        };
        let workers: Vec<_> = (0..threads).map(|turn| scope.spawn(move || share(turn))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{failures:#?}");
    println!("the seeds {seeds:?} broke no rule");
}

#[test]
fn a_safety_check_that_is_taken_out_is_missed() {
    for (sabotage, rule) in
        [(Sabotage::Quorum, "quorum"), (Sabotage::Order, "skew"), (Sabotage::CordonMark, "cordon")]
    {
        let breaks_it = |&seed: &u64| {
            Scenario::of(seed)
                .play(seed, Some(sabotage), false)
                .0
                .iter()
                .any(|it| it.starts_with(rule))
        };
        let seed =
            (0..200).find(breaks_it).unwrap_or_else(|| panic!("{sabotage:?} went unnoticed"));
        println!("sabotage of {sabotage:?} was noticed at seed {seed}");
    }
}
