//! A lab, and funicular run against it as an operator would.

use std::io::{BufRead, BufReader, Lines};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use funicular_lab::{Lab, Spec};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

pub struct Site {
    pub lab: Lab,
    /// The working folder, far from the checkout. It holds the inventory and the state.
    folder: TempDir,
}

pub struct Said {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// An `upgrade -o json` in progress.
pub struct Run {
    process: Child,
    events: Lines<BufReader<ChildStdout>>,
    pub seen: Vec<Value>,
}

impl Site {
    pub fn start(spec: &Spec) -> Result<Self> {
        let site = Self { lab: Lab::start("test", spec)?, folder: tempfile::tempdir()? };
        std::fs::copy(site.lab.inventory(), site.path("inventory.ini"))?;
        std::fs::copy(site.lab.ssh_config(), site.path("ssh_config"))?;
        Ok(site)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) -> Result<()> {
        let file = self.path(name);
        std::fs::create_dir_all(file.parent().context("no folder")?)?;
        Ok(std::fs::write(file, content)?)
    }

    /// Rewrites a file of the working folder, and returns what it held.
    pub fn edit(&self, name: &str, edit: impl FnOnce(&str) -> String) -> Result<String> {
        let before = std::fs::read_to_string(self.path(name)).unwrap_or_default();
        std::fs::write(self.path(name), edit(&before))?;
        Ok(before)
    }

    /// Sets sshd's `MaxSessions`, and waits until new connections have it.
    pub fn limit_sessions(&self, host: &str, limit: u8) -> Result<()> {
        let file = "/etc/ssh/sshd_config.d/sessions.conf";
        let line = format!("echo MaxSessions {limit} >{file}; systemctl restart ssh");
        self.lab.host(host).run(&line).map(drop)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.lab.command(env!("CARGO_BIN_EXE_funicular"));
        command.current_dir(&self.folder).args(arguments.split(' ')).stdin(Stdio::null());
        if !["--from", "--ssh-user", "fleet "].iter().any(|it| arguments.contains(it)) {
            command.args(["-i", "inventory.ini"]);
        }
        command.args(["--ssh-config", "ssh_config", "--state-dir", "state"]);
        command.arg("--binaries").arg(self.lab.mirror());
        command
    }

    pub fn funicular(&self, arguments: &str) -> Result<Said> {
        let output = self.command(arguments).output()?;
        let (stdout, stderr) =
            (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        println!("$ funicular {arguments}\n{stdout}{stderr}");
        Ok(Said { status: output.status.code().context("it was killed")?, stdout, stderr })
    }

    /// Runs funicular, and requires an exit status and some words among what it says.
    pub fn expect(&self, arguments: &str, status: i32, words: &[&str]) -> Result<Said> {
        let said = self.funicular(arguments)?;
        ensure!(said.status == status, "`{arguments}` exited with {}, not {status}", said.status);
        for word in words {
            ensure!(
                said.stdout.contains(word) || said.stderr.contains(word),
                "`{arguments}` did not say {word:?}"
            );
        }
        Ok(said)
    }

    pub fn json(&self, arguments: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.funicular(&format!("{arguments} -o json"))?.stdout)?)
    }

    pub fn begin(&self, arguments: &str) -> Result<Run> {
        use std::os::unix::process::CommandExt;
        let mut command = self.command(&format!("{arguments} --yes -o json"));
        let mut process =
            command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let events = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        Ok(Run { process, events, seen: Vec::new() })
    }
}

impl Run {
    fn next(&mut self) -> Result<Option<String>> {
        let Some(line) = self.events.next().transpose()? else { return Ok(None) };
        println!("{line}");
        self.seen.push(serde_json::from_str(&line)?);
        Ok(Some(line))
    }

    /// Reads up to the first event whose line holds all the words, and returns that event.
    pub fn until(&mut self, words: &[&str]) -> Result<&Value> {
        while let Some(line) = self.next()? {
            if words.iter().all(|word| line.contains(word)) {
                return self.seen.last().context("no event");
            }
        }
        bail!("the run ended without an event that says {words:?}")
    }

    /// Signals its whole process group, as a terminal does.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.process), signal)?)
    }

    /// Returns its exit status, or `None` if a signal ended it.
    pub fn finish(&mut self) -> Result<Option<i32>> {
        while self.next()?.is_some() {}
        Ok(self.process.wait()?.code())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
