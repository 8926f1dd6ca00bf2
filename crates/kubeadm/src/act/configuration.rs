//! The cluster's shared configuration and roles, changed through kubeadm's own phases.

use funicular_core::{Failure, Result, Tag};
use funicular_ssh::Script;

use super::Acting;
use crate::{config, observe, scripts};

/// The order matters. Uploading the kubelet's configuration removes the node's CRI annotation, so
/// `kubelet-config` must have written its replacement first. The recorded version goes last,
/// because it is what tells a later run that all of this is done.
const RECONCILE: [&str; 4] =
    ["kubelet-config", "bootstrap-token", "upload-config kubelet", "upload-config kubeadm"];

/// The output is held back, so that a lost connection cannot end kubeadm with SIGPIPE.
const RUN_PHASES: &str = r#"
for phase; do
    output=$("$KUBEADM" upgrade apply phase $phase "v$VERSION" 2>&1) || die "$output"
done"#;

impl Acting<'_> {
    pub(super) async fn reconcile(&self) -> Result<()> {
        self.run_phases(&RECONCILE).await?;
        self.platform.has_reconciled.set(true);
        Ok(())
    }

    pub(super) async fn pin_etcd(&self, tag: &Tag) -> Result<()> {
        let api = self.links.servers.any().await?;
        let (settings, config) = observe::read_config(api).await?;
        settings.set(api, config::KEY, &config.with_etcd(tag).to_yaml()?).await
    }

    /// Runs phases of `kubeadm upgrade apply` on the first control plane. All are safe to repeat.
    pub(super) async fn run_phases(&self, phases: &[&str]) -> Result<()> {
        let (host, _) = self
            .snapshot
            .control_planes()
            .next()
            .ok_or_else(|| Failure::new("the cluster has no control plane"))?;
        let (version, _turn) = (self.goal.version(), self.kubeadm_turn.lock().await);
        let script = Script::new(
            format!("run kubeadm's {}", phases.join(", ")),
            &[scripts::COMMON, scripts::FENCE, RUN_PHASES],
        )
        .set("KUBEADM", host.kubeadm(version))
        .set("VERSION", version)
        .arguments(phases)
        .timeout(std::time::Duration::from_mins(10));
        self.platform.host(&host.name)?.run(&self.claim.fenced(script)).await.map(drop)
    }
}
