//! Runs plans, for every platform: scheduling, waiting, the event stream and the journal.
//!
//! Deadlines follow tokio's clock and timestamps follow a clock that is passed in, so the same
//! code runs in tests on virtual time.

mod context;
mod events;
mod gates;
mod hooks;
mod journal;
mod platform;
mod scheduler;
mod sqlite;
mod step;
mod window;

pub use context::{Context, Patience, Seen, Stop};
pub use events::Events;
pub use hooks::Hooked;
pub use journal::{Journal, Run};
pub use platform::{Abortable, Actor, Holder, Identity, Occasion, Part, Platform, TakenBack};
pub use scheduler::{StageEnd, run_stage};
pub use sqlite::SqliteJournal;
pub use step::confirm_earlier;
