//! One module for each command, or pair of like commands.

mod abort;
mod assess;
mod controller;
mod describe;
pub mod etcd;
mod fleet;
mod history;
mod look;
mod manual;
mod nodes;
mod operators;
mod release;
mod restore;
mod rollback;
mod run;
mod serve;
mod status;
mod upgrade;

use funicular_core::{Failure, Result};
use funicular_engine::Abortable;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::Exit;
use crate::setup::Setup;
use crate::show::Progress;

pub use abort::abort;
pub use assess::{check, for_pipelines, plan, snapshot};
pub use controller::controller;
pub use describe::{explain, inventory, knowledge, rule, schema};
pub use fleet::fleet;
pub use history::{history, report};
pub use manual::{completions, manual};
pub use nodes::nodes;
pub use operators::operators;
pub use release::release;
pub use restore::restore;
pub use rollback::rollback;
pub use serve::serve;
pub use status::status;
pub use upgrade::upgrade;

/// Ctrl-C, and the polite request of a service manager or a pipeline.
struct Interruptions([Signal; 2]);

impl Interruptions {
    fn listen() -> Result<Self> {
        let listen =
            |kind| signal(kind).map_err(|error| Failure::cannot("listen for signals", &error));
        Ok(Self([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// As `user@machine`.
fn operator_name() -> String {
    let user =
        ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    format!("{}@{}", user.as_deref().unwrap_or("someone"), machine_name())
}

fn machine_name() -> String {
    let name = ["/proc/sys/kernel/hostname", "/etc/hostname"]
        .into_iter()
        .find_map(|path| std::fs::read_to_string(path).ok());
    name.as_deref().map_or("unknown", str::trim).to_owned()
}

/// A glance at the cluster, once no step is under way on it.
async fn settled<P: Abortable>(setup: &Setup, cluster: &P) -> Result<P::Snapshot> {
    let progress = Progress::on_stderr();
    let settled = cluster.settle(&setup.context(&progress)).await;
    progress.clear();
    settled?;
    cluster.glance().await
}

/// For a command that only reads.
pub async fn interruptibly(work: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    until_interrupted(Box::pin(work))
        .await?
        .ok_or_else(|| Failure::new("interrupted; nothing was changed"))
}

/// Runs work that is safe to abandon. Dropping it, rather than dying, closes its connections tidily.
async fn until_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    let mut interruptions = Interruptions::listen()?;
    tokio::select! {
        result = work => result.map(Some),
        () = interruptions.next() => Ok(None),
    }
}
