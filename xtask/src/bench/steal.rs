//! How much processor time a hypervisor withheld. A lab that is starved of it loses requests
//! whatever upgrades it.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fmt, fs};

/// In percent of all processors' time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stolen {
    overall: u64,
    worst_second: u64,
}

pub struct Meter {
    running: Sender<()>,
    readings: JoinHandle<Vec<String>>,
}

impl Meter {
    pub fn start() -> Self {
        let (running, stopped) = mpsc::channel();
        let read = || fs::read_to_string("/proc/stat").unwrap_or_default();
        let readings = thread::spawn(move || {
            let mut readings = vec![read()];
            while stopped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                readings.push(read());
            }
            readings
        });
        Self { running, readings }
    }

    /// `None` if the kernel does not say.
    pub fn stop(self) -> Option<Stolen> {
        drop(self.running);
        Stolen::of(&self.readings.join().ok()?)
    }
}

impl Stolen {
    fn of(readings: &[impl AsRef<str>]) -> Option<Self> {
        let ticks = readings.iter().map(|stat| Ticks::parse(stat.as_ref()));
        let ticks: Vec<_> = ticks.collect::<Option<_>>()?;
        Some(Self {
            overall: ticks.last()?.percent_since(ticks.first()?)?,
            worst_second: ticks.windows(2).filter_map(|two| two[1].percent_since(&two[0])).max()?,
        })
    }
}

struct Ticks {
    stolen: u64,
    all: u64,
}

impl Ticks {
    /// The eighth column is the stolen time. Those after it are counted in earlier ones too.
    fn parse(stat: &str) -> Option<Self> {
        let columns = stat.split_whitespace().skip(1).take(8).map(|number| number.parse().ok());
        let columns: Vec<u64> = columns.collect::<Option<_>>()?;
        Some(Self { stolen: *columns.get(7)?, all: columns.iter().sum() })
    }

    fn percent_since(&self, earlier: &Self) -> Option<u64> {
        (100 * self.stolen.checked_sub(earlier.stolen)?)
            .checked_div(self.all.checked_sub(earlier.all)?)
    }
}

impl fmt::Display for Stolen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%, {}%", self.overall, self.worst_second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_second_shows_although_the_whole_hides_it() {
        let readings = [
            "cpu  100 0 0 100 0 0 0 10 7 0\ncpu0 1",
            "cpu  300 0 0 100 0 0 0 10 9 0\ncpu0 1",
            "cpu  350 0 0 150 0 0 0 110 9 0\ncpu0 1",
        ];
        assert_eq!(Stolen::of(&readings), Some(Stolen { overall: 25, worst_second: 50 }));
        assert_eq!(Stolen::of(&["", ""]), None);
    }
}
