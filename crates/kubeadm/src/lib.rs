//! Clusters built by kubeadm, upgraded over SSH.
//!
//! `observe` and `act` talk to the cluster. Everything else is pure.

mod act;
mod action;
mod check;
mod config;
mod cri;
mod edits;
mod links;
mod manifest;
#[cfg(test)]
mod model;
mod observe;
mod plan;
mod scripts;
mod snapshot;
mod status;
mod verify;
mod work;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use funicular_core::{Failure, Finding, Goal, Plan, Result};
use funicular_engine::{Actor, Context, Identity, Platform};
use funicular_release::Mirror;

pub use action::Action;
pub use check::rules;
pub use snapshot::Snapshot;

/// How many hosts are asked something at once.
const HOSTS_AT_ONCE: usize = 16;

/// One cluster, reached through its hosts.
pub struct Kubeadm {
    hosts: Vec<funicular_ssh::Host>,
    mirror: Mirror,
    /// Where etcd snapshots are kept.
    backups: PathBuf,
    /// From the latest observation.
    links: RefCell<Rc<links::Links>>,
    claim: RefCell<act::Claim>,
    has_backed_up: Cell<bool>,
    has_reconciled: Cell<bool>,
}

impl Kubeadm {
    pub fn new(hosts: Vec<funicular_ssh::Host>, mirror: Mirror, backups: PathBuf) -> Self {
        Self {
            hosts,
            mirror,
            backups,
            links: RefCell::default(),
            claim: RefCell::default(),
            has_backed_up: Cell::new(false),
            has_reconciled: Cell::new(false),
        }
    }

    /// Like `observe`, but a host that cannot be reached is recorded instead of being an error.
    pub async fn glance(&self) -> Result<Snapshot> {
        observe::cluster(self, observe::Unreachable::Tolerated).await
    }

    /// The id of the cluster that the hosts belong to.
    pub async fn cluster_id(&self) -> Result<String> {
        Ok(self.glance().await?.objects.cluster_id)
    }

    fn host(&self, name: &str) -> Result<&funicular_ssh::Host> {
        let host = self.hosts.iter().find(|host| host.name() == name);
        host.ok_or_else(|| Failure::new(format!("{name} is not in the inventory")))
    }
}

impl Platform for Kubeadm {
    type Snapshot = Snapshot;
    type Action = Action;

    async fn settle(&self, cx: &Context) -> Result<bool> {
        act::settle(&self.hosts, cx).await
    }

    async fn observe(&self, goal: Option<&Goal>, cx: &Context) -> Result<Snapshot> {
        let mut snapshot = observe::cluster(self, observe::Unreachable::Fails).await?;
        if let Some(goal) = goal.filter(|goal| check::allows_staging(&snapshot, goal)) {
            observe::target(self, &mut snapshot, goal, cx).await?;
        }
        Ok(snapshot)
    }

    fn identity(snapshot: &Snapshot) -> Identity {
        Identity {
            id: snapshot.objects.cluster_id.clone(),
            name: snapshot.config.name(),
            version: snapshot.api_server_versions().min(),
        }
    }

    fn check(snapshot: &Snapshot, goal: Option<&Goal>) -> Vec<Finding> {
        check::all(snapshot, goal)
    }

    fn plan(snapshot: &Snapshot, goal: &Goal) -> Plan<Action> {
        plan::plan(snapshot, goal)
    }

    fn verify(snapshot: &Snapshot, goal: &Goal, plan: &Plan<Action>) -> Vec<String> {
        verify::verify(snapshot, goal, plan)
    }

    async fn claim(&self, snapshot: &Snapshot, holder: &str) -> Result<()> {
        self.claim.replace(act::Claim::make(&self.hosts, snapshot, holder).await?);
        Ok(())
    }

    fn actor<'a>(&'a self, snapshot: &'a Snapshot, goal: &'a Goal) -> impl Actor<Action = Action> {
        act::Acting::new(self, snapshot, goal)
    }
}

/// Runs `job` on every item, a few at a time, and keeps the order.
async fn each<I: IntoIterator, T>(
    at_once: usize,
    items: I,
    job: impl AsyncFn(I::Item) -> T,
) -> Vec<T> {
    use futures::StreamExt;
    futures::stream::iter(items).map(|item| job(item)).buffered(at_once).collect().await
}
