//! One run at a time: a file lock among the users of one journal, and a lease among all clients.
//!
//! Both are for order and for clear messages. What keeps two runs from harming a cluster is the
//! claim on its hosts, which holds while the API is away too.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use funicular_core::{Failure, Result};
use funicular_engine::{Context, Holder, Identity, Journal, Platform, Run, Seen};
use tokio::time::{sleep, timeout};

const RENEW_EVERY: Duration = Duration::from_secs(10);
/// A lease that cannot be released goes stale by itself.
const RELEASE_WITHIN: Duration = Duration::from_secs(10);

pub(crate) struct Turn<'a, P> {
    platform: &'a P,
    journal: Rc<dyn Journal>,
    name: String,
    cx: &'a Context,
    journal_lock: RefCell<Option<Box<dyn Any>>>,
    /// Set once the lease is ours.
    holder: OnceCell<Holder>,
}

impl<'a, P: Platform> Turn<'a, P> {
    pub fn new(platform: &'a P, journal: Rc<dyn Journal>, name: String, cx: &'a Context) -> Self {
        Self {
            platform,
            journal,
            name,
            cx,
            journal_lock: RefCell::default(),
            holder: OnceCell::new(),
        }
    }

    /// Returns the last run, if it was cut short.
    pub async fn lock_journal(&self, cluster: &Identity) -> Result<Option<Run>> {
        // `status` takes the lock for an instant, to see whether anyone has it.
        for _ in 0..3 {
            if let Some(lock) = self.journal.hold(&cluster.id).await? {
                self.journal_lock.replace(Some(lock));
                return Ok(self.journal.latest(&cluster.id).await?.filter(Run::is_unfinished));
            }
            sleep(Duration::from_millis(200)).await;
        }
        Err(Failure::new("another funicular on this machine is upgrading this cluster")
            .remedy("Follow it with `funicular status --watch`, or stop it with Ctrl-C."))
    }

    /// Waits for the lease, and returns whether another client had it. Unless it is `needed`, a
    /// cluster that cannot be written to is no reason to wait.
    pub async fn take_lease(&self, needed: bool) -> Result<bool> {
        if self.holder.get().is_some() {
            return Ok(false);
        }
        let holder = Holder { name: self.name.clone(), client: self.journal.client().await? };
        let mut had_rival = false;
        let look = async || match self.platform.lease(&holder).await {
            Ok(Some(rival)) => {
                had_rival = true;
                Ok(Seen::Queued(format!("{rival} is working on this cluster")))
            }
            Ok(None) => Ok(Seen::Done(true)),
            Err(refusal) if !refusal.transient && !had_rival => {
                if needed {
                    self.cx.note(format!("going on without the lease: {refusal}")).await;
                }
                Ok(Seen::Done(false))
            }
            Err(_) if !needed && !had_rival => Ok(Seen::Done(false)),
            Err(failure) => Err(failure),
        };
        if self.cx.stop.or(self.cx.wait("its turn", look)).await? {
            self.holder.get_or_init(|| holder);
        }
        Ok(had_rival)
    }

    /// Renews the lease beside `work`, and releases it afterwards.
    pub async fn keep_during<T>(&self, work: impl Future<Output = T>) -> T {
        let result = tokio::select! {
            biased;
            result = work => result,
            never = self.keep_renewing() => never,
        };
        if let Some(holder) = self.holder.get() {
            // A renewal that was just abandoned may still land, and get in the way once.
            let release = async {
                while self.platform.release(holder).await.is_err() {
                    sleep(Duration::from_millis(200)).await;
                }
            };
            let _ = timeout(RELEASE_WITHIN, release).await;
        }
        result
    }

    async fn keep_renewing<T>(&self) -> T {
        loop {
            sleep(RENEW_EVERY).await;
            // Failures are expected: the run restarts what this talks to.
            if let Some(holder) = self.holder.get()
                && let Ok(Ok(Some(rival))) = timeout(RENEW_EVERY, self.platform.lease(holder)).await
            {
                let reason = Failure::new(format!("{rival} has taken this cluster over"));
                self.cx.note(format!("{reason}; stopping")).await;
                self.cx
                    .stop
                    .because(reason.remedy("Follow that run with `funicular status --watch`."));
                return std::future::pending().await;
            }
        }
    }
}

/// A word that no other process uses, and that sorts by time.
pub(crate) fn attempt_id(cx: &Context) -> String {
    let now = cx.events.now();
    format!("{}-{:06}", now.strftime("%Y%m%d-%H%M%S"), now.subsec_microsecond())
}
