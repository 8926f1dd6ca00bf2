//! Keeping the number of open connections bounded, however many hosts there are.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Semaphore, SemaphorePermit};

/// Each connection is an `ssh` process and a few descriptors.
const CONNECTIONS: usize = 64;

/// Shared by the hosts of one cluster.
pub struct Switchboard {
    limit: usize,
    commands: Semaphore,
    /// The hosts that may have a connection, the longest unused first.
    recent: Mutex<VecDeque<Weak<dyn Line>>>,
}

pub(crate) trait Line: Send + Sync {
    /// Closes the connection, unless it is in use. Returns whether it is closed now.
    fn hang_up(&self) -> bool;
}

impl Switchboard {
    pub fn new() -> Arc<Self> {
        Self::with_limit(CONNECTIONS)
    }

    fn with_limit(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, commands: Semaphore::new(limit), recent: Mutex::default() })
    }

    /// A command keeps its connection open, so only so many run at once.
    pub(crate) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.commands.acquire().await.ok()
    }

    /// Notes that `line` is about to be used, and closes idle ones to make room for it.
    pub(crate) fn make_room_for(&self, line: Weak<dyn Line>) {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.retain(|other| !other.ptr_eq(&line));
        let mut excess = (recent.len() + 1).saturating_sub(self.limit);
        recent.retain(|other| {
            let closes = excess > 0 && other.upgrade().is_none_or(|other| other.hang_up());
            excess -= usize::from(closes);
            !closes
        });
        recent.push_back(line);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::*;

    struct Stub {
        is_busy: bool,
        is_open: AtomicBool,
    }

    impl Line for Stub {
        fn hang_up(&self) -> bool {
            self.is_open.store(self.is_busy, Relaxed);
            !self.is_busy
        }
    }

    #[test]
    fn the_longest_unused_idle_connection_makes_room() {
        let board = Switchboard::with_limit(3);
        let lines: Vec<_> =
            (0..5).map(|n| Arc::new(Stub { is_busy: n == 0, is_open: false.into() })).collect();
        for number in [0, 1, 2, 1, 3, 1, 4] {
            board.make_room_for(Arc::downgrade(&lines[number]) as _);
            lines[number].is_open.store(true, Relaxed);
        }
        let open: Vec<_> = (0..5).filter(|&n| lines[n].is_open.load(Relaxed)).collect();
        assert_eq!(open, [0, 1, 4]);
    }
}
