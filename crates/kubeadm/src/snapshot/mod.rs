//! Everything that was observed of a kubeadm cluster, as plain data.

mod host;
mod plane;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use funicular_cluster::workload::Workload;
use funicular_cluster::{Node, Objects, Pod};
use funicular_core::{Failure, Image, Result, Version};
use funicular_etcd::Survey;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use host::{Binary, Certificate, Condition, EtcdService, Host, Kubelet, Package};
pub use plane::{ControlPlane, Firewall, Manifests, Rendered};

use crate::action::Soak;
use crate::config::ClusterConfig;
use crate::edits::corefile::Corefile;
use crate::manifest::Component;
use crate::secrets::redacting;
use crate::trial::Trial;

/// Saving one leaves out whatever could hold a secret, and nothing that a check or a plan needs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub(crate) objects: Objects,
    /// Those that are, or should be, nodes.
    pub(crate) hosts: Vec<Host>,
    /// Those that are listed only for their etcd.
    pub(crate) etcd_hosts: Vec<Host>,
    pub(crate) unreachable: Vec<(String, Failure)>,
    #[serde(serialize_with = "redacting")]
    pub(crate) config: ClusterConfig,
    /// What `kubeadm upgrade node` writes on every node.
    #[serde(serialize_with = "redacting")]
    pub(crate) shared_kubelet_config: Option<Value>,
    /// The addresses behind the `kubernetes` Service.
    pub(crate) registered_api_servers: Vec<String>,
    /// That Service's own address.
    pub(crate) service_address: Option<IpAddr>,
    pub(crate) controller_leader: Option<String>,
    pub(crate) etcd: Survey,
    /// Those that kubeadm installed and still looks after.
    pub(crate) addons: BTreeMap<Addon, Workload>,
    /// The folder for backups on this machine, and the bytes free there.
    pub(crate) backup_room: Option<(String, u64)>,
    #[serde(skip)]
    pub(crate) done: Done,
    /// One release of each minor that the goal leads through, oldest first.
    pub(crate) releases: Vec<Version>,
    /// Present once a goal has been staged.
    pub(crate) target: Option<Target>,
    /// Those that did not pass.
    pub(crate) trials: Vec<Trial>,
}

/// What this process has done that the cluster does not show. Another process does it again.
#[derive(Clone, Default)]
pub struct Done {
    /// It has taken a verified snapshot of etcd.
    pub backup: bool,
    /// It has run this version's phases for configuration and roles.
    pub reconciled: Option<Version>,
    /// It has tainted the nodes that wait for this version.
    pub steered: Option<Version>,
    pub soaks: BTreeSet<Soak>,
    /// Whether each host that was tried can pass connections to another API server.
    pub forwarding: BTreeMap<String, bool>,
    /// The hosts that have been given what their machine configuration needs.
    pub staged_machines: BTreeSet<String>,
}

/// What kubeadm wants, given the cluster's configuration.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    /// The goal's own choice of etcd, unless that is external.
    pub etcd: Option<Image>,
    /// If its owner has edited it, and CoreDNS is due.
    pub corefile: Option<Corefile>,
    /// For each version on the way.
    pub images: BTreeMap<Version, Images>,
    /// Needed images for which their registry answered "not found".
    pub missing_images: BTreeSet<Image>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Images {
    pub pause: Image,
    pub addons: BTreeMap<Addon, Image>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Addon {
    #[serde(rename = "coredns")]
    CoreDns,
    #[serde(rename = "kube-proxy")]
    KubeProxy,
}

impl Snapshot {
    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// Kubernetes' own images, as the hosts have them or as the goal would bring them, each with its
    /// digest if a host knows it. `None` unless a goal was staged.
    pub fn images(&self) -> Option<BTreeSet<Image>> {
        let of_pods = self.control_planes().flat_map(|(_, plane)| {
            let next: Vec<_> = plane
                .rendered
                .next
                .values()
                .flat_map(BTreeMap::values)
                .chain(&plane.rendered.last_etcd)
                .collect();
            if next.is_empty() { plane.manifests.values().collect() } else { next }
        });
        let staged = self.target.as_ref()?.images.values();
        let others = staged.flat_map(|images| {
            images
                .addons
                .iter()
                .filter(|(addon, _)| self.addons.contains_key(addon))
                .map(|it| it.1)
                .chain([&images.pause])
        });
        let pin = |image: &Image| {
            let start = format!("{}@", image.canonical());
            let mut names =
                self.hosts.iter().filter_map(|host| host.images.as_ref()?.as_ref().ok()).flatten();
            names
                .find_map(|name| name.strip_prefix(&start))
                .map_or(image.clone(), |digest| image.pinned_to(digest))
        };
        Some(of_pods.map(|manifest| &manifest.image).chain(others).map(pin).collect())
    }

    pub fn architectures(&self) -> BTreeSet<String> {
        self.hosts.iter().map(|host| host.arch.clone()).collect()
    }

    /// One for each minor between the cluster and the goal that it was staged for.
    pub fn versions_on_the_way(&self) -> &[Version] {
        &self.releases
    }

    pub(crate) fn all_hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().chain(&self.etcd_hosts)
    }

    /// The members of an external etcd that systemd runs on known hosts.
    pub(crate) fn etcd_services(&self) -> impl Iterator<Item = (&Host, &EtcdService)> {
        let hosts = self.all_hosts().filter(|_| self.config.has_external_etcd());
        hosts.filter_map(|host| Some((host, host.etcd.as_ref()?)))
    }

    /// The hosts whose etcd member is known, whether it is a static pod or a service.
    pub(crate) fn etcd_members(&self) -> impl Iterator<Item = &Host> {
        let stacked = self.control_planes().filter(|(_, plane)| plane.has_etcd());
        stacked.map(|(host, _)| host).chain(self.etcd_services().map(|(host, _)| host))
    }

    pub(crate) fn etcd_on(&self, host: &Host) -> Option<Version> {
        match &host.control_plane {
            Some(plane) if plane.has_etcd() => plane.version_of(Component::Etcd),
            _ => Some(self.etcd.report(&host.name)?.version),
        }
    }

    pub(crate) fn control_planes(&self) -> impl Iterator<Item = (&Host, &ControlPlane)> {
        self.hosts.iter().filter_map(|host| Some((host, host.control_plane.as_ref()?)))
    }

    pub(crate) fn api_server_versions(&self) -> impl Iterator<Item = Version> {
        self.control_planes().filter_map(|(_, plane)| plane.version_of(Component::ApiServer))
    }

    /// What it says it is, or else what its DaemonSet does: its metrics may be out of reach.
    pub(crate) fn kube_proxy_on(&self, host: &Host) -> Option<Version> {
        host.kube_proxy
            .or_else(|| Some(self.addons.get(&Addon::KubeProxy)?.image.as_ref()?.tag()?.version))
    }

    /// Whether the leading controller-manager is on this host, or might be.
    pub(crate) fn may_lead(&self, host: &Host) -> bool {
        self.controller_leader.as_ref().is_none_or(|leader| *leader == host.hostname)
    }

    /// Tells whether upgrading a host's kubelet could cost requests while `addon` rolls out: by
    /// stopping the leader that keeps endpoints up to date, or by evicting pods. CoreDNS serves on
    /// for longer after its eviction than a kube-proxy takes to restart.
    pub(crate) fn disturbers(&self, addon: Addon) -> impl Fn(&Host) -> bool {
        let is_dns = |pod: &Pod| pod.namespace == "kube-system" && pod.name.starts_with("coredns-");
        let quiet = self.control_planes().filter(|(host, _)| !self.may_lead(host));
        let mut quiet: Vec<_> = quiet.map(|(host, _)| &host.node).collect();
        for pod in &self.objects.pods {
            quiet.retain(|&node| pod.node != *node || (addon != Addon::CoreDns && is_dns(pod)));
        }
        move |host| !quiet.contains(&&host.node)
    }

    /// The oldest API server or controller.
    pub(crate) fn oldest_control_plane(&self) -> Option<Version> {
        self.control_planes().flat_map(|(_, plane)| plane.kubernetes_versions()).min()
    }

    /// The cluster's endpoint, if it is an address that kube-vip or keepalived moves among the
    /// control planes.
    pub(crate) fn moving_address(&self) -> Option<IpAddr> {
        self.control_planes().find_map(|(host, plane)| {
            let is_its_own =
                |address: &IpAddr| plane.api_server().advertised().address.parse() == Ok(*address);
            plane
                .endpoint_address
                .filter(|address| host.machine.addresses.contains(address) && !is_its_own(address))
        })
    }

    pub(crate) fn host(&self, name: &str) -> Result<&Host> {
        let host = self.all_hosts().find(|host| host.name == name);
        host.ok_or_else(|| Failure::new(format!("{name} was not observed")))
    }

    /// A lone node is not drained: its pods have nowhere to go, and a budget would wait for ever.
    pub(crate) fn drains(&self) -> bool {
        self.objects.nodes.len() > 1
    }

    pub(crate) fn nodes(&self) -> BTreeMap<&str, &Node> {
        self.objects.nodes.iter().map(|node| (node.name.as_str(), node)).collect()
    }
}

impl Addon {
    /// Of its workload, its ConfigMap, its image and its phase in kubeadm alike.
    pub fn name(self) -> &'static str {
        match self {
            Self::CoreDns => "coredns",
            Self::KubeProxy => "kube-proxy",
        }
    }
}
