//! Whether a controller-manager is at work. Without one nobody updates endpoints, so an evicted
//! pod would go on receiving requests.

use std::cell::Cell;
use std::time::Duration;

use funicular_core::Result;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::Api;
use crate::api::call;

/// A leader renews every two seconds.
const FRESH: Duration = Duration::from_secs(4);
/// A new leader starts its controllers only after it has won.
const WARM_UP: SignedDuration = SignedDuration::from_secs(3);

/// A dead leader's Lease looks valid for 15 s, and its timestamps are from another clock. So only
/// a renewal that happens between two of our looks counts.
#[derive(Default)]
pub struct Pulse {
    last_look: Cell<Option<(Instant, Timestamp)>>,
    renewed_since: Cell<Option<Instant>>,
}

impl Pulse {
    pub async fn beats(&self, api: &Api) -> Result<bool> {
        let asked = Instant::now();
        let lease = lease(api).await?.unwrap_or_default();
        let is_held = lease.holder_identity.is_some_and(|holder| !holder.is_empty());
        let (true, Some(acquired), Some(renewed)) = (is_held, lease.acquire_time, lease.renew_time)
        else {
            return Ok(false);
        };
        // Looks can overlap, so an answer that is older than the last one is no renewal.
        match self.last_look.get() {
            Some((_, seen)) if seen > renewed.0 && self.is_fresh() => {}
            Some((then, seen)) if seen != renewed.0 => {
                self.renewed_since.set(Some(then));
                self.last_look.set(Some((asked, renewed.0)));
            }
            _ => self.last_look.set(Some((asked, renewed.0))),
        }
        Ok(self.is_fresh() && renewed.0.duration_since(acquired.0) >= WARM_UP)
    }

    fn is_fresh(&self) -> bool {
        self.renewed_since.get().is_some_and(|then| then.elapsed() <= FRESH)
    }
}

impl Api {
    /// The host name of the last controller-manager to lead.
    pub async fn controller_leader(&self) -> Result<Option<String>> {
        let holder = lease(self).await?.and_then(|lease| lease.holder_identity);
        Ok(holder.and_then(|holder| Some(holder.rsplit_once('_')?.0.to_owned())))
    }
}

async fn lease(api: &Api) -> Result<Option<LeaseSpec>> {
    let leases = kube::Api::<Lease>::namespaced(api.client.clone(), "kube-system");
    let lease =
        call("read the controller-manager's lease", leases.get_opt("kube-controller-manager"));
    Ok(lease.await?.and_then(|lease| lease.spec))
}
