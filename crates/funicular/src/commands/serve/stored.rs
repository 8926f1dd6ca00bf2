//! The state folder's rollouts, and the last run on each cluster of its journal.

use std::collections::{BTreeMap, HashSet};

use funicular_core::{Happening, Result};
use funicular_engine::{Journal, Run};
use funicular_fleet::{Cause, Record, State, rules};

use crate::commands::fleet::control::stored;
use crate::commands::history;
use crate::setup::Setup;
use crate::show::fleet::View;
use crate::show::report::Summary;
use crate::web::{Detail, Source};

/// No rollout can have this name.
const RUNS: &str = "_runs";
/// The journal also has the members of rollouts, which their own pages show in full.
const MOST_CLUSTERS: usize = 200;

pub struct Stored<'a>(&'a Setup);

impl<'a> Stored<'a> {
    pub fn of(setup: &'a Setup) -> Result<Self> {
        setup.existing_journal().and(setup.existing_rollouts()).map(|_| Self(setup))
    }

    async fn runs(&self) -> Result<View> {
        let mut view =
            View { title: Some("The last run on each cluster".into()), ..View::default() };
        let Some(journal) = self.0.existing_journal()? else { return Ok(view) };
        let (mut index, mut clusters) = (journal.index()?, HashSet::new());
        index.retain(|(cluster, _)| {
            clusters.len() < MOST_CLUSTERS && clusters.insert(cluster.clone())
        });
        let mut records = BTreeMap::new();
        for (place, (cluster, _)) in index.iter().enumerate() {
            let (run, summary) = history::read(&journal, &index, place).await?;
            let mut record = record_of(&run, &summary, cluster);
            if records.contains_key(&record.name) {
                record.name = format!("{} {cluster}", record.name);
            }
            let activity = run.events.iter().rev().find_map(|it| it.what.activity());
            view.activities.extend(
                activity
                    .filter(|_| record.state == State::Running)
                    .map(|it| (record.name.clone(), it)),
            );
            records.insert(record.name.clone(), record);
        }
        Ok(View { records: records.into_values().collect(), ..view })
    }
}

fn record_of(run: &Run, summary: &Summary, cluster: &str) -> Record {
    let state = match summary.state {
        "done" => State::Done,
        "running" => State::Running,
        "blocked" => State::Blocked,
        _ => State::Failed,
    };
    let without_cause = funicular_core::Failure::new(format!("its run was {}", summary.state))
        .remedy("Run the same command again.");
    let failure = summary.failure.as_ref().unwrap_or(&without_cause);
    let cause = Cause::new(&summary.cluster, rules::of_failure(&rules::FAILED, failure));
    let last = run
        .events
        .last()
        .filter(|it| matches!(it.what, Happening::RunEnded { .. }) || state == State::Failed);
    Record {
        name: summary.cluster.clone(),
        state,
        cluster_id: Some(cluster.to_owned()),
        version: summary.from,
        target: summary.target,
        began: Some(summary.began),
        ended: last.map(|it| it.at),
        causes: Vec::from_iter(matches!(state, State::Failed | State::Blocked).then_some(cause)),
        ..Record::default()
    }
}

pub async fn last_run(setup: &Setup, record: &Record) -> Result<Option<Run>> {
    match setup.existing_journal()?.zip(record.cluster_id.as_ref()) {
        Some((journal, cluster)) => journal.latest(cluster).await,
        None => Ok(None),
    }
}

impl Source for Stored<'_> {
    fn names(&self) -> Result<Vec<String>> {
        let rollouts = self.0.existing_rollouts()?.map(|it| it.names()).transpose()?;
        Ok(rollouts.into_iter().flatten().chain([RUNS.into()]).collect())
    }

    async fn view(&self, name: &str) -> Result<Option<View>> {
        match self.0.existing_rollouts()? {
            Some(store) if name != RUNS => stored(self.0, &store, name).await,
            _ => self.runs().await.map(Some),
        }
    }

    async fn detail(&self, _: &str, record: &Record) -> Result<Detail> {
        Ok(Detail { findings: None, run: last_run(self.0, record).await? })
    }
}
