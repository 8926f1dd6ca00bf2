//! Real throwaway Kubernetes clusters on one Linux machine.
//!
//! A [`Lab`] is a kubeadm cluster whose hosts are sets of namespaces, each with its own systemd,
//! sshd, containerd and kubelet. An [`ApiServer`] is a control plane alone, as plain processes.
//! Both install and cache what they need. A [`StandIn`] only plays clusters, by the thousand.
//! `docs/lab.md` is the manual.
//!
//! ```no_run
//! use funicular_lab::{Lab, Spec};
//!
//! let lab = Lab::start("example", &Spec::new("3+2")?)?;
//! let probe = lab.probe()?;
//! lab.host("cp2").reboot()?;
//! println!("{}", probe.stop().api);
//! # anyhow::Ok(())
//! ```

mod access;
mod api_server;
mod balancer;
mod browser;
mod bundle;
mod cache;
mod cgroup;
mod disk;
mod files;
mod health;
mod helper;
mod host;
mod http;
mod installations;
mod kubeadm;
mod lab;
mod ledger;
mod machine;
mod network;
mod probe;
mod process;
mod relay;
mod running;
mod sandbox;
mod software;
mod spec;
mod stand_in;
mod state;
mod wait;

pub use api_server::ApiServer;
pub use balancer::Balancer;
pub use browser::Browser;
pub use bundle::Bundle;
pub use cache::cache_dir;
pub use cgroup::CgroupVersion;
pub use host::Host;
pub use http::{Answer, ask};
pub use jiff::Timestamp;
pub use lab::Lab;
pub use ledger::{Entries, Ledger};
pub use machine::{api_tier_obstacle, lab_obstacle};
pub use probe::{Loss, Probe, ProbeReport, Tally};
pub use running::Process;
pub use software::etcd::{etcd_binary, etcd_tags, etcdctl_binary, newest_etcd};
pub use software::helm::helm_binary;
pub use software::kubernetes::kubectl_binary;
pub use software::oc::oc_binary;
pub use software::prometheus::prometheus_binary;
pub use software::{KUBERNETES_VERSIONS, OLDER_KUBERNETES_VERSIONS};
pub use spec::{Shape, Spec};
pub use stand_in::{Cluster as PlayedCluster, Fault, StandIn};
pub use wait::{interrupt_flag, wait_for, wait_until};
