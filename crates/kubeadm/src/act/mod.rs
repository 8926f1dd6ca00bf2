//! Carrying out steps, and proving each by asking the processes themselves.

mod abort;
mod addons;
mod balancer;
mod claim;
mod configuration;
mod control_plane;
mod etcd_service;
mod handover;
mod host_step;
mod machine;
mod node;
mod prepare;
pub mod safety;
mod steering;
mod step_inputs;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use funicular_cluster::csr::{self, Machine};
use funicular_cluster::{Headroom, Pulse, Tenants};
use funicular_core::{Action as _, Goal, Result};
use funicular_engine::{Actor, Context, Occasion, Platform, Seen};
use funicular_policy::{About, Moment, Objects};

pub use abort::take_back;
pub use claim::Claim;
pub use host_step::{Launch, settle};
pub use prepare::pull;
pub use steering::stop_steering;

use self::safety::Witness;
use crate::action::{Action, OUT_OF_ROTATION, PAUSE, REBOOT};
use crate::links::Links;
use crate::snapshot::Snapshot;
use crate::work::Work;
use crate::{Kubeadm, observe};

/// Acts on the cluster as one observation saw it.
pub struct Acting<'a> {
    platform: &'a Kubeadm,
    snapshot: &'a Snapshot,
    goal: &'a Goal,
    work: Work<'a>,
    links: Rc<Links>,
    claim: Claim,
    /// By node name.
    machines: BTreeMap<String, Machine>,
    /// Each host's node.
    nodes: HashMap<&'a str, &'a str>,
    headroom: RefCell<Headroom>,
    /// The nodes that are out of service or about to be, and what ran on each.
    out: RefCell<BTreeMap<&'a str, Rc<Tenants>>>,
    /// Kept up to date beside the steps, so that a drain need not wait to see a renewal.
    leader: Pulse,
    /// Whether the cluster's endpoint was seen to lead to each control plane before its restart.
    in_rotation: RefCell<HashMap<String, bool>>,
    /// Certificate requests whose refusal has been reported.
    refused: RefCell<HashSet<String>>,
    /// Steps that run kubeadm take turns here, since they all need one host's lock.
    kubeadm_turn: tokio::sync::Mutex<()>,
}

impl<'a> Acting<'a> {
    pub fn new(platform: &'a Kubeadm, snapshot: &'a Snapshot, goal: &'a Goal) -> Self {
        let hosts = || snapshot.hosts.iter();
        Self {
            platform,
            snapshot,
            goal,
            work: Work::new(snapshot, goal),
            links: platform.links.borrow().clone(),
            claim: platform.claim.borrow().clone(),
            machines: hosts().map(|host| (host.node.clone(), host.machine.clone())).collect(),
            nodes: hosts().map(|host| (host.name.as_str(), host.node.as_str())).collect(),
            headroom: Headroom::of(&snapshot.objects).into(),
            out: RefCell::default(),
            leader: Pulse::default(),
            in_rotation: RefCell::default(),
            refused: RefCell::default(),
            kubeadm_turn: tokio::sync::Mutex::default(),
        }
    }

    fn drained_by(&self, action: &Action) -> Option<&'a str> {
        self.nodes.get(action.subject()).copied().filter(|_| action.drains())
    }
}

impl Actor for Acting<'_> {
    type Action = Action;

    fn admits(&self, action: &Action, running: &[&Action]) -> bool {
        let Some(node) = self.drained_by(action) else { return true };
        let out: Vec<_> = running.iter().filter_map(|action| self.drained_by(action)).collect();
        self.headroom.borrow().objection(node, &out).is_none()
    }

    fn occasion(&self, action: &Action) -> Option<Occasion> {
        let about = |subject| Kubeadm::about(self.snapshot, self.goal, subject);
        if let Action::Soak(soak) = action {
            let about = About { pool: Some(soak.pool.clone()), ..about(None) };
            return Some(Occasion {
                about,
                soak: Duration::from_secs(soak.seconds),
                ..Occasion::default()
            });
        }
        let node = action.disrupts_node().then_some(Moment::BeforeNode);
        let hooks: Vec<_> =
            node.into_iter().chain(action.restart().map(|_| Moment::BeforeControlPlane)).collect();
        (!hooks.is_empty() || action.is_host_step()).then(|| Occasion {
            about: about(Some(action.subject())),
            hooks,
            ..Occasion::default()
        })
    }

    fn objects(&self) -> &impl Objects {
        &self.links.servers
    }

    async fn is_done(&self, action: &Action) -> Result<bool> {
        match action {
            Action::PullImages { host, images } => {
                Ok(self.absent_images(host, images).await?.is_empty())
            }
            Action::PinEtcd { tag } => {
                let config = observe::read_config(self.links.servers.any().await?).await?.1;
                Ok(config.etcd_pin() == Some(&tag.to_string()))
            }
            // These were observed to be needed moments ago. A repeat finds what is done as it goes:
            // a host step, above all, is never launched twice.
            _ => Ok(false),
        }
    }

    async fn may_start(&self, action: &Action) -> Result<Seen<()>> {
        if let Some(objection) = self.links.objection(self.snapshot, action).await? {
            return Ok(Seen::NotYet(objection));
        }
        if action.restart().is_some() {
            self.note_rotation(action.subject()).await?;
        }
        match self.drained_by(action) {
            Some(node) => self.reserve(node).await,
            None => Ok(Seen::Done(())),
        }
    }

    async fn perform(&self, action: &Action, cx: &Context) -> Result<()> {
        match action {
            Action::PullImages { host, images } => self.pull_images(host, images, cx).await,
            Action::TryForwarding { hosts } => {
                for host in hosts {
                    self.try_forwarding(self.snapshot.host(host)?, cx).await?;
                }
                Ok(())
            }
            Action::BackUpEtcd { before } => self.back_up_etcd(before, cx).await,
            Action::SwapControlPlane { host, .. } => {
                self.restart_control_plane(self.snapshot.host(host)?, action, cx).await
            }
            Action::UpgradeEtcd { host, version, pauses_for_handover } => {
                self.upgrade_etcd(self.snapshot.host(host)?, *version, *pauses_for_handover, cx)
                    .await
            }
            Action::Reconcile { version } => self.reconcile(*version).await,
            Action::PinEtcd { tag } => self.pin_etcd(tag).await,
            Action::Steer { version, avoid } => self.steer(*version, *avoid, cx).await,
            Action::UpgradeKubelet { host, .. } | Action::ConfigureNode { host, .. } => {
                self.visit_node(self.snapshot.host(host)?, action, cx).await
            }
            Action::StageMachine { host, .. } => {
                self.stage_machine(self.snapshot.host(host)?, cx).await
            }
            Action::NoteConfig { host, config } => {
                self.note_config(self.snapshot.host(host)?, config, true, cx).await
            }
            // The engine sits it out. If that fails, this process plans nothing more.
            Action::Soak(soak) => {
                self.platform.done.borrow_mut().soaks.insert(soak.clone());
                Ok(())
            }
            Action::Uncordon { host } => {
                self.return_to_service(self.snapshot.host(host)?, cx).await
            }
            Action::UpgradeAddon { addon, version, image, image_only, corefile } => {
                if corefile.is_some() {
                    self.write_corefile().await?;
                }
                self.upgrade_addon(*addon, *version, image, *image_only, cx).await
            }
            Action::AwaitAddon { addon, version } => self.await_addon(*addon, *version, cx).await,
        }
    }

    async fn confirm(&self, action: &Action, cx: &Context) -> Result<()> {
        if let Some(restart) = action.restart() {
            self.await_rotation(action.subject(), restart, cx).await?;
        }
        if let Some(node) = self.drained_by(action) {
            self.await_workloads(node, cx).await?;
            self.out.borrow_mut().remove(node);
        }
        Ok(())
    }

    async fn confirm_earlier(&self, host: &str, change: &str, cx: &Context) -> Result<()> {
        if change == OUT_OF_ROTATION && self.links.plane(host).is_ok() {
            self.await_known_rotation(host, cx).await?;
        } else if change == PAUSE || (change == REBOOT && self.snapshot.host(host).is_ok()) {
            // The hosts ended a pause within a second, and one that has been observed is back.
            cx.undid(change).await;
        }
        Ok(())
    }

    /// Whatever else a host step changed, the host puts back by itself.
    async fn undo(&self, action: &Action, cx: &Context) -> Result<()> {
        let node = self.drained_by(action);
        node.inspect(|node| drop(self.out.borrow_mut().remove(node)));
        if action.is_host_step() {
            self.require_idle(action.subject()).await?;
        }
        match node {
            Some(_) => self.undo_cordon(self.snapshot.host(action.subject())?, cx).await,
            None => Ok(()),
        }
    }

    async fn attend(&self, cx: &Context) -> Result<()> {
        let api = self.links.servers.any().await?;
        self.leader.beats(api).await?;
        for csr::Decision { request, outcome } in csr::approve_valid(api, &self.machines).await? {
            match outcome {
                Ok(node) => {
                    cx.about(&node)
                        .note(format!("approved its kubelet's certificate request {request}"))
                        .await
                }
                Err(reason) if self.refused.borrow_mut().insert(request.clone()) => {
                    cx.note(format!("left certificate request {request} pending: {reason}")).await;
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}
