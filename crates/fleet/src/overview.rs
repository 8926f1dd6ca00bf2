//! How far a rollout is, and how fast it goes.

use std::collections::BTreeMap;
use std::time::Duration;

use funicular_core::text;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{Record, State};

#[derive(Debug, Serialize)]
pub struct Overview {
    pub total: usize,
    /// Only the states that some member is in.
    pub counts: BTreeMap<State, usize>,
    /// Members done, over the last hour or since the first began.
    pub per_hour: Option<u64>,
    /// From the mean time of those done. Soaks and windows come on top.
    pub seconds_left: Option<u64>,
}

impl Overview {
    pub fn of(records: &[Record], at_once: usize, now: Timestamp) -> Self {
        let mut counts = BTreeMap::new();
        for record in records {
            *counts.entry(record.state).or_default() += 1;
        }
        let done = || records.iter().filter(|it| it.state == State::Done);
        let since = |then: Timestamp| now.duration_since(then);
        let span = done()
            .filter_map(|it| it.began)
            .min()
            .map(|it| since(it).min(SignedDuration::from_hours(1)));
        let per_hour = span.and_then(|span| {
            let lately =
                done().filter(|it| it.ended.is_some_and(|it| since(it) <= span)).count() as u64;
            (lately * 3_600_000).checked_div(span.as_millis().try_into().ok()?)
        });

        let times: Vec<_> = done().filter_map(Record::seconds).collect();
        let seconds_left =
            times.iter().sum::<u64>().checked_div(times.len() as u64).and_then(|mean| {
                let left = |record: &Record| match (record.state, record.began) {
                    (State::Running, Some(began)) => {
                        Some(mean.saturating_sub(since(began).unsigned_abs().as_secs()))
                    }
                    (state, _) => (state == State::Ready || record.retry).then_some(mean),
                };
                let left: Vec<_> = records.iter().filter_map(left).collect();
                Some((left.iter().sum::<u64>() / at_once.max(1) as u64).max(*left.iter().max()?))
            });
        Self { total: records.len(), counts, per_hour, seconds_left }
    }

    pub fn count(&self, chosen: impl Fn(State) -> bool) -> usize {
        self.counts.iter().filter(|(state, _)| chosen(**state)).map(|(_, count)| count).sum()
    }

    /// Such as "1215 done, 23 failed, 3 blocked".
    pub fn tally(&self) -> String {
        let counts = self.counts.iter().map(|(state, count)| format!("{count} {}", state.word()));
        counts.collect::<Vec<_>>().join(", ")
    }

    /// The tally, with the rate and the time left once they are known.
    pub fn line(&self) -> String {
        let left = self
            .seconds_left
            // Those in flight are then past the mean, and nothing says by how much.
            .filter(|&it| it > 0)
            .map(|it| format!(", about {} of work left", text::duration(Duration::from_secs(it))));
        match self.per_hour {
            Some(rate) => format!("{}; {rate} an hour{}", self.tally(), left.unwrap_or_default()),
            None => self.tally(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_from_the_mean_and_the_slots() {
        let at = |minute: i64| Timestamp::from_second(minute * 60).ok();
        let record = |state, began, ended| Record { state, began, ended, ..Record::default() };
        let mut records = vec![record(State::Done, at(0), at(20)); 2];
        records.extend(vec![record(State::Running, at(20), None); 2]);
        records.extend(vec![record(State::Ready, None, None); 6]);
        let overview = Overview::of(&records, 2, at(30).unwrap());
        assert_eq!(
            overview.line(),
            "2 done, 2 running, 6 ready; 4 an hour, about 1h10m of work left"
        );
    }
}
