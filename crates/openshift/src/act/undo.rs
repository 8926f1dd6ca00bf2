//! Undoing the temporary changes of any run, by the marks that they bear.

use std::time::Duration;

use funicular_core::{Result, text};
use funicular_engine::{Abortable, Context, Seen, Stop, TakenBack};

use super::errand;
use crate::OpenShift;
use crate::action::PRIVILEGED_POD;
use crate::leftovers::{Leftover, leftovers};
use crate::snapshot::Snapshot;

/// For an undo, which follows a request to stop, and must not keep a person waiting for long.
pub fn unstoppable(cx: &Context) -> Context {
    let mut brief = cx.for_at_most(cx.patience.idle.min(Duration::from_secs(30)));
    brief.stop = Stop::default();
    brief
}

/// Undoes what is `chosen`, and returns each change with its subject.
pub async fn tidy(
    platform: &OpenShift,
    cx: &Context,
    chosen: impl Fn(&Leftover) -> bool,
) -> Result<Vec<(String, String)>> {
    let mut undone = Vec::new();
    let attempt = async || {
        let now = platform.glance().await?;
        for leftover in leftovers(&now).iter().filter(|it| chosen(it)) {
            platform.write(&leftover.undo).await?;
            if let Some(change) = leftover.change {
                cx.about(&leftover.subject).undid(change).await;
                undone.push((leftover.subject.clone(), change.to_owned()));
            }
        }
        Ok(Seen::Done(()))
    };
    cx.wait("the API to take a change", attempt).await?;
    Ok(undone)
}

impl OpenShift {
    /// Leaves whatever holds workers back, or guards a reboot that is under way, and says so.
    pub(crate) async fn rest_now(&self, cx: &Context) -> Result<()> {
        let cx = &unstoppable(cx);
        tidy(self, cx, |it| it.has_served).await?;
        let now = self.glance().await?;
        let kept: Vec<_> = leftovers(&now)
            .into_iter()
            .filter(|it| it.change.is_some())
            .map(|it| it.subject)
            .collect();
        if !kept.is_empty() {
            cx.note(format!(
                "still paused, until `upgrade` goes on or `abort` is run: {}",
                text::list(kept)
            ))
            .await;
        }
        if now.is_updating() {
            cx.note(format!("the cluster goes on to {} by itself", now.version.desired.version))
                .await;
        }
        Ok(())
    }
}

pub async fn take_back(
    platform: &OpenShift,
    snapshot: &Snapshot,
    cx: &Context,
) -> Result<TakenBack> {
    let mut undone = tidy(platform, &unstoppable(cx), |_| true).await?;
    for node in platform.login.with(async |api| errand::discard(api, None).await).await? {
        cx.about(&node).undid(PRIVILEGED_POD).await;
        undone.push((node, PRIVILEGED_POD.to_owned()));
    }
    let target = snapshot.version.desired.version;
    if snapshot.is_updating() {
        cx.note(format!("the cluster has accepted {target}, and goes on to it by itself")).await;
    }
    for pool in
        snapshot.worker_pools().filter(|it| it.pause.is_marked && !snapshot.pool_runs(it, target))
    {
        cx.about(&pool.name)
            .note(format!(
                "its nodes now go to {target}, with no gates; to hold them, pause the pool yourself"
            ))
            .await;
    }
    Ok(TakenBack { undone, ..TakenBack::default() })
}
