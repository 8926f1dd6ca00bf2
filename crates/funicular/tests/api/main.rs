//! The API tier: real etcd, API server and controllers on loopback, with no hosts.

mod addons;
mod check;
mod client;
mod desk;
mod etcd;
mod fleet;
#[path = "../shared/folder.rs"]
mod folder;
mod kubernetes;
mod lease;
mod openshift;
mod operators;
mod prometheus;
#[path = "../shared/run.rs"]
mod run;
