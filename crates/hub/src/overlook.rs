//! The hub's rollouts, as a dashboard needs them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use funicular_core::Result;
use funicular_engine::{Journal, Run};
use funicular_fleet::{Heading, Policy, Record};
use kube::runtime::reflector::ObjectRef;

use crate::Hub;
use crate::journal::HubJournal;
use crate::resources::{FleetRollout, Stored, full_name};

pub struct Overlook {
    pub heading: Heading,
    pub state: &'static str,
    /// In order of name. While a round is screened, some are of the one before.
    pub records: Vec<Record>,
    /// What each member in flight is busy with.
    pub activities: BTreeMap<String, String>,
}

impl Hub {
    /// As `NAMESPACE/NAME`: those with members in flight first, and then the newest.
    pub fn rollouts(&self) -> Vec<String> {
        let mut all = self.caches.rollouts.state();
        let is_running =
            |it: &FleetRollout| it.status.iter().any(|it| it.counts.contains_key("running"));
        all.sort_by_cached_key(|it| {
            (is_running(it), it.metadata.creation_timestamp.clone(), full_name(&**it))
        });
        all.iter().rev().map(|it| full_name(&**it)).collect()
    }

    pub fn overlook(&self, name: &str) -> Option<Overlook> {
        let rollout = self.rollout(name)?;
        let (status, runs) =
            (rollout.status.clone().unwrap_or_default(), self.caches.runs_of(&rollout));
        let mut records: Vec<_> = runs.iter().filter_map(|it| it.record().cloned()).collect();
        records.sort_by(|one, other| one.name.cmp(&other.name));
        let in_flight = runs.iter().filter(|it| it.is_in_flight());
        let activities = in_flight
            .filter_map(|it| Some((it.spec.member.clone(), it.status.as_ref()?.note.clone())));
        let at_once = rollout.spec.pace.max_concurrency.and_then(|it| it.try_into().ok());
        let created = rollout.metadata.creation_timestamp.as_ref().map(|it| &it.0);
        let heading = Heading {
            name: name.to_owned(),
            began: status
                .began
                .as_ref()
                .and_then(Stored::read)
                .or(created)
                .copied()
                .unwrap_or_default(),
            task: status.task,
            reason: Some(status.reason).filter(|it| !it.is_empty()),
            max_concurrency: at_once.unwrap_or(Policy::default().max_concurrency),
            ..Heading::default()
        };
        Some(Overlook {
            heading,
            state: status.phase.word(),
            records,
            activities: activities.collect(),
        })
    }

    /// The last run in the journal of one of that rollout's members.
    pub async fn last_run(self: &Rc<Self>, rollout: &str, record: &Record) -> Result<Option<Run>> {
        let (namespace, _) = rollout.split_once('/').unwrap_or_default();
        let member = self.caches.members.get(&ObjectRef::new(&record.name).within(namespace));
        let Some((member, cluster)) = member.zip(record.cluster_id.as_ref()) else {
            return Ok(None);
        };
        HubJournal::new(self.clone(), member, "", "").latest(cluster).await
    }

    fn rollout(&self, name: &str) -> Option<Arc<FleetRollout>> {
        let (namespace, name) = name.split_once('/')?;
        self.caches.rollouts.get(&ObjectRef::new(name).within(namespace))
    }
}
