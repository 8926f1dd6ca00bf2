//! Asking etcd itself: membership, health, leadership and snapshots.

mod backup;
mod client;
mod survey;
mod wire;

pub use backup::{Backup, verify};
pub use client::{Client, Credentials};
pub use survey::{Member, Report, Survey};
