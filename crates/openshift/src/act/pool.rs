//! Letting a pool update some of its nodes, or all.
//!
//! A pause keeps the machine-config operator from choosing further nodes, and those that it has chosen
//! finish regardless. So a wave is: unpause, see it begin, pause, see it end.

use funicular_core::{Failure, Result, Version};
use funicular_engine::Context;

use super::Acting;
use super::follow::of_pool;
use crate::action::POOL_PAUSE;
use crate::leftovers::pause_pool;
use crate::snapshot::{Machine, Pool, Snapshot};

impl Acting<'_> {
    pub(super) async fn hold(&self, name: &str, cx: &Context) -> Result<()> {
        self.platform
            .change(POOL_PAUSE, cx, |now| {
                Ok(now.pool(name).filter(|it| !it.pause.is_on).map(|it| pause_pool(it, true)))
            })
            .await?;
        self.released.borrow_mut().remove(name);
        Ok(())
    }

    pub(super) async fn roll(
        &self,
        name: &str,
        version: Version,
        until: Option<usize>,
        cx: &Context,
    ) -> Result<()> {
        let left = async |now: &Snapshot| {
            let pool = now.pool(name).ok_or_else(|| {
                Failure::new(format!("the pool {name} has been deleted"))
                    .remedy("Run the same command again.")
            })?;
            if pool.pause.is_theirs() {
                return Err(Failure::new(format!("somebody else has paused the pool {name}"))
                    .remedy("Unpause it when it may go on."));
            }
            let is_due = until
                .is_none_or(|until| now.started(pool, version) < until.min(pool.machines.len()));
            // Unpaused before its new config exists, it would roll out whatever else was waiting.
            let is_rendered = now.release_of(&pool.config) == Some(version);
            if is_due && pool.pause.is_marked && is_rendered {
                self.released.borrow_mut().insert(name.to_owned());
                self.platform.write(&pause_pool(pool, false)).await?;
                cx.undid(POOL_PAUSE).await;
            } else if !is_due && !pool.pause.is_on {
                self.hold(name, cx).await?;
            } else if !is_due && is_at_rest(now, pool, version)
                || until.is_none() && has_arrived(now, pool, version)
            {
                return Ok(None);
            }
            Ok(Some(if is_rendered {
                of_pool(now, pool)
            } else {
                format!("its config for {version} is not yet rendered")
            }))
        };
        self.follow(&format!("the pool {name}"), Some(name), cx, left).await?;
        self.released.borrow_mut().remove(name);
        Ok(())
    }
}

/// Every node that has begun is back in service.
fn is_at_rest(now: &Snapshot, pool: &Pool, version: Version) -> bool {
    let is_back = |it: &Machine| {
        !it.is_changing() && !it.is_degraded() && (!now.runs(it, version) || it.fault.is_none())
    };
    pool.machines.iter().all(is_back)
}

pub fn has_arrived(now: &Snapshot, pool: &Pool, version: Version) -> bool {
    pool.is_settled && now.pool_runs(pool, version) && is_at_rest(now, pool, version)
}
