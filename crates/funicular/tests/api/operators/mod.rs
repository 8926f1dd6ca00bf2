//! Operators on a real API server. Pods, and unless `peer` says otherwise OLM, are stand-ins.

mod driving;
mod extensions;
mod fleet;
mod olm;
mod own;
mod peer;
pub mod pods;
pub mod repairs;
pub mod world;
