//! Evicting a node's pods within their disruption budgets.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use funicular_core::{Failure, Result, text};
use funicular_engine::{Context, Seen};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, EvictParams, Preconditions};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::api::call;
use crate::changes::Changes;
use crate::tenants::{is_relieved, on_node};
use crate::{Api, Pod, Pulse, Servers, Tenants, check};

const NO_LEADER: &str = "no controller-manager has been seen leading yet";
const CONCURRENT_EVICTIONS: usize = 8;
/// A refused eviction is tried again when its budget opens. This is for every other refusal.
const RETRY_REFUSED_AFTER: Duration = Duration::from_secs(3);
/// The pause between looks at what no watch covers.
const UNWATCHED: Duration = Duration::from_millis(300);
/// How long a workload's last pod is kept for a sibling that may have nowhere else to go.
const KEEP_LAST_POD: Duration = Duration::from_mins(1);

pub struct Drain<'a> {
    pub node: &'a str,
    pub tenants: &'a Tenants,
    /// The operator accepted losing pods that nothing would recreate.
    pub may_lose_pods: bool,
    /// `None` if the controller-manager runs without leader election, and so without a Lease.
    pub leader: Option<&'a Pulse>,
}

/// What a drain remembers from one round to the next. Pods are known by UID.
#[derive(Default)]
struct Memory<'a> {
    /// When the first eviction was, and the pods that were there then. One that tolerates the
    /// cordon can be replaced on the same node, and evicting its successors would never end.
    leaving: Option<(Instant, HashSet<String>)>,
    /// When each eviction was last refused, and why.
    refusals: HashMap<String, (Instant, String)>,
    /// Pods that stay until a sibling serves elsewhere.
    kept: Vec<&'a Pod>,
    awaits_leader: bool,
}

impl Drain<'_> {
    /// Returns once its evictable pods are gone from the node, which must be cordoned.
    pub async fn run(&self, servers: &Servers, cx: &Context) -> Result<()> {
        let mut memory = Memory { kept: self.tenants.last_of_their_kind(), ..Memory::default() };
        let budgets = self.tenants.pods.iter().flat_map(|pod| pod.budgets.clone()).collect();
        let changes = Mutex::new(Changes::default());
        let (longest, budget_opened) = (Cell::new(UNWATCHED), Cell::new(false));
        let pause = async || budget_opened.set(changes.lock().await.next(longest.get()).await);
        let look = async || {
            let api = servers.any().await?;
            if !self.tenants.pods.is_empty() {
                changes.lock().await.keep_watching(api, self.node, &budgets).await?;
            }
            if budget_opened.take() {
                memory.refusals.clear();
            }
            let seen = self.round(api, &mut memory).await;
            let is_watched = seen.is_ok() && memory.kept.is_empty() && !memory.awaits_leader;
            longest.set(if is_watched { RETRY_REFUSED_AFTER } else { UNWATCHED });
            seen
        };
        let drained = cx.stop.or(cx.wait_between("its pods to leave", pause, look)).await;
        drained.map_err(|failure| match cx.stop.check() {
            Ok(()) => failure
                .or_remedy("Make room for those pods elsewhere, or mend what their budget counts."),
            Err(stopped) => stopped,
        })
    }

    async fn round(&self, api: &Api, memory: &mut Memory<'_>) -> Result<Seen<()>> {
        let Memory { leaving, refusals, kept, awaits_leader } = memory;
        let pods = kube::Api::<core::Pod>::all(api.client.clone());
        if let Some(leader) = self.leader.filter(|_| *awaits_leader)
            && !leader.beats(api).await?
        {
            return Ok(Seen::NotYet(NO_LEADER.into()));
        }
        // Before 1.31, an exact list reads every pod of the cluster from etcd. Once it is known which
        // pods must go, an old answer can only make the drain look again.
        let params =
            if leaving.is_some() { on_node(self.node).match_any() } else { on_node(self.node) };
        let found = call("list its pods", pods.list(&params)).await?;
        let mut pods: Vec<_> = found.iter().filter_map(Pod::if_evictable).collect();
        pods.retain(|pod| leaving.as_ref().is_none_or(|(_, leaving)| leaving.contains(&pod.uid)));
        let staying: Vec<&Pod> = pods.iter().filter(|pod| !pod.is_terminating).collect();
        if staying.is_empty() {
            let names = text::list(pods.iter().map(Pod::full_name));
            return Ok(Seen::unless(
                (!pods.is_empty()).then(|| format!("still shutting down: {names}")),
            ));
        }
        if let Some(pod) = staying.iter().find(|pod| pod.owner.is_none() && !self.may_lose_pods) {
            return Err(Failure::new(format!("nothing would recreate pod {}", pod.full_name()))
                .remedy(format!(
                    "Move or delete it, or pass --accept {}.",
                    check::POD_WITHOUT_CONTROLLER
                )));
        }
        if let Some(leader) = self.leader {
            *awaits_leader = !leader.beats(api).await?;
        }
        if *awaits_leader {
            return Ok(Seen::NotYet(NO_LEADER.into()));
        }

        let (began, _) = leaving.get_or_insert_with(|| {
            (Instant::now(), pods.iter().map(|pod| pod.uid.clone()).collect())
        });
        for pod in kept.clone() {
            if began.elapsed() >= KEEP_LAST_POD || is_relieved(api, pod).await? {
                kept.retain(|other| other.uid != pod.uid);
            }
        }
        refusals.retain(|uid, _| staying.iter().any(|pod| pod.uid == *uid));
        let is_due = |pod: &&&Pod| {
            kept.iter().all(|kept| kept.uid != pod.uid)
                && refusals.get(&pod.uid).is_none_or(|(at, _)| at.elapsed() >= RETRY_REFUSED_AFTER)
        };
        let answers: Vec<_> = futures::stream::iter(staying.iter().filter(is_due))
            .map(async |pod| Ok::<_, Failure>((pod.uid.clone(), evict(api, pod).await?)))
            .buffered(CONCURRENT_EVICTIONS)
            .try_collect()
            .await?;
        for (uid, refusal) in answers {
            match refusal {
                Some(reason) => refusals.insert(uid, (Instant::now(), reason)),
                None => refusals.remove(&uid),
            };
        }
        let refused =
            staying.iter().find_map(|pod| Some((*pod, refusals.get(&pod.uid)?.1.as_str())));
        let held =
            refused.or(kept.first().map(|&pod| (pod, "it serves alone until a sibling is Ready")));
        let left = text::count(pods.len(), "pod");
        Ok(Seen::NotYet(match held {
            Some((pod, reason)) => format!("{left} left; {}: {reason}", pod.full_name()),
            None => format!("{left} left"),
        }))
    }
}

/// Returns the reason, if the eviction was refused for now.
async fn evict(api: &Api, pod: &Pod) -> Result<Option<String>> {
    let pods = kube::Api::<core::Pod>::namespaced(api.client.clone(), &pod.namespace);
    // The UID keeps us from evicting a successor of the same name, as a StatefulSet makes.
    let this_one = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
    let params = EvictParams {
        delete_options: Some(DeleteParams::default().preconditions(this_one)),
        ..EvictParams::default()
    };
    call(format!("evict {}", pod.full_name()), async {
        match pods.evict(&pod.name, &params).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
            Err(kube::Error::Api(status))
                if status.code == 429 || status.message.contains("being terminated") =>
            {
                let cause = status.details.and_then(|details| details.causes.into_iter().next());
                Ok(Some(cause.map_or(status.message, |cause| cause.message)))
            }
            answer => answer.map(|_| None),
        }
    })
    .await
}
