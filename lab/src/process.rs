//! Running the system's tools.

use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};

pub(crate) trait Run {
    /// Runs to the end and returns standard output, without trailing white space.
    fn run(&mut self) -> Result<String> {
        self.run_with_input("")
    }

    fn run_with_input(&mut self, input: &str) -> Result<String>;
}

impl Run for Command {
    fn run_with_input(&mut self, input: &str) -> Result<String> {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().with_context(|| format!("cannot run `{}`", describe(self)))?;
        let mut stdin = child.stdin.take().context("standard input is not a pipe")?;
        let output = thread::scope(|scope| {
            // A command may exit without reading; its status says whether that was wrong.
            scope.spawn(move || stdin.write_all(input.as_bytes()).ok());
            child.wait_with_output()
        })?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        ensure!(
            output.status.success(),
            "`{}` failed ({}):\n{}",
            describe(self),
            output.status,
            last_lines(&format!("{stdout}{}", String::from_utf8_lossy(&output.stderr))),
        );
        Ok(stdout.trim_end().to_owned())
    }
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// The end of a log, where the cause of a failure usually is.
pub(crate) fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(25)..].join("\n")
}

/// Does `job` for all items at once, and returns the results in order or the first failure.
pub(crate) fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    job: impl Fn(I) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let jobs: Vec<_> = items.into_iter().map(|item| scope.spawn(|| job(item))).collect();
        jobs.into_iter()
            .map(|job| job.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Tells the person waiting what is taking the time.
pub(crate) fn announce(message: &str) {
    eprintln!("lab: {message}");
}
