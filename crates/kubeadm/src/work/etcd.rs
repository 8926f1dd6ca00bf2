//! Which versions of etcd the members go through.

use funicular_core::{Knowledge, Tag, Version};

use super::Work;
use crate::manifest::Component;
use crate::phases;
use crate::snapshot::{ControlPlane, Host, Snapshot};

/// The tags that one etcd member goes through.
#[derive(Debug, PartialEq, Eq)]
pub struct EtcdRoute {
    /// After the control-plane stage. Never a new minor.
    pub first: Tag,
    /// After a last stage that changes the minor.
    pub last: Option<Tag>,
}

impl Work<'_> {
    /// By a flag, or by the release. A release has no say over an external etcd, and takes none back.
    fn chosen_etcd(&self) -> Option<Tag> {
        let Snapshot { config, .. } = self.snapshot;
        let is_not_behind = |tag: &Tag| {
            self.snapshot
                .etcd_members()
                .all(|host| self.snapshot.etcd_on(host) <= Some(tag.version))
        };
        let of_release = self.goal.contents().and_then(|it| it.etcd.clone());
        let of_release = of_release.filter(|tag| {
            self.goal.moves_kubernetes() && !config.has_external_etcd() && is_not_behind(tag)
        });
        self.goal.release.etcd.clone().or(of_release)
    }

    /// The operator's choice, else the cluster's pin, else the target kubeadm's choice. kubeadm's
    /// answer already honours the pin. A rollback leaves etcd as it is.
    pub fn wanted_etcd(&self) -> Option<Tag> {
        if self.goal.goes_back() {
            return None;
        }
        self.chosen_etcd().or_else(|| self.snapshot.target.as_ref()?.etcd.as_ref()?.tag())
    }

    /// The tag to record in the cluster's configuration, so that kubeadm agrees with us later.
    pub fn etcd_pin(&self) -> Option<Tag> {
        let configured = self.snapshot.target.as_ref()?.etcd.as_ref()?.tag();
        let chosen = self.chosen_etcd().filter(|chosen| Some(chosen) != configured.as_ref());
        chosen.filter(|_| self.goal.scope.covers_control_plane())
    }

    pub fn etcd_route(&self, plane: &ControlPlane) -> Option<EtcdRoute> {
        let written = plane.manifests.get(&Component::Etcd)?.image.tag();
        let running =
            plane.version_of(Component::Etcd).or(written.as_ref().map(|tag| tag.version))?;
        let current =
            written.filter(|tag| tag.version == running).or_else(|| kubeadm_tag(running))?;
        if self.goal.goes_back() {
            return Some(EtcdRoute { first: current, last: None });
        }
        EtcdRoute::between(current, self.wanted_etcd()?, &self.goal.knowledge)
    }

    /// The versions that a member of an external etcd is still to get. It gets none unasked.
    pub fn service_route(&self, host: &Host) -> Vec<Version> {
        let is_due = host.etcd.is_some()
            && self.snapshot.config.has_external_etcd()
            && self.goal.scope.covers_control_plane();
        let running = self.snapshot.etcd_on(host).filter(|_| is_due);
        let route = || {
            EtcdRoute::between(
                kubeadm_tag(running?)?,
                self.goal.release.etcd.clone()?,
                &self.goal.knowledge,
            )
        };
        let tags = route().into_iter().flat_map(|route| [Some(route.first), route.last]).flatten();
        tags.map(|tag| tag.version).filter(|&version| Some(version) > running).collect()
    }

    pub(super) fn etcd_is_behind(&self, plane: &ControlPlane) -> bool {
        self.etcd_route(plane).is_some_and(|route| {
            !plane.is_at(Component::Etcd, route.first.version)
                || plane.manifests[&Component::Etcd].image.tag() != Some(route.first)
        })
    }

    /// A new kubelet restarts etcd anyway, so a member that waits for it stops once and not twice.
    /// Meanwhile, hand edits to its manifest can be told only with the kubeadm of the old kubelet,
    /// so that one must be recent enough to read the new configuration.
    pub(super) fn etcd_can_wait(&self, host: &Host, version: Version) -> bool {
        self.is_last(version)
            && !self.goal.goes_back()
            && phases::run_alone(version)
            && self.upgrades_kubelet(host)
            && self
                .kubelet_before(host, version)
                .is_some_and(|old| version.minor.ahead_of(old.minor) <= 1)
    }

    pub fn etcd_goes_with_kubelet(&self, host: &Host, version: Version) -> bool {
        let changes_minor =
            || self.kubelet_before(host, version).is_some_and(|old| old.minor < version.minor);
        host.control_plane.as_ref().is_some_and(|plane| {
            plane.has_etcd()
                && self.etcd_can_wait(host, version)
                && (changes_minor() || self.etcd_is_behind(plane))
        })
    }
}

impl EtcdRoute {
    /// A member that is ahead of `wanted` stays where it is.
    fn between(current: Tag, wanted: Tag, known: &Knowledge) -> Option<Self> {
        Some(if wanted.version < current.version {
            Self { first: current, last: None }
        } else if wanted.version.minor == current.version.minor {
            Self { first: wanted, last: None }
        } else {
            match known
                .safe_etcd_patch(current.version.minor)
                .filter(|&safe| current.version < safe)
            {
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
        let route = EtcdRoute::between(
            current.parse().unwrap(),
            wanted.parse().unwrap(),
            &Knowledge::built_in(),
        )
        .unwrap();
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
