//! One hop of the control plane.

use funicular_core::{Failure, Result, Version};
use funicular_engine::{Abortable, Context, Seen};

use super::follow::of_control_plane;
use super::{Acting, pool};
use crate::action::REQUEST;
use crate::graph::Exposure;
use crate::leftovers::request;
use crate::snapshot::{Request, Snapshot};

fn is_asked_for(now: &Snapshot, version: Version) -> bool {
    let cluster = &now.version;
    let waiting = cluster.standing_request();
    cluster.desired.version == version || waiting.is_some_and(|it| it.version == Some(version))
}

impl Acting<'_> {
    /// `oc` makes these checks itself. The API makes none.
    pub(super) fn may_update(&self, now: &Snapshot, version: Version) -> Result<Seen<()>> {
        if is_asked_for(now, version) {
            return Ok(Seen::Done(()));
        }
        self.require_as_planned(now)?;
        let cluster = &now.version;
        // After a change of channel, the cluster may know of a risk that the plan did not.
        let offer = cluster
            .offers
            .iter()
            .find(|it| it.payload.version == version && it.recommended.status == Some(false));
        let mut risks = offer.iter().flat_map(|it| &it.risks);
        if let Some(risk) = risks.find(|it| {
            it.exposure(&now.exposures) == Exposure::Exposed
                && !self.goal.accepted.contains(&it.id())
        }) {
            return Err(Failure::new(format!(
                "the cluster does not recommend {version}: {}",
                risk.message
            ))
            .remedy(format!("Choose another target, or pass --accept {}.", risk.id())));
        }
        let forbids = cluster
            .conditions
            .at("Upgradeable", false)
            .filter(|_| version.minor != cluster.desired.version.minor);
        let lingers =
            cluster.conditions.at("ReleaseAccepted", false).filter(|_| cluster.request.is_none());
        let loose = now.worker_pools().find(|pool| !pool.pause.is_on);
        if let Some(pool) = loose {
            return Err(Failure::new(format!(
                "the pool {} is not paused, as the plan needs it to be",
                pool.name
            ))
            .remedy("Run the same command again."));
        }
        Ok(Seen::unless(
            self.objection(now)
                .or(forbids
                    .map(|it| format!("the cluster still forbids another minor: {}", it.why())))
                .or(lingers.map(|_| "the cluster has yet to forget its last refusal".into())),
        ))
    }

    fn require_as_planned(&self, now: &Snapshot) -> Result<()> {
        let state = |it: &Snapshot| {
            (it.version.desired.clone(), it.version.request.as_ref().map(Request::name))
        };
        let (desired, waiting) = state(now);
        let (planned, was_waiting) = state(self.snapshot);
        if desired == planned && (waiting.is_none() || waiting == was_waiting) {
            return Ok(());
        }
        Err(Failure::new("somebody else has asked the cluster for an update")
            .remedy("See `funicular status`."))
    }

    pub(super) async fn update(&self, version: Version, image: &str, cx: &Context) -> Result<()> {
        self.platform
            .change(REQUEST, cx, |now| {
                if is_asked_for(now, version) {
                    return Ok(None);
                }
                self.require_as_planned(now).map(|()| Some(request(&now.version, version, image)))
            })
            .await?;

        let mut is_accepted = false;
        let left = async |now: &Snapshot| {
            let cluster = &now.version;
            if let Some(refusal) = cluster.refusal().filter(|_| cluster.desired.version != version)
            {
                return Err(Failure::new(format!("the cluster refuses {version}: {}", refusal.why()))
                    .remedy("Mend the cause, and run the same command again. funicular never forces an update."));
            }
            if !is_asked_for(now, version) {
                return Err(Failure::new(format!(
                    "somebody has withdrawn or replaced the request for {version}"
                ))
                .remedy("See `funicular status`."));
            }
            if cluster.desired.version != version {
                return Ok(Some("the cluster is fetching and checking the release".into()));
            }
            if !std::mem::replace(&mut is_accepted, true) {
                cx.undid(REQUEST).await;
            }
            let masters = now.control_plane_pools().all(|it| pool::has_arrived(now, it, version));
            Ok((cluster.is_partial() || !masters).then(|| of_control_plane(now)))
        };
        self.follow(&format!("the update to {version}"), None, cx, left).await?;
        // Operators take some minutes to settle after the last reboot, and the next stage needs them.
        let settled = async || Ok(Seen::unless(self.objection(&self.platform.glance().await?)));
        let brief = cx.for_at_most(cx.patience.idle.min(std::time::Duration::from_mins(10)) / 2);
        let _ = cx.stop.or(brief.wait("the cluster to settle", settled)).await;
        Ok(())
    }
}
