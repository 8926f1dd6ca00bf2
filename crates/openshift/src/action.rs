//! The kinds of step in an OpenShift cluster's update.

use std::time::Duration;

use funicular_core::{Pool, Version, text};
use serde::Serialize;

// Journals hold these, and a later run reads them, so they must stay as they are.
pub const POOL_PAUSE: &str = "pause of a pool";
pub const HEALTH_CHECK_PAUSE: &str = "pause of a machine health check";
pub const REQUEST: &str = "request that the cluster has yet to accept";
pub const PRIVILEGED_POD: &str = "privileged pod";

pub const CLUSTER: &str = "cluster";

/// Where a field says `before`, it tells like steps of different hops apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Action {
    PullImages {
        node: String,
        version: Version,
        image: String,
        whole: bool,
    },
    BackUpEtcd {
        node: String,
        before: Version,
    },
    PauseHealthCheck {
        name: String,
    },
    PausePool {
        pool: String,
        before: Version,
    },
    SetChannel {
        channel: String,
        before: Version,
    },
    Acknowledge {
        gate: String,
    },
    /// Asks for the release, unless that has been done, and follows the control plane to it.
    Update {
        version: Version,
        image: String,
    },
    /// Lets the pool go on until so many of its nodes are updated, or else to its end.
    RollPool {
        pool: String,
        version: Version,
        until: Option<usize>,
    },
    Soak {
        pool: String,
        version: Version,
        after_canaries: bool,
        seconds: u64,
    },
    /// Resumes the health checks, and clears the marks that have served.
    Tidy,
}

impl funicular_core::Action for Action {
    fn kind(&self) -> &'static str {
        match self {
            Self::PullImages { .. } => "pull-images",
            Self::BackUpEtcd { .. } => "back-up-etcd",
            Self::PauseHealthCheck { .. } => "pause-health-check",
            Self::PausePool { .. } => "pause-pool",
            Self::SetChannel { .. } => "set-channel",
            Self::Acknowledge { .. } => "acknowledge",
            Self::Update { .. } => "update",
            Self::RollPool { .. } => "roll-pool",
            Self::Soak { .. } => "soak",
            Self::Tidy => "tidy",
        }
    }

    fn subject(&self) -> &str {
        match self {
            Self::PullImages { node, .. } | Self::BackUpEtcd { node, .. } => node,
            Self::PauseHealthCheck { name } => name,
            Self::PausePool { pool, .. }
            | Self::RollPool { pool, .. }
            | Self::Soak { pool, .. } => pool,
            Self::Update { .. } => Pool::CONTROL_PLANE,
            Self::SetChannel { .. } | Self::Acknowledge { .. } | Self::Tidy => CLUSTER,
        }
    }

    fn title(&self) -> String {
        text::scrub(&match self {
            Self::PullImages { version, whole: true, .. } => {
                format!("pull the images of {version}")
            }
            Self::PullImages { version, .. } => format!("pull a worker's images of {version}"),
            Self::BackUpEtcd { .. } => "back up etcd to this node's disk".into(),
            Self::PauseHealthCheck { .. } => "pause the machine health check".into(),
            Self::PausePool { .. } => "pause the pool".into(),
            Self::SetChannel { channel, .. } => format!("change the channel to {channel}"),
            Self::Acknowledge { gate } => format!("give the ack {gate}"),
            Self::Update { version, .. } => {
                format!("operators and control-plane nodes to {version}")
            }
            Self::RollPool { version, until: Some(nodes), .. } => {
                format!(
                    "{} to {version}",
                    if *nodes == 1 {
                        "the first node".into()
                    } else {
                        format!("the first {nodes} nodes")
                    }
                )
            }
            Self::RollPool { version, .. } => {
                format!("release the pool; all its nodes to {version}")
            }
            Self::Soak { seconds, after_canaries, .. } => {
                format!(
                    "soak {}for {}",
                    if *after_canaries { "the canaries " } else { "" },
                    text::duration(Duration::from_secs(*seconds))
                )
            }
            Self::Tidy => "resume any machine health checks, and clear funicular's marks".into(),
        })
    }

    fn needs_window(&self) -> bool {
        !matches!(self, Self::PullImages { .. } | Self::Soak { .. } | Self::Tidy)
    }

    fn temporary_changes(&self) -> Vec<String> {
        let change = match self {
            Self::PullImages { .. } | Self::BackUpEtcd { .. } => PRIVILEGED_POD,
            Self::PauseHealthCheck { .. } => HEALTH_CHECK_PAUSE,
            Self::PausePool { .. } | Self::RollPool { until: Some(_), .. } => POOL_PAUSE,
            _ => return Vec::new(),
        };
        vec![change.to_owned()]
    }
}
