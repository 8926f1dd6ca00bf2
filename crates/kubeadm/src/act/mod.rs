//! Carrying out steps, and proving each by asking the processes themselves.

mod addons;
mod claim;
mod configuration;
mod control_plane;
mod host_step;
mod node;
mod prepare;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use funicular_cluster::csr::{self, Machine};
use funicular_core::{Goal, Result};
use funicular_engine::{Actor, Context, Seen};

pub use claim::Claim;
pub use host_step::settle;

use crate::action::Action;
use crate::links::Links;
use crate::manifest::Component;
use crate::snapshot::Snapshot;
use crate::{Kubeadm, observe};

/// Acts on the cluster as one observation saw it.
pub struct Acting<'a> {
    platform: &'a Kubeadm,
    snapshot: &'a Snapshot,
    goal: &'a Goal,
    links: Rc<Links>,
    claim: Claim,
    /// By node name.
    machines: BTreeMap<String, Machine>,
    /// Certificate requests whose refusal has been reported.
    refused: RefCell<HashSet<String>>,
    /// Steps that run kubeadm take turns here, since they all need one host's lock.
    kubeadm_turn: tokio::sync::Mutex<()>,
}

impl<'a> Acting<'a> {
    pub fn new(platform: &'a Kubeadm, snapshot: &'a Snapshot, goal: &'a Goal) -> Self {
        Self {
            platform,
            snapshot,
            goal,
            links: platform.links.borrow().clone(),
            claim: platform.claim.borrow().clone(),
            machines: snapshot
                .hosts
                .iter()
                .map(|host| (host.node.clone(), host.machine.clone()))
                .collect(),
            refused: RefCell::default(),
            kubeadm_turn: tokio::sync::Mutex::default(),
        }
    }
}

impl Actor for Acting<'_> {
    type Action = Action;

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
        let objection = match action {
            Action::PullImages { .. } | Action::Uncordon { .. } | Action::PinEtcd { .. } => None,
            Action::BackUpEtcd { .. } => control_plane::etcd_fault(&self.links.survey_etcd().await),
            Action::SwapControlPlane { host, writes, .. } => {
                let reaches_all = self
                    .snapshot
                    .host(host)?
                    .control_plane
                    .as_ref()
                    .is_some_and(|plane| !plane.controllers_are_local);
                let mut objection = self.unsafe_to_restart(host).await;
                if objection.is_none() && reaches_all && writes.keys().any(|c| c.is_controller()) {
                    let replaced =
                        Some(host.as_str()).filter(|_| writes.contains_key(&Component::ApiServer));
                    objection = self.stale_api_server(replaced).await;
                }
                objection
            }
            Action::UpgradeKubelet { host, restart: Some(_), .. } => {
                match self.stale_api_server(None).await {
                    None => self.unsafe_to_restart(host).await,
                    stale => stale,
                }
            }
            Action::Reconcile { .. }
            | Action::UpgradeKubelet { .. }
            | Action::UpgradeAddon { .. } => self.stale_api_server(None).await,
        };
        Ok(Seen::unless(objection))
    }

    async fn perform(&self, action: &Action, cx: &Context) -> Result<()> {
        match action {
            Action::PullImages { host, images } => self.pull_images(host, images, cx).await,
            Action::BackUpEtcd { before } => self.back_up_etcd(before, cx).await,
            Action::SwapControlPlane { host, writes, restart } => {
                self.swap_control_plane(self.snapshot.host(host)?, writes, *restart, cx).await
            }
            Action::Reconcile { .. } => self.reconcile().await,
            Action::PinEtcd { tag } => self.pin_etcd(tag).await,
            Action::UpgradeKubelet { host, drain, restart, .. } => {
                self.upgrade_kubelet(self.snapshot.host(host)?, *drain, *restart, cx).await
            }
            Action::Uncordon { host } => {
                self.return_to_service(self.snapshot.host(host)?, cx).await
            }
            Action::UpgradeAddon { addon, image, image_only } => {
                self.upgrade_addon(*addon, image, *image_only, cx).await
            }
        }
    }

    async fn undo(&self, action: &Action, cx: &Context) -> Result<()> {
        match action {
            // Whatever else a host step changed, the host has put back by itself.
            Action::UpgradeKubelet { host, drain: true, .. } => {
                self.undo_cordon(self.snapshot.host(host)?, cx).await
            }

            _ => Ok(()),
        }
    }

    async fn attend(&self, cx: &Context) -> Result<()> {
        for csr::Decision { request, outcome } in
            csr::approve_valid(self.links.servers.any().await?, &self.machines).await?
        {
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
