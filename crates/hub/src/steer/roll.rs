//! Who is in a rollout, and how each of them stands, from its members and their runs.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use funicular_core::{Failure, Result, text};
use funicular_fleet::{Cause, Member, Record, State, rules};
use jiff::Timestamp;

use crate::resources::{
    FleetMember, FleetRollout, MemberRun, RolloutStatus, RunStatus, Stored, TicketKind, name_of,
    uid_of,
};
use crate::settings::{Settings, excepts};

/// The first three are of the members that have been screened, in order of name.
#[derive(Default)]
pub struct Roll {
    pub members: Vec<Member>,
    pub records: Vec<Record>,
    pub runs: Vec<Arc<MemberRun>>,
    /// They have a run, and no record of this round.
    pub unscreened: Vec<Member>,
    /// They have no run yet.
    pub newcomers: Vec<Member>,
    /// How many that were left out are to be screened again.
    pub doubted: usize,
    /// Runs whose members are no longer in the rollout.
    pub strays: Vec<Arc<MemberRun>>,
}

/// A member that has been changed and has not arrived is not forgotten at the next look.
pub fn outlasts_round(record: &Record) -> bool {
    record.state.is_in_flight() || (record.state == State::Failed && record.began.is_some())
}

/// Its record, unless that is of an earlier round and no longer counts.
pub fn standing<'a>(run: &'a MemberRun, status: &RolloutStatus) -> Option<&'a Record> {
    let (record, round) = (run.record()?, run.status.as_ref()?.round);
    let counts = round >= status.round || (round >= status.first_round && outlasts_round(record));
    counts.then_some(record)
}

/// Any edit of the rollout may be what lets a member in that was left out.
pub fn needs_screening(run: &MemberRun, rollout: &FleetRollout, status: &RolloutStatus) -> bool {
    let generation = run.status.as_ref().map(|it| it.rollout_generation);
    match standing(run, status) {
        Some(record) => record.state.is_left_out() && generation < rollout.metadata.generation,
        None => !matches!(&run.status, Some(RunStatus { record: Some(Stored::Unreadable(_)), .. })),
    }
}

impl Roll {
    pub fn call(
        rollout: &FleetRollout,
        status: &RolloutStatus,
        settings: &Settings,
        members: &[Arc<FleetMember>],
        runs: &[Arc<MemberRun>],
        now: Timestamp,
    ) -> Result<Self> {
        let mut pairs = BTreeMap::<_, (Option<&FleetMember>, Option<&Arc<MemberRun>>)>::new();
        for member in members {
            pairs.entry(name_of(&**member)).or_default().0 = Some(member);
        }
        for run in runs {
            pairs.entry(&run.spec.member).or_default().1 = Some(run);
        }
        let tickets: HashMap<_, _> =
            status.tickets.iter().map(|it| (it.run.as_str(), it)).collect();
        let mut roll = Self::default();
        for (name, (member, run)) in pairs {
            let record = run.and_then(|it| standing(it, status));
            let ticket = run.and_then(|it| tickets.get(uid_of(&**it)));
            let ticket = ticket.filter(|it| it.kind == TicketKind::Start);
            // It keeps its slot for as long as a replica may be working on it.
            let is_held = ticket.is_some()
                || run.is_some_and(|it| it.is_in_flight() && !it.replica().is_empty());
            let has_begun = record.is_some_and(|it| it.began.is_some() || it.has_failed());
            let is_wanted = has_begun || member.is_some_and(|it| settings.selects(it));
            if !is_held && (excepts(rollout, name) || !is_wanted) {
                roll.strays.extend(run.cloned());
                continue;
            }
            // One that has been deleted keeps its places under the limits.
            let gone = || Member {
                labels: record.map(|it| it.labels.clone()).unwrap_or_default(),
                ..Member::named(name)
            };
            let (member, fault) = match member.map(|it| settings.member(it)) {
                Some(Ok(member)) => (member, None),
                other => (gone(), other.and_then(Result::err)),
            };
            let Some(run) = run else {
                roll.newcomers.push(member);
                continue;
            };
            let (Some(record), Some(own)) = (record, &run.status) else {
                if !needs_screening(run, rollout, status) {
                    return Err(Failure::new(format!(
                        "the MemberRun {} cannot be read",
                        name_of(&**run)
                    ))
                    .remedy("Use the newer controller that wrote it, or delete it."));
                }
                roll.unscreened.push(member);
                continue;
            };
            let mut record = Record { labels: member.labels.clone(), ..record.clone() };
            // This round's waves are yet to be gone through, but a canary that has failed stays one.
            let is_failed_canary = record.wave == Some(0) && record.has_failed();
            record.wave = record.wave.filter(|_| own.round == status.round || is_failed_canary);
            record.retry |= record.state == State::Failed && own.retry != rollout.spec.retry;
            if let Some(ticket) = ticket {
                record.wave = ticket.wave.and_then(|it| it.try_into().ok());
                record.start(now);
            } else if let Some(fault) = fault.filter(|_| record.state == State::Ready) {
                leave_out(&mut record, &fault);
            }
            record.wave = record.wave.map(|it| it.min(settings.policy.waves.len() + 1));
            roll.doubted += usize::from(needs_screening(run, rollout, status));
            roll.members.push(member);
            roll.records.push(record);
            roll.runs.push(run.clone());
        }
        hold_twins(&mut roll.records);
        Ok(roll)
    }

    pub fn everyone(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().chain(&self.unscreened).chain(&self.newcomers)
    }

    /// Of who is in it. A status has no room for their names.
    pub fn checksum(&self) -> String {
        let mut names: Vec<_> = self.everyone().map(|it| it.name.as_str()).collect();
        names.sort_unstable();
        text::sha256(names.join(" ").as_bytes())[..16].to_owned()
    }
}

pub fn leave_out(record: &mut Record, why: &Failure) {
    (record.state, record.causes) =
        (State::Unknown, vec![Cause::new(&record.name, rules::unseen(why))]);
}

/// A second entry for a cluster waits until the first is done. Its own run then finds nothing to do,
/// unless the two were only copies of one disk.
fn hold_twins(records: &mut [Record]) {
    let mut order: Vec<_> = (0..records.len()).collect();
    order.sort_by_key(|&it| records[it].began.is_none());
    let mut firsts = HashMap::new();
    for place in order {
        let record = &records[place];
        let is_open =
            record.state == State::Ready || record.has_failed() || record.state.is_in_flight();
        let Some(id) = record.cluster_id.clone().filter(|_| is_open) else { continue };
        match firsts.entry(id) {
            Entry::Vacant(free) => drop(free.insert(record.name.clone())),
            Entry::Occupied(first) if record.state == State::Ready => {
                let cause = Cause::new(&record.name, rules::duplicate(&record.name, first.get()));
                (records[place].state, records[place].causes) = (State::Duplicate, vec![cause]);
            }
            Entry::Occupied(_) => {}
        }
    }
}
