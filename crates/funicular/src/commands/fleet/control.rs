//! `fleet status`, `pause`, `resume` and `retry`, which start from what the state folder has.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Parser;
use funicular_core::{Failure, Result, text};
use funicular_engine::Journal;
use funicular_fleet::{Heading, Mode, Phase, Record, Store};

use super::roll::{Turn, roll};
use super::task::Verb;
use crate::Exit;
use crate::arguments::fleet::{Fleet, Rollout, Which};
use crate::arguments::{Arguments, Command, Common, Format};
use crate::commands::until_interrupted;
use crate::setup::Setup;
use crate::show::fleet::View;
use crate::show::{self, Page};

const WATCH_EVERY: Duration = Duration::from_secs(3);

fn find(setup: &Setup, Which { rollout }: &Which) -> Result<(Store, Heading)> {
    let none = || {
        Failure::new("this state folder has no rollout")
            .remedy("Begin one with `funicular fleet upgrade`, or pass its --state-dir.")
    };
    let store = setup.existing_rollouts()?.ok_or_else(none)?;
    let names = store.names()?;
    let name = rollout.as_ref().or(names.first()).ok_or_else(none)?;
    let heading = store.heading(name)?.ok_or_else(|| {
        Failure::new(format!("no rollout is named {name}"))
            .remedy(format!("This state folder has {}.", text::list(&names)))
    })?;
    Ok((store, heading))
}

pub async fn status(setup: &Setup, which: &Which, watch: bool) -> Result<Exit> {
    let (store, Heading { name, .. }) = find(setup, which)?;
    let look = async {
        while let Some(view) = stored(setup, &store, &name).await? {
            let (mut report, is_run) = (view.report(), store.hold(&name)?.is_none());
            report.others = store.names()?.into_iter().filter(|it| *it != name).collect();
            if watch && setup.format() == Format::Json {
                show::json_line(&show::versioned(report.json()));
            } else {
                watch.then(show::clear_screen);
                report.print(setup.format())?;
            }
            if !watch || !is_run {
                break;
            }
            tokio::time::sleep(WATCH_EVERY).await;
        }
        Ok(())
    };
    until_interrupted(look).await.map(|_| Exit::Success)
}

pub async fn stored(setup: &Setup, store: &Store, name: &str) -> Result<Option<View>> {
    let Some((heading, records)) = store.load(name)? else { return Ok(None) };
    let state = match heading.phase {
        phase if phase.is_end() => phase.word(),
        _ if store.is_paused(name)? => "paused",
        Phase::Running if store.hold(name)?.is_some() => "interrupted",
        phase => phase.word(),
    };
    let mut activities = BTreeMap::new();
    for record in records.iter().filter(|it| it.state.is_in_flight()) {
        activities.extend(activity(setup, record).await.map(|it| (record.name.clone(), it)));
    }
    Ok(Some(View { rollout: Some((heading, state)), records, activities, ..View::default() }))
}

async fn activity(setup: &Setup, record: &Record) -> Option<String> {
    let run = setup.existing_journal().ok()??.latest(record.cluster_id.as_ref()?).await.ok()??;
    run.events
        .iter()
        .rev()
        .take_while(|it| Some(it.at) >= record.began)
        .find_map(|it| it.what.activity())
}

pub fn pause(setup: &Setup, which: &Which) -> Result<Exit> {
    let (store, Heading { name, phase, .. }) = find(setup, which)?;
    if phase == Phase::Done {
        return Err(Failure::new(format!("the rollout {name} is done"))
            .remedy("Name another; `funicular fleet status` lists them."));
    }
    store.set_paused(&name, true)?;
    Ok(say(
        setup,
        &name,
        "paused",
        "No further member starts until `funicular fleet resume`. Those in flight go on.",
    ))
}

/// Runs the command that last ran the rollout, from its folder.
pub async fn again(setup: &Setup, which: &Which, mode: Mode, yes: bool) -> Result<Exit> {
    let (store, Heading { name, phase, invocation, .. }) = find(setup, which)?;
    if mode == Mode::Resume {
        store.set_paused(&name, false)?;
        if store.hold(&name)?.is_none() {
            return Ok(say(setup, &name, "running", "The process that runs it goes on."));
        }
    }
    if phase == Phase::Done {
        return Ok(say(setup, &name, "done", "Nothing is left to do."));
    }
    let by_hand = |why: &str| {
        Failure::new(format!("the rollout {name} {why}"))
            .remedy("Run the command that began it again.")
    };
    let words = std::iter::once("funicular").chain(invocation.arguments.iter().map(String::as_str));
    let Ok(Arguments { command: Command::Fleet { command, members }, common }) =
        Arguments::try_parse_from(words)
    else {
        return Err(by_hand("has a command that this funicular cannot read"));
    };
    let (verb, order) = match *command {
        Fleet::Upgrade(it) => (Verb::Upgrade, it.order),
        Fleet::Prepare(it) => (Verb::Prepare, it.order),
        _ => return Err(by_hand("has a command that this funicular cannot read")),
    };
    let state_dir = setup
        .state_dir()?
        .canonicalize()
        .map_err(|error| Failure::cannot("find the state folder", &error))?;
    std::env::set_current_dir(&invocation.folder)
        .map_err(|error| by_hand(&format!("began in {}: {error}", invocation.folder.display())))?;
    let setup =
        Setup::new(Common { state_dir: Some(state_dir), output: setup.format(), ..common })?;
    let turn = Turn { name: Some(name), mode, invocation };
    Box::pin(roll(&setup, &members, Rollout { yes, order }, verb, turn)).await
}

fn say(setup: &Setup, name: &str, state: &str, sentence: &str) -> Exit {
    match setup.format() {
        Format::Json => show::json(serde_json::json!({ "rollout": name, "state": state })),
        _ => Page::stdout().line("", &format!("The rollout {name} is {state}. {sentence}")).print(),
    }
    Exit::Success
}
