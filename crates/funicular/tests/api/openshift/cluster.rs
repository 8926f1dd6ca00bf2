//! A real API server with the stand-in at work, and funicular run against it.

use std::io::{BufRead, BufReader, Lines};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use funicular_lab::ApiServer;
use serde_json::{Value, json};

use super::objects::{self, Client, image_of};
use super::operators::{self, Stage};

type Errand = Box<dyn FnOnce(&mut Stage) + Send>;

pub struct Cluster {
    /// Dropping it ends the stand-in.
    errands: Sender<Errand>,
    pub server: ApiServer,
    folder: tempfile::TempDir,
}

/// An `upgrade -o json` in progress.
pub struct Run {
    process: Child,
    events: Lines<BufReader<ChildStdout>>,
}

impl Cluster {
    pub fn start(
        version: &'static str,
        pools: &'static [(&str, usize)],
        mut stage: Stage,
    ) -> Result<Self> {
        let (server, folder) = (ApiServer::start()?, tempfile::tempdir()?);
        objects::define(&server)?;
        std::fs::write(
            folder.path().join("kubeconfig"),
            server.kubectl(&["config", "view", "--flatten"])?,
        )?;
        std::fs::write(folder.path().join("graph.json"), graph(&stage.edges).to_string())?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(Client::new(&server.kubeconfig()))?;
        runtime.block_on(objects::install(&client, version, pools, &stage.gates))?;
        runtime.block_on(operators::round(&client, &mut stage))?;
        let (errands, inbox) = mpsc::channel::<Errand>();
        std::thread::spawn(move || {
            let mut beaten = Instant::now();
            loop {
                let errand = match inbox.recv_timeout(Duration::from_millis(60)) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    errand => errand.ok(),
                };
                if let Err(error) = runtime.block_on(operators::round(&client, &mut stage)) {
                    eprintln!("the stand-in will try again: {error}");
                }
                if let Some(errand) = errand {
                    errand(&mut stage);
                }
                if beaten.elapsed() > Duration::from_secs(5)
                    && runtime.block_on(client.beat()).is_ok()
                {
                    beaten = Instant::now();
                }
            }
        });
        Ok(Self { errands, server, folder })
    }

    /// Runs `work` on the stand-in's stage, after a whole round has seen all that came before.
    pub fn stage<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Stage) -> T + Send + 'static,
    ) -> Result<T> {
        let (answer, answered) = mpsc::channel();
        let sent = self.errands.send(Box::new(move |stage| drop(answer.send(work(stage)))));
        ensure!(sent.is_ok(), "the stand-in has died");
        Ok(answered.recv()?)
    }

    /// Changes the stage, and returns once the cluster shows it.
    pub fn set(&self, change: impl FnOnce(&mut Stage) + Send + 'static) -> Result<()> {
        self.stage(change).and_then(|()| self.stage(|_| ()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn configure(&self, config: &Value) -> Result<()> {
        Ok(std::fs::write(self.path("funicular.yaml"), config.to_string())?)
    }

    /// As `oc login` does, puts a new token in the kubeconfig.
    pub fn log_in(&self, account: &str) -> Result<()> {
        let kubectl =
            |arguments: String| self.server.kubectl(&arguments.split(' ').collect::<Vec<_>>());
        kubectl(format!("create serviceaccount {account}"))?;
        kubectl(format!(
            "create clusterrolebinding {account} --clusterrole=cluster-admin --serviceaccount=default:{account}"
        ))?;
        let mut config: Value =
            serde_json::from_str(&kubectl("config view --flatten -o json".into())?)?;
        config["users"][0]["user"] =
            json!({ "token": kubectl(format!("create token {account}"))? });
        std::fs::write(self.path("kubeconfig.new"), config.to_string())?;
        Ok(std::fs::rename(self.path("kubeconfig.new"), self.path("kubeconfig"))?)
    }

    pub fn field(&self, object: &str, path: &str) -> Result<String> {
        self.server.kubectl(&["get", object, "-o", &format!("jsonpath={{{path}}}")])
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_funicular"));
        command.current_dir(&self.folder).args(arguments.split(' ')).stdin(Stdio::null());
        command.args(["--state-dir", "state"]).env("KUBECONFIG", "kubeconfig");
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

    pub fn begin(&self, arguments: &str) -> Result<Run> {
        let mut command = self.command(&format!("{arguments} --yes -o json"));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let events = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        Ok(Run { process, events })
    }

    /// The reboots and pods so far, provided that nothing came to harm.
    pub fn log(&self) -> Result<Vec<String>> {
        let (log, harm) = self.stage(|stage| (stage.log.clone(), stage.harm.clone()))?;
        ensure!(harm.is_empty(), "{harm:?}");
        Ok(log)
    }

    /// No pause, mark or pod of ours is left.
    pub fn is_tidy(&self) -> Result<()> {
        let kinds = "clusterversions,machineconfigpools,machinehealthchecks,pods";
        let objects = self.server.kubectl(&["get", kinds, "-A", "-o", "json"])?;
        let signs = ["funicular.dev", "\"paused\": true", "cluster.x-k8s.io/paused"];
        ensure!(!signs.iter().any(|sign| objects.contains(sign)), "something is left: {objects}");
        Ok(())
    }
}

/// As an update service answers.
pub fn graph(edges: &[(&str, &str)]) -> Value {
    let mut versions: Vec<_> = edges.iter().flat_map(|&(from, to)| [from, to]).collect();
    versions.sort_unstable();
    versions.dedup();
    let place = |version| versions.iter().position(|&it| it == version);
    let nodes: Vec<_> =
        versions.iter().map(|it| json!({ "version": it, "payload": image_of(it) })).collect();
    json!({ "nodes": nodes, "edges": edges.iter().map(|&(from, to)| [place(from), place(to)]).collect::<Vec<_>>() })
}

impl Run {
    pub fn event(&mut self) -> Result<Option<Value>> {
        let Some(line) = self.events.next().transpose()? else { return Ok(None) };
        println!("{line}");
        Ok(Some(serde_json::from_str(&line)?))
    }

    /// Reads up to the first event that holds all the words.
    pub fn until(&mut self, words: &[&str]) -> Result<()> {
        while let Some(event) = self.event()? {
            if words.iter().all(|word| event.to_string().contains(word)) {
                return Ok(());
            }
        }
        bail!("the run ended without an event that says {words:?}")
    }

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
