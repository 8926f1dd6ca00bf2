//! Getting a session from an sshd that has none to spare.
//!
//! Counting our own is not enough: a host may allow fewer than the default, and sshd goes on counting
//! a session for a moment after we have seen it end. A refused command has not begun, so asking again
//! is safe whatever it does.

use std::sync::Arc;
use std::time::Duration;

use openssh::{Child, Error, OwningCommand, Session};
use tokio::sync::{RwLock, RwLockReadGuard};

const PAUSE: Duration = Duration::from_millis(100);
/// How many refusals to sit out while no command of ours is there to give up its session.
const PATIENCE: u32 = 50;

#[derive(Default)]
pub(crate) struct Admission {
    /// Read by each command for as long as it runs.
    running: RwLock<()>,
}

impl Admission {
    /// While the guard lives, other commands wait for this one's session rather than give up.
    /// `timeout` is for each of sshd's answers: the commands that are waited for have their own.
    pub async fn spawn(
        &self,
        command: &mut OwningCommand<Arc<Session>>,
        timeout: Duration,
    ) -> Result<(Child<Arc<Session>>, RwLockReadGuard<'_, ()>), Error> {
        let mut patience = PATIENCE;
        loop {
            let answer = tokio::time::timeout(timeout, command.spawn()).await;
            match answer.unwrap_or(Err(Error::Disconnected)) {
                Err(error) if is_refusal(&error) && patience > 0 => {}
                answer => return Ok((answer?, self.running.read().await)),
            }
            let is_alone = self.running.try_write().is_ok();
            patience = if is_alone { patience - 1 } else { PATIENCE };
            tokio::time::sleep(PAUSE).await;
        }
    }
}

/// `ssh` tells this from its other refusals in words alone.
pub(crate) fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::SshMux(cause) if cause.to_string().contains("Session open refused"))
}
