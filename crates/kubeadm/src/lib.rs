//! Clusters built by kubeadm, upgraded over SSH.
//!
//! `observe`, `act` and `backup` talk to the cluster. Everything else is pure.

mod act;
mod action;
pub mod backup;
mod check;
mod config;
mod cri;
mod edits;
mod hosting;
mod kubespray;
mod links;
mod manifest;
#[cfg(any(test, feature = "model"))]
pub mod model;
mod observe;
mod phases;
mod plan;
mod restore;
mod scripts;
mod secrets;
#[cfg(test)]
mod simulation;
mod snapshot;
mod status;
mod trial;
mod unit;
mod verify;
mod work;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use funicular_cluster::Lease;
use funicular_core::{Failure, Finding, Goal, Knowledge, Minor, Plan, Result, Rule, Version};
use funicular_engine::{Abortable, Actor, Context, Holder, Identity, Platform, TakenBack};
use funicular_etcd::Survey;
use funicular_policy::About;
use funicular_release::{Mirror, Payload};

use crate::observe::Depth;

pub use action::{Action, REBOOT};
pub use restore::Restoring;
pub use snapshot::Snapshot;

/// How many hosts are asked something at once.
const HOSTS_AT_ONCE: usize = 16;

/// A host of the inventory.
pub struct Member {
    pub ssh: funicular_ssh::Host,
    pub groups: Vec<String>,
    /// Otherwise it is listed only for its etcd.
    pub is_node: bool,
    /// An interrupted run had told it to, so its silence is waited out.
    pub may_be_rebooting: bool,
}

/// One cluster, reached through its hosts.
pub struct Kubeadm {
    members: Vec<Member>,
    hosts: HashMap<String, funicular_ssh::Host>,
    mirror: Mirror,
    payload: Option<Rc<Payload>>,
    /// Where etcd snapshots are kept.
    backups: PathBuf,
    knowledge: Arc<Knowledge>,
    /// From the latest observation.
    links: RefCell<Rc<links::Links>>,
    claim: RefCell<act::Claim>,
    lease: Lease,
    done: RefCell<snapshot::Done>,
    newest_patches: RefCell<HashMap<Minor, Version>>,
    /// kubeadm's output, by host and script.
    renderings: RefCell<HashMap<(String, String), String>>,
    /// The default Corefile of the kubeadm that this process found installed.
    first_corefile: RefCell<Option<String>>,
}

impl Kubeadm {
    pub fn new(
        members: Vec<Member>,
        mirror: Mirror,
        payload: Option<Rc<Payload>>,
        backups: PathBuf,
        knowledge: Arc<Knowledge>,
    ) -> Self {
        let by_name = |member: &Member| (member.ssh.name().to_owned(), member.ssh.clone());
        Self {
            hosts: members.iter().map(by_name).collect(),
            members,
            mirror,
            payload,
            backups,
            knowledge,
            links: RefCell::default(),
            claim: RefCell::default(),
            lease: Lease::default(),
            done: RefCell::default(),
            newest_patches: RefCell::default(),
            renderings: RefCell::default(),
            first_corefile: RefCell::default(),
        }
    }

    /// What each member of etcd says, or why it says nothing. This needs no API server.
    pub async fn survey_etcd(&self) -> Result<Survey> {
        let (_, _, unreachable, links) = observe::visit_hosts(self, Depth::Glance).await?;
        let mut survey = links.survey_etcd().await;
        // Only a member's name tells whether a host that is down had one.
        let may_be_member = |host: &str| {
            let is_its = |name: &str| name.split('.').next() == host.split('.').next();
            survey.members.is_empty() || survey.members.iter().any(|member| is_its(&member.name))
        };
        let down: Vec<_> =
            unreachable.into_iter().filter(|(host, _)| may_be_member(host)).collect();
        survey.reports.extend(down.into_iter().map(|(host, why)| (host, Err(why))));
        Ok(survey)
    }

    /// The id of the cluster that the hosts belong to.
    pub async fn cluster_id(&self) -> Result<String> {
        Ok(self.glance().await?.objects.cluster_id)
    }

    /// Like `observe` without a goal, but a host that cannot be reached is only recorded.
    pub async fn look_for_status(&self) -> Result<Snapshot> {
        let mut snapshot = self.glance().await?;
        observe::machines(self, &mut snapshot, None).await.map(|()| snapshot)
    }

    fn payload(&self) -> Result<&Payload> {
        self.payload.as_deref().ok_or_else(|| Failure::new("the release's files are not at hand"))
    }

    fn host(&self, name: &str) -> Result<&funicular_ssh::Host> {
        self.hosts.get(name).ok_or_else(|| Failure::new(format!("{name} is not in the inventory")))
    }
}

impl Platform for Kubeadm {
    type Snapshot = Snapshot;
    type Action = Action;

    async fn settle(&self, cx: &Context) -> Result<bool> {
        act::settle(self.members.iter(), cx).await
    }

    async fn observe(&self, goal: Option<&Goal>, cx: &Context) -> Result<Snapshot> {
        let depth = if self.claim.borrow().holder.is_empty() {
            Depth::Thorough
        } else {
            Depth::BetweenStages
        };
        let mut snapshot = observe::cluster(self, depth).await?;
        observe::machines(self, &mut snapshot, goal).await?;
        let Some(goal) = goal.filter(|goal| goal.moves_kubernetes()) else { return Ok(snapshot) };
        snapshot.releases = observe::releases(self, &snapshot, goal).await?;
        if check::allows_staging(&snapshot, goal) {
            Box::pin(observe::target(self, &mut snapshot, goal, depth, cx)).await?;
        }
        Ok(snapshot)
    }

    fn identity(snapshot: &Snapshot) -> Identity {
        Identity {
            id: snapshot.objects.cluster_id.clone(),
            name: snapshot.config.name(),
            version: snapshot.api_server_versions().min(),
            kubelets: snapshot.hosts.iter().filter_map(|host| host.kubelet.running).collect(),
        }
    }

    fn about(snapshot: &Snapshot, goal: &Goal, subject: Option<&str>) -> About {
        let host = subject.and_then(|name| snapshot.host(name).ok());
        let pools = &goal.rollout.pools;
        let is_pool = |name: &&str| pools.all().iter().any(|pool| pool.name == *name);
        About {
            cluster: snapshot.config.name(),
            target: goal.version().to_string(),
            host: host.map(|host| host.name.clone()),
            address: host.map(|host| host.address.clone()),
            node: host.map(|host| host.node.clone()),
            pool: host
                .map(|host| host.pool_name(pools))
                .or(subject.filter(is_pool))
                .map(str::to_owned),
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

    fn afterword(snapshot: &Snapshot, goal: &Goal) -> Option<String> {
        kubespray::afterword(snapshot, goal).filter(|_| goal.moves_kubernetes())
    }

    async fn lease(&self, holder: &Holder) -> Result<Option<String>> {
        let links = self.links.borrow().clone();
        let api = links.servers.any().await.inspect_err(|_| self.lease.look_afresh())?;
        self.lease.take(api, holder).await
    }

    async fn release(&self, holder: &Holder) -> Result<()> {
        let links = self.links.borrow().clone();
        Lease::release(links.servers.any().await?, holder).await
    }

    async fn claim(&self, snapshot: &Snapshot, holder: &str) -> Result<()> {
        self.claim
            .replace(act::Claim::make(self.members.iter(), snapshot.all_hosts(), holder).await?);
        Ok(())
    }

    fn actor<'a>(&'a self, snapshot: &'a Snapshot, goal: &'a Goal) -> impl Actor<Action = Action> {
        act::Acting::new(self, snapshot, goal)
    }

    async fn rest(&self, cx: &Context) -> Result<()> {
        self.done.borrow_mut().backup = false;
        act::stop_steering(self, cx).await
    }
}

impl Abortable for Kubeadm {
    async fn glance(&self) -> Result<Snapshot> {
        observe::cluster(self, Depth::Glance).await
    }

    async fn take_back(
        &self,
        snapshot: &Snapshot,
        holder: &str,
        cx: &Context,
    ) -> Result<TakenBack> {
        act::take_back(self, snapshot, holder, cx).await
    }
}

/// Every kind of finding that a kubeadm cluster can have.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    check::rules().chain(restore::rules())
}

/// The refusal of a host that another installer looks after.
pub fn foreign(host: &str, distribution: &str) -> Failure {
    let remedy = match distribution {
        "OpenShift 4" => "Name it with a kubeconfig alone, without -i or --ssh-user.".into(),
        _ => format!(
            "Upgrade it with {distribution}'s own tools. `funicular check --kubeconfig FILE` still checks its API."
        ),
    };
    Failure::new(format!(
        "{host} runs {distribution}, and funicular upgrades only hosts that kubeadm set up"
    ))
    .remedy(remedy)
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
