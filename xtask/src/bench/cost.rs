//! What it costs to run a program once.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::median::median_time;

/// The kernel's unit in `/proc`.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    pub processor: Duration,
    /// Of resident memory, as last seen before it ended.
    pub peak_mib: u32,
}

impl Cost {
    pub fn of(command: &mut Command) -> Result<Self> {
        let (began, before) = (Instant::now(), spent_by_children()?);
        let (mut child, mut peak_kib) = (command.stdout(Stdio::null()).spawn()?, 0);
        loop {
            if let Some(status) = child.try_wait()? {
                ensure!(status.success(), "{command:?} ended with {status}");
                let processor = spent_by_children()?.saturating_sub(before);
                return Ok(Self { time: began.elapsed(), processor, peak_mib: peak_kib >> 10 });
            }
            let status =
                fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let reported = status.lines().find_map(|line| {
                line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok()
            });
            peak_kib = reported.unwrap_or(peak_kib);
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// The median times, and the highest peak.
    pub fn typical(runs: &[Self]) -> Self {
        let median = |part: fn(&Self) -> Duration| median_time(runs.iter().map(part));
        let peak_mib = runs.iter().map(|it| it.peak_mib).max().unwrap_or(0);
        Self { time: median(|it| it.time), processor: median(|it| it.processor), peak_mib }
    }
}

/// `cutime` and `cstime`.
fn spent_by_children() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(13).take(2);
    Ok(TICK * fields.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}
