//! `fleet upgrade` and `fleet prepare`: screening, consent, the rollout, and the last word.

use std::collections::HashSet;
use std::fs::File;
use std::time::Duration;

use funicular_core::{Failure, Result, Verdict};
use funicular_engine::Stop;
use funicular_fleet::{Access, Heading, Invocation, Mode, Phase, Record, Roster, State, Store};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::job::Job;
use super::task::Verb;
use crate::Exit;
use crate::arguments::Format;
use crate::arguments::fleet::{Members, Rollout};
use crate::commands::run::{go_ahead, two_interruptions};
use crate::commands::{Interruptions, until_interrupted};
use crate::setup::Setup;
use crate::show::fleet::{Live, Report};
use crate::show::{self, Page};

/// For each member in flight, and beside them for checks and proofs.
const OPEN_FILES: (u64, u64) = (4, 600);

/// One command's turn at a rollout.
pub struct Turn {
    /// Unless it follows from the command.
    pub name: Option<String>,
    pub mode: Mode,
    pub invocation: Invocation,
}

pub async fn begin(setup: &Setup, members: &Members, rollout: Rollout, verb: Verb) -> Result<Exit> {
    let invocation = Invocation {
        folder: std::env::current_dir()
            .map_err(|error| Failure::cannot("find the working folder", &error))?,
        arguments: std::env::args_os()
            .skip(1)
            .map(|it| it.to_string_lossy().into_owned())
            .collect(),
        origin: None,
    };
    roll(setup, members, rollout, verb, Turn { name: None, mode: Mode::Usual, invocation }).await
}

pub async fn roll(
    setup: &Setup,
    flags: &Members,
    Rollout { yes, order }: Rollout,
    verb: Verb,
    turn: Turn,
) -> Result<Exit> {
    let interrupted = || Failure::new("interrupted; no member was started");
    let job = match until_interrupted(Job::new(setup, flags, order, verb, turn.name))
        .await?
        .ok_or_else(interrupted)?
    {
        Ok(job) => job,
        Err(exit) => return Ok(exit),
    };
    let (crate::fleet::Fleet { members, policy, .. }, format) = (&job.fleet, setup.format());
    let name = job.name.clone();
    if let Some(exit) = refusal(&job, format)? {
        return Ok(exit);
    }
    let store = &setup.rollouts()?;
    let lock = hold(store, &name).await?;
    let earlier = store.load(&name)?;
    let was_done = earlier
        .as_ref()
        .is_some_and(|(it, _)| it.phase == Phase::Done && it.task == job.task.describe());
    let agreed = earlier
        .iter()
        .flat_map(|it| &it.1)
        .filter(|it| it.state == State::Ready || it.state.is_in_flight() || it.retry);
    let agreed: HashSet<_> =
        agreed.filter(|_| turn.mode == Mode::Resume).map(|it| it.name.clone()).collect();
    let settings = |it: &Invocation| {
        it.arguments
            .iter()
            .filter(|it| !["-y", "--yes"].contains(&it.as_str()))
            .cloned()
            .collect::<Vec<_>>()
    };
    if earlier.as_ref().is_some_and(|(it, _)| {
        it.phase != Phase::Done && settings(&it.invocation) != settings(&turn.invocation)
    }) {
        show::warning(
            "this rollout last ran with other flags; only these now apply, and `fleet resume` would have kept those",
        );
    }
    job.warn_of_unknown_rollouts()?;
    let mut roster = Roster::new(members, &job.task.describe(), earlier, &turn.mode)?;

    let page = || if format == Format::Json { Page::stderr() } else { Page::stdout() };
    let ask = async {
        let plan = super::screen(&job, &mut roster).await;
        page()
            .fleet(&Report::of_screening(&roster.records, job.fleet.findings(), Some(&plan)))
            .gap()
            .print();
        // What waits for another rollout is screened again, and may then have more to do.
        let is_known = roster.due().all(|it| agreed.contains(&it.name))
            && (policy.after.is_empty() || turn.mode == Mode::Resume);
        Ok(yes || is_known || go_ahead().await?)
    };
    if !until_interrupted(ask).await?.ok_or_else(interrupted)? {
        Page::stderr().line("", "The plan was declined. No member was started.").print();
        return Ok(Exit::Blocked);
    }
    if was_done && roster.records.iter().all(|it| it.state.needs_nothing()) {
        page().success("Nothing was changed.").print();
        return Ok(Exit::Success);
    }
    if roster.began.is_none() {
        store.set_paused(&name, false)?;
    }

    let heading = Heading {
        name,
        task: job.task.describe(),
        began: roster.began.unwrap_or_else(jiff::Timestamp::now),
        max_concurrency: policy.max_concurrency,
        invocation: Invocation { origin: job.fleet.origin.clone(), ..turn.invocation },
        ..Heading::default()
    };
    let (live, stop) = (Live::start(format, &policy.webhooks), &Stop::default());
    let rollout = funicular_fleet::Rollout {
        clusters: &job,
        members,
        policy,
        store,
        audience: &live,
        stop,
        heading,
    };
    let ended = tokio::select! {
        ended = Box::pin(rollout.run(roster)) => Some(ended),
        () = two_interruptions(Interruptions::listen()?, stop, |line| live.say(line)) => None,
    };
    // A slow webhook must not make it look as if the rollout still ran.
    drop(lock);
    live.finish().await;
    let Some((heading, records)) = ended.transpose()? else {
        Page::stderr()
            .line("", "Stopped at once, as asked. `funicular fleet resume` goes on.")
            .print();
        return Ok(Exit::Stopped);
    };
    page().gap().fleet(&Report::of_rollout(&heading, heading.phase.word(), &records)).print();
    Ok(exit(&heading, &records))
}

/// What stands in the way of the whole rollout, before any member is asked.
fn refusal(job: &Job, format: Format) -> Result<Option<Exit>> {
    let crate::fleet::Fleet { members, policy, cgu, .. } = &job.fleet;
    if let Some(saved) = members.iter().find(|it| it.access == Access::Files) {
        return Err(Failure::new(format!(
            "{} is only saved files, and a rollout needs the cluster itself",
            saved.name
        ))
        .remedy("Use `fleet check` or `fleet plan`, or leave it out."));
    }
    if policy.after.contains(&job.name) {
        return Err(Failure::new(format!("the rollout {} would wait for itself", job.name))
            .remedy("Correct `after`."));
    }
    allow_open_files(policy.max_concurrency.min(members.len()))?;
    if Verdict::of(job.fleet.findings()) != Verdict::Ready {
        return Ok(Some(crate::release::refuse(format, job.fleet.findings())));
    }
    if job.task.verb == Verb::Upgrade && cgu.as_ref().is_some_and(|it| !it.is_enabled) {
        let failure =
            Failure::new("the ClusterGroupUpgrade has `enable: false`, so no member was started")
                .remedy("Set it to true. `fleet check`, `plan` and `prepare` work without.");
        show::error(&failure, format);
        return Ok(Some(Exit::Blocked));
    }
    Ok(None)
}

/// A member that ran out of files would look as if it had failed.
fn allow_open_files(at_once: usize) -> Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let needed = OPEN_FILES.0 * at_once as u64 + OPEN_FILES.1;
    let raised = maximum.map_or(needed * 4, |most| most.min(needed * 4));
    if current.is_none_or(|it| it >= raised.max(needed))
        || (raised >= needed
            && setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }).is_ok())
    {
        return Ok(());
    }
    Err(Failure::new(format!(
        "{at_once} members at once need {needed} open files, which is over this process's limit"
    ))
    .remedy("Raise it, as with `ulimit -n`, or lower --max-concurrency."))
}

async fn hold(store: &Store, name: &str) -> Result<File> {
    // `fleet status` takes the lock for an instant, to see whether anyone has it.
    for _ in 0..3 {
        if let Some(lock) = store.hold(name)? {
            return Ok(lock);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Err(Failure::new(format!("another funicular on this machine is running the rollout {name}"))
        .remedy("Follow it with `funicular fleet status --watch`."))
}

fn exit(heading: &Heading, records: &[Record]) -> Exit {
    let has_any = |chosen: fn(&Record) -> bool| records.iter().any(chosen);
    match heading.phase {
        Phase::Done => Exit::Success,
        Phase::Running | Phase::Stopped => Exit::Stopped,
        _ if has_any(|it| it.began.is_some()) => Exit::Stopped,
        Phase::Partial if !has_any(|it| it.state == State::Blocked) => Exit::Unknown,
        _ => Exit::Blocked,
    }
}

/// For a process that cannot know how many members it will have in flight.
pub fn allow_all_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
