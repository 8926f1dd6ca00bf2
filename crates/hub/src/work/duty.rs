//! What a run asks of a replica, and what a ticket does to its status. There is no I/O here.

use funicular_fleet::{Record, State};
use jiff::Timestamp;

use crate::resources::{
    FleetRollout, MemberRun, Phase, RunStatus, Stored, Ticket, TicketKind, uid_of,
};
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
}

impl Duty {
    pub fn of(run: &MemberRun, rollout: &FleetRollout) -> Option<Self> {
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
        Some(match (ticket.kind, record.map(|it| it.state)) {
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
        })
    }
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
