//! The controller, on a real API server and under the roles that are shipped.

mod confinement;
mod following;
mod journal;
mod rollouts;

use std::ops::Deref;

use anyhow::{Result, ensure};
use funicular_lab::{StandIn, wait_for};
use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::desk::Desk;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub struct Hub<'a>(&'a Desk);

impl Deref for Hub<'_> {
    type Target = Desk;

    fn deref(&self) -> &Desk {
        self.0
    }
}

impl<'a> Hub<'a> {
    /// With the namespace `fleet`, whose Secrets the controller may read.
    pub fn install(desk: &'a Desk) -> Result<Self> {
        let hub = Self(desk);
        hub.server.kubectl(&["apply", "-k", &format!("{ROOT}/deploy")])?;
        hub.kubectl(&format!("wait --for=condition=Established -f {ROOT}/deploy/crds.yaml"))?;
        hub.add_namespace("fleet")?;
        let mut login: Value =
            serde_json::from_str(&hub.kubectl("config view --flatten -o json")?)?;
        login["users"][0]["user"] =
            json!({ "token": hub.kubectl("create token funicular -n funicular-system")? });
        login["contexts"][0]["context"]["namespace"] = "funicular-system".into();
        hub.write("controller.kubeconfig", &login).map(|()| hub)
    }

    fn add_namespace(&self, name: &str) -> Result<()> {
        self.kubectl(&format!("create namespace {name}"))?;
        let grant = "--clusterrole=funicular-secrets --serviceaccount=funicular-system:funicular";
        self.kubectl(&format!("create rolebinding funicular-secrets -n {name} {grant}")).map(drop)
    }

    pub fn replica(&self, flags: &str) -> Result<Daemon> {
        self.serve(
            format!("controller --kubeconfig controller.kubeconfig --lease-duration 15s {flags}")
                .trim_end(),
        )
    }

    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.server
            .kubectl(&["-n", "fleet"].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
    }

    pub fn create(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects) });
        self.server.kubectl_with_input(&["create", "-f", "-"], &list.to_string()).map(drop)
    }

    fn enrol(&self, played: &StandIn, size: usize) -> Result<()> {
        let mut objects = Vec::new();
        for number in 1..=size {
            objects.extend(member(&StandIn::name(number), &kubeconfig_of(played, number)?));
        }
        self.create(objects)
    }

    pub fn edit(&self, rollout: &str, spec: &Value) -> Result<()> {
        self.kubectl(&format!(
            "patch fleetrollout {rollout} --type=merge -p {}",
            json!({ "spec": spec })
        ))
        .map(drop)
    }

    pub fn get(&self, what: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))?)?)
    }

    /// Waits for a status, of the present spec, that holds all the words.
    pub fn until(&self, rollout: &str, words: &[&str]) -> Result<Value> {
        wait_for(&format!("{words:?}"), 600, || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            let Value::Object(mut object) = self.get(&format!("fleetrollout/{rollout}"))? else {
                anyhow::bail!("no object")
            };
            let status = object.remove("status").unwrap_or_default();
            let said = format!(
                "{} {} {} {}",
                status["phase"], status["target"], status["tally"], status["reason"]
            );
            let is_current = status["observedGeneration"] == object["metadata"]["generation"];
            ensure!(is_current && words.iter().all(|it| said.contains(it)), "it is {status}");
            Ok(status)
        })
    }
}

pub fn object(kind: &str, name: &str, spec: &Value) -> Value {
    json!({ "apiVersion": "funicular.dev/v1", "kind": kind, "metadata": { "name": name, "namespace": "fleet" }, "spec": spec })
}

fn secret(name: &str, data: &Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name, "namespace": "fleet" }, "stringData": data })
}

pub fn member(name: &str, kubeconfig: &str) -> [Value; 2] {
    [
        secret(name, &json!({ "kubeconfig": kubeconfig })),
        object("FleetMember", name, &json!({ "kubeconfig": { "secret": name } })),
    ]
}

fn kubeconfig_of(played: &StandIn, number: usize) -> Result<String> {
    Ok(std::fs::read_to_string(
        played.kubeconfigs().join(StandIn::name(number)).join("kubeconfig"),
    )?)
}
