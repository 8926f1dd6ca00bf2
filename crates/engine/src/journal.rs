//! The durable record of runs.

use std::any::Any;

use funicular_core::{Event, Happening, Outcome, Purpose, Result, Version};
use futures::future::LocalBoxFuture;

/// An append-only log of events for each run.
pub trait Journal {
    /// Stores `event` durably as number `position` of its run, counting from 0, and fails if the
    /// run has any other length: then someone else is writing to it.
    fn append<'a>(
        &'a self,
        cluster: &'a str,
        run: &'a str,
        position: usize,
        event: &'a Event,
    ) -> LocalBoxFuture<'a, Result<()>>;

    /// Takes the sole right to write this cluster's runs, for as long as the value lives or until
    /// this process dies. `None` if another process has it.
    fn hold<'a>(&'a self, cluster: &'a str) -> LocalBoxFuture<'a, Result<Option<Box<dyn Any>>>>;

    /// The run on this cluster that began last.
    fn latest<'a>(&'a self, cluster: &'a str) -> LocalBoxFuture<'a, Result<Option<Run>>>;

    /// Tells this journal's user from every other client, and stays the same from run to run.
    fn client(&self) -> LocalBoxFuture<'_, Result<String>>;
}

#[derive(Clone, Debug)]
pub struct Run {
    pub id: String,
    pub events: Vec<Event>,
}

impl Run {
    pub fn target(&self) -> Option<Version> {
        self.events.iter().find_map(|event| match event.what {
            Happening::RunStarted { target, .. } => Some(target),
            _ => None,
        })
    }

    pub fn purpose(&self) -> Purpose {
        match self.events.first().map(|event| &event.what) {
            Some(Happening::RunStarted { purpose, .. }) => *purpose,
            _ => Purpose::Upgrade,
        }
    }

    pub fn task(&self) -> Option<&String> {
        match &self.events.first()?.what {
            Happening::RunStarted { task, .. } => task.as_ref(),
            _ => None,
        }
    }

    /// How it last ended; `None` while it runs, or if it was killed.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.events.last()?.what {
            Happening::RunEnded { outcome, .. } => Some(outcome),
            _ => None,
        }
    }

    /// Whether it was cut short. A run that was blocked before its first change is over.
    pub fn is_unfinished(&self) -> bool {
        matches!(self.outcome(), None | Some(Outcome::Stopped))
    }

    /// The temporary changes that it made and has not undone, with their subjects, oldest first.
    pub fn open_changes(&self) -> Vec<(Option<&str>, &str)> {
        let mut open = Vec::new();
        for event in &self.events {
            let (change, is_made) = match &event.what {
                Happening::TemporaryChange { change } => (change, true),
                Happening::TemporaryChangeUndone { change } => (change, false),
                _ => continue,
            };
            let entry = (event.subject.as_deref(), change.as_str());
            open.retain(|&other| other != entry);
            open.extend(is_made.then_some(entry));
        }
        open
    }

    /// Its events, cut at each start or resumption.
    pub fn attempts(&self) -> impl Iterator<Item = &[Event]> {
        self.events.chunk_by(|_, next| !matches!(next.what, Happening::RunStarted { .. }))
    }

    /// The events since it last started or resumed.
    pub fn last_attempt(&self) -> &[Event] {
        self.attempts().last().unwrap_or_default()
    }
}
