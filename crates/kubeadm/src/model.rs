//! A model of a cluster for tests: it yields snapshots, and knows what each action does to them.

#![allow(clippy::unwrap_used, reason = "only tests and benchmarks use it")]

use std::collections::BTreeSet;

use funicular_cluster::workload::Workload;
use funicular_cluster::{Budget, Node, Objects, Owner, Pod};
use funicular_core::{Canaries, Goal, Image, Pool, Pools, Release, Share, Tag, Version};
use funicular_etcd::{Member, Report, Survey};
use serde_json::json;

use crate::config::ClusterConfig;
use crate::edits::Origin;
use crate::manifest::{Component, Manifest};
use crate::snapshot::{
    Addon, Binary, Condition, ControlPlane, Done, Firewall, Host, Images, Kubelet, Manifests,
    Rendered, Snapshot, Target,
};
use crate::work::{Work, route};
use crate::{check, scripts};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const OLD: Version = Version::new(1, 33, 4);
pub const NEW: Version = Version::new(1, 34, 3);

fn image(name: &str, tag: &str) -> Image {
    format!("registry.example/{name}:{tag}").parse().unwrap()
}

pub(crate) fn manifest(component: Component, tag: &str) -> Manifest {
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
    Goal::new(Release::of(kubernetes))
}

fn host(name: String, version: Version, control_plane: Option<ControlPlane>) -> Host {
    let binary = |name: &str| {
        (
            name.to_owned(),
            Binary { path: format!("/usr/bin/{name}"), version: Some(version), package: None },
        )
    };
    Host {
        node: name.clone(),
        hostname: name.clone(),
        boot_id: name.clone(),
        kubelet: Kubelet {
            running: Some(version),
            command: vec![format!("--config={}", scripts::KUBELET_CONFIG)],
            config: json!({ "staticPodPath": scripts::MANIFESTS }),
            ..Kubelet::default()
        },
        condition: Some(Condition::default()),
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
        firewall: Some(Firewall {
            program: "iptables".into(),
            has_nat: true,
            filters_input: false,
        }),
        ..ControlPlane::default()
    };
    let mut hosts: Vec<_> =
        (1..=planes).map(|n| host(format!("cp{n}"), version, Some(plane.clone()))).collect();
    hosts.extend((1..=workers).map(|n| host(format!("w{n}"), version, None)));
    let node = |host: &Host| Node {
        name: host.node.clone(),
        boot_id: host.boot_id.clone(),
        is_control_plane: host.control_plane.is_some(),
        kubelet: Some(version),
        ..Node::default()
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
        etcd_hosts: Vec::new(),
        backup_room: None,
        trials: Vec::new(),
        unreachable: Vec::new(),
        config: ClusterConfig::parse(&config.to_string()).unwrap(),
        shared_kubelet_config: Some(json!({ "staticPodPath": scripts::MANIFESTS })),
        registered_api_servers: vec!["10.0.0.1".into()],
        controller_leader: Some("cp1".into()),
        etcd: Survey {
            members: (1..=planes)
                .map(|id| Member { id, name: format!("cp{id}"), is_learner: false })
                .collect(),
            reports: (1..=planes).map(|id| (format!("cp{id}"), Ok(report(id)))).collect(),
        },
        addons: [Addon::CoreDns, Addon::KubeProxy].map(workload).into(),
        service_address: None,
        done: Done::default(),
        releases: Vec::new(),
        target: None,
    }
}

/// A cluster at `from` with thirty pods on each worker, staged for `NEW`. Its workers are in three
/// zones and two pools, with canaries and soaks, and half of its workloads have a budget.
pub fn large(workers: usize, from: Version) -> (Snapshot, Goal) {
    let mut cluster = cluster(3, workers, from, "3.5.21-0");
    for (number, (host, node)) in
        cluster.hosts.iter_mut().zip(&mut cluster.objects.nodes).enumerate()
    {
        host.groups = vec![if number % 5 == 0 { "gpu" } else { "general" }.into()];
        host.labels = (0..12).map(|n| (format!("example.net/label-{n}"), "value".into())).collect();
        host.labels.insert(ZONE.into(), format!("zone-{}", number % 3));
        node.labels.clone_from(&host.labels);
    }
    let pool = |name| Pool {
        max_unavailable: Share::Percent(10),
        canaries: Canaries::First(2),
        soak: std::time::Duration::from_mins(10),
        one_zone_at_a_time: true,
        ..Pool::new(name)
    };
    let mut goal = goal(NEW);
    goal.rollout.pools =
        Pools::new(vec![Pool { groups: vec!["gpu".into()], ..pool("gpu") }, pool(Pool::REST)]);

    let mut cluster = cluster.staged(&goal);
    let budget = |workload: usize| {
        workload.is_multiple_of(2).then(|| format!("team-{}/app-{workload}", workload % 200))
    };
    let pod = |number: usize| {
        let workload = number / 10;
        Pod {
            namespace: format!("team-{}", workload % 200),
            name: format!("app-{workload}-5d8f7c9b6d-{number:05x}"),
            uid: format!("{number:036}"),
            node: format!("w{}", number % workers + 1),
            owner: Some(Owner {
                kind: "ReplicaSet".into(),
                name: format!("app-{workload}-5d8f7c9b6d"),
                uid: format!("{workload:036}"),
                keeps_replicas: true,
            }),
            budgets: budget(workload).into_iter().collect(),
            has_empty_dir: workload.is_multiple_of(7),
            is_ready: true,
            ..Pod::default()
        }
    };
    cluster.objects.pods = (0..workers * 30).map(pod).collect();
    let budgets = (0..workers * 3).filter_map(budget).enumerate();
    cluster.objects.budgets = budgets
        .map(|(n, name)| Budget { name, allowed: usize::from(n % 100 != 0), ..Budget::default() })
        .collect();
    (cluster, goal)
}

impl Snapshot {
    pub(crate) fn host_mut(&mut self, name: &str) -> &mut Host {
        self.hosts.iter_mut().find(|host| host.name == name).unwrap()
    }

    pub(crate) fn plane_mut(&mut self, name: &str) -> &mut ControlPlane {
        self.host_mut(name).control_plane.as_mut().unwrap()
    }

    /// The same cluster with its etcd run by systemd: the first member on a host of its own.
    #[cfg(test)]
    pub(crate) fn with_external_etcd(mut self) -> Self {
        let config = json!({ "kind": "ClusterConfiguration", "kubernetesVersion": self.config.version(), "etcd": { "external": {} } });
        self.config = ClusterConfig::parse(&config.to_string()).unwrap();
        for host in self.hosts.iter_mut().filter(|host| host.control_plane.is_some()) {
            let plane = host.control_plane.as_mut().unwrap();
            plane.manifests.remove(&Component::Etcd);
            plane.running.remove(&Component::Etcd);
            host.etcd = Some(crate::snapshot::EtcdService::default());
        }
        self.etcd_hosts =
            vec![Host { name: "e1".into(), etcd: self.hosts[0].etcd.take(), ..Host::default() }];
        self.etcd.reports[0].0 = "e1".into();
        self
    }

    /// What `observe` would return for this goal.
    pub(crate) fn staged(&self, goal: &Goal) -> Self {
        let mut staged = self.clone();
        if !goal.moves_kubernetes() {
            return staged;
        }
        let newest = |(minor, settled): (funicular_core::Minor, Option<_>)| {
            settled.unwrap_or(Version::new(minor.0, minor.1, 9))
        };
        staged.releases = route::minors_between(self, goal).into_iter().map(newest).collect();
        if !check::allows_staging(&staged, goal) {
            return staged;
        }
        let versions = Work::new(&staged, goal).route;
        let images = |&version: &Version| {
            let addons = [Addon::CoreDns, Addon::KubeProxy]
                .map(|addon| (addon, addon_image(addon, version)));
            (
                version,
                Images {
                    pause: image("pause", &format!("3.{}", version.minor.1)),
                    addons: addons.into(),
                },
            )
        };
        staged.target = Some(Target {
            etcd: self.config.etcd_pin().map(|tag| image("etcd", tag)),
            corefile: self.target.as_ref().and_then(|target| target.corefile.clone()),
            images: versions.iter().map(images).collect(),
            missing_images: BTreeSet::new(),
        });
        for (host, plane) in self.control_planes().filter(|_| goal.scope.covers_control_plane()) {
            let route = Work::new(&staged, goal).etcd_route(plane);
            let render = |version, etcd: Option<Tag>| {
                let mut manifests =
                    manifests(version, &etcd.map_or("none".into(), |tag| tag.to_string()));
                manifests.retain(|component, _| plane.manifests.contains_key(component));
                manifests
            };
            let first = route.as_ref().map(|route| route.first.clone());
            let mut rendered = Rendered {
                next: versions.iter().map(|&at| (at, render(at, first.clone()))).collect(),
                last_etcd: route
                    .and_then(|route| route.last)
                    .map(|last| manifest(Component::Etcd, &last.to_string())),
                ..Rendered::default()
            };
            for (&component, on_disk) in &plane.manifests {
                let original = manifest(component, &on_disk.image.tag().unwrap().to_string());
                let origin = Origin { configured: &original, bare: &original };
                rendered.carry_over(component, [origin].into_iter(), on_disk).unwrap();
            }
            staged.plane_mut(&host.name).rendered = rendered;
        }
        staged
    }

    /// What a step's change to its host leaves. Only files are modelled.
    #[cfg(test)]
    pub(crate) fn configure(&mut self, action: &crate::Action, goal: &Goal) {
        let Some(change) = action.machine() else { return };
        let host = self.host_mut(funicular_core::Action::subject(action));
        host.setup.last_reboot =
            goal.reboot.as_ref().map(|it| it.round.clone()).unwrap_or_default();
        if change.config.is_some() {
            let desired =
                goal.contents().unwrap().machine(host.pool_name(&goal.rollout.pools)).unwrap();
            let file = |(path, file): (&String, &funicular_core::machine::File)| {
                let root = ["root", "0"].map(String::from);
                let (sha256, mode) = (file.sha256.clone(), file.mode);
                (
                    path.clone(),
                    funicular_release::machine::FoundFile {
                        sha256,
                        mode,
                        user: root.clone(),
                        group: root,
                        ..Default::default()
                    },
                )
            };
            host.setup.files = desired.files.iter().map(file).collect();
            host.setup.current = Some(desired.clone());
        }
    }

    #[cfg(test)]
    pub(crate) fn apply(&mut self, action: &crate::Action) {
        use funicular_cluster::Cordon;

        use crate::Action;

        for (component, new) in action.writes() {
            let (plane, tag) =
                (self.plane_mut(funicular_core::Action::subject(action)), new.image.tag().unwrap());
            plane.manifests.insert(component, manifest(component, &tag.to_string()));
            plane.running.insert(component, Ok(tag.version));
        }
        match action {
            Action::SwapControlPlane { .. } | Action::AwaitAddon { .. } => {}
            Action::StageMachine { host, .. } => self.done.staged_machines.extend([host.clone()]),
            Action::NoteConfig { host, config } => {
                let node = self.objects.nodes.iter_mut().find(|node| node.name == *host).unwrap();
                (node.current_config, node.desired_config) =
                    (Some(config.clone()), Some(config.clone()));
            }
            Action::ConfigureNode { host, drain, .. } => {
                if *drain {
                    self.objects
                        .nodes
                        .iter_mut()
                        .for_each(|node| node.is_avoided &= node.name != *host);
                    self.apply(&Action::Uncordon { host: host.clone() });
                }
            }
            Action::PullImages { host, images } => {
                let present = self.host_mut(host).images.as_mut().unwrap().as_mut().unwrap();
                present.extend(images.iter().map(Image::canonical));
            }
            Action::UpgradeEtcd { host, version, .. } => {
                let (_, report) =
                    self.etcd.reports.iter_mut().find(|(name, _)| name == host).unwrap();
                report.as_mut().unwrap().version = *version;
            }
            Action::BackUpEtcd { .. } => self.done.backup = true,
            Action::TryForwarding { hosts } => {
                self.done.forwarding.extend(hosts.iter().map(|host| (host.clone(), true)))
            }
            Action::Soak(soak) => self.done.soaks.extend([soak.clone()]),
            Action::Steer { version, avoid } => {
                self.done.steered = Some(*version);
                for (node, host) in self.objects.nodes.iter_mut().zip(&self.hosts) {
                    node.is_avoided = *avoid && host.kubelet.running < Some(*version);
                }
            }
            Action::Reconcile { version } => {
                self.config = self.config.clone().at_version(*version);
                self.done.reconciled = Some(*version);
            }
            Action::PinEtcd { tag } => self.config = self.config.clone().with_etcd(tag),
            Action::UpgradeKubelet { host, version, .. } => {
                let upgraded = self.host_mut(host);
                upgraded.kubelet.running = Some(*version);
                upgraded.binaries.values_mut().for_each(|binary| binary.version = Some(*version));
                self.objects
                    .nodes
                    .iter_mut()
                    .for_each(|node| node.is_avoided &= node.name != *host);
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
