//! An upgrade by funicular, with its steps read from its events.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use funicular_lab::{Lab, Timestamp};
use serde_json::Value;

use super::timeline::{Step, Timeline};
use crate::demo::TARGET;

pub struct Funicular {
    pub program: PathBuf,
    pub config: Option<PathBuf>,
}

impl Funicular {
    /// Writes `events.jsonl` and `stderr.log` into `output`.
    pub fn upgrade(
        &self,
        lab: &Lab,
        etcd: &str,
        output: &Path,
        timeline: &mut Timeline,
    ) -> Result<()> {
        // Empty, so that no run finds the downloads of another, or a stray `funicular.yaml`.
        let folder = tempfile::tempdir()?;
        let (events, stderr) = (output.join("events.jsonl"), output.join("stderr.log"));
        let mut upgrade = lab.command(&self.program);
        upgrade.args(["upgrade", "--to", TARGET, "--etcd-version", etcd, "--yes", "-o", "json"]);
        upgrade.arg("-i").arg(lab.inventory());
        upgrade.arg("--ssh-config").arg(lab.ssh_config());
        upgrade.arg("--binaries").arg(lab.mirror());
        upgrade.args(["--state-dir", "state"]).current_dir(&folder);
        if let Some(config) = &self.config {
            upgrade.arg("--config").arg(config);
        }
        upgrade.stdin(Stdio::null()).stdout(File::create(&events)?).stderr(File::create(&stderr)?);
        let status = upgrade.status().context("cannot run funicular")?;

        let events = fs::read_to_string(events)?;
        let steps = steps(&events).map(|steps| timeline.steps.extend(steps));
        ensure!(
            status.success(),
            "funicular did not finish ({status}). Its last event and its errors:\n{}\n{}",
            events.lines().last().unwrap_or_default(),
            fs::read_to_string(stderr)?.trim_end(),
        );
        steps
    }
}

fn steps(events: &str) -> Result<Vec<Step>> {
    let mut open = BTreeMap::new();
    let mut steps = Vec::new();
    for line in events.lines() {
        let event: Value =
            serde_json::from_str(line).with_context(|| format!("not an event: {line}"))?;
        let text = |key: &str| event[key].as_str().unwrap_or_default().to_owned();
        let at = || text("at").parse::<Timestamp>().with_context(|| format!("no time in {line}"));
        match text("event").as_str() {
            "step-started" => {
                let title = format!("{}: {}", text("subject"), text("title"));
                open.insert(text("step"), (title, at()?));
            }
            "step-finished" | "step-failed" => {
                if let Some((title, started)) = open.remove(&text("step")) {
                    steps.push(Step { title, started, finished: at()? });
                }
            }
            _ => {}
        }
    }
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_events_are_paired_by_step() {
        let events = r#"{"at":"1970-01-01T00:00:01Z","step":"a","subject":"w1","event":"step-started","title":"drain"}
{"at":"1970-01-01T00:00:02Z","step":"b","subject":"w2","event":"step-started","title":"pull"}
{"at":"1970-01-01T00:00:03Z","step":"a","subject":"w1","event":"doing","message":"evicting"}
{"at":"1970-01-01T00:00:04Z","step":"b","subject":"w2","event":"step-finished"}
{"at":"1970-01-01T00:00:05Z","step":"a","subject":"w1","event":"step-finished"}"#;
        let steps = steps(events).unwrap();
        let found: Vec<_> = steps
            .iter()
            .map(|step| (step.title.as_str(), step.started.as_second(), step.finished.as_second()))
            .collect();
        assert_eq!(found, [("w2: pull", 2, 4), ("w1: drain", 1, 5)]);
    }
}
