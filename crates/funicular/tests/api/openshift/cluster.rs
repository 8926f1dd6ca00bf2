//! A real API server with the stand-in at work, and funicular run against it.

use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::objects::{self, image_of};
use super::operators::{self, Stage};
use crate::client::Client;
use crate::desk::Desk;

type Errand = Box<dyn FnOnce(&mut Stage) + Send>;

pub struct Cluster {
    /// Dropping it ends the stand-in.
    errands: Sender<Errand>,
    desk: Desk,
}

impl Deref for Cluster {
    type Target = Desk;

    fn deref(&self) -> &Desk {
        &self.desk
    }
}

impl Cluster {
    pub fn start(
        version: &'static str,
        pools: &'static [(&str, usize)],
        mut stage: Stage,
    ) -> Result<Self> {
        let desk = Desk::start()?;
        objects::define(&desk.server)?;
        std::fs::write(desk.path("graph.json"), graph(&stage.edges).to_string())?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(Client::new(&desk.server.kubeconfig()))?;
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
        Ok(Self { errands, desk })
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
