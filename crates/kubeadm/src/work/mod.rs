//! What remains to be done to reach a goal. Staging, the checks and the planner all ask here.

mod etcd;
mod machines;
pub mod route;

use std::collections::BTreeSet;

use funicular_core::machine::MachineConfig;
use funicular_core::{Goal, Image, ImageRole, Pool, Scope, TurnAway, Version};

use crate::manifest::{Component, Manifest};
use crate::phases;
use crate::snapshot::{Addon, ControlPlane, Host, Images, Snapshot};

/// A little more than the largest binary of Kubernetes.
pub const LARGEST_BINARY: u64 = 96 << 20;

pub struct Work<'a> {
    pub snapshot: &'a Snapshot,
    pub goal: &'a Goal,
    /// The versions at which anything happens, ending with the goal's.
    pub route: Vec<Version>,
    /// Those before the goal's that kube-proxy gets.
    proxy_stops: Vec<Version>,
}

impl<'a> Work<'a> {
    pub fn new(snapshot: &'a Snapshot, goal: &'a Goal) -> Self {
        // The present version is a stop too, for nodes that are already as far behind as they may be.
        let present = snapshot.oldest_control_plane().filter(|oldest| {
            oldest.minor < goal.version().minor && goal.scope.covers_control_plane()
        });
        let ahead =
            |release: &&Version| present.is_some_and(|present| release.minor > present.minor);
        let route = present.iter().chain(snapshot.releases.iter().filter(ahead)).copied();
        let route = route.chain([goal.version()]);
        let mut work = Self { snapshot, goal, route: route.collect(), proxy_stops: Vec::new() };
        if let Some(oldest) =
            snapshot.hosts.iter().filter_map(|host| snapshot.kube_proxy_on(host)).min()
            && work.moves_kube_proxy()
        {
            work.proxy_stops = route::stops_on(&work.route, oldest);
        }
        let is_idle = |present: Version| {
            !work.reconciles(present)
                && !work.proxy_stops.contains(&present)
                && work.kubelets_at(present).next().is_none()
        };
        if present.is_some_and(is_idle) {
            work.route.remove(0);
        }
        work
    }

    pub fn is_last(&self, version: Version) -> bool {
        version == self.goal.version()
    }

    /// `None` for a control plane.
    pub fn pool(&self, host: &Host) -> Option<&'a Pool> {
        host.control_plane.is_none().then(|| self.goal.rollout.pools.of(&host.labels, &host.groups))
    }

    pub fn covers(&self, host: &Host) -> bool {
        match self.pool(host) {
            None => self.goal.scope != Scope::Nodes,
            Some(pool) => self.goal.scope.covers_workers() && !pool.paused,
        }
    }

    pub fn moves_kube_proxy(&self) -> bool {
        self.goal.scope.covers_workers() && self.snapshot.addons.contains_key(&Addon::KubeProxy)
    }

    /// The hosts whose kubelet must be replaced, or only restarted.
    pub fn kubelets(&self) -> impl Iterator<Item = &'a Host> {
        self.snapshot.hosts.iter().filter(|host| self.upgrades_kubelet(host))
    }

    pub fn upgrades_kubelet(&self, host: &Host) -> bool {
        let listed = host
            .packages()
            .filter(|_| host.package("kubelet").is_some())
            .map(|package| package.version);
        let mut versions =
            [host.kubelet.running, host.installed("kubelet")].into_iter().chain(listed);
        self.covers(host) && versions.any(|version| self.goal.replaces(version))
    }

    /// The kubelets that this host is given, in order.
    pub fn kubelet_route(&self, host: &Host) -> Vec<Version> {
        if !self.upgrades_kubelet(host) {
            return Vec::new();
        }
        let stops = host.kubelet.running.map(|running| route::stops_on(&self.route, running));
        stops.into_iter().flatten().chain([self.goal.version()]).collect()
    }

    fn kubelet_before(&self, host: &Host, version: Version) -> Option<Version> {
        let earlier = self.kubelet_route(host).into_iter().filter(|&stop| stop < version);
        earlier.chain(host.kubelet.running).max()
    }

    /// The hosts that are given this version's kubelet.
    pub fn kubelets_at(&self, version: Version) -> impl Iterator<Item = &'a Host> {
        self.snapshot.hosts.iter().filter(move |host| self.kubelet_route(host).contains(&version))
    }

    /// The versions whose kubeadm must run on this host when it gets the kubelet `version`, having
    /// skipped theirs. The control plane may have passed them long ago.
    pub fn skipped_kubeadms(&self, host: &Host, version: Version) -> Vec<Version> {
        let from = self.kubelet_before(host, version).map(|from| from.minor);
        let is_skipped = |skipped: &Version| {
            Some(skipped.minor) > from
                && skipped.minor < version.minor
                && phases::cannot_be_skipped(skipped.minor)
        };
        self.snapshot.releases.iter().copied().filter(is_skipped).collect()
    }

    /// The binaries that this host must have in its staging folder.
    pub fn binaries<'h>(&self, host: &'h Host) -> BTreeSet<(Version, &'h str)> {
        let mut binaries = BTreeSet::new();
        for version in self.kubelet_route(host) {
            binaries.extend(host.binaries.keys().map(|name| (version, name.as_str())));
            binaries
                .extend(self.skipped_kubeadms(host, version).into_iter().map(|v| (v, "kubeadm")));
        }
        let renders = |version: &&Version| {
            host.control_plane.is_some() && host.installed("kubeadm") != Some(**version)
        };
        binaries.extend(self.route.iter().filter(renders).map(|&version| (version, "kubeadm")));
        binaries
    }

    /// Enough to keep a large cluster moving, and few enough to spare the network and the registry.
    pub fn workers_staged_at_once(&self) -> usize {
        (self.snapshot.hosts.len() / 5).clamp(1, 10)
    }

    /// The recorded version alone does not prove the roles: kubeadm itself writes it before them,
    /// and owners edit it. So the phases, which are safe to repeat, also run before any kubelet moves.
    pub fn reconciles(&self, version: Version) -> bool {
        let Snapshot { config, done, .. } = self.snapshot;
        if self.goal.goes_back() {
            return self.goal.scope.covers_control_plane() && self.goal.replaces(config.version());
        }
        let is_behind = if self.is_last(version) {
            config.version() != Some(version)
        } else {
            config.version().is_none_or(|recorded| recorded.minor < version.minor)
                || self
                    .snapshot
                    .oldest_control_plane()
                    .is_some_and(|oldest| oldest.minor < version.minor)
        };
        let is_unproved =
            || done.reconciled != Some(version) && self.kubelets_at(version).next().is_some();
        self.goal.scope.covers_control_plane()
            && self.goal.moves_kubernetes()
            && (is_behind || is_unproved())
    }

    /// The manifests that the control-plane stage of `version` writes on this host.
    pub fn components(&self, host: &Host, version: Version) -> BTreeSet<Component> {
        let is_covered = self.goal.scope.covers_control_plane() && self.goal.moves_kubernetes();
        let Some(plane) = host.control_plane.as_ref().filter(|_| is_covered) else {
            return BTreeSet::new();
        };
        let mut components: BTreeSet<_> = Component::ALL[1..]
            .iter()
            .copied()
            .filter(|&c| self.is_behind(plane, c, version))
            .collect();
        // As with kubeadm, etcd gets a new manifest along with the API server.
        let is_due = components.contains(&Component::ApiServer)
            || (self.is_last(version) && self.etcd_is_behind(plane));
        if is_due
            && plane.has_etcd()
            && !self.goal.goes_back()
            && !self.etcd_can_wait(host, version)
        {
            components.insert(Component::Etcd);
        }
        components
    }

    /// Whether the host gets its API server and its kubelet in one restart. The last control plane
    /// can: while its own server is down, every server that its kubelet could reach is new. One
    /// whose manifest is not what runs gets no such trust, and a release's add-ons and reboots must
    /// come between the two.
    pub fn goes_all_at_once(&self, host: &Host, version: Version) -> bool {
        let Some(plane) = &host.control_plane else { return false };
        let last = self.snapshot.control_planes().skip(1).last();
        last.is_some_and(|(last, _)| last.name == host.name)
            && !self.goal.goes_back()
            && self.goal.contents().is_none_or(|it| {
                it.components.is_empty() && it.machines.values().all(MachineConfig::is_empty)
            })
            && self.machine_change(host).is_none()
            && self.kubelet_route(host).contains(&version)
            && self.is_behind(plane, Component::ApiServer, version)
            && plane.api_server().version() == plane.version_of(Component::ApiServer)
    }

    /// On the way, any patch of the minor will do.
    pub fn is_behind(&self, plane: &ControlPlane, component: Component, version: Version) -> bool {
        if self.goal.goes_back() {
            let written = plane.manifests.get(&component).and_then(Manifest::version);
            self.goal.replaces(written.max(plane.version_of(component)))
        } else if self.is_last(version) {
            !plane.is_at(component, version)
        } else {
            plane.version_of(component).is_none_or(|running| running.minor < version.minor)
        }
    }

    /// Every manifest that will be written on this host, in order.
    pub fn manifests(&self, host: &'a Host) -> Vec<(Component, &'a Manifest)> {
        let Some(ControlPlane { rendered, .. }) = &host.control_plane else { return Vec::new() };
        let at = |&version: &Version| {
            let manifest =
                move |component| Some((component, rendered.next.get(&version)?.get(&component)?));
            let later = self.etcd_goes_with_kubelet(host, version).then_some(Component::Etcd);
            self.components(host, version).into_iter().chain(later).filter_map(manifest)
        };
        let last = rendered.last_etcd.iter().map(|manifest| (Component::Etcd, manifest));
        self.route.iter().flat_map(at).chain(last).collect()
    }

    /// The owner's choice where the host allows it, else the gentlest way that it does allow.
    pub fn turn_away(&self, host: &Host, plane: &ControlPlane) -> TurnAway {
        let chosen = self.goal.rollout.turn_away;
        let there_is_another = self.snapshot.control_planes().nth(1).is_some();
        let Some(firewall) = plane.firewall.as_ref().filter(|_| there_is_another) else {
            return TurnAway::None;
        };
        let can_forward =
            firewall.has_nat && self.snapshot.done.forwarding.get(&host.name) != Some(&false);
        match chosen {
            Some(TurnAway::Forward) if can_forward => TurnAway::Forward,
            None if can_forward && !firewall.filters_input => TurnAway::Forward,
            Some(TurnAway::None) => TurnAway::None,
            _ => TurnAway::Refuse,
        }
    }

    pub fn images(&self, version: Version) -> Option<&'a Images> {
        self.snapshot.target.as_ref()?.images.get(&version)
    }

    /// The add-ons that are rolled out at `version`.
    pub fn addons(&self, version: Version) -> Vec<(Addon, &'a Image)> {
        let Snapshot { addons, hosts, .. } = self.snapshot;
        let is_due = |&(addon, image): &(Addon, &Image)| {
            let Some(workload) = addons.get(&addon) else { return false };
            if !self.is_last(version) {
                return addon == Addon::KubeProxy && self.proxy_stops.contains(&version);
            }
            let tag = |image: &Image| Some(image.tag()?.version);
            let is_ahead = workload.image.as_ref().and_then(tag) > tag(image);
            if self.goal.goes_back() {
                // CoreDNS has no skew to keep, and its Corefile may have moved on.
                let runs_newer = hosts.iter().any(|host| self.goal.replaces(host.kube_proxy));
                let is_under_way = workload.has_old_pods && workload.image.as_ref() == Some(image);
                return addon == Addon::KubeProxy && (is_ahead || runs_newer || is_under_way);
            }
            let runs_old = |host: &Host| host.kube_proxy.is_some_and(|running| running != version);
            let has_old_pods =
                workload.has_old_pods || (addon == Addon::KubeProxy && hosts.iter().any(runs_old));
            !is_ahead && (workload.image.as_ref() != Some(image) || has_old_pods)
        };
        let wanted = self.images(version).filter(|_| self.goal.scope.covers_workers());
        let wanted = wanted.into_iter().flat_map(|images| &images.addons);
        wanted.map(|(&addon, image)| (addon, image)).filter(is_due).collect()
    }

    /// The checksums of the Corefile that the cluster has, and of the one that it is to get.
    pub fn corefile_change(&self) -> Option<&'a (String, String)> {
        self.snapshot.target.as_ref()?.corefile.as_ref()?.change.as_ref()
    }

    /// Whether the host gets the image from the release itself, and not from a registry.
    pub fn sends(&self, host: &Host, image: &Image) -> bool {
        host.has_ctr
            && self.goal.contents().and_then(|it| it.image(image)).is_some_and(|it| it.is_packed)
    }

    /// For each host that lacks any, the images that it will need.
    pub fn images_to_pull(&self) -> Vec<(&'a Host, BTreeSet<&'a Image>)> {
        let addons: Vec<_> = self.route.iter().flat_map(|&version| self.addons(version)).collect();
        // A drain can move CoreDNS to any node, and DNS must not wait for a registry there.
        let drains = self.snapshot.drains() && self.kubelets().next().is_some();
        let contents = self.goal.contents().filter(|_| self.goal.moves_kubernetes());
        // Without a registry, the CoreDNS that is about to be replaced stays where it is.
        let can_be_had = |image: &&Image| {
            contents.is_none_or(|it| !it.carries_images() || it.image(image).is_some())
        };
        let own: Vec<_> = contents
            .into_iter()
            .flat_map(|it| &it.images)
            .filter(|it| {
                it.role == ImageRole::Workload || (it.role == ImageRole::Private && it.is_packed)
            })
            .collect();
        let dns = self
            .snapshot
            .addons
            .get(&Addon::CoreDns)
            .and_then(|dns| dns.image.as_ref())
            .filter(|image| drains && can_be_had(image));
        let lacking = |host: &'a Host| {
            let manifests = self.manifests(host).into_iter();
            let pauses =
                self.kubelet_route(host).into_iter().filter_map(|version| self.images(version));
            let needed = manifests
                .map(|(_, manifest)| &manifest.image)
                .chain(pauses.map(|images| &images.pause))
                .chain(dns)
                .chain(own.iter().map(|it| &it.image))
                .chain(addons.iter().map(|&(_, image)| image));
            let images: BTreeSet<_> =
                needed.filter(|image| !host.has_image_of(self.goal, image)).collect();
            (!images.is_empty()).then_some((host, images))
        };
        self.snapshot.hosts.iter().filter_map(lacking).collect()
    }
}
