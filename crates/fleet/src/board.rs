//! Who may start now, and whether the rollout must halt. There is no I/O here, and no clock.
//!
//! Every count follows from the records, so a process that resumes decides as the last one would have.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use funicular_core::text;
use jiff::Timestamp;

use crate::{Member, Policy, Record, Roster, State, wave_name, waves};

const PROOFS_AT_ONCE: usize = 64;

pub struct Board<'a> {
    policy: &'a Policy,
    members: &'a [Member],
    records: Vec<Record>,
    waves: Vec<Wave>,
    reached: usize,
    /// They pass the waves and a halt, since only their success can lift that.
    retries: VecDeque<usize>,
    /// By member, the values of its limited labels, as places in `places`.
    places_of: Vec<Vec<usize>>,
    /// How many members are out at each, and how many may be.
    places: Vec<(usize, usize)>,
    closed_until: Vec<Timestamp>,
    in_flight: usize,
    proving: usize,
    trouble: Trouble,
}

#[derive(Default)]
struct Wave {
    queue: VecDeque<usize>,
    /// Ready, but not for this command to start.
    held: usize,
    /// Without those past their deadline, which hold up no wave.
    running: usize,
    unproven: BTreeSet<usize>,
    last_end: Timestamp,
}

#[derive(Default)]
struct Trouble {
    failures: usize,
    timeouts: usize,
    canaries: BTreeSet<usize>,
    by_cause: BTreeMap<String, BTreeSet<usize>>,
    /// The causes that the screening had found.
    known: HashSet<String>,
}

#[derive(Debug, Default)]
pub struct Turn {
    /// They are recorded as running.
    pub start: Vec<usize>,
    /// Their wave has soaked, and they are to be examined.
    pub prove: Vec<usize>,
    /// What only time will bring, and when.
    pub wait: Option<(Timestamp, String)>,
}

impl<'a> Board<'a> {
    pub fn new(policy: &'a Policy, members: &'a [Member], roster: Roster) -> Self {
        let Roster { records, chosen, .. } = roster;
        let (mut places, mut numbers) = (Vec::new(), HashMap::new());
        let places_of = members.iter().map(|member| {
            let place = |(key, &most): (&'a String, &usize)| {
                Some(*numbers.entry((key, member.labels.get(key)?)).or_insert_with(|| {
                    places.push((0, most));
                    places.len() - 1
                }))
            };
            policy.limits.iter().filter_map(place).collect()
        });
        let left_out = records.iter().filter(|it| it.state.is_left_out() && !it.was_turned_back());
        let known = left_out.flat_map(Record::obstacles).map(|it| it.key.clone()).collect();
        let last = records.iter().filter_map(|it| it.wave).max().unwrap_or(0);
        let mut board = Self {
            policy,
            members,
            waves: (0..=last).map(|_| Wave::default()).collect(),
            reached: waves::reached(&records),
            retries: VecDeque::new(),
            places_of: places_of.collect(),
            places,
            closed_until: vec![Timestamp::MIN; members.len()],
            in_flight: 0,
            proving: 0,
            trouble: Trouble { known, ..Trouble::default() },
            records,
        };
        for (member, is_chosen) in chosen.into_iter().enumerate() {
            board.tally(member, true);
            let Record { state, wave, retry, .. } = board.records[member];
            match (state, wave) {
                (State::Ready, Some(wave)) if is_chosen => {
                    board.waves[wave].queue.push_back(member)
                }
                (State::Ready, Some(wave)) => board.waves[wave].held += 1,
                (State::Failed, _) if retry => board.retries.push_back(member),
                _ => {}
            }
        }
        board
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    pub fn into_records(self) -> Vec<Record> {
        self.records
    }

    pub fn has_queue(&self) -> bool {
        !self.retries.is_empty() || self.waves.iter().any(|it| !it.queue.is_empty())
    }

    /// Whether some are ready that this command may not start.
    pub fn holds_any(&self) -> bool {
        self.waves.iter().any(|it| it.held > 0)
    }

    /// One that is due again goes to the head of its queue.
    pub fn change(&mut self, member: usize, change: impl FnOnce(&mut Record)) {
        self.tally(member, false);
        change(&mut self.records[member]);
        self.tally(member, true);
        match self.records[member] {
            Record { state: State::Ready, wave: Some(wave), .. } => {
                self.waves[wave].queue.push_front(member)
            }
            Record { state: State::Failed, retry: true, .. } => self.retries.push_front(member),
            _ => {}
        }
    }

    /// For a member of [`Turn::prove`].
    pub fn end_proof(&mut self, member: usize, change: impl FnOnce(&mut Record)) {
        self.proving -= 1;
        self.change(member, change);
    }

    /// Why no further member may start.
    pub fn halt(&self) -> Option<String> {
        let Self { policy, records, trouble, .. } = self;
        let (budget, repeats) =
            (policy.failure_budget.of(records.len()), policy.repeat_limit.of(records.len()));
        if let Some(canary) = trouble.canaries.first().map(|&it| &records[it]) {
            let how = if canary.state.is_left_out() { "cannot start" } else { "has failed" };
            return Some(format!("the canary {} {how}", canary.name));
        }
        if trouble.failures > budget {
            let failures = text::count(trouble.failures, "failure");
            return Some(format!("{failures}, with a budget of {budget}"));
        }
        if policy.halts_on_timeout && trouble.timeouts > 0 {
            return Some("a cluster has timed out".into());
        }
        let (key, members) =
            trouble.by_cause.iter().find(|(_, members)| members.len() > repeats)?;
        let cause = records[*members.first()?].obstacles().find(|it| it.key == *key)?;
        let clusters = text::count(members.len(), "cluster");
        Some(format!(
            "the cause {key} ({}) has struck {clusters}, with a limit of {repeats}",
            cause.id
        ))
    }

    pub fn next(&mut self, now: Timestamp) -> Turn {
        let mut turn = Turn::default();
        let mut retries = std::mem::take(&mut self.retries);
        self.start_from(&mut retries, self.policy.max_concurrency, now, &mut turn);
        self.retries = retries;
        if self.halt().is_some() {
            return turn;
        }
        for number in 0..self.waves.len() {
            let most = if number == 0 && self.policy.canaries_take_turns {
                1
            } else {
                self.policy.max_concurrency
            };
            let mut queue = std::mem::take(&mut self.waves[number].queue);
            let awaits_window = self.start_from(&mut queue, most, now, &mut turn);
            // What else is left waits for a label that a failure holds, and that may be for ever.
            let is_open =
                awaits_window || (!queue.is_empty() && (number == 0 || self.in_flight >= most));
            self.waves[number].queue = queue;
            let Wave { held, running, .. } = self.waves[number];
            let has_followers = self.waves[number + 1..].iter().any(|it| !it.queue.is_empty());
            let needs_proof = has_followers || !self.policy.soak_after(number).is_zero();
            if number >= self.reached
                && (is_open
                    || held + running > 0
                    || !needs_proof
                    || self.soaks(number, now, &mut turn))
            {
                break;
            }
        }
        turn
    }

    /// Returns whether one waits for its window.
    fn start_from(
        &mut self,
        queue: &mut VecDeque<usize>,
        most: usize,
        now: Timestamp,
        turn: &mut Turn,
    ) -> bool {
        let (mut place, mut opening) = (0, None::<Timestamp>);
        while self.in_flight < most
            && let Some(&member) = queue.get(place)
        {
            let windows = &self.members[member].windows;
            if self.closed_until[member] <= now && !windows.is_open(now) {
                self.closed_until[member] =
                    windows.next_opening(now).map_or(Timestamp::MAX, |it| it.timestamp());
            }
            let opens = self.closed_until[member];
            // A failed member has its places already.
            let has_room = self.records[member].state == State::Failed
                || self.places_of[member].iter().all(|&it| self.places[it].0 < self.places[it].1);
            if has_room && opens <= now {
                queue.remove(place);
                self.start(member, now);
                turn.start.push(member);
                continue;
            }
            if has_room {
                opening = Some(opening.map_or(opens, |it| it.min(opens)));
            }
            place += 1;
        }
        opening.inspect(|&at| turn.wait_for(at, "the next maintenance window".into())).is_some()
    }

    fn start(&mut self, member: usize, now: Timestamp) {
        self.reached = self.reached.max(self.records[member].wave.unwrap_or(0));
        self.change(member, |record| record.start(now));
    }

    /// Whether a wave that has ended has yet to show that it stays healthy.
    fn soaks(&mut self, number: usize, now: Timestamp, turn: &mut Turn) -> bool {
        let wave = &mut self.waves[number];
        let until =
            wave.last_end.checked_add(self.policy.soak_after(number)).unwrap_or(Timestamp::MAX);
        if now < until && !wave.unproven.is_empty() {
            turn.wait_for(until, format!("the soak of {}", wave_name(number)));
            return true;
        }
        while self.proving < PROOFS_AT_ONCE
            && let Some(member) = wave.unproven.pop_first()
        {
            turn.prove.push(member);
            self.proving += 1;
        }
        self.proving > 0
    }

    /// Counts a member's record in, or out.
    fn tally(&mut self, member: usize, is_in: bool) {
        let record = &self.records[member];
        let count = |number: &mut usize, applies: bool| {
            *number =
                if is_in { *number + usize::from(applies) } else { *number - usize::from(applies) };
        };
        let mark = |set: &mut BTreeSet<usize>, applies: bool| {
            let _ = if is_in && applies { set.insert(member) } else { set.remove(&member) };
        };
        let (state, has_failed, trouble) = (record.state, record.has_failed(), &mut self.trouble);
        count(&mut self.in_flight, state.is_in_flight());
        for &place in &self.places_of[member] {
            count(&mut self.places[place].0, state.is_in_flight() || state == State::Failed);
        }
        count(&mut trouble.failures, has_failed);
        count(&mut trouble.timeouts, state == State::TimedOut);
        mark(&mut trouble.canaries, record.wave == Some(0) && (has_failed || state.is_left_out()));
        for cause in record.obstacles().filter(|it| has_failed || !trouble.known.contains(&it.key))
        {
            mark(trouble.by_cause.entry(cause.key.clone()).or_default(), true);
        }
        if let Some(wave) = record.wave.map(|it| &mut self.waves[it]) {
            count(&mut wave.running, state == State::Running);
            mark(
                &mut wave.unproven,
                matches!(state, State::Done | State::Current) && !record.proven,
            );
            if state == State::Done {
                wave.last_end = wave.last_end.max(record.ended.unwrap_or_default());
            }
        }
    }
}

impl Turn {
    fn wait_for(&mut self, until: Timestamp, what: String) {
        if self.wait.as_ref().is_none_or(|(other, _)| until < *other) {
            self.wait = Some((until, what));
        }
    }
}
