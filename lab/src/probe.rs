//! Measures what a cluster's users would notice.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::http::{self, ApiClient};
use crate::kubeadm::WORKLOAD_PORT;
use crate::network::Network;

const INTERVAL: Duration = Duration::from_millis(100);

/// Half an hour's worth, after which a forgotten probe stops by itself.
const MOST_REQUESTS: u32 = 18_000;

/// Asks the API (through haproxy) and the workload (at cp1's NodePort) ten times a second.
///
/// Each request has a new connection, two seconds and no second chance. A slow one does not
/// delay the next. Dropping the probe stops it.
pub struct Probe {
    stop: Sender<()>,
    thread: JoinHandle<ProbeReport>,
}

#[derive(Clone, Debug, Default)]
pub struct ProbeReport {
    pub api: Tally,
    pub workload: Tally,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub sent: u32,
    pub lost: u32,
    /// For each lost request, how long after the probe's start it was sent and why it failed.
    pub losses: Vec<String>,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} requests lost", self.lost, self.sent)
    }
}

impl Probe {
    pub(crate) fn start(api: ApiClient, network: Network, node: Ipv4Addr) -> Self {
        let (stop, stopped) = mpsc::channel();
        let workload = SocketAddrV4::new(node, WORKLOAD_PORT);
        let thread = thread::spawn(move || {
            // Unlike /readyz or /version, reading an object needs a working etcd.
            let ask_api = || api.request("GET", "/api/v1/namespaces/default", "");
            let [api, workload] = run([&ask_api, &|| http::get(&network, workload, "/")], &stopped);
            ProbeReport { api, workload }
        });
        Self { stop, thread }
    }

    /// Waits for the requests still in flight, and counts.
    pub fn stop(self) -> ProbeReport {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

type Request<'a> = &'a (dyn Fn() -> Result<String> + Sync);

fn run(requests: [Request; 2], stopped: &Receiver<()>) -> [Tally; 2] {
    let tallies = [Mutex::default(), Mutex::default()];
    let began = Instant::now();
    thread::scope(|scope| {
        for round in 1..=MOST_REQUESTS {
            for (request, tally) in requests.into_iter().zip(&tallies) {
                scope.spawn(move || send(request, tally, began));
            }
            let pause = (INTERVAL * round).saturating_sub(began.elapsed());
            if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
    });
    tallies.map(|tally| tally.into_inner().unwrap_or_else(PoisonError::into_inner))
}

fn send(request: Request, tally: &Mutex<Tally>, began: Instant) {
    let sent = Instant::now();
    let outcome = request().and_then(|_| {
        // The socket's timeouts bound each step, but not their sum.
        ensure!(sent.elapsed() <= http::TIMEOUT, "the answer took {:.1?}", sent.elapsed());
        Ok(())
    });
    let mut tally = tally.lock().unwrap_or_else(PoisonError::into_inner);
    tally.sent += 1;
    if let Err(error) = outcome {
        tally.lost += 1;
        tally.losses.push(format!("{:.1?}: {error:#}", sent - began));
    }
}
