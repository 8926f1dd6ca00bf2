//! Rollouts that run unattended, with a hub cluster's API as their only memory.
//!
//! `steer` decides who may start, and writes that into the rollout's status as tickets. `work`
//! redeems a ticket by a write to the member's run, and then gives it the ordinary run. Each write
//! names the revision that it was decided on, so a replica that has fallen behind changes nothing.
//! Leases only say who is to try.

mod caches;
mod journal;
mod overlook;
mod replicas;
pub mod resources;
mod settings;
mod steer;
mod tolerant;
mod work;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use funicular_cluster::{Kubeconfig, Login, Secrets};
use funicular_config::Config;
use funicular_core::{Failure, Result};
use funicular_engine::{Journal, Stop};
use funicular_fleet::{Clusters, Notice};
use funicular_policy::Windows;

use crate::caches::Caches;
pub use crate::overlook::Overlook;
use crate::replicas::Replicas;
use crate::resources::{FleetMember, Order};

const CONNECTIONS: usize = 32;

/// What the administrator has chosen.
pub struct Options {
    /// Without one, every namespace is served.
    pub namespace: Option<String>,
    /// Without one, the login's own.
    pub lease_namespace: Option<String>,
    /// How long the others wait for a replica that has gone silent.
    pub lease_duration: Duration,
    /// The start of this replica's name.
    pub machine: String,
    /// The namespaces whose resources may run commands and read files here; `*` is all.
    pub trusted: BTreeSet<String>,
    /// For members and rollouts that have none.
    pub config: Config,
}

/// What the hub leaves to its caller: the clusters, and the log.
pub trait Work {
    /// Such as "upgrade to 4.11.5". Fails if no member could be given this order.
    fn describe(&self, order: &Order, accept: &[String], is_trusted: bool) -> Result<String>;
    /// The brief's member, as number 0.
    fn clusters(&self, brief: Brief) -> impl Clusters;
    fn tell(&self, notice: &Notice);
    fn log(&self, line: &str);
    /// For what goes wrong beside the work, and is tried again.
    fn warning(&self) -> fn(&str);

    fn warn(&self, failure: &Failure) {
        self.warning()(&failure.message);
    }
}

/// All that one member's screening or run may use.
pub struct Brief {
    pub member: Arc<FleetMember>,
    pub order: Order,
    pub accept: Vec<String>,
    /// The same for all members that may share catalogs and downloads.
    pub round: String,
    /// It has been vetted. Without one, the administrator's applies.
    pub config: Option<Rc<Config>>,
    pub windows: Windows,
    pub journal: Rc<dyn Journal>,
    pub secrets: Secrets,
    pub is_trusted: bool,
}

pub struct Hub {
    login: Arc<Login>,
    options: Options,
    caches: Caches,
    replicas: Replicas,
    held: journal::Held,
}

impl Hub {
    /// Returns once it has seen every resource.
    pub async fn connect(kubeconfig: Kubeconfig, options: Options) -> Result<Rc<Self>> {
        let login = Arc::new(Login::over(CONNECTIONS, kubeconfig.clone()).await?);
        // A renewal must not queue behind the journals of hundreds of members.
        let replicas = Replicas::new(Login::over(2, kubeconfig).await?.api().client(), &options);
        let caches = Caches::fill(login.api().client(), options.namespace.as_deref()).await?;
        replicas.join().await?;
        Ok(Self { login, options, caches, replicas, held: Rc::default() }.into())
    }

    /// Until `stop`, after which members come to rest and are left to the other replicas.
    pub async fn run(self: &Rc<Self>, work: &impl Work, stop: &Stop) {
        tokio::select! {
            biased;
            () = self.replicas.keep(work) => {}
            () = self.caches.report(work) => {}
            () = steer::all(self, work) => {}
            () = work::all(self, work, stop) => {}
        }
        self.replicas.leave().await;
    }

    fn client(&self) -> kube::Client {
        self.login.api().client()
    }

    fn api<K>(&self, namespace: &str) -> kube::Api<K>
    where
        K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
    {
        kube::Api::namespaced(self.client(), namespace)
    }

    fn secrets(&self, namespace: &str) -> Secrets {
        Secrets::of(self.login.clone(), namespace)
    }
}

impl Options {
    fn trusts(&self, namespace: &str) -> bool {
        self.trusted.contains(namespace) || self.trusted.contains("*")
    }
}
