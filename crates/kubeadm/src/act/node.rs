//! One node's turn: cordon, evict, change, wait, uncordon.

use std::rc::Rc;

use funicular_cluster::{Drain, Tenants, check, cordon};
use funicular_core::{Failure, Result};
use funicular_engine::{Context, Seen};
use funicular_ssh::Script;

use super::Acting;
use super::safety::etcd_fault;
use super::step_inputs::HostStep;
use crate::action::{Action, CORDON};
use crate::manifest::Component;
use crate::scripts;
use crate::snapshot::Host;

impl<'a> Acting<'a> {
    /// Counts the node as out of service, if the budgets and the other nodes can spare it now. Pods
    /// have moved since the scheduler chose it, so this looks afresh.
    pub(super) async fn reserve(&self, node: &'a str) -> Result<Seen<()>> {
        if self.out.borrow().contains_key(node) {
            return Ok(Seen::Done(()));
        }
        let objection = || {
            let out: Vec<_> = self.out.borrow().keys().copied().collect();
            self.headroom.borrow().objection(node, &out)
        };
        if objection().is_none() {
            let tenants = Tenants::of(self.links.servers.any().await?, node).await?;
            self.headroom.borrow_mut().update(node, &tenants);
            if objection().is_none() {
                self.out.borrow_mut().insert(node, Rc::new(tenants));
            }
        }
        Ok(objection().map_or(Seen::Done(()), Seen::Queued))
    }

    fn tenants(&self, node: &str) -> Rc<Tenants> {
        self.out.borrow().get(node).cloned().unwrap_or_default()
    }

    /// Comes after the uncordon, because a pod may have nowhere to go but back.
    pub(super) async fn await_workloads(&self, node: &str, cx: &Context) -> Result<()> {
        if !self.goal.rollout.waits_for_workloads {
            return Ok(());
        }
        let tenants = self.tenants(node);
        let are_back =
            async || Ok(Seen::unless(tenants.shortfall(self.links.servers.any().await?).await?));
        let back = async {
            cx.wait("its workloads to be Ready again", are_back).await.map_err(|failure| {
                failure.about(node).remedy(
                    "Mend that workload first: the next run goes on without waiting for it.",
                )
            })
        };
        cx.stop.or(back).await
    }

    pub(super) async fn visit_node(
        &self,
        host: &Host,
        action: &Action,
        cx: &Context,
    ) -> Result<()> {
        let config = action.machine().and_then(|change| change.config.as_deref());
        if let Some(config) = config {
            self.note_config(host, config, false, cx).await?;
        }
        if self.drained_by(action).is_some() {
            self.drain(host, cx).await?;
        }
        match action.restart() {
            Some(_) => self.restart_control_plane(host, action, cx).await?,
            None => self.run_host_step(host, &HostStep::on_node(action), cx).await?,
        }
        if let Some(config) = config {
            self.note_config(host, config, true, cx).await?;
        }
        if let Action::UpgradeKubelet { version, .. } = action {
            cx.wait("the node to report its new kubelet", async || {
                let reported = self.links.servers.any().await?.node(&host.node).await?.kubelet;
                Ok(Seen::unless(
                    (reported != Some(*version)).then(|| "it still reports the old one".into()),
                ))
            })
            .await?;
        }
        if action.disrupts_node() {
            return self.return_to_service(host, cx).await;
        }
        // Nobody can tell what a unit that was restarted has to do with etcd.
        let is_whole = async || Ok(Seen::unless(etcd_fault(&self.links.survey_etcd().await)));
        cx.wait("etcd", is_whole).await
    }

    async fn drain(&self, host: &Host, cx: &Context) -> Result<()> {
        cx.doing("draining").await;
        // A run that has been superseded must not evict anything.
        let still_ours = Script::new(
            "confirm this run's claim",
            &[scripts::COMMON, scripts::LAUNCHED, scripts::FENCE],
        )
        .set("ID", self.claim.step_id(cx));
        self.platform.host(&host.name)?.run(&self.claim.fenced(still_ours)).await?;
        cx.will_change(CORDON).await?;
        let place = async || {
            cordon::place(self.links.servers.any().await?, &host.node).await.map(Seen::Done)
        };
        cx.wait("the cordon", place).await?;

        let elects_leader = |(_, plane): (_, &crate::snapshot::ControlPlane)| {
            plane
                .manifests
                .get(&Component::ControllerManager)
                .is_some_and(crate::manifest::Manifest::elects_leader)
        };
        let drain = Drain {
            node: &host.node,
            tenants: &self.tenants(&host.node),
            may_lose_pods: self.goal.accepted.contains(check::POD_WITHOUT_CONTROLLER),
            leader: self.snapshot.control_planes().any(elects_leader).then_some(&self.leader),
        };
        drain.run(&self.links.servers, cx).await
    }

    /// Waits until the node can take pods and serve their logs, then lifts our cordon.
    pub(super) async fn return_to_service(&self, host: &Host, cx: &Context) -> Result<()> {
        let is_ready = async || {
            Ok(Seen::unless(self.links.servers.any().await?.node(&host.node).await?.unready))
        };
        if let Err(failure) = cx.wait("the node to be Ready", is_ready).await {
            let journal = Script::new(
                "read the kubelet's log",
                &["journalctl --quiet --output cat --unit kubelet --lines 15"],
            );
            let log =
                self.platform.host(&host.name)?.run(&journal).await.map(|output| output.text());
            return Err(failure
                .about(&host.name)
                .detail(&log.unwrap_or_default())
                .remedy("Mend the node. It stays cordoned until it is Ready."));
        }
        let config = &host.kubelet.next_config(self.snapshot.shared_kubelet_config.as_ref());
        if let Some(certificate) = host.kubelet.requested_certificate(config) {
            let exists = Script::new("look for its certificate", &[r#"[ ! -s "$1" ] || echo yes"#])
                .arguments([certificate]);
            let is_issued = async || {
                let found = self.platform.host(&host.name)?.run(&exists).await?;
                Ok(Seen::unless(
                    found
                        .stdout
                        .is_empty()
                        .then(|| "its request has not been approved and issued".into()),
                ))
            };
            cx.wait("the kubelet's serving certificate", is_issued).await.map_err(|failure| {
                failure.or_remedy("See `kubectl get csr`, and approve the request if it is right.")
            })?;
        }
        self.lift_cordon(host, cx).await
    }

    /// A node that is not Ready keeps its cordon.
    pub(super) async fn undo_cordon(&self, host: &Host, cx: &Context) -> Result<()> {
        let node = self.links.servers.any().await?.node(&host.node).await?;
        if node.cordon == funicular_cluster::Cordon::Ours && node.unready.is_some() {
            return Err(Failure::new(format!(
                "{} stays cordoned, because it is not Ready",
                host.name
            )));
        }
        self.lift_cordon(host, cx).await
    }

    async fn lift_cordon(&self, host: &Host, cx: &Context) -> Result<()> {
        let lift = async || {
            cordon::lift(self.links.servers.any().await?, &host.node).await.map(Seen::Done)
        };
        if cx.wait("the cordon to be lifted", lift).await? {
            cx.undid(CORDON).await;
        }
        Ok(())
    }
}
