//! Runs plans, for every platform: scheduling, waiting, the event stream and the journal.
//!
//! Deadlines follow tokio's clock and timestamps follow a clock that is passed in, so the same
//! code runs in tests on virtual time.

mod apart;
mod context;
mod database;
mod events;
mod gates;
mod hooks;
mod journal;
mod platform;
mod scheduler;
mod sqlite;
mod step;
mod window;

pub use apart::apart;
pub use context::{Context, Patience, Seen, Stop};
pub use database::Database;
pub use events::Events;
pub use hooks::Hooked;
pub use journal::{Journal, Run};
pub use platform::{Abortable, Actor, Holder, Identity, Occasion, Part, Platform, TakenBack};
pub use scheduler::{StageEnd, run_stage};
pub use sqlite::SqliteJournal;
pub use step::confirm_earlier;
pub use window::WINDOW;
