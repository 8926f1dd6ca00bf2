//! What a run asks of a replica, and what a ticket does to its status. There is no I/O here.

use funicular_fleet::{Record, State};
use jiff::Timestamp;

use crate::resources::{
    FleetRollout, MemberRun, Phase, RunStatus, Stored, Ticket, TicketKind, uid_of,
};
use crate::settings::excepts;
use crate::steer::roll::{needs_screening, standing};

#[derive(Debug)]
pub enum Duty {
    Screen,
    Start(Ticket),
    Prove(Ticket),
    /// The rollout has thought better of it.
    Decline(Ticket),
    /// It is in flight, with this replica unless that has gone.
    Resume {
        replica: String,
    },
    /// Its rollout can do without it, so it may be deleted.
    Unprotect,
}

impl Duty {
    /// There is no `rollout` once that has been deleted.
    pub fn of(run: &MemberRun, rollout: Option<&FleetRollout>) -> Option<Self> {
        if run.is_protected() && !rollout.is_some_and(|it| must_stay(run, it)) {
            return Some(Self::Unprotect);
        }
        let rollout = rollout?;
        let status = rollout.status.as_ref()?;
        let record = standing(run, status);
        if run.is_in_flight() && record.is_some() {
            return Some(Self::Resume { replica: run.status.as_ref()?.replica.clone() });
        }
        let is_own = |it: &&Ticket| it.run == uid_of(run) && it.number > run.last_ticket();
        let Some(ticket) = status.tickets.iter().find(is_own).cloned() else {
            let is_wanted = status.phase != Phase::Invalid && status.order == rollout.spec.order;
            return (is_wanted && needs_screening(run, rollout, status)).then_some(Self::Screen);
        };
        let may_start = !rollout.spec.paused
            && status.order == rollout.spec.order
            && rollout.spec.approves(&status.plan)
            && status.phase != Phase::Invalid;
        let duty = match (ticket.kind, record.map(|it| it.state)) {
            (TicketKind::Start, Some(State::Ready)) if may_start && !status.halted => {
                Self::Start(ticket)
            }
            (TicketKind::Start, Some(State::Failed)) if may_start => Self::Start(ticket),
            (TicketKind::Prove, Some(State::Done | State::Current))
                if status.phase != Phase::Invalid =>
            {
                Self::Prove(ticket)
            }
            _ => Self::Decline(ticket),
        };
        // It can no longer be protected. Its ticket goes with it.
        (!matches!(duty, Self::Start(_)) || !run.is_being_deleted()).then_some(duty)
    }
}

fn must_stay(run: &MemberRun, rollout: &FleetRollout) -> bool {
    let is_attended = !run.replica().is_empty();
    if excepts(rollout, &run.spec.member) && !is_attended {
        return false;
    }
    // A newer controller may have written what this one cannot read.
    let Some(record) = run.record() else { return is_attended };
    // Whoever deleted it in flight did not know that it would fail.
    let has_unseen_failure = run.is_being_deleted()
        && record.has_failed()
        && run.status.as_ref().is_some_and(|it| it.retry == rollout.spec.retry);
    record.state.is_in_flight() || has_unseen_failure
}

impl RunStatus {
    /// Uses a ticket, and returns the record that it begins with.
    pub(crate) fn start(&mut self, ticket: &Ticket, me: &str, now: Timestamp) -> Option<Record> {
        let mut record = self.record.as_ref()?.read()?.clone();
        record.wave = ticket.wave.and_then(|it| it.try_into().ok());
        record.forget_warnings();
        record.start(now);
        (self.ticket, self.replica, self.record) =
            (ticket.number, me.into(), Some(Stored::Read(record.clone())));
        Some(record)
    }
}
