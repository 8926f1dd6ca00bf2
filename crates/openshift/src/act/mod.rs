//! Carrying steps out. Each write is decided on a fresh look, and fails if its object has changed since.

mod errand;
mod follow;
mod pool;
mod undo;
mod update;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use funicular_core::{Action as _, Finding, Goal, Result};
use funicular_engine::{Abortable, Actor, Context, Occasion, Platform, Seen};
use funicular_policy::{Moment, Objects};
use serde_json::json;

pub use undo::take_back;

use self::errand::Errand;
use self::undo::tidy;
use crate::action::{Action, HEALTH_CHECK_PAUSE, POOL_PAUSE, REQUEST};
use crate::leftovers::{Write, leftovers, pause_health_check};
use crate::snapshot::Snapshot;
use crate::{OpenShift, check, kinds};

const STATIC_PODS: [&str; 4] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

pub struct Acting<'a> {
    platform: &'a OpenShift,
    snapshot: &'a Snapshot,
    goal: &'a Goal,
    /// The pools that a step has set going, and must stop again if it does not finish.
    released: RefCell<BTreeSet<String>>,
}

impl OpenShift {
    async fn write(&self, Write { kind, name, patch }: &Write<'_>) -> Result<()> {
        self.login.with(async |api| api.merge(*kind, name, patch).await).await
    }

    /// Makes the temporary `change` that `decide` finds to be needed, if any. Operators write these
    /// objects all the time, so a conflict is only a reason to look again.
    async fn change(
        &self,
        change: &str,
        cx: &Context,
        decide: impl Fn(&Snapshot) -> Result<Option<Write>>,
    ) -> Result<()> {
        let attempt = async || {
            if let Some(write) = decide(&self.glance().await?)? {
                cx.will_change(change).await?;
                self.write(&write).await?;
            }
            Ok(Seen::Done(()))
        };
        cx.stop.or(cx.wait("the API to take a change", attempt)).await
    }
}

impl<'a> Acting<'a> {
    pub fn new(platform: &'a OpenShift, snapshot: &'a Snapshot, goal: &'a Goal) -> Self {
        Self { platform, snapshot, goal, released: RefCell::default() }
    }

    /// The gravest fault that has not been waived.
    fn objection(&self, now: &Snapshot) -> Option<String> {
        let findings = Finding::weigh(check::health(now), &self.goal.accepted);
        findings.iter().find(|it| it.stands_in_the_way()).map(Finding::headline)
    }

    async fn errand(&self, errand: Errand<'_>, cx: &Context) -> Result<()> {
        errand.run(self.platform, self.snapshot.machine_config_image.as_deref(), cx).await?;
        self.remember(cx);
        Ok(())
    }

    fn remember(&self, cx: &Context) {
        self.platform.done.borrow_mut().extend(cx.step().cloned());
    }
}

impl Actor for Acting<'_> {
    type Action = Action;

    fn occasion(&self, action: &Action) -> Option<Occasion> {
        let (hooks, seconds) = match action {
            Action::Update { .. } => (vec![Moment::BeforeControlPlane], 0),
            Action::RollPool { .. } => (vec![Moment::BeforeNode], 0),
            Action::Soak { seconds, .. } => (Vec::new(), *seconds),
            _ => return None,
        };
        let about = OpenShift::about(self.snapshot, self.goal, Some(action.subject()));
        Some(Occasion { about, hooks, soak: Duration::from_secs(seconds), ..Occasion::default() })
    }

    fn objects(&self) -> &impl Objects {
        &self.platform.login
    }

    async fn may_start(&self, action: &Action) -> Result<Seen<()>> {
        match action {
            Action::Update { version, .. } => {
                self.may_update(&self.platform.glance().await?, *version)
            }
            Action::RollPool { pool, .. } => {
                let now = self.platform.glance().await?;
                let is_rolling = now.pool(pool).is_some_and(crate::snapshot::Pool::is_rolling);
                Ok(Seen::unless(self.objection(&now).filter(|_| !is_rolling)))
            }
            // OpenShift's script gives up while one of these is rolling a revision out.
            Action::BackUpEtcd { .. } => {
                let mut busy = self.platform.glance().await?.operators;
                busy.retain(|it| {
                    STATIC_PODS.contains(&it.name.as_str())
                        && it.conditions.at("Progressing", true).is_some()
                });
                Ok(Seen::unless(
                    busy.first().map(|it| format!("the operator {} is progressing", it.name)),
                ))
            }
            _ => Ok(Seen::Done(())),
        }
    }

    async fn perform(&self, action: &Action, cx: &Context) -> Result<()> {
        let platform = self.platform;
        match action {
            Action::PullImages { node, image, whole, .. } => {
                self.errand(Errand::pull(node, image, *whole), cx).await
            }
            Action::BackUpEtcd { node, before } => {
                self.errand(Errand::backup(node, *before), cx).await?;
                cx.note(format!(
                    "the backup is in {} on this node",
                    errand::backup_folder(*before)
                ))
                .await;
                Ok(())
            }
            Action::PauseHealthCheck { name } => {
                platform
                    .change(HEALTH_CHECK_PAUSE, cx, |now| {
                        let check = now
                            .health_checks
                            .iter()
                            .find(|it| it.full_name() == *name && !it.pause.is_on);
                        Ok(check.map(|it| pause_health_check(it, true)))
                    })
                    .await
            }
            Action::PausePool { pool, .. } => self.hold(pool, cx).await,
            Action::SetChannel { channel, .. } => {
                platform
                    .write(&Write {
                        kind: kinds::VERSION,
                        name: "version",
                        patch: json!({ "spec": { "channel": channel } }),
                    })
                    .await
            }
            Action::Acknowledge { gate } => {
                let kind = kinds::CONFIG_MAP.within(kinds::CONFIG_NAMESPACE);
                platform
                    .write(&Write {
                        kind,
                        name: "admin-acks",
                        patch: json!({ "data": { gate: "true" } }),
                    })
                    .await
            }
            Action::Update { version, image } => self.update(*version, image, cx).await,
            Action::RollPool { pool, version, until } => {
                self.roll(pool, *version, *until, cx).await
            }
            // If the soak fails, so does this process, and the next one soaks again.
            Action::Soak { .. } => {
                self.remember(cx);
                Ok(())
            }
            Action::Tidy => {
                tidy(platform, cx, |it| it.has_served || it.change == Some(HEALTH_CHECK_PAUSE))
                    .await
                    .map(drop)
            }
        }
    }

    /// A run can die between an undo and the journal's word of it.
    async fn confirm_earlier(&self, subject: &str, change: &str, cx: &Context) -> Result<()> {
        let is_ours = [POOL_PAUSE, HEALTH_CHECK_PAUSE, REQUEST].contains(&change);
        if is_ours
            && !leftovers(&self.platform.glance().await?)
                .iter()
                .any(|it| it.subject == subject && it.change == Some(change))
        {
            cx.undid(change).await;
        }
        Ok(())
    }

    async fn undo(&self, action: &Action, cx: &Context) -> Result<()> {
        let cx = &undo::unstoppable(cx);
        match action {
            Action::PullImages { node, .. } | Action::BackUpEtcd { node, .. } => {
                errand::finish(self.platform, node, cx).await
            }
            Action::Update { .. } => {
                tidy(self.platform, cx, |it| it.change == Some(REQUEST)).await.map(drop)
            }
            Action::RollPool { pool, .. } if self.released.borrow().contains(pool) => {
                self.hold(pool, cx).await?;
                cx.note("the pool is paused again; nodes that have begun will finish").await;
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
