//! Work that blocks, kept off the one thread that everything else runs on.

use funicular_core::{Failure, Result};

/// The thread is its own, because the runtime would wait for a blocked one of its pool when it ends.
pub async fn apart<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    /// As much as the main thread has, for readers of nested documents.
    const STACK: usize = 8 << 20;
    let (runtime, (answer, answered)) =
        (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
    let thread = std::thread::Builder::new().stack_size(STACK).spawn(move || {
        let _entered = runtime.enter();
        drop(answer.send(work()));
    });
    thread.map_err(|error| Failure::cannot("start a thread", &error))?;
    answered.await.map_err(|_| {
        Failure::new("a thread has panicked")
            .remedy("This is a bug in funicular. Please report it.")
    })?
}
