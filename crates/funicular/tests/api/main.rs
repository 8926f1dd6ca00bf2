//! The API tier: real etcd, API server and controllers on loopback, with no hosts.

mod addons;
mod check;
mod client;
#[path = "../shared/daemon.rs"]
mod daemon;
mod dashboard;
mod desk;
mod etcd;
mod fleet;
#[path = "../shared/folder.rs"]
mod folder;
mod hub;
mod kubernetes;
mod lease;
mod openshift;
mod operators;
mod prometheus;
#[path = "../shared/run.rs"]
mod run;
#[path = "../shared/webhook.rs"]
mod webhook;
