//! What a command takes over from the earlier ones of the same rollout.

use std::collections::HashMap;

use funicular_core::{Failure, Result, text};

use crate::{Heading, Member, Phase, Policy, Record, State, waves};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// As `Resume`. If the rollout had come to its end, the failures are tried again too.
    #[default]
    Usual,
    Resume,
    /// Only the members that failed or were left out: with one of these causes, if any is named.
    Retry(Vec<String>),
}

/// In the order of the members.
pub struct Roster {
    pub records: Vec<Record>,
    /// Ascending. One that has been changed is not screened, since it may be away for a reboot.
    pub to_screen: Vec<usize>,
    /// Whether this command may start it.
    pub chosen: Vec<bool>,
    /// When the rollout began, unless this is a new one.
    pub began: Option<jiff::Timestamp>,
}

impl Roster {
    pub fn new(
        members: &[Member],
        task: &str,
        earlier: Option<(Heading, Vec<Record>)>,
        mode: &Mode,
    ) -> Result<Self> {
        let (heading, earlier) = earlier.unzip();
        let mut earlier = earlier.unwrap_or_default();
        if let Some(Heading { name, task: other, .. }) =
            heading.as_ref().filter(|it| it.task != task)
        {
            if *mode != Mode::Usual {
                return Err(Failure::new(format!(
                    "the rollout {name} is to {other}, and its command would now {task}"
                ))
                .remedy("Put the release back, or begin anew with `funicular fleet upgrade`."));
            } else if earlier.iter().any(|it| it.state.is_in_flight()) {
                return Err(Failure::new(format!(
                    "the rollout {name} is to {other}, and has clusters in flight"
                ))
                .remedy("Let it finish with `funicular fleet resume`, or choose another --name."));
            }
        }
        let heading = heading
            .filter(|it| it.task == task && (it.phase != Phase::Done || *mode != Mode::Usual));
        if heading.is_none() {
            earlier.clear();
        }
        if let Mode::Retry(causes) = mode {
            vet(causes, &earlier)?;
        }
        let has_ended = heading.as_ref().is_some_and(|it| it.phase.is_end());
        // A member that joins late must not get a patch that no canary has run.
        let tried = earlier.iter().filter(|it| it.began.is_some()).filter_map(|it| it.target).max();
        let mut earlier: HashMap<_, _> =
            earlier.into_iter().map(|it| (it.name.clone(), it)).collect();
        let (mut records, mut to_screen, mut chosen) = (Vec::new(), Vec::new(), Vec::new());
        for (place, member) in members.iter().enumerate() {
            let known = earlier.remove(&member.name);
            let is_new = known.is_none();
            let mut record = Record {
                labels: member.labels.clone(),
                ..known.unwrap_or_else(|| Record::new(member))
            };
            let is_chosen = match mode {
                Mode::Retry(causes) => record
                    .obstacles()
                    .any(|it| causes.is_empty() || causes.iter().any(|name| it.is_called(name))),
                _ => true,
            };
            if record.state == State::Failed {
                record.retry = match mode {
                    Mode::Usual => record.retry || has_ended,
                    Mode::Resume => record.retry,
                    Mode::Retry(_) => is_chosen,
                };
            } else if record.began.is_none() && (is_chosen || is_new) {
                record.target = record
                    .target
                    .filter(|_| matches!(record.state, State::Ready | State::Current))
                    .or(tried);
                to_screen.push(place);
            }
            records.push(record);
            chosen.push(is_chosen);
        }
        Ok(Self { records, to_screen, chosen, began: heading.map(|it| it.began) })
    }

    /// Of records that have been screened, all of which may start.
    pub fn of_screened(records: Vec<Record>) -> Self {
        Self { chosen: vec![true; records.len()], records, to_screen: Vec::new(), began: None }
    }

    /// Call it after the screening.
    pub fn assign_waves(&mut self, policy: &Policy) {
        waves::assign(policy, &mut self.records);
    }

    /// Those that this command would start, or go on with.
    pub fn due(&self) -> impl Iterator<Item = &Record> {
        let is_due = |(record, is_chosen): &(&Record, &bool)| {
            record.retry
                || record.state.is_in_flight()
                || (record.state == State::Ready && **is_chosen)
        };
        self.records.iter().zip(&self.chosen).filter(is_due).map(|(record, _)| record)
    }
}

fn vet(causes: &[String], records: &[Record]) -> Result<()> {
    let obstacles = || records.iter().flat_map(Record::obstacles);
    let unknown: Vec<_> =
        causes.iter().filter(|name| !obstacles().any(|it| it.is_called(name))).collect();
    unknown.is_empty().then_some(()).ok_or_else(|| {
        Failure::new(format!("no member has the cause {}", text::list(unknown)))
            .remedy("`funicular fleet status` shows each cause with its id and its key.")
    })
}
