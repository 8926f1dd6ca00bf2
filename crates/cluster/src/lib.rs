//! What every Kubernetes cluster has in common: its API, nodes, drains and certificate requests.

mod api;
mod authors;
pub mod check;
pub mod cordon;
pub mod csr;
mod drain;
mod leader;
mod objects;
mod servers;
pub mod system;
pub mod workload;

pub use api::{Api, Credentials, Trust};
pub use drain::Drain;
pub use objects::{Budget, Cordon, Node, Objects, Pod, Tenure};
pub use servers::Servers;
