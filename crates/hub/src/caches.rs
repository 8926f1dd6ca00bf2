//! What the watches of the hub have shown so far.

use std::cell::RefCell;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use funicular_cluster::{call, is_unserved};
use funicular_core::{Failure, Result};
use futures::{StreamExt, TryStreamExt};
use kube::api::ListParams;
use kube::core::NamespaceResourceScope;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

use crate::Work;
use crate::resources::{FleetMember, FleetRollout, MemberRun, name_of, namespace_of};
use crate::tolerant::Tolerant;

const FILL_WITHIN: Duration = Duration::from_mins(5);

pub struct Caches {
    pub rollouts: Store<FleetRollout>,
    pub members: Store<FleetMember>,
    pub runs: Store<MemberRun>,
    /// Wakes whoever looks for work.
    pub changed: Arc<Notify>,
    /// What has changed, until the steering takes it.
    pub touched: RefCell<Option<UnboundedReceiver<Touched>>>,
    failures: Mutex<UnboundedReceiver<Failure>>,
}

/// The rollouts that a change may matter to.
pub enum Touched {
    Rollout(ObjectRef<FleetRollout>),
    Namespace(String),
    All,
}

#[derive(Clone)]
struct Listener {
    client: Client,
    namespace: Option<String>,
    changed: Arc<Notify>,
    touched: UnboundedSender<Touched>,
    failures: UnboundedSender<Failure>,
}

impl Caches {
    pub async fn fill(client: Client, namespace: Option<&str>) -> Result<Self> {
        let ((touch, touched), (fail, failures)) = (unbounded_channel(), unbounded_channel());
        let listener = Listener {
            client,
            namespace: namespace.map(str::to_owned),
            changed: Arc::default(),
            touched: touch,
            failures: fail,
        };
        let of_run = |run: &MemberRun| {
            Touched::Rollout(ObjectRef::new(&run.spec.rollout).within(namespace_of(run)))
        };
        // Any rollout of the namespace may wait for this one, or select this member.
        Ok(Self {
            rollouts: listener.watch(|it| Touched::Namespace(namespace_of(it).into())).await?,
            members: listener.watch(|it| Touched::Namespace(namespace_of(it).into())).await?,
            runs: listener.watch(of_run).await?,
            changed: listener.changed,
            touched: Some(touched).into(),
            failures: failures.into(),
        })
    }

    /// Says when a watch breaks. It never ends.
    pub async fn report(&self, work: &impl Work) {
        while let Some(failure) = self.failures.lock().await.recv().await {
            work.warn(&failure);
        }
    }

    pub fn runs_of(&self, rollout: &FleetRollout) -> Vec<Arc<MemberRun>> {
        self.runs.state().into_iter().filter(|it| it.is_of(rollout)).collect()
    }

    pub fn members_in(&self, namespace: &str) -> Vec<Arc<FleetMember>> {
        self.members.state().into_iter().filter(|it| namespace_of(&**it) == namespace).collect()
    }

    pub fn rollouts_in(&self, namespace: &str) -> Vec<Arc<FleetRollout>> {
        self.rollouts.state().into_iter().filter(|it| namespace_of(&**it) == namespace).collect()
    }

    /// Always of the run's own namespace.
    pub fn member_of(&self, run: &MemberRun) -> Option<Arc<FleetMember>> {
        self.members.get(&ObjectRef::new(&run.spec.member).within(namespace_of(run)))
    }

    /// `None` if it has been deleted, or is being.
    pub fn rollout_of(&self, run: &MemberRun) -> Option<Arc<FleetRollout>> {
        let named = self.rollouts.get(&ObjectRef::new(&run.spec.rollout).within(namespace_of(run)));
        named.filter(|it| run.is_kept_by(it))
    }

    /// A run in flight that another rollout has of the same member.
    pub fn rival_of(
        &self,
        own: &MemberRun,
        counts: impl Fn(&MemberRun) -> bool,
    ) -> Option<Arc<MemberRun>> {
        self.runs.find(|other| {
            other.spec.member == own.spec.member
                && namespace_of(other) == namespace_of(own)
                && other.metadata.uid != own.metadata.uid
                && other.is_in_flight()
                && counts(other)
        })
    }

    pub fn has(&self, run: &MemberRun) -> bool {
        let cached = self.runs.get(&ObjectRef::new(name_of(run)).within(namespace_of(run)));
        cached.is_some_and(|it| it.metadata.uid == run.metadata.uid)
    }
}

impl Listener {
    async fn watch<K>(&self, concerns: fn(&K) -> Touched) -> Result<Store<K>>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let Self { client, namespace, changed, touched, failures } = self.clone();
        let api: Api<Tolerant<K>> = match namespace {
            Some(namespace) => Api::namespaced(client, &namespace),
            None => Api::all(client),
        };
        let action = format!("watch {}", K::plural(&()));
        // A watch would try for ever, and a mistake in the installation should be said at once.
        call(&action, api.list(&ListParams::default().limit(1))).await.map_err(advise)?;

        let (store, writer) = reflector::store();
        let events = watcher(api, watcher::Config::default()).default_backoff();
        let events = events.map_ok(unwrap).reflect(writer);
        let late = Failure::new(format!("cannot {action}: the first list did not end"));
        tokio::spawn(events.for_each(move |event| {
            match event {
                Ok(watcher::Event::Apply(it) | watcher::Event::Delete(it)) => {
                    drop(touched.send(concerns(&it)))
                }
                Ok(watcher::Event::InitDone) => drop(touched.send(Touched::All)),
                Ok(_) => {}
                Err(error) => drop(failures.send(Failure::cannot(&action, &error))),
            }
            changed.notify_one();
            std::future::ready(())
        }));
        let is_ready =
            timeout(FILL_WITHIN, store.wait_until_ready()).await.is_ok_and(|it| it.is_ok());
        is_ready.then_some(store).ok_or(late)
    }
}

fn unwrap<K>(event: watcher::Event<Tolerant<K>>) -> watcher::Event<K> {
    use watcher::Event::{Apply, Delete, Init, InitApply, InitDone};
    match event {
        Apply(it) => Apply(it.0),
        Delete(it) => Delete(it.0),
        InitApply(it) => InitApply(it.0),
        Init => Init,
        InitDone => InitDone,
    }
}

fn advise(failure: Failure) -> Failure {
    let remedy = if is_unserved(&failure) {
        "Install the custom resources, with `kubectl apply -f deploy/crds.yaml`."
    } else if failure.transient {
        "Name the hub with --kubeconfig or --context."
    } else {
        "Grant the roles of deploy/rbac.yaml, or serve one namespace with --namespace."
    };
    failure.remedy(remedy)
}
