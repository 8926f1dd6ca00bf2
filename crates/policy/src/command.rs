//! Running an operator's command on this machine.

use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, fs};

use funicular_core::{Failure, Result, text};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Child;

use crate::about::Variables;

const KEPT_BYTES: usize = 16 << 10;
/// The most that Linux lets an ordinary user's pipe hold.
const PIPE_BYTES: u64 = 1 << 20;

/// Shows only its program, since arguments often hold credentials.
#[derive(Clone)]
pub struct Command {
    pub line: Line,
    /// Where it runs. Empty means the working folder.
    pub folder: PathBuf,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Line {
    /// For `sh -c`.
    Shell(String),
    Direct {
        program: String,
        arguments: Vec<String>,
    },
}

impl Command {
    /// A failure says how the command ended, with its last output as the detail.
    pub(crate) async fn run(&self, variables: Variables<'_>, limit: Duration) -> Result<()> {
        let (mut group, mut pipe) = self
            .start(variables)
            .map_err(|error| Failure::cannot(format!("start {self}"), &error))?;
        let mut tail = Tail::default();
        let ending = tokio::time::timeout(limit, tail.follow(&mut group.0, &mut pipe)).await;
        drop(group);
        tail.finish(pipe);
        let how = match ending {
            Ok(Ok(status)) if status.success() => return Ok(()),
            Ok(Ok(status)) => match (status.code(), status.signal()) {
                (Some(code), _) => format!("exited with status {code}"),
                (_, signal) => format!("was ended by signal {}", signal.unwrap_or_default()),
            },
            Ok(Err(error)) => format!("could not be waited for: {error}"),
            Err(_) => format!("did not finish in {} and was killed", text::duration(limit)),
        };
        Err(Failure::new(format!("{self} {how}")).detail(&tail.text()))
    }

    fn start(&self, variables: Variables<'_>) -> io::Result<(Group, pipe::Receiver)> {
        let folder = std::path::absolute(Path::new(".").join(&self.folder))?;
        let (program, arguments) = match &self.line {
            Line::Shell(line) => ("sh".into(), vec!["-c".to_owned(), line.clone()]),
            // Platforms differ on which folder a relative program starts from.
            Line::Direct { program, arguments } if program.contains('/') => {
                (folder.join(program), arguments.clone())
            }
            Line::Direct { program, arguments } => (program.into(), arguments.clone()),
        };
        let mut command = tokio::process::Command::new(program);
        for (name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // One pipe for both streams keeps their lines in order.
        let (reader, writer) = io::pipe()?;
        let reader = pipe::Receiver::from_owned_fd(reader.into())?;
        command.args(arguments).current_dir(folder).process_group(0);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        Ok((Group(command.spawn()?), reader))
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (program, more) = match &self.line {
            Line::Direct { program, arguments } => (program.as_str(), !arguments.is_empty()),
            Line::Shell(line) => {
                let mut words = line.split_whitespace();
                (words.next().unwrap_or_default(), words.next().is_some())
            }
        };
        // A first word with other characters may be an assignment, such as TOKEN=abc.
        if program.chars().all(|c| c.is_alphanumeric() || "-_./~+".contains(c)) {
            write!(f, "`{}{}`", text::shorten(program, 80), if more { " …" } else { "" })
        } else {
            f.write_str("a command")
        }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The leader of a process group that dies with this value, unless the leader ended by itself.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // There is an id only until the child is reaped, so it cannot be another process's.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// The end of a command's output.
#[derive(Default)]
struct Tail {
    bytes: Vec<u8>,
    cut: bool,
}

impl Tail {
    /// Waits for the exit, not for the pipe's end, which a background process can put off for ever.
    async fn follow(
        &mut self,
        child: &mut Child,
        pipe: &mut pipe::Receiver,
    ) -> io::Result<ExitStatus> {
        let mut chunk = vec![0; KEPT_BYTES];
        loop {
            tokio::select! {
                status = child.wait() => return status,
                read = pipe.read(&mut chunk) => match read {
                    Ok(0) | Err(_) => return child.wait().await,
                    Ok(length) => self.push(&chunk[..length]),
                },
            }
        }
    }

    /// Takes what is in the pipe already.
    fn finish(&mut self, pipe: pipe::Receiver) {
        if let Ok(pipe) = pipe.into_nonblocking_fd() {
            let mut rest = Vec::new();
            let _ = fs::File::from(pipe).take(PIPE_BYTES).read_to_end(&mut rest);
            self.push(&rest);
        }
    }

    fn push(&mut self, chunk: &[u8]) {
        self.bytes.extend(chunk);
        let excess = self.bytes.len().saturating_sub(KEPT_BYTES);
        self.cut |= excess > 0;
        self.bytes.drain(..excess);
    }

    fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        // Half a word may be a credential without the name that would have it redacted.
        let whole =
            if self.cut { text.trim_start_matches(|c: char| !c.is_whitespace()) } else { &text };
        without_controls(whole)
    }
}

/// Drops colours whole, where scrubbing alone would leave their numbers behind.
fn without_controls(text: &str) -> String {
    let mut plain = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\x1b' if chars.next_if_eq(&'[').is_some() => {
                while chars.next_if(|c| (' '..='?').contains(c)).is_some() {}
                chars.next_if(|c| ('@'..='~').contains(c));
            }
            '\n' | '\r' => plain.push('\n'),
            '\t' => plain.push(' '),
            c if c.is_control() => {}
            c => plain.push(c),
        }
    }
    plain
}
