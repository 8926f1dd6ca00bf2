//! How far an update is. The counts are made as `oc adm upgrade status` makes them.

use funicular_core::{Version, text};
use serde::Serialize;

use crate::snapshot::{Machine, Operator, Pool, Snapshot};

#[derive(Serialize)]
pub struct Status {
    /// The last that the control plane completed.
    pub version: Version,
    /// Where the operators, or any node, have yet to arrive.
    pub target: Option<Version>,
    pub channel: Option<String>,
    pub operators: Operators,
    pub pools: Vec<PoolStatus>,
    pub hosts: Vec<NodeStatus>,
    pub updates: Vec<Update>,
}

#[derive(Default, Serialize)]
pub struct Operators {
    pub total: usize,
    pub updated: usize,
    pub updating: usize,
    pub waiting: usize,
    pub unavailable: usize,
    /// Of the available ones.
    pub degraded: usize,
}

#[derive(Serialize)]
pub struct PoolStatus {
    pub name: String,
    pub paused: bool,
    pub total: usize,
    pub updated: usize,
    pub available: usize,
    pub progressing: usize,
    pub draining: usize,
    pub degraded: usize,
}

#[derive(Serialize)]
pub struct NodeStatus {
    pub name: String,
    pub pool: String,
    pub version: Option<Version>,
    pub phase: Phase,
    pub running: Running,
    pub conditions: Vec<String>,
}

#[derive(Serialize)]
pub struct Running {
    pub kubelet: Option<Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Draining,
    Updating,
    Rebooting,
    Paused,
    Pending,
    Updated,
}

/// An update that the cluster lists.
#[derive(Serialize)]
pub struct Update {
    pub version: Version,
    pub image: String,
    /// Null if the cluster could not evaluate a risk.
    pub recommended: Option<bool>,
    pub reasons: Vec<String>,
}

impl Phase {
    pub fn word(self) -> &'static str {
        match self {
            Self::Draining => "draining",
            Self::Updating => "updating",
            Self::Rebooting => "rebooting",
            Self::Paused => "paused",
            Self::Pending => "pending",
            Self::Updated => "updated",
        }
    }

    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Draining | Self::Updating | Self::Rebooting)
    }
}

impl Snapshot {
    pub fn status(&self) -> Status {
        let cluster = &self.version;
        let pools: Vec<_> = self.pools.iter().map(|pool| self.pool_status(pool)).collect();
        let is_behind = |it: &Machine| {
            self.release_of(&it.config).is_some_and(|own| own < cluster.desired.version)
        };
        let is_unfinished = cluster.is_partial() || self.machines().any(is_behind);
        let requested = cluster.request.as_ref().and_then(|it| it.version);
        let of_pool = |pool: &Pool| {
            pool.machines.iter().map(|it| self.node_status(pool, it)).collect::<Vec<_>>()
        };
        Status {
            version: cluster.completed(),
            target: is_unfinished.then_some(cluster.desired.version).or(requested),
            channel: cluster.channel.as_deref().map(text::scrub),
            operators: self.operator_counts(),
            pools,
            hosts: self.pools.iter().flat_map(of_pool).collect(),
            updates: self.updates(),
        }
    }

    pub fn has_arrived(&self, operator: &Operator) -> bool {
        // A move to the multi-architecture payload shows only in this operator's image.
        let has_old_image = operator
            .image
            .as_ref()
            .zip(self.machine_config_image.as_ref())
            .is_some_and(|(own, due)| own != due);
        operator.version == Some(self.version.desired.version) && !has_old_image
    }

    pub(crate) fn operator_counts(&self) -> Operators {
        let mut counts = Operators::default();
        let are_marked = self.operators.iter().any(|it| it.is_of_release);
        for operator in self.operators.iter().filter(|it| it.is_of_release || !are_marked) {
            let has = |kind, status| usize::from(operator.conditions.at(kind, status).is_some());
            counts.total += 1;
            if self.has_arrived(operator) {
                counts.updated += 1;
            } else {
                counts.updating += has("Progressing", true);
                counts.waiting += has("Progressing", false);
            }
            if operator.is_available() {
                counts.degraded += has("Degraded", true);
            } else {
                counts.unavailable += 1;
            }
        }
        counts
    }

    pub(crate) fn phase(&self, pool: &Pool, machine: &Machine) -> Phase {
        let is_of_target =
            |config: &str| self.release_of(config) == Some(self.version.desired.version);
        let is_told = machine.desired_config == pool.config;
        let has_payload =
            !self.version.changes_only_payload() || (is_told && machine.config == pool.config);
        let is_moving = is_told
            && machine.config != pool.config
            && is_of_target(&pool.config)
            && self.release_of(&machine.config).is_some();
        match machine.state.as_str() {
            _ if is_of_target(&machine.config) && has_payload => Phase::Updated,
            state if is_moving && (machine.has_drain_outstanding || state == "Done") => {
                Phase::Draining
            }
            "Rebooting" if is_moving => Phase::Rebooting,
            _ if is_moving => Phase::Updating,
            _ if pool.pause.is_on => Phase::Paused,
            _ => Phase::Pending,
        }
    }

    fn pool_status(&self, pool: &Pool) -> PoolStatus {
        let count = |holds: &dyn Fn(&Machine, Phase) -> bool| {
            pool.machines.iter().filter(|it| holds(it, self.phase(pool, it))).count()
        };
        PoolStatus {
            name: text::scrub(&pool.name),
            paused: pool.pause.is_on,
            total: pool.machines.len(),
            updated: count(&|_, phase| phase == Phase::Updated),
            available: count(&|it, _| it.is_available()),
            progressing: count(&|it, phase| phase.is_under_way() && !it.is_degraded()),
            draining: count(&|_, phase| phase == Phase::Draining),
            degraded: count(&|it, _| it.is_degraded()),
        }
    }

    fn node_status(&self, pool: &Pool, machine: &Machine) -> NodeStatus {
        let degraded = machine.is_degraded().then(|| "degraded".to_owned());
        let cordoned = machine.is_cordoned.then(|| "cordoned".to_owned());
        NodeStatus {
            name: text::scrub(&machine.name),
            pool: text::scrub(&pool.name),
            version: self.release_of(&machine.config),
            phase: self.phase(pool, machine),
            running: Running { kubelet: machine.kubelet },
            conditions: [degraded, machine.fault.clone(), cordoned].into_iter().flatten().collect(),
        }
    }

    /// As `oc adm upgrade recommend` judges them: no other minor while the cluster forbids one.
    pub fn updates(&self) -> Vec<Update> {
        let cluster = &self.version;
        let update = |offer: &crate::snapshot::Offer| {
            let forbidden = cluster
                .conditions
                .at("Upgradeable", false)
                .filter(|_| offer.payload.version.minor > cluster.desired.version.minor);
            let risks = offer
                .risks
                .iter()
                .filter(|it| it.exposure(&self.exposures) != crate::graph::Exposure::Clear);
            let risks =
                risks.filter(|_| offer.recommended.status != Some(true)).map(|it| it.name.clone());
            Update {
                version: offer.payload.version,
                image: text::scrub(&offer.payload.image),
                recommended: if forbidden.is_some() {
                    Some(false)
                } else {
                    offer.recommended.status
                },
                reasons: forbidden.map(|it| it.reason.clone()).into_iter().chain(risks).collect(),
            }
        };
        cluster.offers.iter().map(update).collect()
    }
}
