//! The kinds of step in a kubeadm cluster's upgrade.

use std::collections::BTreeMap;
use std::time::Duration;

use funicular_core::{Image, Tag, TurnAway, Version, text};
use funicular_release::machine::{Change, Rebooting};
use serde::Serialize;

use crate::manifest::{Component, Manifest};
use crate::snapshot::Addon;

// Journals hold these, and a later run reads them, so they must stay as they are.
pub const CORDON: &str = "cordon";
pub const FIREWALL_RULE: &str = "firewall rule on the API port";
pub const OUT_OF_ROTATION: &str = "API server out of its balancer";
pub const PAUSE: &str = "pause of the API servers";
pub const REBOOT: &str = "host down for its reboot";
pub const TAINT: &str = "PreferNoSchedule taint";
pub const HOST_UNIT: &str = "systemd unit funicular-step";

/// A host lets its API server go on after this, whatever has become of funicular.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Action {
    PullImages {
        host: String,
        images: Vec<Image>,
    },
    /// Finds out, with connections of our own, whether each host can forward them to another.
    TryForwarding {
        hosts: Vec<String>,
    },
    /// `before` tells one backup of a plan from another.
    BackUpEtcd {
        before: String,
    },
    /// Restarts the API server and the controllers, and gives some of them new manifests. etcd
    /// restarts only if it gets one too.
    SwapControlPlane {
        host: String,
        writes: BTreeMap<Component, NewManifest>,
        restart: Restart,
    },
    /// Gives a member of an external etcd new binaries, and restarts it.
    UpgradeEtcd {
        host: String,
        version: Version,
        pauses_for_handover: bool,
    },
    /// Brings the shared configuration and roles to the target, through kubeadm.
    Reconcile {
        version: Version,
    },
    PinEtcd {
        tag: Tag,
    },
    /// Taints the nodes that wait for `version`, if they are to be avoided, and no others.
    Steer {
        version: Version,
        avoid: bool,
    },
    /// On a control-plane host this has a `restart` of all four static pods, and may give some of
    /// them new manifests.
    UpgradeKubelet {
        host: String,
        version: Version,
        drain: bool,
        restart: Option<Restart>,
        writes: BTreeMap<Component, NewManifest>,
        /// What changes on the host itself, in the same drain.
        #[serde(skip_serializing_if = "Option::is_none")]
        machine: Option<Box<Change>>,
    },
    /// Sends a host the files of its machine configuration, and has it fetch the packages.
    StageMachine {
        host: String,
        config: String,
    },
    /// Changes a host whose kubelet stays. Only a change that disrupts has a `drain` or a `restart`.
    ConfigureNode {
        host: String,
        drain: bool,
        restart: Option<Restart>,
        machine: Box<Change>,
    },
    /// Writes on a Node what an interrupted run had only done on its host.
    NoteConfig {
        host: String,
        config: String,
    },
    Soak(Soak),
    /// Lifts a cordon that an interrupted run left on a finished node.
    Uncordon {
        host: String,
    },
    /// kubeadm writes the add-on afresh, unless its owner has edited it or that kubeadm cannot. Then
    /// only the image changes.
    UpgradeAddon {
        addon: Addon,
        /// Of Kubernetes.
        version: Version,
        image: Image,
        image_only: bool,
        /// The checksum of a merged Corefile to write first.
        #[serde(skip_serializing_if = "Option::is_none")]
        corefile: Option<String>,
    },
    AwaitAddon {
        addon: Addon,
        version: Version,
    },
}

/// How a control plane is taken out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Restart {
    pub turn_away: TurnAway,
    /// If etcd's leadership must move first, every API server is paused for that moment.
    pub pauses_for_handover: bool,
}

/// A time for which the gates must hold before a rollout goes on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Soak {
    pub pool: String,
    pub version: Version,
    /// Otherwise it is after the pool's last node.
    pub after_canaries: bool,
    pub seconds: u64,
}

/// Names a rendered manifest. The text stays in the snapshot, because it can hold secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NewManifest {
    pub image: Image,
    pub sha256: String,
}

impl From<&Manifest> for NewManifest {
    fn from(manifest: &Manifest) -> Self {
        Self { image: manifest.image.clone(), sha256: manifest.sha256.clone() }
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
            Self::UpgradeKubelet { restart, .. } | Self::ConfigureNode { restart, .. } => *restart,
            _ => None,
        }
    }

    pub(crate) fn machine(&self) -> Option<&Change> {
        match self {
            Self::UpgradeKubelet { machine, .. } => machine.as_deref(),
            Self::ConfigureNode { machine, .. } => Some(machine),
            _ => None,
        }
    }

    /// Whether it is a node's turn in its pool.
    pub(crate) fn visits_node(&self) -> bool {
        matches!(self, Self::UpgradeKubelet { .. } | Self::ConfigureNode { .. })
    }

    /// Whether the kubelet stops, and with it perhaps every pod.
    pub(crate) fn disrupts_node(&self) -> bool {
        matches!(self, Self::UpgradeKubelet { .. }) || self.machine().is_some_and(Change::disrupts)
    }

    pub(crate) fn drains(&self) -> bool {
        matches!(
            self,
            Self::UpgradeKubelet { drain: true, .. } | Self::ConfigureNode { drain: true, .. }
        )
    }

    pub(crate) fn may_reboot(&self) -> bool {
        self.machine().is_some_and(|change| change.reboot != Rebooting::No)
    }

    /// The static pods that get new manifests.
    pub(crate) fn writes(&self) -> impl Iterator<Item = (Component, &NewManifest)> {
        let writes = match self {
            Self::SwapControlPlane { writes, .. } | Self::UpgradeKubelet { writes, .. } => {
                Some(writes)
            }
            _ => None,
        };
        writes.into_iter().flatten().map(|(&component, new)| (component, new))
    }

    pub(crate) fn new_manifest(&self, component: Component) -> Option<&NewManifest> {
        self.writes().find(|&(written, _)| written == component).map(|(_, new)| new)
    }

    pub(crate) fn is_etcd_service(&self) -> bool {
        matches!(self, Self::UpgradeEtcd { .. })
    }

    /// If it runs on the host itself, under systemd.
    pub(crate) fn is_host_step(&self) -> bool {
        self.visits_node()
            || matches!(self, Self::SwapControlPlane { .. } | Self::UpgradeEtcd { .. })
    }

    fn work_on_node(&self) -> Vec<String> {
        let mut words = Vec::from_iter(self.drains().then(|| "drain".to_owned()));
        if let Self::UpgradeKubelet { version, writes, .. } = self {
            words.push(format!("kubelet to {version}"));
            words.extend(changes(writes));
        }
        words.extend(self.machine().into_iter().flat_map(Change::words));
        let is_implied = self.new_manifest(Component::ApiServer).is_some()
            || self.machine().is_some_and(|change| change.reboot == Rebooting::Yes);
        words.extend(
            (self.restart().is_some() && !is_implied).then(|| "restart control plane".into()),
        );
        words
    }

    fn pauses_api_servers(&self) -> bool {
        matches!(self, Self::UpgradeEtcd { pauses_for_handover: true, .. })
            || (self.stops_etcd() && self.restart().is_some_and(|it| it.pauses_for_handover))
    }

    /// Where etcd is a static pod.
    pub(crate) fn stops_etcd(&self) -> bool {
        (self.visits_node() && self.restart().is_some())
            || self.new_manifest(Component::Etcd).is_some()
    }
}

impl funicular_core::Action for Action {
    fn kind(&self) -> &'static str {
        match self {
            Self::PullImages { .. } => "pull-images",
            Self::TryForwarding { .. } => "try-forwarding",
            Self::Steer { .. } => "steer",
            Self::Soak(_) => "soak",
            Self::BackUpEtcd { .. } => "back-up-etcd",
            Self::SwapControlPlane { .. } => "swap-control-plane",
            Self::UpgradeEtcd { .. } => "upgrade-etcd",
            Self::Reconcile { .. } => "reconcile",
            Self::PinEtcd { .. } => "pin-etcd",
            Self::UpgradeKubelet { .. } => "upgrade-kubelet",
            Self::StageMachine { .. } => "stage-machine",
            Self::ConfigureNode { .. } => "configure-node",
            Self::NoteConfig { .. } => "note-config",
            Self::Uncordon { .. } => "uncordon",
            Self::UpgradeAddon { .. } => "upgrade-addon",
            Self::AwaitAddon { .. } => "await-addon",
        }
    }

    fn subject(&self) -> &str {
        match self {
            Self::PullImages { host, .. }
            | Self::SwapControlPlane { host, .. }
            | Self::UpgradeKubelet { host, .. }
            | Self::UpgradeEtcd { host, .. }
            | Self::StageMachine { host, .. }
            | Self::ConfigureNode { host, .. }
            | Self::NoteConfig { host, .. }
            | Self::Uncordon { host } => host,
            Self::Soak(soak) => &soak.pool,
            Self::BackUpEtcd { .. } => "etcd",
            Self::Reconcile { .. }
            | Self::PinEtcd { .. }
            | Self::Steer { .. }
            | Self::TryForwarding { .. } => "cluster",
            Self::UpgradeAddon { addon, .. } | Self::AwaitAddon { addon, .. } => addon.name(),
        }
    }

    fn title(&self) -> String {
        match self {
            Self::PullImages { images, .. } => {
                format!("pull {}", text::count(images.len(), "image"))
            }
            Self::TryForwarding { .. } => "try forwarding between the API servers".into(),
            Self::Steer { avoid: true, .. } => "steer evicted pods to finished nodes".into(),
            Self::Steer { .. } => "lift the taints of an earlier run".into(),
            Self::Soak(soak) => {
                format!("soak for {}", text::duration(Duration::from_secs(soak.seconds)))
            }
            Self::BackUpEtcd { .. } => "take a snapshot, verify it, keep it off the cluster".into(),
            Self::SwapControlPlane { writes, .. } => changes(writes).join(", "),
            Self::UpgradeEtcd { version, .. } => format!("etcd to {version}"),
            Self::Reconcile { version } => format!("bring configuration and roles to {version}"),
            Self::PinEtcd { tag } => format!("record etcd {tag} in kubeadm-config"),
            Self::UpgradeKubelet { .. } | Self::ConfigureNode { .. } => {
                self.work_on_node().join(", ")
            }
            Self::StageMachine { config, .. } => format!("stage {config}"),
            Self::NoteConfig { config, .. } => format!("record {config} on the Node"),
            Self::AwaitAddon { .. } => "wait until its new pods work".into(),
            Self::Uncordon { .. } => "lift the cordon of an earlier run".into(),
            Self::UpgradeAddon { image, image_only: true, .. } => {
                format!("roll out {}, changing only the image", tag(image))
            }
            Self::UpgradeAddon { image, .. } => format!("roll out {}", tag(image)),
        }
    }

    /// A backup disrupts nothing, but is of most use just before what does.
    fn needs_window(&self) -> bool {
        !matches!(
            self,
            Self::PullImages { .. }
                | Self::TryForwarding { .. }
                | Self::Steer { avoid: false, .. }
                | Self::Soak(_)
                | Self::AwaitAddon { .. }
                | Self::StageMachine { .. }
                | Self::NoteConfig { .. }
                | Self::Uncordon { .. }
        )
    }

    fn temporary_changes(&self) -> Vec<String> {
        let changes = [
            (self.drains(), CORDON),
            (self.is_host_step(), HOST_UNIT),
            (
                matches!(self, Self::TryForwarding { .. })
                    || self.restart().is_some_and(|restart| restart.turn_away != TurnAway::None),
                FIREWALL_RULE,
            ),
            (
                self.restart().is_some_and(|restart| restart.turn_away == TurnAway::Refuse),
                OUT_OF_ROTATION,
            ),
            (self.pauses_api_servers(), PAUSE),
            (matches!(self, Self::Steer { avoid: true, .. }), TAINT),
        ];
        changes
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, change)| change.to_owned())
            .collect()
    }
}

fn tag(image: &Image) -> String {
    image.tag().map_or_else(|| image.to_string(), |tag| tag.version.to_string())
}

/// What new manifests bring, in words.
fn changes(writes: &BTreeMap<Component, NewManifest>) -> Vec<String> {
    let server = writes.get(&Component::ApiServer);
    let controller = writes.iter().find(|(component, _)| component.is_controller());
    let kubernetes = match (server, controller) {
        (Some(new), Some(_)) => Some(format!("control plane to {}", tag(&new.image))),
        (Some(new), None) => Some(format!("API server to {}", tag(&new.image))),
        (None, new) => new.map(|(_, new)| format!("controllers to {}", tag(&new.image))),
    };
    let etcd = writes.get(&Component::Etcd).map(|new| format!("etcd at {}", tag(&new.image)));
    [kubernetes, etcd, server.map(|_| "renew certificates".into())].into_iter().flatten().collect()
}
