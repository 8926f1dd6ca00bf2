//! Members that follow a script, on a virtual clock, under the real rollout.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use funicular_core::{CutShort, Failure, Finding, Problem, Result, Rule, Version};
use funicular_engine::Stop;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::watch::Reason;
use crate::{
    Attempt, Audience, Clusters, Heading, Health, Member, Mode, Notice, Overview, Phase, Policy,
    Record, Rollout, Roster, Screening, Store, Watch, screen,
};

pub const NAME: &str = "rollout";
const TASK: &str = "upgrade";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Blocked,
    /// After its screening.
    BecomesBlocked,
    Hangs,
    Fails(&'static str),
    /// Some seconds after it has arrived.
    Sickens,
    OutlastsWindow,
    /// In the middle of its upgrade.
    Vanishes,
}

/// Once begun, it upgrades by itself, as OpenShift does.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub seconds: u64,
    pub trouble: Option<Trouble>,
    /// When it was started, each time. Following it after a kill is no start.
    pub starts: Vec<u64>,
    pub has_arrived: bool,
}

pub struct World {
    pub members: Vec<Member>,
    pub policy: Policy,
    pub clusters: RefCell<Vec<Cluster>>,
    pub store: Store,
    pub said: RefCell<Vec<String>>,
    origin: Instant,
}

pub struct Ended {
    pub phase: Phase,
    pub reason: String,
    pub records: Vec<Record>,
}

fn finding(message: &str) -> Finding {
    Rule::blocker("ill", "").found(Problem::new("etcd", message, "Mend it."))
}

impl Ended {
    pub fn states(&self) -> String {
        self.records.iter().map(|it| it.state.word()).collect::<Vec<_>>().join(" ")
    }
}

impl World {
    /// With one member for each of the times that an upgrade takes.
    pub fn new(seconds: &[u64], policy: Policy) -> Self {
        let member = |place| Member { name: format!("m{place:03}"), ..Member::default() };
        let cluster = |&seconds| Cluster { seconds, ..Cluster::default() };
        Self {
            members: (0..seconds.len()).map(member).collect(),
            policy,
            clusters: RefCell::new(seconds.iter().map(cluster).collect()),
            store: Store::open(Path::new(":memory:")).unwrap(),
            said: RefCell::default(),
            origin: Instant::now(),
        }
    }

    pub fn afflict(&self, members: impl IntoIterator<Item = usize>, trouble: Option<Trouble>) {
        members.into_iter().for_each(|it| self.clusters.borrow_mut()[it].trouble = trouble);
    }

    pub fn second(&self) -> u64 {
        self.origin.elapsed().as_secs()
    }

    pub fn starts(&self) -> Vec<Vec<u64>> {
        self.clusters.borrow().iter().map(|it| it.starts.clone()).collect()
    }

    pub async fn roll(&self, mode: Mode) -> Ended {
        let Self { members, policy, store, .. } = self;
        let mut roster = Roster::new(members, TASK, store.load(NAME).unwrap(), &mode).unwrap();
        screen(self, members, policy, &mut roster.records, &roster.to_screen, |_, _| {}).await;
        roster.assign_waves(policy);
        let heading = Heading { name: NAME.into(), task: TASK.into(), ..Heading::default() };
        let stop = &Stop::default();
        let rollout =
            Rollout { clusters: self, members, policy, store, audience: self, stop, heading };
        let (Heading { phase, reason, .. }, records) = rollout.run(roster).await.unwrap();
        assert_eq!(store.load(NAME).unwrap().unwrap().1.len(), records.len());
        Ended { phase, reason: reason.unwrap_or_default(), records }
    }

    /// `None` if it was killed before its end.
    pub async fn roll_for(&self, seconds: u64) -> Option<Ended> {
        timeout(Duration::from_secs(seconds), self.roll(Mode::Usual)).await.ok()
    }

    fn cluster(&self, member: usize) -> Cluster {
        self.clusters.borrow()[member].clone()
    }
}

impl Clusters for World {
    async fn screen(&self, member: usize, _: Option<Version>) -> Result<Screening> {
        let Cluster { trouble, has_arrived, .. } = self.cluster(member);
        if trouble == Some(Trouble::Hangs) {
            sleep(Duration::from_hours(1000)).await;
        }
        let findings =
            Vec::from_iter((trouble == Some(Trouble::Blocked)).then(|| finding("it is blind")));
        Ok(Screening { findings, is_current: has_arrived, ..Screening::default() })
    }

    async fn run(&self, member: usize, _: &Record, is_resumed: bool, watch: &Rc<Watch>) -> Attempt {
        let Cluster { seconds, trouble, starts, .. } = self.cluster(member);
        if trouble == Some(Trouble::BecomesBlocked) {
            return Attempt { failure: Some(Failure::new("it is blocked")), ..Attempt::default() };
        }
        let began = starts.last().copied().filter(|_| is_resumed).unwrap_or_else(|| {
            self.clusters.borrow_mut()[member].starts.push(self.second());
            self.second()
        });
        if trouble == Some(Trouble::OutlastsWindow) {
            sleep(Duration::from_mins(1)).await;
            watch.set_aside(Reason::Window);
        }
        let left = Duration::from_secs((began + seconds).saturating_sub(self.second()));
        let failure = match (watch.stop.sleep(left).await, trouble) {
            (Ok(()), Some(Trouble::Fails(why))) => {
                Some(Failure::new(format!("m{member:03}: {why} after {began}s")))
            }
            (Ok(()), Some(Trouble::Vanishes)) => {
                Some(Failure::cut_short(CutShort::Deadline, "gave up").about("the node"))
            }
            (slept, _) => slept.err(),
        };
        self.clusters.borrow_mut()[member].has_arrived = failure.is_none();
        Attempt { failure, is_unread: false, is_part_way: true }
    }

    async fn examine(&self, member: usize) -> Result<Health> {
        let Cluster { seconds, trouble, starts, .. } = self.cluster(member);
        if trouble == Some(Trouble::Vanishes) {
            return Err(Failure::transient("no route to host"));
        }
        let end = starts.last().map_or(0, |began| began + seconds);
        let is_sick = trouble == Some(Trouble::Sickens) && self.second() > end + 5;
        let ailments = Vec::from_iter(is_sick.then(|| finding("it has sickened")));
        Ok(Health { ailments, is_in_motion: self.second() < end })
    }
}

impl Audience for World {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.origin.elapsed()
    }

    fn tell(&self, notice: &Notice) {
        self.said.borrow_mut().push(notice.news.sentence());
    }

    fn show(&self, _: &Overview) {}
}
