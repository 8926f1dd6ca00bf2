//! Everything that was observed of a kubeadm cluster, as plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use funicular_cluster::csr::Machine;
use funicular_cluster::workload::Workload;
use funicular_cluster::{Node, Objects, Pod};
use funicular_core::{Failure, Image, Pool, Pools, Result, Version};
use funicular_etcd::Survey;
use serde::Serialize;
use serde_json::Value;

use crate::action::Soak;
use crate::config::{ClusterConfig, Place};
use crate::manifest::{Component, Endpoint, Manifest, flag};
use crate::scripts::staged_path;

#[derive(Clone)]
pub struct Snapshot {
    pub(crate) objects: Objects,
    pub(crate) hosts: Vec<Host>,
    pub(crate) unreachable: Vec<(String, Failure)>,
    pub(crate) config: ClusterConfig,
    /// What `kubeadm upgrade node` writes on every node.
    pub(crate) shared_kubelet_config: Option<Value>,
    /// The addresses behind the `kubernetes` Service.
    pub(crate) registered_api_servers: Vec<String>,
    /// That Service's own address.
    pub(crate) service_address: Option<IpAddr>,
    pub(crate) controller_leader: Option<String>,
    pub(crate) etcd: Survey,
    /// Those that kubeadm installed and still looks after.
    pub(crate) addons: BTreeMap<Addon, Workload>,
    pub(crate) done: Done,
    /// One release of each minor that the goal leads through, oldest first.
    pub(crate) releases: Vec<Version>,
    /// Present once a goal has been staged.
    pub(crate) target: Option<Target>,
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
}

/// What kubeadm wants, given the cluster's configuration.
#[derive(Clone)]
pub struct Target {
    /// The goal's own choice of etcd.
    pub etcd: Image,
    /// For each version on the way.
    pub images: BTreeMap<Version, Images>,
    /// Needed images for which their registry answered "not found".
    pub missing_images: BTreeSet<Image>,
}

#[derive(Clone)]
pub struct Images {
    pub pause: Image,
    pub addons: BTreeMap<Addon, Image>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Addon {
    #[serde(rename = "coredns")]
    CoreDns,
    #[serde(rename = "kube-proxy")]
    KubeProxy,
}

#[derive(Clone, Default)]
pub struct Host {
    /// In the inventory.
    pub name: String,
    /// What its kubelet calls it.
    pub node: String,
    pub hostname: String,
    /// In the inventory.
    pub address: String,
    /// In the inventory.
    pub groups: Vec<String>,
    /// Its node's.
    pub labels: BTreeMap<String, String>,
    pub boot_id: String,
    /// As in the download site's paths.
    pub arch: String,
    pub machine: Machine,
    pub missing_tools: Vec<String>,
    pub kubelet: Kubelet,
    /// The installed kubeadm, kubelet and kubectl, by name.
    pub binaries: BTreeMap<&'static str, Binary>,
    /// The checksums of what lies in the staging folder, by path.
    pub staged: BTreeMap<String, String>,
    /// In the staging folder's filesystem.
    pub free_bytes: u64,
    /// Every name of every image on the host, unless the runtime would not say.
    pub images: Option<Result<BTreeSet<String>>>,
    pub kube_proxy: Option<Version>,
    pub step_is_running: bool,
    /// The number of the last run that claimed this host.
    pub fence: u64,
    pub control_plane: Option<ControlPlane>,
}

#[derive(Clone, Default)]
pub struct Kubelet {
    pub running: Option<Version>,
    pub command: Vec<String>,
    /// Null if kubeadm's file is missing or unreadable.
    pub config: Value,
}

#[derive(Clone, Default)]
pub struct Binary {
    pub path: String,
    pub version: Option<Version>,
    pub is_packaged: bool,
}

pub type Manifests = BTreeMap<Component, Manifest>;

#[derive(Clone, Default)]
pub struct ControlPlane {
    /// Always has the API server's.
    pub manifests: Manifests,
    /// Other files that the kubelet reads as the same pods.
    pub strays: Vec<(String, Component)>,
    /// What each process says it is, or why it is not healthy.
    pub running: BTreeMap<Component, Result<Version>>,
    /// Its controller-manager and scheduler talk to its own API server, not to a balancer.
    pub controllers_are_local: bool,
    /// `None` unless iptables works for the API server's address family.
    pub firewall: Option<Firewall>,
    /// Where the cluster's endpoint leads from this host.
    pub endpoint_address: Option<IpAddr>,
    pub rendered: Rendered,
}

#[derive(Clone)]
pub struct Firewall {
    /// `iptables` or `ip6tables`.
    pub program: &'static str,
    pub has_nat: bool,
    /// The owner limits who may connect to this host. Forwarded connections would get past that.
    pub filters_input: bool,
}

/// Empty on a host whose manifests need no change.
#[derive(Clone, Default)]
pub struct Rendered {
    /// By the kubeadm of each version that wrote the manifests now on disk.
    pub originals: Vec<Manifests>,
    /// For each version on the way.
    pub next: BTreeMap<Version, Manifests>,
    /// For a last stage that changes etcd's minor.
    pub last_etcd: Option<Manifest>,
}

impl Snapshot {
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
        let host = self.hosts.iter().find(|host| host.name == name);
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

impl Host {
    pub fn pool_name<'a>(&self, pools: &'a Pools) -> &'a str {
        match self.control_plane {
            Some(_) => Pool::CONTROL_PLANE,
            None => &pools.of(&self.labels, &self.groups).name,
        }
    }

    pub fn installed(&self, binary: &str) -> Option<Version> {
        self.binaries.get(binary)?.version
    }

    /// Where this host has, or will be given, the kubeadm of `version`.
    pub fn kubeadm(&self, version: Version) -> String {
        let installed =
            self.binaries.get("kubeadm").filter(|binary| binary.version == Some(version));
        installed.map_or_else(|| staged_path(version, "kubeadm"), |binary| binary.path.clone())
    }

    pub fn has_image(&self, image: &Image) -> bool {
        matches!(&self.images, Some(Ok(images)) if images.contains(&image.canonical()))
    }

    pub fn place<'a>(&'a self, plane: &ControlPlane) -> Place<'a> {
        Place {
            node: &self.node,
            api: plane.api_server().advertised(),
            runtime: self.kubelet.runtime(),
        }
    }

    /// Every Kubernetes process on it that said what it is.
    pub fn running(&self) -> impl Iterator<Item = (&'static str, Version)> {
        let plane = self.control_plane.iter().flat_map(|plane| {
            Component::ALL[1..]
                .iter()
                .map(|&component| (component.name(), plane.version_of(component)))
        });
        let own = [("kubelet", self.kubelet.running), ("kube-proxy", self.kube_proxy)];
        plane.chain(own).filter_map(|(name, version)| Some((name, version?)))
    }
}

impl Kubelet {
    pub fn flag(&self, name: &str) -> Option<&str> {
        flag(self.command.iter().map(String::as_str), name)
    }

    pub fn setting(&self, name: &str) -> Option<&str> {
        self.config[name].as_str().filter(|value| !value.is_empty())
    }

    /// The container runtime's endpoint.
    pub fn runtime(&self) -> &str {
        self.flag("container-runtime-endpoint")
            .or(self.setting("containerRuntimeEndpoint"))
            .unwrap_or("unix:///run/containerd/containerd.sock")
    }

    /// `None` if its health endpoint is switched off.
    pub fn health_endpoint(&self) -> Option<Endpoint> {
        let port = self
            .flag("healthz-port")
            .map_or(self.config["healthzPort"].as_u64(), |port| port.parse().ok());
        let address = self.flag("healthz-bind-address").or(self.setting("healthzBindAddress"));
        let port = u16::try_from(port.unwrap_or(10248)).ok().filter(|&port| port != 0)?;
        Some(Endpoint::local(address, port))
    }

    /// Where it keeps its serving certificate, if with `config` it asks the cluster for one.
    pub fn requested_certificate(&self, config: &Value) -> Option<String> {
        let asks = config["serverTLSBootstrap"] == true
            || self.command.iter().any(|word| {
                ["--rotate-server-certificates", "--rotate-server-certificates=true"]
                    .contains(&word.as_str())
            });
        let folder = self.flag("cert-dir").unwrap_or("/var/lib/kubelet/pki");
        asks.then(|| format!("{folder}/kubelet-server-current.pem"))
    }
}

impl ControlPlane {
    pub fn api_server(&self) -> &Manifest {
        &self.manifests[&Component::ApiServer]
    }

    /// The authority, certificate and key with which the API server reaches etcd.
    pub fn etcd_credentials(&self) -> [&str; 3] {
        ["etcd-cafile", "etcd-certfile", "etcd-keyfile"]
            .map(|name| self.api_server().flag(name).unwrap_or_default())
    }

    pub fn version_of(&self, component: Component) -> Option<Version> {
        self.running.get(&component)?.as_ref().ok().copied()
    }

    /// Of the API server and the controllers.
    pub fn kubernetes_versions(&self) -> impl Iterator<Item = Version> {
        Component::ALL[1..].iter().filter_map(|&component| self.version_of(component))
    }

    /// Whether both the manifest and the process are at `version`.
    pub fn is_at(&self, component: Component, version: Version) -> bool {
        self.version_of(component) == Some(version)
            && self.manifests.get(&component).and_then(Manifest::version) == Some(version)
    }
}
