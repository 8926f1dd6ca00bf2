//! A snapshot, as `status` shows it.

use funicular_core::text;
use serde::Serialize;

use crate::record::{Attempt, State};
use crate::snapshot::Snapshot;

#[derive(Serialize)]
pub struct Status {
    /// The last that was completed.
    pub version: Option<String>,
    /// The one that an unfinished run set out for.
    pub target: Option<String>,
    pub history: Vec<Attempt>,
    pub components: Vec<ComponentStatus>,
    /// How Kubernetes itself differs from the release.
    pub drift: Vec<String>,
}

/// As it is now, and not as it was last recorded.
#[derive(Serialize)]
pub struct ComponentStatus {
    pub name: String,
    pub level: u32,
    pub release: String,
    pub available: bool,
    pub progressing: bool,
    pub degraded: bool,
    pub message: Option<String>,
    pub drift: Vec<String>,
}

impl Snapshot {
    /// `None` for a cluster that has never had a release.
    pub fn status(&self) -> Option<Status> {
        let desired = self.release.desired()?;
        let mut components: Vec<_> = self
            .components
            .values()
            .map(|it| ComponentStatus {
                name: it.record.component.clone(),
                level: it.record.level,
                release: it.record.release.clone(),
                available: it.health.is_available,
                progressing: it.health.is_progressing
                    || it
                        .record
                        .conditions
                        .iter()
                        .any(|it| it.kind == "Progressing" && it.status == "True"),
                degraded: it.health.trouble.is_some(),
                message: it.health.trouble.as_deref().map(text::scrub),
                drift: it.drift.iter().map(|it| text::scrub(it)).collect(),
            })
            .collect();
        components.sort_by_key(|it| it.level);
        let other = self
            .kubernetes
            .filter(|&it| it != desired.kubernetes && desired.state == State::Completed);
        Some(Status {
            version: self.release.last_completed().map(|it| text::scrub(&it.version)),
            target: (desired.state == State::Partial).then(|| text::scrub(&desired.version)),
            history: self.release.history.clone(),
            components,
            drift: Vec::from_iter(other.map(|it| {
                format!("Kubernetes is {it}, and the release has {}", desired.kubernetes)
            })),
        })
    }
}
