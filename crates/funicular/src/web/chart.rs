//! Progress over time. It follows from when each member began and ended, so no history is kept.

use std::fmt::Write;

use funicular_fleet::{Record, State};
use jiff::Timestamp;

const SAMPLES: u32 = 120;

/// Its lines are in a box of 100 by 100, with time to the right and members upwards.
pub struct Chart {
    pub from: Timestamp,
    pub until: Timestamp,
    pub most: usize,
    pub lines: [Line; 3],
}

pub struct Line {
    pub name: &'static str,
    pub points: String,
    pub last: usize,
}

impl Chart {
    /// `None` until a member has begun.
    pub fn of(records: &[Record], now: Timestamp) -> Option<Self> {
        let times = |time: fn(&Record) -> Option<Timestamp>, chosen: fn(&Record) -> bool| {
            let begun = records.iter().filter(|it| it.began.is_some() && chosen(it));
            let mut times: Vec<_> = begun.filter_map(time).collect();
            times.sort_unstable();
            times
        };
        let is_counted = |it: &Record| it.state.is_in_flight() || it.ended.is_some();
        let (began, ended) = (times(|it| it.began, is_counted), times(|it| it.ended, |_| true));
        let done = times(|it| it.ended, |it| it.state == State::Done);
        let from = *began.first()?;
        let until = if began.len() > ended.len() { now } else { *ended.last()? }.max(from);

        let most =
            records.iter().filter(|it| it.began.is_some() || it.state == State::Ready).count();
        let by = |times: &[Timestamp], at: Timestamp| times.partition_point(|&it| it <= at);
        let line = |name, count: &dyn Fn(Timestamp) -> usize| {
            let (span, mut points) = (until.duration_since(from), String::new());
            for sample in 0..=SAMPLES {
                let part = f64::from(sample) / f64::from(SAMPLES);
                let at = if sample == SAMPLES { until } else { from + span.mul_f64(part) };
                let tenths = 1000 - (1000 * count(at) / most).min(1000);
                let _ = write!(points, "{:.1},{}.{} ", 100.0 * part, tenths / 10, tenths % 10);
            }
            Line { name, points, last: count(until) }
        };
        let lines = [
            line("done", &|at| by(&done, at)),
            line("running", &|at| by(&began, at).saturating_sub(by(&ended, at))),
            line("failed", &|at| by(&ended, at) - by(&done, at)),
        ];
        Some(Self { from, until, most, lines })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_counts_the_members_at_each_moment() {
        let at = |second| Timestamp::from_second(second).ok();
        let record = |state, began, ended| Record { state, began, ended, ..Record::default() };
        let records = [
            record(State::Done, at(0), at(60)),
            record(State::Failed, at(60), at(90)),
            record(State::Running, at(60), None),
            record(State::Ready, None, None),
            record(State::Blocked, None, at(5)),
        ];
        let Chart { most, lines: [done, running, failed], .. } =
            Chart::of(&records, at(120).unwrap()).unwrap();
        assert_eq!((most, done.last, running.last, failed.last), (4, 1, 1, 1));
        assert!(
            done.points.contains("49.2,100.0 50.0,75.0") && running.points.contains("50.0,50.0")
        );
        assert!(Chart::of(&records[3..], Timestamp::UNIX_EPOCH).is_none());
    }
}
