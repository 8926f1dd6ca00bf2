//! Upgrading one kubelet: cordon, evict, swap, wait, uncordon.

use funicular_cluster::{Drain, check, cordon};
use funicular_core::{Failure, Result};
use funicular_engine::{Context, Seen};
use funicular_ssh::Script;

use super::Acting;
use super::host_step::HostStep;
use crate::action::{CORDON, Restart};
use crate::manifest::Component;
use crate::scripts;
use crate::snapshot::Host;

impl Acting<'_> {
    pub(super) async fn upgrade_kubelet(
        &self,
        host: &Host,
        drain: bool,
        restart: Option<Restart>,
        cx: &Context,
    ) -> Result<()> {
        if drain {
            self.drain(host, cx).await?;
        }
        let step = HostStep { restart, upgrades_kubelet: true, ..HostStep::default() };
        match restart {
            Some(_) => self.restart_control_plane(host, &step, cx).await?,
            None => self.run_host_step(host, &step, cx).await?,
        }
        cx.wait("the node to report its new kubelet", async || {
            let reported = self.links.servers.any().await?.node(&host.node).await?.kubelet;
            Ok(Seen::unless(
                (reported != Some(self.goal.version()))
                    .then(|| "it still reports the old one".into()),
            ))
        })
        .await?;
        self.return_to_service(host, cx).await
    }

    async fn drain(&self, host: &Host, cx: &Context) -> Result<()> {
        cx.doing("draining").await;
        // A run that has been superseded must not evict anything.
        let still_ours = Script::new(
            "confirm this run's claim",
            &[scripts::COMMON, scripts::LAUNCHED, scripts::FENCE],
        )
        .set("ID", self.step_id(cx));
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
                .is_some_and(|manifest| manifest.flag("leader-elect") != Some("false"))
        };
        let drain = Drain {
            node: &host.node,
            may_lose_pods: self.goal.accepted.contains(check::POD_WITHOUT_CONTROLLER),
            needs_leader: self.snapshot.control_planes().any(elects_leader),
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
        // The snapshot has the node's earlier configuration; the shared one has replaced it.
        let config = self.snapshot.shared_kubelet_config.as_ref().unwrap_or(&host.kubelet.config);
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

    /// A node that is not Ready, or that a step or a newer run is working on, keeps its cordon.
    pub(super) async fn undo_cordon(&self, host: &Host, cx: &Context) -> Result<()> {
        let is_idle = Script::new(
            "ask whether a step is under way",
            &[scripts::COMMON, r#"[ ! -d "$STEP" ]"#, scripts::FENCE],
        );
        let idle = self.platform.host(&host.name)?.run(&self.claim.fenced(is_idle)).await.is_ok();
        let node = self.links.servers.any().await?.node(&host.node).await?;
        if node.cordon == funicular_cluster::Cordon::Ours && (node.unready.is_some() || !idle) {
            return Err(Failure::new(format!(
                "{} stays cordoned, because it is not known to be healthy and idle",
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
