//! The simulated cluster: what truly runs, what goes wrong, and what must never happen.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use funicular_addons::model::Shelf;
use funicular_cluster::Cordon;
use funicular_cluster::check::NODE_SKEW;
use funicular_core::{Action as _, Failure, Goal, Result};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use crate::action::Action;
use crate::manifest::Component;
use crate::snapshot::{Done, Host, Snapshot};

/// A safety check that is taken out on purpose, to show that the simulation would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    /// Nobody asks etcd before stopping a member.
    Quorum,
    /// Steps wait for no others, and nobody asks the API servers what they run.
    Order,
    /// A cordon does not say that it is ours.
    CordonMark,
}

/// Why a host's control plane is down.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outage {
    HostDead,
    MemberFailed,
}

/// Of one host: its id, and how it ended if it has.
type LastStep = (String, Option<Result<()>>);

pub struct World {
    pub cluster: RefCell<Snapshot>,
    pub goal: RefCell<Goal>,
    /// The add-ons' objects.
    pub shelf: Shelf,
    /// The hosts that a step has sent down, and those that have come back with their change.
    rebooting: RefCell<BTreeSet<String>>,
    rebooted: RefCell<BTreeSet<String>>,
    pub outages: RefCell<BTreeMap<String, Outage>>,
    pub steps: RefCell<BTreeMap<String, LastStep>>,
    /// The hosts whose control plane a step has stopped, and whether etcd with it.
    stopped: RefCell<BTreeMap<String, bool>>,
    pub fence: RefCell<(u64, String)>,
    /// Its holder, and when it was renewed.
    pub lease: RefCell<Option<(String, Instant)>>,
    /// In thousandths, the chance of a lost reply, and ten times that of a slow or failed start.
    pub ill_luck: Cell<u32>,
    pub sabotage: Option<Sabotage>,
    pub violations: RefCell<Vec<String>>,
    random: RefCell<fastrand::Rng>,
}

impl World {
    pub fn new(cluster: Snapshot, goal: Goal, seed: u64, sabotage: Option<Sabotage>) -> Rc<Self> {
        Rc::new(Self {
            cluster: cluster.into(),
            goal: goal.into(),
            shelf: Shelf::default(),
            rebooting: RefCell::default(),
            rebooted: RefCell::default(),
            outages: RefCell::default(),
            steps: RefCell::default(),
            stopped: RefCell::default(),
            fence: RefCell::default(),
            lease: RefCell::default(),
            ill_luck: Cell::default(),
            sabotage,
            violations: RefCell::default(),
            random: fastrand::Rng::with_seed(seed).into(),
        })
    }

    pub fn require(&self, holds: bool, otherwise: impl FnOnce() -> String) {
        self.violations.borrow_mut().extend((!holds).then(otherwise));
    }

    pub fn seconds(&self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.random.borrow_mut().u64(range.start * 1000..range.end * 1000))
    }

    fn is_unlucky(&self, times: u32) -> bool {
        self.random.borrow_mut().u32(..1000) < self.ill_luck.get() * times
    }

    pub fn is_dead(&self, host: &str) -> bool {
        self.outages.borrow().get(host) == Some(&Outage::HostDead)
            || self.rebooting.borrow().contains(host)
    }

    /// Whether it has all that the goal has for the host itself.
    pub fn is_configured(&self, host: &Host) -> bool {
        let goal = self.goal.borrow();
        let desired =
            goal.contents().and_then(|it| it.machine(host.pool_name(&goal.rollout.pools)));
        (desired.is_none() || host.setup.current.as_ref() == desired)
            && goal.reboot.as_ref().is_none_or(|it| it.round == host.setup.last_reboot)
    }

    pub fn member_is_up(&self, host: &str) -> bool {
        !self.outages.borrow().contains_key(host)
            && !self.is_dead(host)
            && self.stopped.borrow().get(host) != Some(&true)
    }

    fn planes(&self) -> Vec<String> {
        self.cluster.borrow().control_planes().map(|(host, _)| host.name.clone()).collect()
    }

    pub fn has_quorum(&self) -> bool {
        let planes = self.planes();
        planes.iter().filter(|host| self.member_is_up(host)).count() > planes.len() / 2
    }

    pub fn server_is_ready(&self, host: &str) -> bool {
        self.member_is_up(host) && !self.stopped.borrow().contains_key(host) && self.has_quorum()
    }

    /// A request to a host, or else to the API. It may take effect, and its reply be lost.
    pub async fn ask<T>(&self, host: Option<&str>, act: impl FnOnce() -> Result<T>) -> Result<T> {
        sleep(self.seconds(0..1) / 5).await;
        match host {
            Some(host) if self.is_dead(host) => {
                return Err(Failure::transient(format!("{host}: no route to host")));
            }
            None if !self.planes().iter().any(|host| self.server_is_ready(host)) => {
                return Err(Failure::transient("no API server is ready"));
            }
            _ => {}
        }
        let answer = act();
        if self.is_unlucky(1) { Err(Failure::transient("the reply was lost")) } else { answer }
    }

    pub fn edit_cordon(&self, node: &str, edit: impl FnOnce(Cordon) -> Cordon) {
        let nodes = &mut self.cluster.borrow_mut().objects.nodes;
        let node = nodes.iter_mut().find(|it| it.name == node).unwrap();
        node.cordon = edit(node.cordon);
    }

    /// `done` is the memory of the process that acts.
    pub fn apply(&self, action: &Action, done: &mut Done) {
        let mut cluster = self.cluster.borrow_mut();
        std::mem::swap(&mut cluster.done, done);
        cluster.apply(action);
        cluster.configure(action, &self.goal.borrow());
        std::mem::swap(&mut cluster.done, done);

        let servers = || cluster.api_server_versions();
        let (oldest, newest) = (servers().min().unwrap(), servers().max().unwrap());
        for host in &cluster.hosts {
            for (name, version) in host.running() {
                let own_server = || host.control_plane.as_ref()?.version_of(Component::ApiServer);
                let is_local =
                    host.control_plane.as_ref().is_some_and(|it| it.controllers_are_local);
                let (reached, lag) = match name {
                    "kubelet" | "kube-proxy" => (Some(oldest), NODE_SKEW),
                    "kube-apiserver" => (Some(version), 1),
                    _ => (if is_local { own_server() } else { Some(oldest) }, 1),
                };
                self.require(Some(version) <= reached && newest.minor.ahead_of(version.minor) <= lag, || {
                    format!("skew: {name} {version} on {} meets API servers from {oldest} to {newest}", host.name)
                });
            }
        }
    }

    /// Like systemd's, the step runs on whatever becomes of the client.
    pub fn launch(self: &Rc<Self>, action: &Action, id: &str) -> Result<()> {
        let host = action.subject().to_owned();
        match self.steps.borrow().get(&host) {
            Some((last, _)) if last == id => return Ok(()),
            Some((_, None)) => {
                return Err(Failure::new("an earlier step is still under way on this host"));
            }
            _ => {}
        }
        if action.writes().next().is_some() || action.visits_node() {
            let is_last = action.machine().is_some();
            self.require_levels_below(if is_last { 81 } else { 20 }, &action.title());
        }
        let nodes = self.cluster.borrow().objects.nodes.clone();
        let is_empty =
            nodes.len() == 1 || nodes.iter().any(|it| it.name == host && it.cordon != Cordon::None);
        self.require(is_empty || !action.may_reboot(), || {
            format!("cordon: {host} reboots under its pods")
        });
        self.steps.borrow_mut().insert(host.clone(), (id.to_owned(), None));
        let (world, action) = (self.clone(), action.clone());
        spawn_local(async move {
            let outcome = world.run_step(&host, &action).await;
            world.stopped.borrow_mut().remove(&host);
            world.steps.borrow_mut().get_mut(&host).unwrap().1 = Some(outcome);
        });
        Ok(())
    }

    async fn run_step(&self, host: &str, action: &Action) -> Result<()> {
        let put_back =
            |why| Err(Failure::new(format!("{host}: {why}; the host was put back as it was")));
        sleep(self.seconds(0..3)).await;
        if action.restart().is_some() {
            let others: Vec<_> = self.planes().into_iter().filter(|other| other != host).collect();
            let peers_are_up = others.iter().all(|other| self.member_is_up(other));
            if !peers_are_up && self.sabotage != Some(Sabotage::Quorum) {
                return put_back("another etcd member is not healthy");
            }
            let (had_quorum, is_alone) = (self.has_quorum(), self.stopped.borrow().is_empty());
            self.stopped.borrow_mut().insert(host.to_owned(), action.stops_etcd());
            self.require(is_alone, || {
                format!("API: {host} was stopped beside another control plane")
            });
            self.require(others.len() < 2 || !had_quorum || self.has_quorum(), || {
                format!("quorum: it was lost when {host} was stopped")
            });
        }
        sleep(self.seconds(if self.is_unlucky(10) { 60..280 } else { 3..15 })).await;
        if action.may_reboot() {
            self.rebooting.borrow_mut().insert(host.to_owned());
            sleep(self.seconds(20..120)).await;
            self.rebooting.borrow_mut().remove(host);
        }
        if self.is_dead(host) || self.is_unlucky(2) {
            while self.is_dead(host) {
                sleep(Duration::from_secs(5)).await;
            }
            return put_back("it crashed, or the host rebooted");
        }
        let is_first = !action.may_reboot() || self.rebooted.borrow_mut().insert(host.to_owned());
        self.require(is_first, || format!("reboot: {host} got a second one"));
        // Only a client lifts a cordon.
        let cordons: Vec<_> =
            self.cluster.borrow().objects.nodes.iter().map(|it| it.cordon).collect();
        self.apply(action, &mut Done::default());
        self.cluster
            .borrow_mut()
            .objects
            .nodes
            .iter_mut()
            .zip(cordons)
            .for_each(|(it, was)| it.cordon = was);
        Ok(())
    }
}
