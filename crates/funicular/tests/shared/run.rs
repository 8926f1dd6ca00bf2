//! A command that prints one event a line, while it runs.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

pub struct Run {
    process: Child,
    events: Lines<BufReader<ChildStdout>>,
    pub seen: Vec<Value>,
}

impl Run {
    pub fn of(mut command: Command) -> Result<Self> {
        let mut process =
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let events = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        Ok(Self { process, events, seen: Vec::new() })
    }

    pub fn event(&mut self) -> Result<Option<Value>> {
        let Some(line) = self.events.next().transpose()? else { return Ok(None) };
        println!("{line}");
        self.seen.push(serde_json::from_str(&line)?);
        Ok(self.seen.last().cloned())
    }

    /// Reads up to the first event that holds all the words, and returns that event.
    pub fn until(&mut self, words: &[&str]) -> Result<Value> {
        while let Some(event) = self.event()? {
            if words.iter().all(|word| event.to_string().contains(word)) {
                return Ok(event);
            }
        }
        bail!("the run ended without an event that says {words:?}")
    }

    /// Signals its whole process group, as a terminal does.
    #[allow(dead_code, reason = "not every test program sends one")]
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.process), signal)?)
    }

    /// Returns its exit status, or `None` if a signal ended it.
    pub fn finish(&mut self) -> Result<Option<i32>> {
        while self.event()?.is_some() {}
        Ok(self.process.wait()?.code())
    }
}

/// With SIGKILL.
impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
