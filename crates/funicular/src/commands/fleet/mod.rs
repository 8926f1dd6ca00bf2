//! `fleet`.

pub mod control;
pub mod job;
mod repair;
mod roll;
pub mod task;

use std::collections::BTreeMap;

use funicular_core::{Failure, Result, Verdict};
use funicular_fleet::{Mode, Roster, gist};

use self::job::Job;
pub use self::roll::allow_all_open_files;
use self::task::Verb;
use super::interruptibly;
use crate::Exit;
use crate::arguments::fleet::{Fleet, Members, Order};
use crate::setup::Setup;
use crate::show::fleet::{Counter, Plan, Report};

pub async fn fleet(setup: &Setup, command: Fleet, members: &Members) -> Result<Exit> {
    let takes_members =
        matches!(command, Fleet::Check(_) | Fleet::Plan(_) | Fleet::Prepare(_) | Fleet::Upgrade(_));
    if !takes_members && members.names_any() {
        return Err(Failure::new("status, pause, resume and retry take a rollout as it is, and no choice of members")
            .remedy("To change its members, run its `funicular fleet upgrade` again, with --except or other flags."));
    }
    match command {
        Fleet::Check(order) => interruptibly(assess(setup, members, order, Verb::Check)).await,
        Fleet::Plan(order) => interruptibly(assess(setup, members, order, Verb::Plan)).await,
        Fleet::Prepare(it) => roll::begin(setup, members, it, Verb::Prepare).await,
        Fleet::Upgrade(it) => roll::begin(setup, members, it, Verb::Upgrade).await,
        Fleet::Status { which, watch } => control::status(setup, &which, watch).await,
        Fleet::Pause(which) => control::pause(setup, &which),
        Fleet::Resume { which, yes } => control::again(setup, &which, Mode::Resume, yes).await,
        Fleet::Retry { which, cause, yes } => {
            control::again(setup, &which, Mode::Retry(cause), yes).await
        }
    }
}

async fn assess(setup: &Setup, members: &Members, order: Order, verb: Verb) -> Result<Exit> {
    let job = match Job::new(setup, members, order, verb, None).await? {
        Ok(job) => job,
        Err(exit) => return Ok(exit),
    };
    if verb == Verb::Plan {
        job.warn_of_unknown_rollouts()?;
    }
    let mut roster =
        Roster::new(&job.fleet.members, &job.task.describe(), job.earlier()?, &Mode::Usual)?;
    let plan = screen(&job, &mut roster).await;
    let report = Report::of_screening(
        &roster.records,
        job.fleet.findings(),
        Some(&plan).filter(|_| verb == Verb::Plan),
    );
    report.print(setup.format())?;
    Ok(report.verdict().unwrap_or(Verdict::Ready).into())
}

async fn screen(job: &Job<'_>, roster: &mut Roster) -> Plan {
    let crate::fleet::Fleet { members, policy, .. } = &job.fleet;
    let (counter, mut disruption) = (Counter::start(roster.to_screen.len()), BTreeMap::new());
    let seen = |record: &funicular_fleet::Record, screening: funicular_fleet::Screening| {
        counter.advance();
        for (place, sentence) in screening.disruption.into_iter().enumerate() {
            // The first member's words stand for all, whichever answered first.
            let own = (record.name.clone(), place, sentence.clone());
            let (count, example) =
                disruption.entry(gist(&sentence, &[])).or_insert((0, own.clone()));
            (*count, *example) = (*count + 1, own.min(example.clone()));
        }
    };
    funicular_fleet::screen(job, members, policy, &mut roster.records, &roster.to_screen, seen)
        .await;
    counter.finish();
    if job.task.verb != Verb::Check {
        roster.assign_waves(policy);
    }
    let mut disruption: Vec<_> = disruption.into_values().collect();
    disruption.sort_by(|one, other| one.1.cmp(&other.1));
    let disruption = disruption.into_iter().filter(|_| job.task.verb != Verb::Prepare);
    Plan::new(
        &job.name,
        &job.task.describe(),
        policy,
        roster,
        disruption.map(|(count, (.., sentence))| (count, sentence)),
    )
}
