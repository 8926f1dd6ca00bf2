//! A cluster with a catalog, and whatever manages its operators.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use funicular_lab::{Bundle, wait_for};
use serde_json::{Value, json};

use super::olm::{self, NAMESPACE};
use super::peer::Peer;
use super::{extensions, pods};
use crate::client::Client;
use crate::desk::Desk;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    None,
    /// The real one, if there is one.
    Olm,
    StandInOlm,
    OlmV1,
}

#[derive(Default)]
struct Stage {
    bundles: Vec<Bundle>,
    csvs_stand_still: bool,
}

pub struct World<'a> {
    desk: &'a Desk,
    manager: Manager,
    /// The stand-ins end once this is dropped.
    stage: Arc<Mutex<Stage>>,
    peer: RefCell<Option<Peer>>,
}

impl Deref for World<'_> {
    type Target = Desk;

    fn deref(&self) -> &Desk {
        self.desk
    }
}

fn lock(stage: &Mutex<Stage>) -> MutexGuard<'_, Stage> {
    stage.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> World<'a> {
    pub fn start(desk: &'a Desk, manager: Manager, bundles: &[&Bundle]) -> Result<Self> {
        let world = Self { desk, manager, stage: Arc::default(), peer: RefCell::default() };
        let kinds = match manager {
            Manager::None => &[][..],
            Manager::OlmV1 => &extensions::KINDS,
            _ => &olm::KINDS,
        };
        kinds.iter().try_for_each(|kind| kind.define(&desk.server))?;
        for namespace in [NAMESPACE, "olm"] {
            world.kubectl(&format!("create namespace {namespace}"))?;
        }
        if world.has_olm() {
            world.apply(&json!({ "apiVersion": "operators.coreos.com/v1", "kind": "OperatorGroup", "metadata": { "name": "own" }, "spec": { "targetNamespaces": [NAMESPACE] } }))?;
        }
        let peer = if manager == Manager::Olm { Peer::start(desk)? } else { None };
        let has_stand_in = world.has_olm() && peer.is_none();
        world.peer.replace(peer);

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (client, stage) = (
            runtime.block_on(Client::new(&desk.server.kubeconfig()))?,
            Arc::downgrade(&world.stage),
        );
        std::thread::spawn(move || {
            while let Some(stage) = stage.upgrade() {
                std::thread::sleep(Duration::from_millis(150));
                let Stage { bundles, csvs_stand_still } = &*lock(&stage);
                let outcome = runtime.block_on(async {
                    pods::round(&client).await?;
                    if manager == Manager::OlmV1 {
                        extensions::round(&client, bundles).await?;
                    } else if has_stand_in {
                        olm::resolve(&client, bundles).await?;
                    }
                    if has_stand_in && !csvs_stand_still { olm::run(&client).await } else { Ok(()) }
                });
                outcome.unwrap_or_else(|error| eprintln!("the stand-in will try again: {error}"));
            }
        });
        world.publish(bundles).map(|()| world)
    }

    fn has_olm(&self) -> bool {
        [Manager::Olm, Manager::StandInOlm].contains(&self.manager)
    }

    /// Adds to the catalog.
    pub fn publish(&self, bundles: &[&Bundle]) -> Result<()> {
        let mut stage = lock(&self.stage);
        stage.bundles.extend(bundles.iter().map(|&it| it.clone()));
        std::fs::create_dir_all(self.path("catalog"))?;
        std::fs::write(self.path("catalog/catalog.json"), Bundle::catalog(&stage.bundles, false))?;
        let address = self.peer.borrow_mut().as_mut().map(|it| it.serve(self.desk)).transpose()?;
        let (catalogs, allowed) =
            (address.is_none().then_some("catalog"), Vec::from_iter(&address));
        let operators = json!({ "catalogs": catalogs, "plainHttp": allowed, "registries": false });
        self.configure(&json!({ "operators": operators, "timeouts": { "idle": "90s" } }))?;
        if self.has_olm() {
            let spec = json!({ "sourceType": "grpc", "address": address.unwrap_or_else(|| "127.0.0.1:1".into()) });
            self.apply(&json!({ "apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource", "metadata": { "name": "ours" }, "spec": spec }))?;
        }
        Ok(())
    }

    /// Until the next `publish`.
    pub fn set_gate(&self, gate: &Value) -> Result<()> {
        let mut config: Value =
            serde_json::from_slice(&std::fs::read(self.path("funicular.yaml"))?)?;
        config["gates"] = json!([gate]);
        self.configure(&config)
    }

    pub fn while_stand_ins_rest(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let _stage = lock(&self.stage);
        work()
    }

    pub fn while_csvs_stand_still(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        lock(&self.stage).csvs_stand_still = true;
        self.peer.borrow_mut().iter_mut().for_each(|it| it.csv_controller = None);
        work()?;
        lock(&self.stage).csvs_stand_still = false;
        self.peer.borrow_mut().iter_mut().try_for_each(|it| it.run_csvs(self.desk))
    }

    /// In the operators' namespace, unless the arguments name another.
    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.server
            .kubectl(&["-n", NAMESPACE].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>())
    }

    pub fn get(&self, object: &str, path: &str) -> Result<String> {
        self.kubectl(&format!("get {object} -o jsonpath={{{path}}}"))
    }

    pub fn until(&self, object: &str, path: &str, wanted: &str) -> Result<()> {
        wait_for(&format!("{path} of {object} to be {wanted}"), 90, || {
            let found = self.get(object, path)?;
            ensure!(found == wanted, "it is {found:?}");
            Ok(())
        })
    }

    pub fn apply(&self, object: &Value) -> Result<()> {
        let apply = || {
            self.server
                .kubectl_with_input(&["-n", NAMESPACE, "apply", "-f", "-"], &object.to_string())
        };
        wait_for("the object to be accepted", 30, apply).map(drop)
    }

    /// A resource of the bundle's kind.
    pub fn resource(&self, bundle: &Bundle, name: &str, spec: &Value) -> Result<()> {
        let owned = &bundle.csv["spec"]["customresourcedefinitions"]["owned"][0];
        let api_version =
            format!("{}.example.com/{}", bundle.package, crate::client::text(&owned["version"]));
        self.apply(&json!({ "apiVersion": api_version, "kind": owned["kind"], "metadata": { "name": name }, "spec": spec }))
    }

    pub fn subscribe(&self, bundle: &Bundle, approval: &str) -> Result<()> {
        let spec = json!({ "name": bundle.package, "channel": "stable", "source": "ours", "sourceNamespace": NAMESPACE, "startingCSV": bundle.name(), "installPlanApproval": approval });
        self.apply(&json!({ "apiVersion": "operators.coreos.com/v1alpha1", "kind": "Subscription", "metadata": { "name": bundle.package }, "spec": spec }))
    }

    /// One after another, by Automatic Subscriptions.
    pub fn install(&self, bundles: &[&Bundle]) -> Result<()> {
        bundles
            .iter()
            .try_for_each(|it| self.subscribe(it, "Automatic").and_then(|()| self.runs(it)))
    }

    /// Waits until OLM has it as the package's only CSV, and that has succeeded.
    pub fn runs(&self, bundle: &Bundle) -> Result<()> {
        self.until(
            &format!("clusterserviceversion/{}", bundle.name()),
            ".status.phase",
            "Succeeded",
        )?;
        self.until(
            &format!("subscription/{}", bundle.package),
            ".status.installedCSV",
            &bundle.name(),
        )?;
        wait_for("the older CSV to go", 60, || {
            let all = self.get("clusterserviceversions", ".items[*].metadata.name")?;
            ensure!(all.matches(&format!("{}.v", bundle.package)).count() == 1, "there are {all}");
            Ok(())
        })
    }

    pub fn set_approval(&self, package: &str, approval: &str) -> Result<()> {
        let patch = json!({ "spec": { "installPlanApproval": approval } });
        self.kubectl(&format!("patch subscription {package} --type=merge -p {patch}")).map(drop)
    }

    /// The version that the pods of an operator's Deployment are told that they are.
    pub fn deployed(&self, package: &str) -> Result<String> {
        self.get(&format!("deployment/{package}"), ".spec.template.spec.containers[0].args[1]")
    }

    /// Waits until `operators check` has that finding, and returns all that it says.
    pub fn diagnosed(&self, id: &str) -> Result<String> {
        wait_for(id, 60, || self.expect("operators check", 3, &[&format!("[{id}]")]))
    }
}
