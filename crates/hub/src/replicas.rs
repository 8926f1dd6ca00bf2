//! Who is alive, and whose share a piece of work is.
//!
//! A replica lives for as long as its Lease exists. The others delete one that they have seen go
//! unrenewed for its whole duration, by their own clocks. Its holder has dropped all its work a
//! third of that time earlier, and comes back under another name.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use funicular_cluster::call;
use funicular_core::{Failure, Result, text};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{
    DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions,
};
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep, timeout};

use crate::resources::full_name;
use crate::{Options, Work};

/// Its value is the namespace that the replica serves. Those with the same value share their work.
const SERVES: &str = "funicular.dev/replica-for";
const EVERY_NAMESPACE: &str = "All";

pub struct Replicas {
    client: Client,
    namespace: String,
    machine: String,
    serves: String,
    duration: Duration,
    own: RefCell<Option<Life>>,
    others: RefCell<BTreeMap<String, Other>>,
}

struct Other {
    revision: Option<String>,
    /// Since when that has been seen.
    since: Instant,
    /// It serves the same namespaces.
    shares: bool,
}

struct Life {
    name: String,
    /// When the last renewal that succeeded was sent. The first clock stands still while a virtual
    /// machine is suspended, and the second can be set back, so both are asked.
    renewed: (Instant, SystemTime),
}

impl Replicas {
    pub fn new(client: Client, options: &Options) -> Self {
        let machine =
            options.machine.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Self {
            namespace: options.lease_namespace.clone().unwrap_or(client.default_namespace().into()),
            client,
            machine: format!("replica-{machine:.40}"),
            serves: options.namespace.clone().unwrap_or(EVERY_NAMESPACE.into()),
            duration: options.lease_duration,
            own: RefCell::default(),
            others: RefCell::default(),
        }
    }

    /// This replica, as its Lease's `NAMESPACE/NAME`, unless it may have been given up for dead.
    pub fn me(&self) -> Option<String> {
        let own = self.own.borrow();
        let Life { name, renewed: (steady, wall) } = own.as_ref()?;
        let silence = steady.elapsed().max(wall.elapsed().unwrap_or_default());
        (silence < self.duration * 2 / 3).then(|| name.clone())
    }

    /// Whether `key` is this replica's share. When one comes or goes, only its own share moves.
    pub fn owns(&self, key: &str) -> bool {
        let weight = |name: &str| text::sha256([name, key].concat().as_bytes());
        self.me().is_some_and(|me| {
            self.others.borrow().iter().all(|(name, it)| !it.shares || weight(name) < weight(&me))
        })
    }

    /// As of the last look, which a replica that has just come is not in.
    pub fn knows(&self, name: &str) -> bool {
        self.others.borrow().contains_key(name)
    }

    /// As of now. It may be of another installation, whose Leases are elsewhere.
    pub async fn is_alive(&self, replica: &str) -> Result<bool> {
        let is_plain = |it: &str| it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let Some((namespace, _)) = replica.split_once('/').filter(|it| is_plain(it.0)) else {
            return Ok(false);
        };
        let all = self
            .list(namespace)
            .await
            .map_err(|it| it.about(format!("cannot tell whether {replica} lives")))?;
        Ok(all.iter().any(|it| full_name(it) == replica))
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Runs `work` only while this replica is still `me`. A process that was frozen must not take
    /// one more step on thawing, and a timer would tell it too late.
    pub async fn as_long_as<T>(&self, me: &str, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut ticks) = (pin!(work), tokio::time::interval(Duration::from_millis(500)));
        poll_fn(|cx| {
            if self.me().as_deref() != Some(me) {
                return Poll::Ready(None);
            }
            while ticks.poll_tick(cx).is_ready() {}
            work.as_mut().poll(cx).map(Some)
        })
        .await
    }

    pub async fn join(&self) -> Result<()> {
        let (name, renewed) = (
            format!("{}-{:08x}", self.machine, fastrand::u32(..)),
            (Instant::now(), SystemTime::now()),
        );
        let lease = Lease {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some([(SERVES.into(), self.serves.clone())].into()),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(name.clone()),
                lease_duration_seconds: self.duration.as_secs().try_into().ok(),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..LeaseSpec::default()
            }),
        };
        let created =
            call("create a Lease", self.leases().create(&PostParams::default(), &lease)).await;
        created.map_err(|it| {
            it.remedy("Name a --lease-namespace that exists, and in which this login has the role of deploy/rbac.yaml.")
        })?;
        self.own.replace(Some(Life { name: format!("{}/{name}", self.namespace), renewed }));
        self.look_around().await.map(drop)
    }

    /// It never ends.
    pub async fn keep(&self, work: &impl Work) {
        let (pause, mut announced) = (self.duration / 10, None);
        loop {
            if let me @ Some(name) = &self.me()
                && *me != announced
            {
                work.log(&format!("working as {name}"));
                announced.clone_from(me);
            }
            sleep(pause).await;
            let round = timeout(pause * 3, self.renew(work)).await;
            if let Err(failure) =
                round.unwrap_or(Err(Failure::new("cannot renew the Lease: no answer")))
            {
                // While the API is away nobody can renew, so that time does not count.
                self.others.borrow_mut().values_mut().for_each(|it| it.since = Instant::now());
                work.warn(&failure);
            }
        }
    }

    async fn renew(&self, work: &impl Work) -> Result<()> {
        let Some(me) = self.me() else {
            work.log("this replica's Lease has lapsed, and it has dropped its members");
            self.leave().await;
            return self.join().await;
        };
        let renewed = (Instant::now(), SystemTime::now());
        let patch = Patch::Merge(
            serde_json::json!({ "spec": { "renewTime": MicroTime(Timestamp::now()) } }),
        );
        let patch = async {
            match self.leases().patch(bare(&me), &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
                answer => answer.map(|_| true),
            }
        };
        if !call("renew the Lease", patch).await? {
            self.own.take();
        } else if self.me().is_some() {
            self.own.replace(Some(Life { name: me, renewed }));
        }
        for dead in self.look_around().await? {
            work.log(&format!("{dead} has gone silent, and its members are taken over"));
        }
        Ok(())
    }

    /// Returns those that it has found dead.
    async fn look_around(&self) -> Result<Vec<String>> {
        let own = self.own.borrow().as_ref().map(|it| it.name.clone());
        let (mut alive, mut dead) = (BTreeMap::new(), Vec::new());
        for lease in
            self.list(&self.namespace).await?.into_iter().filter(|it| Some(full_name(it)) != own)
        {
            let (name, revision) = (full_name(&lease), lease.resource_version());
            let earlier = self
                .others
                .borrow()
                .get(&name)
                .filter(|it| it.revision == revision)
                .map(|it| it.since);
            let (since, shares) = (
                earlier.unwrap_or_else(Instant::now),
                lease.labels().get(SERVES) == Some(&self.serves),
            );
            let lasts = lease.spec.and_then(|it| it.lease_duration_seconds?.try_into().ok());
            let unchanged = Preconditions { resource_version: revision.clone(), uid: None };
            if since.elapsed() > lasts.map_or(self.duration, Duration::from_secs)
                && self.delete(&name, &DeleteParams::default().preconditions(unchanged)).await
            {
                dead.push(name);
            } else {
                alive.insert(name, Other { revision, since, shares });
            }
        }
        self.others.replace(alive);
        Ok(dead)
    }

    /// Lets the others take over at once. If this fails, they do so when the Lease has run out.
    pub async fn leave(&self) {
        if let Some(Life { name, .. }) = self.own.take() {
            let _ = timeout(self.duration / 10, self.delete(&name, &DeleteParams::default())).await;
        }
    }

    async fn delete(&self, name: &str, params: &DeleteParams) -> bool {
        call("delete a Lease", self.leases().delete(bare(name), params)).await.is_ok()
    }

    async fn list(&self, namespace: &str) -> Result<Vec<Lease>> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), namespace);
        Ok(call("list the replicas' Leases", leases.list(&ListParams::default().labels(SERVES)))
            .await?
            .items)
    }
}

fn bare(replica: &str) -> &str {
    replica.rsplit('/').next().unwrap_or(replica)
}
