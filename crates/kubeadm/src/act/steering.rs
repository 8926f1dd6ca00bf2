//! Placing and lifting the taints that steer evicted pods. Each node loses its own with its cordon.

use std::collections::BTreeSet;
use std::time::Duration;

use funicular_cluster::steer;
use funicular_core::{Result, Version};
use funicular_engine::{Context, Seen};

use super::Acting;
use crate::Kubeadm;
use crate::action::TAINT;
use crate::snapshot::Addon;

/// A run that is ending does not wait long for an API that may be why it ends.
const LAST_WORDS: Duration = Duration::from_mins(1);

impl Acting<'_> {
    pub(super) async fn steer(&self, version: Version, avoid: bool, cx: &Context) -> Result<()> {
        // A host that did not wait for the add-ons may be finished by now.
        let disturbs = self.snapshot.disturbers(Addon::KubeProxy);
        let waiting = self.work.disrupted_at(version).filter(|host| avoid && disturbs(host));
        let avoided = waiting.map(|host| host.node.as_str()).collect();
        if avoid {
            cx.will_change(TAINT).await?;
        }
        self.platform.done.borrow_mut().steered = Some(version);
        cx.stop.or(taint(self.platform, &avoided, cx)).await
    }
}

pub async fn stop_steering(platform: &Kubeadm, cx: &Context) -> Result<()> {
    if platform.done.borrow_mut().steered.take().is_some() {
        taint(platform, &BTreeSet::new(), &cx.for_at_most(LAST_WORDS)).await?;
        cx.about("cluster").undid(TAINT).await;
    }
    Ok(())
}

async fn taint(platform: &Kubeadm, avoided: &BTreeSet<&str>, cx: &Context) -> Result<()> {
    let links = platform.links.borrow().clone();
    let place =
        async || steer::away_from(links.servers.any().await?, avoided).await.map(Seen::Done);
    cx.wait("the nodes' taints", place).await
}
