//! `history` and `report`, which read only this machine's journal.

use std::path::Path;

use funicular_core::{Failure, Outcome, Result, text};
use funicular_engine::{Journal, Run, SqliteJournal};
use serde_json::json;

use crate::Exit;
use crate::arguments::Format;
use crate::setup::Setup;
use crate::show::report::{self, Summary};
use crate::show::{self, Page};

/// `is_held`: some process has the journal's lock for the run's cluster, and no later run has begun.
pub(super) fn state(run: &Run, is_held: bool) -> &'static str {
    match run.outcome() {
        None | Some(Outcome::Stopped) if is_held => "running",
        None => "interrupted",
        Some(Outcome::Stopped) => "stopped",
        Some(Outcome::Done) => "done",
        Some(Outcome::Aborted) => "aborted",
        Some(Outcome::Unreadable | Outcome::Blocked | Outcome::Unknown) => "blocked",
    }
}

/// `index` is the journal's, and `place` a place in it.
pub(super) async fn read(
    journal: &SqliteJournal,
    index: &[(String, String)],
    place: usize,
) -> Result<(Run, Summary)> {
    let (cluster, id) = &index[place];
    let run = journal.run(cluster, id.clone())?;
    let may_run = run.is_unfinished() && index[..place].iter().all(|(later, _)| later != cluster);
    let is_held = may_run && journal.hold(cluster).await?.is_none();
    let summary = Summary::of(&run, cluster, state(&run, is_held));
    Ok((run, summary))
}

pub async fn history(setup: &Setup) -> Result<Exit> {
    let mut runs = Vec::new();
    if let Some(journal) = setup.existing_journal()? {
        let index = journal.index()?;
        for place in 0..index.len() {
            runs.push(read(&journal, &index, place).await?.1);
        }
    }
    if setup.format() == Format::Json {
        show::json(json!({ "runs": runs }));
    } else if runs.is_empty() {
        Page::stderr()
            .line("", "This state folder has no runs. Another can be named with --state-dir.")
            .print();
    } else {
        let row = |run: &Summary| {
            let steps = format!("{}/{}", run.steps_finished, run.steps_total);
            vec![
                run.id.clone(),
                run.cluster.clone(),
                run.way(),
                run.state.into(),
                steps,
                run.took(),
            ]
        };
        Page::stdout()
            .table(&["RUN", "CLUSTER", "WHAT", "STATE", "STEPS", "TOOK"], runs.iter().map(row))
            .print();
    }
    Ok(Exit::Success)
}

pub async fn report(setup: &Setup, wanted: Option<&str>, out: Option<&Path>) -> Result<Exit> {
    let none = |why: String| {
        Failure::new(why).remedy("`funicular history` lists the runs of this --state-dir.")
    };
    let journal =
        setup.existing_journal()?.ok_or_else(|| none("this state folder has no journal".into()))?;
    let (index, start) = (journal.index()?, wanted.unwrap_or_default());
    let places: Vec<_> =
        (0..index.len()).filter(|&place| index[place].1.starts_with(start)).collect();
    let place = match (&places[..], wanted) {
        ([place], _) | ([place, ..], None) => *place,
        (_, None) => return Err(none("the journal has no runs".into())),
        (all, _) => {
            return Err(none(format!(
                "{start:?} begins the ids of {}",
                text::count(all.len(), "run")
            )));
        }
    };
    let (run, summary) = read(&journal, &index, place).await?;
    if let Some(path) = out {
        std::fs::write(path, report::page(&run, &summary)?).map_err(|error| {
            Failure::cannot(format!("write {}", path.display()), &error)
                .remedy("Pass another --out.")
        })?;
    }
    match (setup.format(), out) {
        (Format::Json, _) => show::json(json!({ "run": summary, "events": run.events })),
        (_, Some(path)) => {
            Page::stderr().line("", &format!("Wrote run {} to {}.", run.id, path.display())).print()
        }
        (_, None) => Page::stdout().verbatim(&report::page(&run, &summary)?).print(),
    }
    Ok(Exit::Success)
}
