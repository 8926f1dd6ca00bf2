//! A lab, and funicular run against it as an operator would.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use funicular_lab::{Lab, Spec};
use serde_json::Value;
use tempfile::TempDir;

use crate::run::Run;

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
        Run::of(self.command(&format!("{arguments} --yes -o json")))
    }
}
