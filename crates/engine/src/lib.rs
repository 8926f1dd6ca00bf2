//! Runs plans, for every platform: scheduling, waiting, the event stream and the journal.
//!
//! Deadlines follow tokio's clock and timestamps follow a clock that is passed in, so the same
//! code runs in tests on virtual time.

mod context;
mod events;
mod journal;
mod platform;
mod scheduler;
mod sqlite;

pub use context::{Context, Patience, Seen, Stop};
pub use events::Events;
pub use journal::{Journal, Run};
pub use platform::{Actor, Identity, Platform};
pub use scheduler::run_stage;
pub use sqlite::SqliteJournal;
