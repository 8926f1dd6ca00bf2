//! Waits with deadlines.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// A flag for a signal handler to set. Every wait then fails, so that labs are dropped.
pub fn interrupt_flag() -> Arc<AtomicBool> {
    Arc::clone(&INTERRUPTED)
}

/// Repeats `attempt` until it succeeds. After `seconds`, fails with its last error.
pub fn wait_for<T>(what: &str, seconds: u64, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted while waiting for {what}");
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() >= deadline => {
                return Err(error.context(format!("waited {seconds} s for {what}")));
            }
            Err(_) => thread::sleep(Duration::from_millis(200)),
        }
    }
}

pub fn wait_until(what: &str, seconds: u64, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, seconds, || is_so()?.then_some(()).context("it is not so"))
}
