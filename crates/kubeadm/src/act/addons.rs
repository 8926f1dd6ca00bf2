//! CoreDNS and kube-proxy: kubeadm changes them, and we wait until they work.

use std::collections::BTreeMap;

use funicular_cluster::system::Settings;
use funicular_core::{Failure, Image, Result};
use funicular_engine::{Context, Seen};

use super::Acting;
use crate::action::COREFILE_COPY;
use crate::observe::{self, SAVED_COREFILE};
use crate::snapshot::Addon;
use crate::{HOSTS_AT_ONCE, each};

const COREFILE: &str = "Corefile";
/// Where kubeadm keeps the earlier Corefile when it has had to migrate it.
const MIGRATED_FROM: &str = "Corefile-backup";

impl Acting<'_> {
    pub(super) async fn upgrade_addon(
        &self,
        addon: Addon,
        image: &Image,
        cx: &Context,
    ) -> Result<()> {
        let name = addon.name();
        if addon == Addon::CoreDns {
            self.save_corefile(cx).await?;
        }
        // kubeadm does nothing, and says that all is well, while any API server's mirror pod is stale.
        let apply = async || {
            if let Err(failure) = self.run_phases(&[&format!("addon {name}")]).await {
                return Ok(Seen::Done(Err(failure)));
            }
            let workload = observe::workload(self.links.servers.any().await?, addon).await?;
            let has_image = workload.is_some_and(|workload| workload.image.as_ref() == Some(image));
            Ok(if has_image {
                Seen::Done(Ok(()))
            } else {
                Seen::NotYet(
                    "it holds back until every API server's pod shows the new image".into(),
                )
            })
        };
        cx.wait("kubeadm to apply it", apply).await.flatten()?;
        if addon == Addon::CoreDns {
            self.restore_corefile(cx).await?;
        }
        let rolled_out = async {
            let rolled_out = cx.wait("the rollout", async || self.rollout(addon).await).await;
            rolled_out.map_err(|failure| {
                failure.about(name).or_remedy(format!(
                    "Mend it; start with `kubectl -n kube-system describe pod {name}`."
                ))
            })
        };
        cx.stop.or(rolled_out).await
    }

    async fn rollout(&self, addon: Addon) -> Result<Seen<()>> {
        let api = self.links.servers.any().await?;
        let workload = observe::workload(api, addon)
            .await?
            .ok_or_else(|| Failure::new("it has been deleted"))?;
        if let Some(unfinished) = &workload.unfinished {
            let laggard = workload.laggard(api).await?.map(|laggard| format!("; {laggard}"));
            return Ok(Seen::NotYet(format!("{unfinished}{}", laggard.unwrap_or_default())));
        }
        if addon == Addon::CoreDns {
            return Ok(Seen::Done(()));
        }
        // kube-proxy has no readiness probe, so its pods count as available as soon as they exist.
        let answered = self.snapshot.hosts.iter().filter(|host| host.kube_proxy.is_some());
        let lags = async |host: &crate::snapshot::Host| {
            let running = self.links.kube_proxy_version(self.platform.host(&host.name).ok()?).await;
            (running != Some(self.goal.version()))
                .then(|| format!("on {} it does not answer as the new version", host.name))
        };
        Ok(Seen::unless(each(HOSTS_AT_ONCE, answered, lags).await.into_iter().flatten().next()))
    }

    /// kubeadm replaces a Corefile that it takes for its own default, and it mistakes some edited
    /// ones for that. The copy is in the cluster, so that any later run can put it back.
    async fn save_corefile(&self, cx: &Context) -> Result<()> {
        let api = self.links.servers.any().await?;
        let current = Settings::read(api, Addon::CoreDns.name())
            .await?
            .and_then(|mut current| current.data.remove(COREFILE));
        if let Some(corefile) = current
            && Settings::read(api, SAVED_COREFILE).await?.is_none()
        {
            cx.will_change(COREFILE_COPY).await?;
            let data =
                BTreeMap::from([("format".into(), "v1".into()), (COREFILE.into(), corefile)]);
            Settings::create(api, SAVED_COREFILE, data).await?;
        }
        Ok(())
    }

    pub(super) async fn restore_corefile(&self, cx: &Context) -> Result<()> {
        let api = self.links.servers.any().await?;
        let Some(saved) = Settings::read(api, SAVED_COREFILE).await? else { return Ok(()) };
        if let (Some(current), Some(owners)) =
            (Settings::read(api, Addon::CoreDns.name()).await?, saved.data.get(COREFILE))
            && current.data.get(COREFILE) != Some(owners)
        {
            if current.data.get(MIGRATED_FROM) == Some(owners) {
                cx.note(format!(
                    "kubeadm migrated the Corefile, and kept the earlier one as {MIGRATED_FROM}"
                ))
                .await;
            } else {
                current.set(api, COREFILE, owners).await?;
                cx.note("kubeadm replaced the Corefile; the cluster's own is back in place").await;
            }
        }
        saved.delete(api).await?;
        cx.undid(COREFILE_COPY).await;
        Ok(())
    }
}
