//! What remains to be done to reach a goal. Staging, the checks and the planner all ask here.

use std::collections::BTreeSet;

use funicular_core::{Goal, Image, Minor, Tag, Version};

use crate::manifest::{Component, Manifest};
use crate::snapshot::{Addon, ControlPlane, Host, Snapshot};

/// The patch from which etcd's own guide allows leaving each minor. Earlier ones can turn voters
/// into learners or bring removed members back.
const SAFE_ETCD_PATCHES: [Version; 2] = [Version::new(3, 5, 32), Version::new(3, 6, 11)];

pub fn safe_etcd_patch(minor: Minor) -> Option<Version> {
    SAFE_ETCD_PATCHES.into_iter().find(|safe| safe.minor == minor)
}

#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub snapshot: &'a Snapshot,
    pub goal: &'a Goal,
}

/// The tags that one etcd member goes through.
#[derive(Debug, PartialEq, Eq)]
pub struct EtcdRoute {
    /// After the control-plane stage. Never a new minor.
    pub first: Tag,
    /// After a last stage that changes the minor.
    pub last: Option<Tag>,
}

impl<'a> Work<'a> {
    pub fn covers(self, host: &Host) -> bool {
        let scope = self.goal.scope;
        if host.control_plane.is_some() {
            scope.covers_control_plane()
        } else {
            scope.covers_workers()
        }
    }

    /// The hosts whose kubelet must be replaced, or only restarted.
    pub fn kubelets(self) -> impl Iterator<Item = &'a Host> {
        self.snapshot.hosts.iter().filter(move |host| self.upgrades_kubelet(host))
    }

    pub fn upgrades_kubelet(self, host: &Host) -> bool {
        let target = Some(self.goal.version());
        self.covers(host) && (host.kubelet.running != target || host.installed("kubelet") != target)
    }

    /// The target's binaries that this host must have in its staging folder.
    pub fn binaries(self, host: &Host) -> Vec<&'static str> {
        if self.upgrades_kubelet(host) {
            host.binaries.keys().copied().collect()
        } else if host.control_plane.is_some()
            && host.installed("kubeadm") != Some(self.goal.version())
        {
            vec!["kubeadm"]
        } else {
            Vec::new()
        }
    }

    /// Enough to keep a large cluster moving, and few enough to spare the network and the registry.
    pub fn workers_staged_at_once(self) -> usize {
        (self.snapshot.hosts.len() / 5).clamp(1, 10)
    }

    /// The recorded version alone does not prove the roles: kubeadm itself writes it before them,
    /// and owners edit it. So the phases, which are safe to repeat, also run before any kubelet moves.
    pub fn reconciles(self) -> bool {
        let is_behind = self.snapshot.config.version() != Some(self.goal.version());
        let is_unproved = !self.snapshot.is_reconciled && self.kubelets().next().is_some();
        self.goal.scope.covers_control_plane() && (is_behind || is_unproved)
    }

    /// The operator's choice, else the cluster's pin, else the target kubeadm's choice. kubeadm's
    /// answer already honours the pin.
    pub fn wanted_etcd(self) -> Option<Tag> {
        self.goal.release.etcd.clone().or_else(|| self.snapshot.target.as_ref()?.etcd.tag())
    }

    /// The tag to record in the cluster's configuration, so that kubeadm agrees with us later.
    pub fn etcd_pin(self) -> Option<Tag> {
        let configured = self.snapshot.target.as_ref()?.etcd.tag();
        let chosen =
            self.goal.release.etcd.clone().filter(|chosen| Some(chosen) != configured.as_ref());
        chosen.filter(|_| self.goal.scope.covers_control_plane())
    }

    pub fn etcd_route(self, plane: &ControlPlane) -> Option<EtcdRoute> {
        let written = plane.manifests.get(&Component::Etcd)?.image.tag();
        let running =
            plane.version_of(Component::Etcd).or(written.as_ref().map(|tag| tag.version))?;
        let current =
            written.filter(|tag| tag.version == running).or_else(|| kubeadm_tag(running))?;
        EtcdRoute::between(current, self.wanted_etcd()?)
    }

    /// The manifests that the control-plane stage rewrites on this host.
    pub fn components(self, plane: &ControlPlane) -> BTreeSet<Component> {
        if !self.goal.scope.covers_control_plane() {
            return BTreeSet::new();
        }
        let is_behind = |&component: &Component| !plane.is_at(component, self.goal.version());
        let mut components: BTreeSet<_> =
            Component::ALL[1..].iter().copied().filter(is_behind).collect();
        let etcd_is_behind = self.etcd_route(plane).is_some_and(|route| {
            !plane.is_at(Component::Etcd, route.first.version)
                || plane.manifests[&Component::Etcd].image.tag() != Some(route.first)
        });
        // As with kubeadm, etcd gets the target's manifest along with the API server.
        if etcd_is_behind || components.contains(&Component::ApiServer) {
            components.insert(Component::Etcd);
        }
        components
    }

    /// Every manifest that will be written on this host, in order.
    pub fn manifests(
        self,
        plane: &'a ControlPlane,
    ) -> impl Iterator<Item = (Component, &'a Manifest)> {
        let rendered = &plane.rendered;
        let first = self
            .components(plane)
            .into_iter()
            .filter_map(|component| Some((component, rendered.next.get(&component)?)));
        first.chain(rendered.last_etcd.iter().map(|manifest| (Component::Etcd, manifest)))
    }

    pub fn addons(self) -> Vec<(Addon, &'a Image)> {
        let Snapshot { target, addons, hosts, .. } = self.snapshot;
        let is_behind = |&(addon, image): &(Addon, &Image)| {
            let Some(workload) = addons.get(&addon) else { return false };
            let version = |image: &Image| Some(image.tag()?.version);
            let is_ahead = workload.image.as_ref().and_then(version) > version(image);
            let runs_old = |host: &Host| host.kube_proxy.is_some_and(|v| v != self.goal.version());
            let has_old_pods =
                workload.has_old_pods || (addon == Addon::KubeProxy && hosts.iter().any(runs_old));
            !is_ahead && (workload.image.as_ref() != Some(image) || has_old_pods)
        };
        let wanted = target
            .iter()
            .filter(|_| self.goal.scope.covers_workers())
            .flat_map(|target| &target.addons);
        wanted.map(|(&addon, image)| (addon, image)).filter(is_behind).collect()
    }

    /// For each host that lacks any, the images that it will need.
    pub fn images_to_pull(self) -> Vec<(&'a Host, BTreeSet<&'a Image>)> {
        let addons = self.addons();
        let pause = self.snapshot.target.as_ref().map(|target| &target.pause);
        // A drain can move CoreDNS to any node, and DNS must not wait for a registry there.
        let drains = self.snapshot.drains() && self.kubelets().next().is_some();
        let dns = self
            .snapshot
            .addons
            .get(&Addon::CoreDns)
            .and_then(|dns| dns.image.as_ref())
            .filter(|_| drains);
        let lacking = |host: &'a Host| {
            let manifests = host.control_plane.iter().flat_map(|plane| self.manifests(plane));
            let needed = manifests
                .map(|(_, manifest)| &manifest.image)
                .chain(pause.filter(|_| self.upgrades_kubelet(host)))
                .chain(dns)
                .chain(addons.iter().map(|&(_, image)| image));
            let images: BTreeSet<_> = needed.filter(|image| !host.has_image(image)).collect();
            (!images.is_empty()).then_some((host, images))
        };
        self.snapshot.hosts.iter().filter_map(lacking).collect()
    }
}

impl EtcdRoute {
    /// A member that is ahead of `wanted` stays where it is.
    fn between(current: Tag, wanted: Tag) -> Option<Self> {
        Some(if wanted.version < current.version {
            Self { first: current, last: None }
        } else if wanted.version.minor == current.version.minor {
            Self { first: wanted, last: None }
        } else {
            match safe_etcd_patch(current.version.minor).filter(|&safe| current.version < safe) {
                Some(safe) => Self { first: kubeadm_tag(safe)?, last: Some(wanted) },
                None => Self { first: current, last: Some(wanted) },
            }
        })
    }
}

/// The tag under which the Kubernetes project publishes a version of etcd.
fn kubeadm_tag(version: Version) -> Option<Tag> {
    format!("{version}-0").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(current: &str, wanted: &str) -> String {
        let route = EtcdRoute::between(current.parse().unwrap(), wanted.parse().unwrap()).unwrap();
        route.last.map_or(route.first.to_string(), |last| format!("{} then {last}", route.first))
    }

    #[test]
    fn k11_a_new_minor_is_reached_through_a_safe_patch() {
        assert_eq!(route("3.5.21-0", "3.6.5-0"), "3.5.32-0 then 3.6.5-0");
        assert_eq!(route("v3.5.33", "3.6.5-0"), "v3.5.33 then 3.6.5-0");
        assert_eq!(route("3.6.5-0", "3.7.0-0"), "3.6.11-0 then 3.7.0-0");
    }

    #[test]
    fn a_patch_needs_no_stage_of_its_own_and_etcd_never_goes_back() {
        assert_eq!(route("3.5.16-0", "3.5.30-0"), "3.5.30-0");
        assert_eq!(route("3.6.5-0", "3.5.21-0"), "3.6.5-0");
    }
}
