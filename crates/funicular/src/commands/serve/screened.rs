//! A fleet that is screened again and again, with its rollout if the state folder has one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use funicular_core::{Failure, Finding, Result, text};
use funicular_fleet::{Phase, Record, Screening, screen};
use jiff::Timestamp;

use super::stored::last_run;
use crate::commands::fleet::control::stored;
use crate::commands::fleet::job::Job;
use crate::commands::fleet::task::Verb;
use crate::setup::Setup;
use crate::show::fleet::{Counter, View};
use crate::web::{Detail, Source};

pub struct Screened<'a> {
    setup: &'a Setup,
    job: &'a Job<'a>,
    last: RefCell<Last>,
}

#[derive(Default)]
struct Last {
    at: Timestamp,
    records: Vec<Record>,
    /// By member. A record has only one finding of each cause.
    findings: HashMap<String, Vec<Finding>>,
}

impl<'a> Screened<'a> {
    pub async fn first(setup: &'a Setup, job: &'a Job<'a>) -> Result<Self> {
        let screened = Self { setup, job, last: RefCell::default() };
        let counter = Counter::start(job.fleet.members.len());
        screened.screen(|| counter.advance()).await?;
        counter.finish();
        Ok(screened)
    }

    pub async fn keep_fresh(&self, every: Duration) -> Failure {
        loop {
            tokio::time::sleep(every).await;
            if let Err(failure) = self.screen(|| {}).await {
                return failure;
            }
        }
    }

    async fn screen(&self, answered: impl Fn()) -> Result<()> {
        let crate::fleet::Fleet { members, policy, .. } = &self.job.fleet;
        let mut records: Vec<_> = members.iter().map(Record::new).collect();
        // Not the time of its end: it says nothing of a member that arrives while it is under way.
        let at = Timestamp::now();
        // A check stages files on hosts, which is not to be done beside a run.
        let busy = self.rollout().await?.map(|it| it.records).unwrap_or_default();
        let busy: Vec<_> =
            busy.into_iter().filter(|it| it.state.is_in_flight()).map(|it| it.name).collect();
        let chosen: Vec<_> =
            (0..members.len()).filter(|&it| !busy.contains(&members[it].name)).collect();
        let mut findings = HashMap::new();
        let seen = |record: &Record, screening: Screening| {
            answered();
            findings.insert(record.name.clone(), screening.findings);
        };
        screen(self.job, members, policy, &mut records, &chosen, seen).await;
        self.last.replace(Last { at, records, findings });
        Ok(())
    }

    /// The one that `fleet upgrade` with the same flags has begun. Once it has ended, a later
    /// screening of a fleet that is done says more.
    async fn rollout(&self) -> Result<Option<View>> {
        let store = self.setup.existing_rollouts()?.filter(|_| self.job.task.verb != Verb::Check);
        let Some(store) = store else { return Ok(None) };
        let is_outdated = |view: &View| {
            let is_done = view.rollout.as_ref().is_some_and(|it| it.0.phase == Phase::Done);
            is_done
                && view.records.iter().filter_map(|it| it.ended).max() < Some(self.last.borrow().at)
        };
        Ok(stored(self.setup, &store, &self.job.name).await?.filter(|it| !is_outdated(it)))
    }
}

impl Source for Screened<'_> {
    fn names(&self) -> Result<Vec<String>> {
        Ok(vec![if self.job.task.verb == Verb::Check {
            "check".into()
        } else {
            self.job.name.clone()
        }])
    }

    async fn view(&self, _: &str) -> Result<Option<View>> {
        if let rollout @ Some(_) = self.rollout().await? {
            return Ok(rollout);
        }
        let Last { at, records, .. } = &*self.last.borrow();
        let task = match self.job.task.verb {
            Verb::Check => String::new(),
            _ => format!(", to {}", self.job.task.describe()),
        };
        let clusters = text::count(records.len(), "cluster");
        let title = format!("Check of {clusters}{task}, at {}", at.strftime("%R UTC"));
        Ok(Some(View { title: Some(title), records: records.clone(), ..View::default() }))
    }

    async fn detail(&self, _: &str, record: &Record) -> Result<Detail> {
        let findings = self.last.borrow().findings.get(&record.name).cloned();
        let findings = findings.filter(|_| record.began.is_none() && record.ended.is_none());
        Ok(Detail { findings, run: last_run(self.setup, record).await? })
    }
}
