//! Child processes that cannot outlive their owner.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::{Context, Result};

use crate::files;
use crate::process::last_lines;

pub struct Daemons {
    dir: PathBuf,
    running: Vec<Daemon>,
}

struct Daemon {
    child: Child,
    log: PathBuf,
    /// Dropping this ends the thread that started the child.
    _parent: Sender<()>,
}

impl Daemons {
    /// The daemons run, and keep their logs, in `dir`.
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), running: Vec::new() }
    }

    pub fn spawn(&mut self, program: &Path, flags: &str) -> Result<()> {
        let log = self.dir.join(format!("{}.log", files::name(program)));
        let output = File::create(&log)?;
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(program).args(flags.split_whitespace());
        command.current_dir(&self.dir).stdin(Stdio::null());
        command.stdout(output.try_clone()?).stderr(output);

        // The kernel sends that signal when the parent *thread* ends, and the caller's may end
        // long before the daemon is done with. So each daemon has a thread to be its parent.
        let (parent, dropped) = mpsc::channel::<()>();
        let (report, spawned) = mpsc::channel();
        thread::spawn(move || {
            report.send(command.spawn()).ok();
            dropped.recv().ok();
        });
        let child = spawned.recv()?.context("cannot run setpriv: install util-linux")?;
        self.running.push(Daemon { child, log, _parent: parent });
        Ok(())
    }

    /// Kills the daemon that runs the program of this name.
    pub fn kill(&mut self, program: &str) {
        let log = self.dir.join(format!("{program}.log"));
        self.running.retain(|daemon| daemon.log != log);
    }

    /// The end of every daemon's log.
    pub fn logs(&self) -> String {
        let tail = |Daemon { log, .. }: &Daemon| {
            let text = files::read(log).unwrap_or_default();
            format!("{} ends:\n{}", files::name(log), last_lines(&text))
        };
        self.running.iter().map(tail).collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
