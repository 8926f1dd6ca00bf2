//! One HTTPS server on loopback that plays many single-node OpenShift clusters.
//!
//! It is a stand-in. It has the objects that an update depends on, and moves each cluster one
//! notch for each look, so that a test never waits on a clock.

mod api;
mod cluster;
mod objects;
mod server;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tempfile::TempDir;

pub use self::cluster::{Cluster, Fault};
use crate::api_server::pki;
use crate::files;

/// Its clusters run [`StandIn::FROM`], and are offered [`StandIn::TO`].
pub struct StandIn {
    world: Arc<World>,
    dir: TempDir,
}

struct World {
    address: SocketAddr,
    clusters: BTreeMap<String, Mutex<Cluster>>,
    updating: AtomicUsize,
    most_updating: AtomicUsize,
    is_over: AtomicBool,
}

impl StandIn {
    pub const FROM: &str = "4.10.32";
    pub const TO: &str = "4.11.5";

    /// The clusters are numbered from 1.
    pub fn start(clusters: usize) -> Result<Self> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let dir = tempfile::Builder::new().prefix("funicular-stand-in-").tempdir()?;
        let cluster = |number| (Self::name(number), Mutex::new(Cluster::new(number)));
        let world = Arc::new(World {
            address: listener.local_addr()?,
            clusters: (1..=clusters).map(cluster).collect(),
            updating: AtomicUsize::new(0),
            most_updating: AtomicUsize::new(0),
            is_over: AtomicBool::new(false),
        });
        pki::create(dir.path(), world.address.port())?;
        server::start(listener, dir.path(), world.clone())?;

        let stand_in = Self { world, dir };
        let mut kubeconfig: Value =
            serde_json::from_str(&files::read(&stand_in.dir.path().join("kubeconfig"))?)?;
        for name in stand_in.world.clusters.keys() {
            let server = format!("https://{}/clusters/{name}", stand_in.world.address);
            kubeconfig["clusters"][0]["cluster"]["server"] = server.into();
            let file = stand_in.kubeconfigs().join(name).join("kubeconfig");
            files::write(&file, kubeconfig.to_string())?;
        }
        Ok(stand_in)
    }

    pub fn name(number: usize) -> String {
        format!("sno{number:05}")
    }

    /// A folder with `NAME/kubeconfig` for each cluster.
    pub fn kubeconfigs(&self) -> PathBuf {
        self.dir.path().join("kubeconfigs")
    }

    /// It answers nothing until the guard is dropped. Panics if there is no such cluster.
    pub fn cluster(&self, number: usize) -> MutexGuard<'_, Cluster> {
        lock(&self.world.clusters[&Self::name(number)])
    }

    /// The numbers of the clusters of which that is true.
    pub fn those(&self, chosen: impl Fn(&Cluster) -> bool) -> Vec<usize> {
        (1..=self.world.clusters.len()).filter(|&it| chosen(&self.cluster(it))).collect()
    }

    /// The most clusters that have been between accepting the release and reaching it.
    pub fn most_updating(&self) -> usize {
        self.world.most_updating.load(Ordering::SeqCst)
    }

    /// What a check reads, as `kubectl get` calls it.
    pub fn kinds() -> impl Iterator<Item = &'static str> {
        api::KINDS.iter().map(|kind| kind.plural).filter(|&plural| plural != api::LEASES)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.world.is_over.store(true, Ordering::SeqCst);
        // The listener looks at the flag only when somebody connects.
        let _ = TcpStream::connect(self.world.address);
    }
}

impl World {
    fn count_update(&self, was_updating: bool, is_updating: bool) {
        if is_updating && !was_updating {
            let now = self.updating.fetch_add(1, Ordering::SeqCst) + 1;
            self.most_updating.fetch_max(now, Ordering::SeqCst);
        } else if was_updating && !is_updating {
            self.updating.fetch_sub(1, Ordering::SeqCst);
        }
    }
}

fn lock(cluster: &Mutex<Cluster>) -> MutexGuard<'_, Cluster> {
    cluster.lock().unwrap_or_else(PoisonError::into_inner)
}
