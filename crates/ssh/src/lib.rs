//! Scripts, files and tunnels on a host, as root, over one multiplexed connection.
//!
//! The connection is made by the system's `ssh`, so the user's configuration, agent and jump hosts
//! apply. A connection that is lost, or closed to make room for others, is made again by the next call.

mod admission;
mod dialogue;
mod host;
mod master;
mod script;
mod switchboard;
mod tunnel;

pub use dialogue::Dialogue;
pub use host::{Host, Output};
pub use master::Destination;
pub use script::Script;
pub use switchboard::Switchboard;
pub use tunnel::Tunnel;
