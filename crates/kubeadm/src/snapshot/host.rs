//! One host: its programs, its kubelet, and its condition.

use std::collections::{BTreeMap, BTreeSet};

use funicular_cluster::csr::Machine;
use funicular_core::{Goal, Image, Pool, Pools, Result, Version};
use funicular_release::machine::Found;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ControlPlane;
use crate::config::Place;
use crate::edits;
use crate::manifest::{Component, Endpoint, flag};
use crate::scripts::{KUBELET_CONFIG, staged_path};
use crate::secrets::redacting;
use crate::unit::Word;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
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
    pub binaries: BTreeMap<String, Binary>,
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
    pub etcd: Option<EtcdService>,
    /// Other files that its kubelet reads as a control plane's pods.
    pub strays: Vec<(String, Component)>,
    /// Whether or not it has an API server.
    pub has_etcd_pod: bool,
    /// Looked at before a run begins, and not between its stages.
    pub condition: Option<Condition>,
    /// As far as its last configuration, or the goal's, names it.
    pub setup: Found,
    /// It can be handed an image, without a registry.
    pub has_ctr: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kubelet {
    pub running: Option<Version>,
    #[serde(serialize_with = "redacting")]
    pub command: Vec<String>,
    /// Null if the file that it was given is missing or unreadable.
    #[serde(serialize_with = "redacting")]
    pub config: Value,
    /// What systemd would run at its next start.
    #[serde(skip)]
    pub next_command: Vec<Word>,
    /// The files of its `--config-dir`, in order.
    #[serde(skip)]
    pub drop_ins: Vec<(String, Value)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Binary {
    pub path: String,
    pub version: Option<Version>,
    pub package: Option<Package>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Package {
    /// `apt` or `dnf`.
    pub manager: String,
    pub name: String,
    pub version: Option<Version>,
}

/// A member of etcd that systemd runs as `etcd.service`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EtcdService {
    /// Those that it advertises to clients. Never empty.
    pub urls: Vec<String>,
    /// The paths of its authority, certificate and key.
    pub credentials: [String; 3],
    pub quota: Option<u64>,
    /// The names of those on its command line.
    pub flags: Vec<String>,
    /// etcd's own path, and those of the tools beside it, by name.
    pub binaries: BTreeMap<String, String>,
    pub is_packaged: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    /// The least and the most, in seconds, by which its clock can be ahead of this machine's.
    pub clock_ahead: (i64, i64),
    pub has_cgroup_v1: bool,
    /// The runtime's folder for images, and the bytes free there.
    pub image_room: Option<(String, u64)>,
    /// Those that a process would load at its next start.
    pub certificates: Vec<Certificate>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Certificate {
    pub path: String,
    pub seconds_left: i64,
    pub is_authority: bool,
}

impl Host {
    pub fn pool_name<'a>(&self, pools: &'a Pools) -> &'a str {
        match self.control_plane {
            Some(_) => Pool::CONTROL_PLANE,
            None => &pools.of(&self.labels, &self.groups).name,
        }
    }

    /// The package through which `binary` is upgraded. One of another name holds other things too.
    pub fn package(&self, binary: &str) -> Option<&Package> {
        self.binaries.get(binary)?.package.as_ref().filter(|package| package.name == binary)
    }

    pub fn packages(&self) -> impl Iterator<Item = &Package> {
        self.binaries.keys().filter_map(|binary| self.package(binary))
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

    /// The same, where a name that leads to something other than the release's digest does not count.
    pub fn has_image_of(&self, goal: &Goal, image: &Image) -> bool {
        matches!(&self.images, Some(Ok(names)) if crate::cri::lists(names, goal, image))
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

    /// Whether it reads the file that kubeadm rewrites. Kubespray's reads another.
    pub fn reads_kubeadms_file(&self) -> bool {
        self.flag("config") == Some(KUBELET_CONFIG)
    }

    /// The patch with which kubeadm keeps this node's own settings.
    pub fn patch(&self, shared: Option<&Value>) -> Option<Value> {
        edits::kubelet::own_settings(&self.config, shared.filter(|_| self.reads_kubeadms_file())?)
    }

    /// What it will read after its upgrade.
    pub fn next_config(&self, shared: Option<&Value>) -> Value {
        match shared.filter(|_| self.reads_kubeadms_file()) {
            Some(shared) => edits::kubelet::overlay(&self.config, shared),
            None => self.config.clone(),
        }
    }

    pub fn pod_logs(&self) -> &str {
        self.setting("podLogsDir").unwrap_or("/var/log/pods")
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
