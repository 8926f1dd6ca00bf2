//! The steps of an upgrade, and the chain of them that decided how long it took.

use std::time::Duration;

use anyhow::Result;
use funicular_lab::Timestamp;

/// Shorter gaps are only the time that it takes to record one step's end and the next's start.
const SHORTEST_GAP: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct Step {
    pub title: String,
    pub started: Timestamp,
    pub finished: Timestamp,
}

#[derive(Default)]
pub struct Timeline {
    pub steps: Vec<Step>,
}

/// A part of the critical path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch {
    /// Since the clock started.
    pub start: Duration,
    pub length: Duration,
    /// None for the time between two steps.
    pub title: Option<String>,
}

impl Timeline {
    /// Does `job` and records it as a step, even if it fails.
    pub fn time<T>(&mut self, title: &str, job: impl FnOnce() -> Result<T>) -> Result<T> {
        let started = Timestamp::now();
        let result = job();
        self.steps.push(Step { title: title.to_owned(), started, finished: Timestamp::now() });
        result
    }

    /// Walks back from the end, each time to the step that finished last before the present one
    /// started.
    pub fn critical_path(&self, began: Timestamp, ended: Timestamp) -> Vec<Stretch> {
        let stretch = |from: Timestamp, to: Timestamp, title: Option<&String>| Stretch {
            start: from.duration_since(began).unsigned_abs(),
            length: to.duration_since(from).unsigned_abs(),
            title: title.cloned(),
        };
        let mut steps: Vec<_> = self.steps.iter().collect();
        steps.sort_by_key(|step| (step.finished, step.started));
        let mut path = Vec::new();
        let mut reached = ended;
        for step in steps.into_iter().rev() {
            if step.finished <= reached {
                path.push(stretch(step.finished, reached, None));
                path.push(stretch(step.started, step.finished, Some(&step.title)));
                reached = step.started;
            }
        }
        path.push(stretch(began, reached, None));
        path.retain(|stretch| stretch.title.is_some() || stretch.length >= SHORTEST_GAP);
        path.reverse();
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(steps: &[(&str, i64, i64)], end: i64) -> Vec<String> {
        let at = |second| Timestamp::from_second(second).unwrap();
        let step = |&(title, started, finished): &(&str, i64, i64)| Step {
            title: title.to_owned(),
            started: at(started),
            finished: at(finished),
        };
        let timeline = Timeline { steps: steps.iter().map(step).collect() };
        let describe = |stretch: Stretch| {
            let title = stretch.title.unwrap_or("gap".into());
            format!("{title} {}+{}", stretch.start.as_secs(), stretch.length.as_secs())
        };
        timeline.critical_path(at(0), at(end)).into_iter().map(describe).collect()
    }

    #[test]
    fn the_path_skips_steps_that_nothing_waited_for_and_shows_the_gaps() {
        let steps = [("quick", 1, 3), ("slow", 1, 5), ("beside", 4, 8), ("last", 7, 10)];
        assert_eq!(path(&steps, 10), ["gap 0+1", "slow 1+4", "gap 5+2", "last 7+3"]);
    }

    #[test]
    fn steps_that_take_no_time_appear_once() {
        assert_eq!(path(&[("b", 2, 2), ("a", 0, 2)], 3), ["a 0+2", "b 2+0", "gap 2+1"]);
        assert_eq!(path(&[], 3), ["gap 0+3"]);
    }
}
