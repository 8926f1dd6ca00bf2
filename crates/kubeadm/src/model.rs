//! A model of a cluster for tests: it yields snapshots, and knows what each action does to them.

use std::collections::BTreeSet;

use funicular_cluster::workload::Workload;
use funicular_cluster::{Cordon, Node, Objects};
use funicular_core::{Goal, Image, Release, Version};
use funicular_etcd::{Member, Report, Survey};
use serde_json::json;

use crate::action::Action;
use crate::config::ClusterConfig;
use crate::manifest::{Component, Manifest};
use crate::snapshot::{
    Addon, Binary, ControlPlane, Host, Kubelet, Manifests, Rendered, Snapshot, Target,
};
use crate::work::Work;
use crate::{check, scripts};

pub const OLD: Version = Version::new(1, 33, 4);
pub const NEW: Version = Version::new(1, 34, 3);

fn image(name: &str, tag: &str) -> Image {
    format!("registry.example/{name}:{tag}").parse().unwrap()
}

pub fn manifest(component: Component, tag: &str) -> Manifest {
    let pod = json!({
        "kind": "Pod",
        "metadata": { "name": component },
        "spec": { "containers": [{
            "name": component,
            "image": image(component.name(), tag),
            "command": [component, "--advertise-address=10.0.0.1"],
        }] },
    });
    Manifest::parse(component, pod.to_string()).unwrap()
}

fn manifests(version: Version, etcd: &str) -> Manifests {
    let tag = |component| {
        if component == Component::Etcd { etcd.to_owned() } else { format!("v{version}") }
    };
    Component::ALL.map(|component| (component, manifest(component, &tag(component)))).into()
}

fn addon_image(addon: Addon, version: Version) -> Image {
    match addon {
        Addon::CoreDns => image("coredns", &format!("v1.{}.0", version.minor.1)),
        Addon::KubeProxy => image("kube-proxy", &format!("v{version}")),
    }
}

pub fn goal(kubernetes: Version) -> Goal {
    Goal::new(Release { kubernetes, etcd: None })
}

fn host(name: String, version: Version, control_plane: Option<ControlPlane>) -> Host {
    let binary = |name| {
        (
            name,
            Binary { path: format!("/usr/bin/{name}"), version: Some(version), is_packaged: false },
        )
    };
    Host {
        node: name.clone(),
        boot_id: name.clone(),
        kubelet: Kubelet {
            running: Some(version),
            command: vec![format!("--config={}", scripts::KUBELET_CONFIG)],
            config: json!({ "staticPodPath": scripts::MANIFESTS }),
        },
        binaries: ["kubeadm", "kubelet"].map(binary).into(),
        free_bytes: 10 << 30,
        images: Some(Ok(BTreeSet::new())),
        kube_proxy: Some(version),
        control_plane,
        name,
        ..Host::default()
    }
}

/// A healthy cluster of hosts cp1… and w1…, whose configuration pins `etcd`.
pub fn cluster(planes: u64, workers: usize, version: Version, etcd: &str) -> Snapshot {
    let manifests = manifests(version, etcd);
    let plane = ControlPlane {
        running: manifests
            .iter()
            .map(|(&component, manifest)| (component, Ok(manifest.version().unwrap())))
            .collect(),
        manifests,
        controllers_are_local: true,
        firewall: Some("iptables".into()),
        ..ControlPlane::default()
    };
    let mut hosts: Vec<_> =
        (1..=planes).map(|n| host(format!("cp{n}"), version, Some(plane.clone()))).collect();
    hosts.extend((1..=workers).map(|n| host(format!("w{n}"), version, None)));
    let node = |host: &Host| Node {
        name: host.node.clone(),
        boot_id: host.boot_id.clone(),
        is_control_plane: host.control_plane.is_some(),
        unready: None,
        kubelet: Some(version),
        cordon: Cordon::None,
    };
    let report = |member| Report {
        cluster: 1,
        member,
        leader: 1,
        version: Version::reported(etcd).unwrap(),
        revision: 1,
        size: 1,
        troubles: Vec::new(),
    };
    let workload = |addon| {
        (addon, Workload { image: Some(addon_image(addon, version)), ..Workload::default() })
    };
    let config = json!({ "kind": "ClusterConfiguration", "kubernetesVersion": version, "etcd": { "local": { "imageTag": etcd } } });
    Snapshot {
        objects: Objects { nodes: hosts.iter().map(node).collect(), ..Objects::default() },
        hosts,
        unreachable: Vec::new(),
        config: ClusterConfig::parse(&config.to_string()).unwrap(),
        shared_kubelet_config: Some(json!({ "staticPodPath": scripts::MANIFESTS })),
        registered_api_servers: vec!["10.0.0.1".into()],
        controller_leader: None,
        etcd: Survey {
            members: (1..=planes)
                .map(|id| Member { id, name: format!("cp{id}"), is_learner: false })
                .collect(),
            reports: (1..=planes).map(|id| (format!("cp{id}"), Ok(report(id)))).collect(),
        },
        addons: [Addon::CoreDns, Addon::KubeProxy].map(workload).into(),
        is_reconciled: false,
        is_backed_up: false,
        target: None,
    }
}

impl Snapshot {
    pub(crate) fn host_mut(&mut self, name: &str) -> &mut Host {
        self.hosts.iter_mut().find(|host| host.name == name).unwrap()
    }

    pub(crate) fn plane_mut(&mut self, name: &str) -> &mut ControlPlane {
        self.host_mut(name).control_plane.as_mut().unwrap()
    }

    /// What `observe` would return for this goal.
    pub(crate) fn staged(&self, goal: &Goal) -> Self {
        let mut staged = self.clone();
        if !check::allows_staging(self, goal) {
            return staged;
        }
        let version = goal.version();
        staged.target = Some(Target {
            etcd: image("etcd", self.config.etcd_pin().unwrap()),
            pause: image("pause", "3.10"),
            addons: [Addon::CoreDns, Addon::KubeProxy]
                .map(|addon| (addon, addon_image(addon, version)))
                .into(),
            missing_images: BTreeSet::new(),
        });
        for (host, plane) in self.control_planes().filter(|_| goal.scope.covers_control_plane()) {
            let route = Work { snapshot: &staged, goal }.etcd_route(plane).unwrap();
            let etcd = plane.manifests[&Component::Etcd].image.tag().unwrap().to_string();
            let written = Component::ALL[1..]
                .iter()
                .map(|component| plane.manifests[component].version().unwrap());
            staged.plane_mut(&host.name).rendered = Rendered {
                originals: written.map(|version| manifests(version, &etcd)).collect(),
                next: manifests(version, &route.first.to_string()),
                last_etcd: route.last.map(|last| manifest(Component::Etcd, &last.to_string())),
            };
        }
        staged
    }

    pub(crate) fn apply(&mut self, action: &Action) {
        match action {
            Action::PullImages { host, images } => {
                let present = self.host_mut(host).images.as_mut().unwrap().as_mut().unwrap();
                present.extend(images.iter().map(Image::canonical));
            }
            Action::BackUpEtcd { .. } => self.is_backed_up = true,
            Action::SwapControlPlane { host, writes, .. } => {
                let plane = self.plane_mut(host);
                for (&component, new) in writes {
                    let tag = new.image.tag().unwrap();
                    plane.manifests.insert(component, manifest(component, &tag.to_string()));
                    plane.running.insert(component, Ok(tag.version));
                }
            }
            Action::Reconcile { version } => {
                self.config = self.config.clone().at_version(*version);
                self.is_reconciled = true;
            }
            Action::PinEtcd { tag } => self.config = self.config.clone().with_etcd(tag),
            Action::UpgradeKubelet { host, version, .. } => {
                let upgraded = self.host_mut(host);
                upgraded.kubelet.running = Some(*version);
                upgraded.binaries.values_mut().for_each(|binary| binary.version = Some(*version));
                self.apply(&Action::Uncordon { host: host.clone() });
            }
            Action::Uncordon { host } => {
                let ours = self
                    .objects
                    .nodes
                    .iter_mut()
                    .filter(|node| node.name == *host && node.cordon == Cordon::Ours);
                ours.for_each(|node| node.cordon = Cordon::None);
            }
            Action::UpgradeAddon { addon, image, .. } => {
                self.addons.get_mut(addon).unwrap().image = Some(image.clone());
                for host in self.hosts.iter_mut().filter(|_| *addon == Addon::KubeProxy) {
                    host.kube_proxy = image.tag().map(|tag| tag.version);
                }
            }
        }
    }
}
