//! A rollout's next status, from all that is known of it. There is no I/O here, and no clock.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use funicular_core::{Failure, Result, text};
use funicular_fleet::{Board, Record, Roster, State, Turn};
use jiff::Timestamp;

use super::roll::Roll;
use super::{rounds, summary, target};
use crate::resources::{
    FleetMember, FleetRollout, MemberRun, Phase, RolloutStatus, Stored, Ticket, TicketKind, uid_of,
};
use crate::settings::Settings;

/// More are issued as these are used, so that a status stays small at any concurrency.
const MOST_TICKETS: usize = 200;

pub struct Scene<'a> {
    pub rollout: &'a FleetRollout,
    /// With the task in words.
    pub settings: Result<(&'a Settings, &'a str), &'a Failure>,
    /// Those of its namespace.
    pub members: &'a [Arc<FleetMember>],
    pub neighbours: &'a [Arc<FleetRollout>],
    /// No older than those that its status was decided on.
    pub runs: &'a [Arc<MemberRun>],
    pub now: Timestamp,
}

#[derive(Default)]
pub struct Decision {
    pub status: RolloutStatus,
    /// The members that need a run.
    pub create: Vec<String>,
    pub delete: Vec<Arc<MemberRun>>,
    /// Of the members that have been screened.
    pub records: Vec<Record>,
    /// When time alone will change something.
    pub wake: Option<Timestamp>,
}

pub fn decide(scene: &Scene) -> Decision {
    let mut decision = Decision {
        status: scene.rollout.status.clone().unwrap_or_default(),
        ..Decision::default()
    };
    let used: HashMap<_, _> =
        scene.runs.iter().map(|it| (uid_of(&**it), it.last_ticket())).collect();
    decision
        .status
        .tickets
        .retain(|it| used.get(it.run.as_str()).is_some_and(|&last| last < it.number));

    let standing = scene
        .settings
        .map_err(Failure::clone)
        .and_then(|(settings, task)| decision.advance(scene, settings, task));
    let (phase, reason) = standing.unwrap_or_else(|failure| {
        let stop = if failure.message.ends_with('?') { "" } else { "." };
        (
            Phase::Invalid,
            format!("{failure}{stop} {}", failure.remedy.as_deref().unwrap_or_default()),
        )
    });
    summary::conclude(&mut decision.status, phase, reason, scene);
    decision
}

impl Decision {
    fn advance(
        &mut self,
        scene: &Scene,
        settings: &Settings,
        task: &str,
    ) -> Result<(Phase, String)> {
        let Scene { rollout, members, runs, now, .. } = *scene;
        let mut roll = Roll::call(rollout, &self.status, settings, members, runs, now)?;
        let turn = rounds::turn(&self.status, scene, settings, &roll.records);
        if matches!(turn, rounds::Turn::Open) {
            rounds::open(&mut self.status, scene, task);
            roll = Roll::call(rollout, &self.status, settings, members, runs, now)?;
        }

        let is_edited = Some(self.status.observed_generation) != rollout.metadata.generation;
        // Somebody has deleted a run, to have its member screened again, and no other has come.
        let has_lost_run = !roll.newcomers.is_empty() && roll.checksum() == self.status.roll;
        // A rollout that is over must not upgrade a cluster that is added months later, unasked.
        let is_closed = self.status.phase.is_end()
            && settings.follow_every.is_none()
            && !is_edited
            && !has_lost_run;
        let late = if is_closed { std::mem::take(&mut roll.newcomers) } else { Vec::new() };
        let (phase, reason) = match turn {
            rounds::Turn::Wait(reason) => (Phase::Waiting, reason),
            _ if !is_closed && roll.everyone().next().is_none() => {
                (Phase::Waiting, "waiting for a FleetMember that it selects".into())
            }
            _ => {
                // Later, a member that is deleted or relabelled would look like a typo.
                let RolloutStatus { phase, began, screened, round, first_round, .. } = &self.status;
                let is_unvetted = is_edited || screened.is_none() || *phase == Phase::Invalid;
                if is_unvetted && began.is_none() && round == first_round {
                    settings.vet(members, &roll.everyone().cloned().collect::<Vec<_>>())?;
                }
                self.go_on(scene, settings, &mut roll)
            }
        };
        self.delete = std::mem::take(&mut roll.strays);
        self.status.roll = roll.checksum();
        summary::count(&mut self.status, &roll, now);
        let next_round = rounds::schedule(&mut self.status, settings, phase, &roll.records, now);
        (self.wake, self.records) = (self.wake.into_iter().chain(next_round).min(), roll.records);
        if late.is_empty() {
            return Ok((phase, reason));
        }
        let late = text::list(late.iter().map(|it| &it.name));
        Ok((phase, format!("it had ended before {late} came; change spec.retry to take them")))
    }

    fn go_on(&mut self, scene: &Scene, settings: &Settings, roll: &mut Roll) -> (Phase, String) {
        let (spec, has_begun) = (&scene.rollout.spec, self.status.began.is_some());
        self.create = roll.newcomers.iter().map(|it| it.name.clone()).collect();
        let unseen = roll.newcomers.len() + roll.unscreened.len() + roll.doubted;
        let screening =
            (Phase::Screening, format!("{} to be screened", text::count(unseen, "member")));
        if unseen > 0 && !has_begun {
            return screening;
        }

        let screened = self.status.screened.get_or_insert(Stored::Read(scene.now));
        let awaited = rounds::awaited(scene, settings, Some(screened)).filter(|_| !has_begun);
        target::leave_out_untried(&self.status, &mut roll.records);
        target::name(&mut self.status, &roll.records);
        let policy = settings.policy_for(&roll.everyone());
        let mut roster = Roster::of_screened(std::mem::take(&mut roll.records));
        roster.assign_waves(&policy);
        let mut board = Board::new(&policy, &roll.members, roster);
        let lacks_approval = !spec.approves(&self.status.plan);
        let holds = [
            spec.paused.then(|| (Phase::Paused, String::new())),
            awaited.map(|it| (Phase::Waiting, it)),
            lacks_approval.then(|| {
                let other = if spec.approved.is_some() {
                    "; its present value is not this plan"
                } else {
                    ""
                };
                (
                    Phase::AwaitingApproval,
                    format!("set spec.approved to {}{other}", self.status.plan),
                )
            }),
        ];
        let hold = holds.into_iter().flatten().next().filter(|_| board.has_queue());
        let turn = if hold.is_some() { Turn::default() } else { board.next(scene.now) };
        self.issue(&turn, board.records(), roll, scene.now);
        self.wake = turn.wait.as_ref().map(|it| it.0);

        let records = board.records();
        let is_retrying = records.iter().any(|it| it.state == State::Running && it.has_failed());
        let is_busy =
            !self.status.tickets.is_empty() || records.iter().any(|it| it.state == State::Running);
        let halt = board.halt();
        self.status.halted = halt.is_some();
        let standing = match (halt.filter(|_| board.has_queue()), &turn.wait) {
            (Some(halt), _) if !is_retrying => (Phase::Halted, halt),
            _ if let Some(hold) = hold => hold,
            _ if is_busy => (Phase::Running, String::new()),
            (_, Some((until, what))) => (
                Phase::Waiting,
                format!("waiting for {what}, until {}", until.strftime("%F %T UTC")),
            ),
            _ if unseen > 0 => screening,
            _ if board.has_queue() => {
                (Phase::Halted, "the rest must wait for clusters that have not arrived".into())
            }
            _ if records.iter().all(|it| it.state.needs_nothing()) => (Phase::Done, String::new()),
            _ => (Phase::Partial, "mend the causes, then change spec.retry".into()),
        };
        roll.records = board.into_records();
        standing
    }

    fn issue(&mut self, turn: &Turn, records: &[Record], roll: &Roll, now: Timestamp) {
        let status = &mut self.status;
        let issued: HashSet<_> = status.tickets.iter().map(|it| it.run.clone()).collect();
        let starts = turn.start.iter().map(|it| (TicketKind::Start, it));
        for (kind, &member) in starts.chain(turn.prove.iter().map(|it| (TicketKind::Prove, it))) {
            let run = &*roll.runs[member];
            if status.tickets.len() >= MOST_TICKETS || issued.contains(uid_of(run)) {
                continue;
            }
            // A status that was restored from a backup may have lost count.
            status.last_ticket = status.last_ticket.max(run.last_ticket()).saturating_add(1);
            let wave = records[member].wave.and_then(|it| it.try_into().ok());
            status.tickets.push(Ticket {
                number: status.last_ticket,
                kind,
                run: uid_of(run).into(),
                wave,
            });
            if kind == TicketKind::Start {
                status.began.get_or_insert(Stored::Read(now));
            }
        }
    }
}
