//! Running a rollout: the board decides, the store remembers, and only then does a member start.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use funicular_core::{Failure, Result, SCHEMA, text};
use funicular_engine::Stop;
use futures::StreamExt;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::time::{Instant, MissedTickBehavior};

use crate::attend::{Attendant, End};
use crate::watch::Reason;
use crate::{
    Board, Clusters, Group, Heading, Member, News, Notice, Overview, Phase, Policy, Record, Roster,
    State, Store, Turn, Watch, screen,
};

const TICK: Duration = Duration::from_secs(1);
/// How long the end of a rollout waits for a member that is past its deadline and shows no progress.
const LONGEST_SILENCE: Duration = Duration::from_mins(30);
const LONGEST_WAIT_FOR_ANOTHER: Duration = Duration::from_hours(168);

pub trait Audience {
    fn now(&self) -> Timestamp;
    fn tell(&self, notice: &Notice);
    /// About once a second.
    fn show(&self, overview: &Overview);
}

pub struct Rollout<'a, C> {
    pub clusters: &'a C,
    pub members: &'a [Member],
    pub policy: &'a Policy,
    pub store: &'a Store,
    pub audience: &'a dyn Audience,
    pub stop: &'a Stop,
    pub heading: Heading,
}

/// Why no member starts.
#[derive(Clone, PartialEq)]
enum Hold {
    Paused,
    Halted(String),
    Waiting(String),
}

struct Running<'a, C> {
    rollout: Rollout<'a, C>,
    board: Board<'a>,
    work: FuturesUnordered<LocalBoxFuture<'a, (usize, End)>>,
    watches: BTreeMap<usize, Rc<Watch>>,
    began: Instant,
    hold: Option<Hold>,
    /// The halt is one that an earlier command left, and that this one's retries may lift.
    has_old_halt: bool,
    wave: Option<usize>,
    told: HashSet<String>,
}

impl<'a, C: Clusters> Rollout<'a, C> {
    /// Takes a roster that has been screened and agreed to. Fails only if nothing has been started.
    pub async fn run(mut self, mut roster: Roster) -> Result<(Heading, Vec<Record>)> {
        self.record_all(&mut roster.records)?;
        // What is in flight has had its wait.
        if !roster.records.iter().any(|it| it.state.is_in_flight()) {
            match self.wait_for_others().await {
                Ok(false) => {}
                Ok(true) => {
                    let Roster { records, to_screen, .. } = &mut roster;
                    screen(self.clusters, self.members, self.policy, records, to_screen, |_, _| {})
                        .await;
                    roster.assign_waves(self.policy);
                    self.record_all(&mut roster.records)?;
                }
                Err(failure) => {
                    let phase =
                        if self.stop.check().is_ok() { Phase::Halted } else { Phase::Stopped };
                    return Ok(self.end(phase, Some(failure.message), roster.records));
                }
            }
        }
        for cause in &Group::all(roster.records.iter().filter(|it| it.state.is_left_out())) {
            self.tell(News::LeftOut { cause });
        }
        self.tell(News::RolloutStarted {
            task: &self.heading.task,
            progress: &self.overview(&roster.records),
        });
        let causes = roster.records.iter().flat_map(|it| &it.causes);
        let told = causes.map(|it| it.key.clone()).collect();
        let board = Board::new(self.policy, self.members, roster);
        let running = Running {
            told,
            has_old_halt: board.halt().is_some(),
            board,
            rollout: self,
            work: FuturesUnordered::new(),
            watches: BTreeMap::new(),
            began: Instant::now(),
            hold: None,
            wave: None,
        };
        Ok(running.run().await)
    }

    fn record_all(&self, records: &mut [Record]) -> Result<()> {
        records.iter_mut().for_each(Record::forget_warnings);
        self.store.replace(&self.heading, records)
    }

    /// Returns whether it had to.
    async fn wait_for_others(&mut self) -> Result<bool> {
        let (began, mut has_waited) = (Instant::now(), false);
        for name in &self.policy.after {
            loop {
                let state = match self.store.heading(name)?.map(|it| it.phase) {
                    Some(Phase::Done) => break,
                    Some(Phase::Partial) if self.policy.after_any_end => break,
                    Some(Phase::Halted | Phase::Partial) => {
                        return Err(Failure::new(format!(
                            "the rollout {name}, which must come first, has not succeeded"
                        )));
                    }
                    Some(_) => "to end",
                    None => "to begin",
                };
                let reason = format!("the rollout {name} {state}");
                if began.elapsed() > LONGEST_WAIT_FOR_ANOTHER {
                    return Err(Failure::new(format!(
                        "gave up after a week of waiting for {reason}"
                    )));
                }
                if self.set_reason(Some(format!("waiting for {reason}")))? {
                    self.tell(News::Waiting { reason: &reason });
                }
                has_waited = true;
                self.stop.sleep(TICK).await?;
            }
        }
        self.set_reason(None).map(|_| has_waited)
    }

    /// Returns whether it is another.
    fn set_reason(&mut self, reason: Option<String>) -> Result<bool> {
        if self.heading.reason == reason {
            return Ok(false);
        }
        self.heading.reason = reason;
        self.store.put_heading(&self.heading).map(|()| true)
    }

    fn end(
        mut self,
        phase: Phase,
        reason: Option<String>,
        records: Vec<Record>,
    ) -> (Heading, Vec<Record>) {
        (self.heading.phase, self.heading.reason) = (phase, reason);
        if let Err(failure) = self.store.put_heading(&self.heading) {
            (self.heading.phase, self.heading.reason) = (Phase::Stopped, Some(failure.message));
        }
        let Heading { phase: state, ref reason, .. } = self.heading;
        self.tell(News::RolloutEnded {
            state,
            reason: reason.as_deref(),
            progress: &self.overview(&records),
        });
        (self.heading, records)
    }

    fn overview(&self, records: &[Record]) -> Overview {
        Overview::of(records, self.policy.max_concurrency, self.audience.now())
    }

    fn tell(&self, news: News) {
        let (at, rollout) = (self.audience.now(), &self.heading.name);
        self.audience.tell(&Notice { schema: SCHEMA, at, rollout, news });
    }

    fn attendant(&self, place: usize) -> Attendant<'a, C> {
        Attendant {
            clusters: self.clusters,
            policy: self.policy,
            member: &self.members[place],
            place,
        }
    }
}

impl<C: Clusters> Running<'_, C> {
    async fn run(mut self) -> (Heading, Vec<Record>) {
        for member in 0..self.board.records().len() {
            if self.board.records()[member].state.is_in_flight() {
                self.start(member, true);
            }
        }
        let (stop, mut ticks) = (self.rollout.stop, tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            // What cannot be recorded must not start, so a broken store stops the rollout.
            let goes_on = self.steer().unwrap_or_else(|failure| {
                stop.because(failure);
                self.watches.values().for_each(|watch| watch.set_aside(Reason::Interruption));
                false
            });
            // A proof changes nothing, so a stop need not wait for one.
            if !goes_on
                && (self.work.is_empty() || (stop.check().is_err() && self.watches.is_empty()))
            {
                return self.end().await;
            }
            // Under tokio's budget for one task, hundreds of runs would be woken only to yield.
            let result = tokio::select! {
                biased;
                _ = ticks.tick() => self.mind_deadlines(),
                Some((member, end)) = tokio::task::unconstrained(self.work.next()) => self.settle(member, end),
            };
            result.unwrap_or_else(|failure| stop.because(failure));
        }
    }

    /// Starts what may start, and returns whether time or a person may yet let more.
    fn steer(&mut self) -> Result<bool> {
        let Rollout { policy, store, audience, stop, .. } = self.rollout;
        stop.check()?;
        let is_paused = self.board.has_queue() && store.is_paused(&self.rollout.heading.name)?;
        let late = policy.starts_within.filter(|&time| self.began.elapsed() > time);
        let turn = if is_paused || late.is_some() {
            Turn::default()
        } else {
            self.board.next(audience.now())
        };
        for &member in &turn.start {
            self.record(member)?;
            self.start(member, false);
        }
        for &member in &turn.prove {
            let attendant = self.rollout.attendant(member);
            self.work.push(Box::pin(async move { (member, End::Proof(attendant.prove().await)) }));
        }
        let halt = self.board.halt();
        self.has_old_halt &= halt.is_some();
        let is_retried = |&member: &usize| {
            let record = &self.board.records()[member];
            record.state == State::Running && record.has_failed()
        };
        let may_lift = self.has_old_halt && self.watches.keys().any(is_retried);
        let late = late.map(|time| format!("its time of {} is over", text::duration(time)));
        let halt = late
            .or(halt.filter(|_| !may_lift))
            .filter(|_| self.board.has_queue() || self.board.holds_any());
        let wait = turn
            .wait
            .as_ref()
            .map(|(until, what)| format!("{what}, until {}", until.strftime("%F %T UTC")))
            .or(may_lift.then(|| "the retry of what had halted it".into()));
        let paused = is_paused.then_some(Hold::Paused);
        self.set_hold(halt.map(Hold::Halted).or(paused).or(wait.map(Hold::Waiting)))?;
        Ok(is_paused || turn.wait.is_some())
    }

    fn set_hold(&mut self, hold: Option<Hold>) -> Result<()> {
        let was_held = matches!(self.hold, Some(Hold::Paused | Hold::Halted(_)));
        match (&self.hold, &hold) {
            (before, now) if before == now => return Ok(()),
            (Some(Hold::Halted(_)), Some(Hold::Halted(_))) => {}
            (_, Some(Hold::Halted(reason))) => self.rollout.tell(News::Halted { reason }),
            (_, Some(Hold::Paused)) => self.rollout.tell(News::Paused),
            _ if was_held && self.board.has_queue() => self.rollout.tell(News::Resumed),
            _ => {}
        }
        let reason = match &hold {
            Some(Hold::Halted(reason)) => Some(format!("halted: {reason}")),
            Some(Hold::Waiting(reason)) => {
                self.rollout.tell(News::Waiting { reason });
                Some(format!("waiting for {reason}"))
            }
            _ => None,
        };
        self.hold = hold;
        self.rollout.set_reason(reason).map(drop)
    }

    fn start(&mut self, member: usize, resumed: bool) {
        let (record, watch) = (self.board.records()[member].clone(), Rc::new(Watch::default()));
        if let Some(wave) = record.wave.filter(|_| record.wave > self.wave && !resumed) {
            self.wave = Some(wave);
            self.rollout.tell(News::WaveStarted { wave });
        }
        self.rollout.tell(News::MemberStarted { cluster: &record.name, resumed });
        self.watches.insert(member, watch.clone());
        let attendant = self.rollout.attendant(member);
        self.work
            .push(Box::pin(async move { (member, attendant.run(&record, resumed, &watch).await) }));
    }

    fn mind_deadlines(&mut self) -> Result<()> {
        let (timeout, now) = (self.rollout.policy.timeout, self.rollout.audience.now());
        let records = self.board.records();
        let late =
            self.watches.iter().filter(|(it, watch)| watch.is_late(&records[**it], timeout, now));
        for (member, activity) in
            late.map(|(&member, watch)| (member, watch.activity())).collect::<Vec<_>>()
        {
            self.apply(member, End::StillUpgrading(activity))?;
        }
        // While others wait for their slots they are followed, since any of them may yet finish.
        let is_over = !self.board.has_queue() || matches!(self.hold, Some(Hold::Halted(_)));
        let is_silent = |(&member, watch): (&usize, &Rc<Watch>)| {
            self.board.records()[member].state == State::TimedOut
                && watch.silence() > timeout.min(LONGEST_SILENCE)
        };
        if is_over && self.watches.iter().all(is_silent) {
            self.watches.values().for_each(|watch| watch.set_aside(Reason::Deadline));
        }
        self.rollout.audience.show(&self.rollout.overview(self.board.records()));
        Ok(())
    }

    fn settle(&mut self, member: usize, end: End) -> Result<()> {
        self.watches.remove(&member);
        self.apply(member, end)
    }

    fn apply(&mut self, member: usize, end: End) -> Result<()> {
        let (now, before) = (self.rollout.audience.now(), self.board.records()[member].state);
        if matches!(end, End::Proof(_)) {
            self.board.end_proof(member, |record| record.note(end, now));
        } else {
            self.board.change(member, |record| record.note(end, now));
        }
        let recorded = self.record(member);
        let Record { name: cluster, state, causes, .. } = &self.board.records()[member];
        if *state != before {
            self.rollout.tell(News::MemberChanged { cluster, state: *state, causes });
        }
        for cause in causes.iter().filter(|it| self.told.insert(it.key.clone())) {
            self.rollout.tell(News::NewCause { cluster, cause });
        }
        recorded
    }

    fn record(&self, member: usize) -> Result<()> {
        self.rollout.store.put(&self.rollout.heading.name, &self.board.records()[member])
    }

    async fn end(self) -> (Heading, Vec<Record>) {
        let Self { rollout, board, hold, work, .. } = self;
        drop(work);
        let (has_queue, holds_any, mut records) =
            (board.has_queue(), board.holds_any(), board.into_records());
        if let Err(reason) = rollout.stop.check() {
            return rollout.end(Phase::Stopped, Some(reason.message), records);
        }
        // A copy of a cluster passes for a second entry, until one of the two has moved.
        let twins: Vec<_> =
            (0..records.len()).filter(|&it| records[it].state == State::Duplicate).collect();
        if !twins.is_empty() {
            screen(
                rollout.clusters,
                rollout.members,
                rollout.policy,
                &mut records,
                &twins,
                |_, _| {},
            )
            .await;
            if let Err(failure) = rollout.record_all(&mut records) {
                return rollout.end(Phase::Stopped, Some(failure.message), records);
            }
        }
        let (phase, reason) = match hold {
            Some(Hold::Halted(reason)) => (Phase::Halted, Some(reason)),
            _ if has_queue => (
                Phase::Halted,
                Some("the rest must wait for clusters that have not arrived".into()),
            ),
            _ if holds_any => {
                (Phase::Halted, Some("the retry is over, and the rest have yet to start".into()))
            }
            _ if records.iter().all(|it| it.state.needs_nothing()) => (Phase::Done, None),
            _ => (Phase::Partial, None),
        };
        rollout.end(phase, reason, records)
    }
}
