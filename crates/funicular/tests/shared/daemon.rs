//! `serve` or `controller`, while it runs.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use funicular_lab::{Answer, ask, wait_for};
use serde_json::Value;

pub struct Daemon {
    pub process: Child,
    log: PathBuf,
    /// Of its dashboard.
    pub address: SocketAddr,
}

impl Daemon {
    /// The command must have `--listen`.
    pub fn start(mut command: Command, log: PathBuf) -> Result<Self> {
        let process = command.stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
        let mut daemon = Self { process, log, address: ([127, 0, 0, 1], 0).into() };
        let port = wait_for("its dashboard", 300, || {
            let said = daemon.said()?;
            let url = said.lines().find_map(|it| it.strip_prefix("Serving at "));
            let port = url.and_then(|it| it.trim_end_matches('/').rsplit(':').next()?.parse().ok());
            ensure!(port.is_some() || daemon.process.try_wait()?.is_some(), "it has said: {said}");
            Ok(port)
        })?;
        daemon.address.set_port(port.context("it has ended")?);
        Ok(daemon)
    }

    pub fn said(&self) -> Result<String> {
        Ok(std::fs::read_to_string(&self.log)?)
    }

    pub fn get(&self, path: &str, headers: &[&str]) -> Result<Answer> {
        ask(self.address, &format!("GET {path}"), headers, "")
    }

    pub fn json(&self, path: &str) -> Result<Value> {
        let Answer { status, body, .. } = self.get(path, &[])?;
        ensure!(status == 200, "{path} answered {status}: {body}");
        Ok(serde_json::from_str(&body)?)
    }
}

/// With SIGKILL.
impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        println!("{}", self.said().unwrap_or_default());
    }
}
