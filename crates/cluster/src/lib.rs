//! What every Kubernetes cluster has in common: its API, nodes, drains and certificate requests.

mod api;
mod authors;
mod budget;
mod changes;
pub mod check;
pub mod cordon;
pub mod csr;
mod drain;
mod find;
mod handshake;
mod headroom;
mod leader;
mod node;
mod objects;
mod pod;
mod room;
mod servers;
pub mod steer;
pub mod system;
mod tenants;
pub mod workload;

pub use api::{Api, Credentials, Trust};
pub use budget::Budget;
pub use drain::Drain;
pub use headroom::Headroom;
pub use leader::Pulse;
pub use node::{Cordon, Node};
pub use objects::Objects;
pub use pod::{Owner, Pod};
pub use room::Room;
pub use servers::Servers;
pub use tenants::Tenants;
