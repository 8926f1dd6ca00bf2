//! funicular, run from a folder of its own.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use crate::daemon::Daemon;
use crate::run::Run;

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: &impl ToString) -> Result<()> {
        Ok(std::fs::write(self.path(name), content.to_string())?)
    }

    pub fn configure(&self, config: &Value) -> Result<()> {
        self.write("funicular.yaml", config)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_funicular"));
        command.current_dir(&self.0).args(arguments.split(' ')).stdin(Stdio::null());
        command
            .args(["--state-dir", "state"])
            .env("KUBECONFIG", "kubeconfig")
            .env_remove("FUNICULAR_TOKEN");
        command
    }

    /// Requires an exit status and some words, and returns standard output.
    pub fn expect(&self, arguments: &str, status: i32, words: &[&str]) -> Result<String> {
        let output = self.command(arguments).output()?;
        let stdout = String::from_utf8(output.stdout)?;
        let said = format!("{stdout}{}", String::from_utf8(output.stderr)?);
        println!("$ funicular {arguments}\n{said}");
        ensure!(output.status.code() == Some(status), "`{arguments}` ended with {}", output.status);
        match words.iter().find(|word| !said.contains(**word)) {
            Some(word) => bail!("`{arguments}` did not say {word:?}"),
            None => Ok(stdout),
        }
    }

    pub fn json(&self, arguments: &str, status: i32) -> Result<Value> {
        Ok(serde_json::from_str(&self.expect(&format!("{arguments} -o json"), status, &[])?)?)
    }

    /// For `serve` and `controller`, on a port that is free.
    pub fn serve(&self, arguments: &str) -> Result<Daemon> {
        let log = self.path(&format!("{}.log", fastrand::u64(..)));
        Daemon::start(self.command(&format!("{arguments} --listen 127.0.0.1:0")), log)
    }

    pub fn begin(&self, arguments: &str) -> Result<Run> {
        Run::of(self.command(&format!("{arguments} --yes -o json")))
    }
}
