//! The kinds of step in a kubeadm cluster's upgrade.

use std::collections::BTreeMap;

use funicular_core::{Image, Tag, Version, text};
use serde::Serialize;

use crate::manifest::{Component, Manifest};
use crate::snapshot::Addon;

pub const CORDON: &str = "cordon";
pub const FIREWALL_RULE: &str = "firewall rule on the API port";
pub const HOST_UNIT: &str = "systemd unit funicular-step";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Action {
    PullImages {
        host: String,
        images: Vec<Image>,
    },
    /// `before` tells one backup of a plan from another.
    BackUpEtcd {
        before: String,
    },
    /// Restarts all four static pods, and gives some of them new manifests.
    SwapControlPlane {
        host: String,
        writes: BTreeMap<Component, NewManifest>,
        restart: Restart,
    },
    /// Brings the shared configuration and roles to the target, through kubeadm.
    Reconcile {
        version: Version,
    },
    PinEtcd {
        tag: Tag,
    },
    /// On a control-plane host this has a `restart` too.
    UpgradeKubelet {
        host: String,
        version: Version,
        drain: bool,
        restart: Option<Restart>,
    },
    /// Lifts a cordon that an interrupted run left on a finished node.
    Uncordon {
        host: String,
    },
    /// kubeadm writes the add-on afresh, unless its owner has edited it. Then only the image changes.
    UpgradeAddon {
        addon: Addon,
        image: Image,
        image_only: bool,
    },
}

/// How a control plane is taken out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Restart {
    pub turn_connections_away: bool,
}

/// Names a rendered manifest. The text stays in the snapshot, because it can hold secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NewManifest {
    pub image: Image,
    pub sha256: String,
}

impl From<&Manifest> for NewManifest {
    fn from(manifest: &Manifest) -> Self {
        Self { image: manifest.image.clone(), sha256: manifest.sha256() }
    }
}

impl NewManifest {
    pub fn version(&self) -> Option<Version> {
        Some(self.image.tag()?.version)
    }
}

impl Action {
    /// How the host's control plane is restarted, if it is.
    pub(crate) fn restart(&self) -> Option<Restart> {
        match self {
            Self::SwapControlPlane { restart, .. } => Some(*restart),
            Self::UpgradeKubelet { restart, .. } => *restart,
            _ => None,
        }
    }
}

impl funicular_core::Action for Action {
    fn kind(&self) -> &'static str {
        match self {
            Self::PullImages { .. } => "pull-images",
            Self::BackUpEtcd { .. } => "back-up-etcd",
            Self::SwapControlPlane { .. } => "swap-control-plane",
            Self::Reconcile { .. } => "reconcile",
            Self::PinEtcd { .. } => "pin-etcd",
            Self::UpgradeKubelet { .. } => "upgrade-kubelet",
            Self::Uncordon { .. } => "uncordon",
            Self::UpgradeAddon { .. } => "upgrade-addon",
        }
    }

    fn subject(&self) -> &str {
        match self {
            Self::PullImages { host, .. }
            | Self::SwapControlPlane { host, .. }
            | Self::UpgradeKubelet { host, .. }
            | Self::Uncordon { host } => host,
            Self::BackUpEtcd { .. } => "etcd",
            Self::Reconcile { .. } | Self::PinEtcd { .. } => "cluster",
            Self::UpgradeAddon { addon, .. } => addon.name(),
        }
    }

    fn title(&self) -> String {
        let tag = |image: &Image| {
            image.tag().map_or_else(|| image.to_string(), |tag| tag.version.to_string())
        };
        match self {
            Self::PullImages { images, .. } => {
                format!("pull {}", text::count(images.len(), "image"))
            }
            Self::BackUpEtcd { .. } => "take a snapshot, verify it, keep it off the cluster".into(),
            Self::SwapControlPlane { writes, .. } => {
                let mut parts = Vec::new();
                if let Some((_, new)) =
                    writes.iter().find(|(component, _)| **component != Component::Etcd)
                {
                    let (api, controllers) = (
                        writes.contains_key(&Component::ApiServer),
                        writes.keys().any(|c| c.is_controller()),
                    );
                    let what = if api && controllers {
                        "control plane"
                    } else if api {
                        "API server"
                    } else {
                        "controllers"
                    };
                    parts.push(format!("{what} to {}", tag(&new.image)));
                }
                parts.extend(
                    writes.get(&Component::Etcd).map(|new| format!("etcd at {}", tag(&new.image))),
                );
                parts.extend(
                    writes.get(&Component::ApiServer).map(|_| "renew certificates".to_owned()),
                );
                parts.join(", ")
            }
            Self::Reconcile { version } => format!("bring configuration and roles to {version}"),
            Self::PinEtcd { tag } => format!("record etcd {tag} in kubeadm-config"),
            Self::UpgradeKubelet { version, drain, restart, .. } => format!(
                "{}kubelet to {version}{}",
                if *drain { "drain, " } else { "" },
                if restart.is_some() { ", restart control plane" } else { "" },
            ),
            Self::Uncordon { .. } => "lift the cordon of an earlier run".into(),
            Self::UpgradeAddon { image, image_only: false, .. } => {
                format!("roll out {}", tag(image))
            }
            Self::UpgradeAddon { image, .. } => {
                format!("roll out {}, keeping its hand edits", tag(image))
            }
        }
    }

    fn temporary_changes(&self) -> Vec<String> {
        let changes = [
            (matches!(self, Self::UpgradeKubelet { drain: true, .. }), CORDON),
            (
                matches!(self, Self::UpgradeKubelet { .. } | Self::SwapControlPlane { .. }),
                HOST_UNIT,
            ),
            (self.restart().is_some_and(|restart| restart.turn_connections_away), FIREWALL_RULE),
        ];
        changes
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, change)| change.to_owned())
            .collect()
    }
}
