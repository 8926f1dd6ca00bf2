//! What a lab is asked to be.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::balancer::Balancer;
use crate::software::{
    DEFAULT_ETCD, DEFAULT_KUBERNETES, KUBERNETES_VERSIONS, OLDER_KUBERNETES_VERSIONS, etcd,
};

/// How many hosts of each role a cluster has, written `3+2`, or `1` for no workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    control_planes: u8,
    workers: u8,
}

impl Shape {
    /// Control planes first, then workers.
    pub(crate) fn nodes(self) -> Vec<Node> {
        let control_planes = (1..=self.control_planes).map(|n| Node {
            name: format!("cp{n}"),
            number: 10 + n,
            is_control_plane: true,
        });
        let workers = (1..=self.workers).map(|n| Node {
            name: format!("w{n}"),
            number: 20 + n,
            is_control_plane: false,
        });
        control_planes.chain(workers).collect()
    }

    pub(crate) fn has_workers(self) -> bool {
        self.workers > 0
    }

    /// How many hosts may run the workload.
    pub fn workload_hosts(self) -> u8 {
        if self.has_workers() { self.workers } else { self.control_planes }
    }
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (control_planes, workers) = text.split_once('+').unwrap_or((text, "0"));
        // The limits come from the address plan in `Shape::nodes`.
        let control_planes = control_planes.parse().ok().filter(|n| (1..=9).contains(n));
        let workers = workers.parse().ok().filter(|n| *n <= 200);
        let (control_planes, workers) = control_planes.zip(workers).with_context(|| {
            format!("`{text}` is not a shape: write 1-9 control planes + 0-200 workers, as in 3+2")
        })?;
        Ok(Self { control_planes, workers })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}", self.control_planes, self.workers)
    }
}

/// A host's place in a shape.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub name: String,
    /// The last byte of the host's address, and the third of its pods' addresses.
    pub number: u8,
    pub is_control_plane: bool,
}

impl Node {
    pub fn address(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.number)
    }

    pub fn pod_subnet(&self) -> String {
        format!("10.244.{}.0/24", self.number)
    }

    /// The address that the host would give to a pod last.
    pub fn last_pod_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 244, self.number, 254)
    }
}

/// A cluster to build. Specs that differ only in disk limits, or in the kind of haproxy, share
/// one saved state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub(crate) shape: Shape,
    pub(crate) kubernetes: String,
    pub(crate) etcd: String,
    #[serde(default)]
    pub(crate) balancer: Balancer,
    pub(crate) kubelet_settings: Vec<String>,
    pub(crate) disk_limits: BTreeMap<String, u64>,
}

impl Spec {
    /// A cluster of this shape, at Kubernetes 1.33.4 and etcd 3.5.16.
    pub fn new(shape: &str) -> Result<Self> {
        Ok(Self {
            shape: shape.parse()?,
            kubernetes: DEFAULT_KUBERNETES.to_owned(),
            etcd: DEFAULT_ETCD.to_owned(),
            balancer: Balancer::default(),
            kubelet_settings: Vec::new(),
            disk_limits: BTreeMap::new(),
        })
    }

    /// Starts at another of [`KUBERNETES_VERSIONS`], or at one of [`OLDER_KUBERNETES_VERSIONS`].
    pub fn kubernetes(self, version: &str) -> Self {
        Self { kubernetes: version.trim_start_matches('v').to_owned(), ..self }
    }

    /// Pins another of [`etcd_tags`](crate::etcd_tags) in kubeadm's configuration.
    pub fn etcd(self, tag: &str) -> Self {
        Self { etcd: tag.to_owned(), ..self }
    }

    /// Chooses what stands at the control-plane endpoint.
    pub fn balancer(self, balancer: Balancer) -> Self {
        Self { balancer, ..self }
    }

    /// Adds a top-level line to the `KubeletConfiguration`, such as `serverTLSBootstrap: true`.
    pub fn kubelet_setting(mut self, line: &str) -> Self {
        self.kubelet_settings.push(line.to_owned());
        self
    }

    /// Gives one host a disk of this size, for everything that it writes.
    pub fn disk_limit(mut self, host: &str, mebibytes: u64) -> Self {
        self.disk_limits.insert(host.to_owned(), mebibytes);
        self
    }

    /// The Kubernetes versions in this lab's mirror and registry, oldest first.
    pub fn versions(&self) -> Vec<&'static str> {
        let older = OLDER_KUBERNETES_VERSIONS.iter().skip_while(|v| **v != self.kubernetes);
        older.chain(KUBERNETES_VERSIONS).copied().collect()
    }

    /// The 33 of 1.33.4.
    pub(crate) fn minor(&self) -> u32 {
        self.kubernetes.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or_default()
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(
            self.versions().contains(&self.kubernetes.as_str()),
            "the lab has no Kubernetes {}: choose one of {}, or add it to KUBERNETES_VERSIONS",
            self.kubernetes,
            [OLDER_KUBERNETES_VERSIONS, KUBERNETES_VERSIONS].concat().join(", "),
        );
        let nodes = self.shape.nodes();
        for host in self.disk_limits.keys() {
            ensure!(
                nodes.iter().any(|node| node.name == *host),
                "cannot limit the disk of {host}: a {} cluster has no such host",
                self.shape,
            );
        }
        if self.etcd != DEFAULT_ETCD {
            etcd::directory(&self.etcd)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(shape: &str) -> Vec<String> {
        shape.parse::<Shape>().unwrap().nodes().into_iter().map(|node| node.name).collect()
    }

    #[test]
    fn shapes_name_their_hosts() {
        assert_eq!(names("1"), ["cp1"]);
        assert_eq!(names("3+2"), ["cp1", "cp2", "cp3", "w1", "w2"]);
    }

    #[test]
    fn impossible_shapes_are_refused() {
        for text in ["", "0+2", "10", "3+", "3+2+1", "1+201", "three"] {
            assert!(text.parse::<Shape>().is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_lab_that_starts_earlier_has_older_versions() {
        let spec = Spec::new("1").unwrap();
        assert_eq!(spec.versions(), KUBERNETES_VERSIONS);
        assert_eq!(spec.kubernetes("1.31.4").versions()[..3], ["1.31.4", "1.32.3", "1.33.4"]);
    }

    #[test]
    fn a_spec_names_what_it_cannot_have() {
        let spec = Spec::new("1+1").unwrap();
        let error = |spec: Spec| spec.validate().unwrap_err().to_string();
        assert!(error(spec.clone().kubernetes("v1.2.3")).contains("no Kubernetes 1.2.3"));
        assert!(error(spec.disk_limit("w2", 512)).contains("disk of w2"));
    }
}
