//! funicular upgrades Kubernetes clusters. This crate is its command line.

mod arguments;
mod commands;
mod fleet;
mod offline;
mod openshift;
mod operators;
mod release;
mod setup;
mod show;
mod web;

use std::process::ExitCode;

use funicular_core::{Failure, Outcome, Verdict};

use crate::arguments::{Arguments, Command, Etcd};
use crate::commands::interruptibly;

/// The exit statuses that scripts depend on.
#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    Stopped = 1,
    Unusable = 2,
    Blocked = 3,
    Unknown = 4,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Ready => Self::Success,
            Verdict::Blocked => Self::Blocked,
            Verdict::Unknown => Self::Unknown,
        }
    }
}

impl From<Outcome> for Exit {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Done | Outcome::Aborted => Self::Success,
            Outcome::Stopped => Self::Stopped,
            Outcome::Unreadable => Self::Unusable,
            Outcome::Blocked => Self::Blocked,
            Outcome::Unknown => Self::Unknown,
        }
    }
}

fn main() -> ExitCode {
    let Arguments { common, command } = Arguments::of_this_process();
    let format = common.output;
    funicular_tls::install();
    let run = async {
        command.require_format(format)?;
        let setup = || setup::Setup::new(common);
        match command {
            Command::Check(asked) => interruptibly(commands::check(&setup()?, &asked)).await,
            Command::Plan(asked) => interruptibly(commands::plan(&setup()?, &asked)).await,
            Command::Upgrade { asked, yes } => commands::upgrade(&setup()?, &asked, yes).await,
            Command::Status { watch } => commands::status(&setup()?, watch).await,
            Command::Snapshot { asked, out } => {
                interruptibly(commands::snapshot(&setup()?, &asked, &out)).await
            }
            Command::Abort { .. } => commands::abort(&setup()?).await,
            Command::Rollback(back) => commands::rollback(&setup()?, &back).await,
            Command::History => commands::history(&setup()?).await,
            Command::Report { run, out } => {
                commands::report(&setup()?, run.as_deref(), out.as_deref()).await
            }
            Command::Etcd(Etcd::Status) => commands::etcd::status(&setup()?).await,
            Command::Etcd(Etcd::Backup) => commands::etcd::backup(&setup()?).await,
            Command::Etcd(Etcd::Restore { backup, consent }) => {
                commands::restore(&setup()?, backup.as_deref(), &consent).await
            }
            Command::Operators { command, sources } => {
                Box::pin(commands::operators(&setup()?, command, sources)).await
            }
            Command::Release { command, registries } => {
                interruptibly(commands::release(&setup()?, command, &registries)).await
            }
            Command::Nodes(command) => Box::pin(commands::nodes(&setup()?, command)).await,
            Command::Fleet { command, members } => {
                Box::pin(commands::fleet(&setup()?, *command, &members)).await
            }
            Command::Serve(flags) => Box::pin(commands::serve(&setup()?, *flags)).await,
            Command::Controller(flags) => Box::pin(commands::controller(&setup()?, flags)).await,
            Command::Completions { shell } => Ok(commands::completions(shell)),
            Command::Manual { folder } => commands::manual(&folder),
            Command::Inventory => commands::inventory(&setup()?, format).await,
            Command::Knowledge => setup().map(|_| commands::knowledge()),
            Command::Schema => Ok(commands::schema()),
            Command::Explain { id } => commands::explain(id.as_deref(), format),
        }
    };
    let exit = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::cannot("start", &error))
        .and_then(|runtime| runtime.block_on(run));
    let exit = exit.unwrap_or_else(|failure| {
        show::error(&failure, format);
        Exit::Unusable
    });
    ExitCode::from(exit as u8)
}
