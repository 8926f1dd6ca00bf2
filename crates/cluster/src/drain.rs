//! Evicting a node's pods within their disruption budgets.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use funicular_core::{Failure, Result, text};
use funicular_engine::{Context, Seen};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, EvictParams, ListParams, Preconditions};
use tokio::time::Instant;

use crate::api::{call, list};
use crate::leader::Pulse;
use crate::{Api, Pod, Servers, Tenure, check};

const CONCURRENT_EVICTIONS: usize = 8;
const RETRY_REFUSED_AFTER: Duration = Duration::from_secs(1);

pub struct Drain<'a> {
    pub node: &'a str,
    /// The operator accepted losing pods that nothing would recreate.
    pub may_lose_pods: bool,
    /// False if the controller-manager runs without leader election, and so without a Lease.
    pub needs_leader: bool,
}

/// What a drain remembers from one round to the next. Pods are known by UID.
#[derive(Default)]
struct Memory {
    pulse: Pulse,
    /// The pods that were there at the first eviction. One that tolerates the cordon can be
    /// replaced on the same node, and evicting its successors would never end.
    leaving: Option<HashSet<String>>,
    /// When each eviction was last refused, and why.
    refusals: HashMap<String, (Instant, String)>,
}

impl Drain<'_> {
    /// Returns once its evictable pods are gone from the node, which must be cordoned.
    pub async fn run(&self, servers: &Servers, cx: &Context) -> Result<()> {
        let mut memory = Memory::default();
        let look = async || self.round(servers.any().await?, &mut memory).await;
        let drained = cx.stop.or(cx.wait("its pods to leave", look)).await;
        drained.map_err(|failure| match cx.stop.check() {
            Ok(()) => failure
                .or_remedy("Make room for those pods elsewhere, or mend what their budget counts."),
            Err(stopped) => stopped,
        })
    }

    async fn round(&self, api: &Api, memory: &mut Memory) -> Result<Seen<()>> {
        let Memory { pulse, leaving, refusals } = memory;
        let here = ListParams::default().fields(&format!("spec.nodeName={}", self.node));
        let pods = kube::Api::<core::Pod>::all(api.client.clone());
        let mut pods = list(&pods, here, |pod| Pod::if_evictable(&pod)).await?;
        pods.retain(|pod| leaving.as_ref().is_none_or(|leaving| leaving.contains(&pod.uid)));
        let staying: Vec<&Pod> = pods.iter().filter(|pod| !pod.is_terminating).collect();
        if staying.is_empty() {
            let names = text::list(pods.iter().map(Pod::full_name));
            return Ok(Seen::unless(
                (!pods.is_empty()).then(|| format!("still shutting down: {names}")),
            ));
        }
        if let Some(pod) =
            staying.iter().find(|pod| pod.tenure == Tenure::Lost && !self.may_lose_pods)
        {
            return Err(Failure::new(format!("nothing would recreate pod {}", pod.full_name()))
                .remedy(format!(
                    "Move or delete it, or pass --accept {}.",
                    check::POD_WITHOUT_CONTROLLER
                )));
        }
        if self.needs_leader && !pulse.beats(api).await? {
            return Ok(Seen::NotYet("no controller-manager has been seen leading yet".into()));
        }

        leaving.get_or_insert_with(|| pods.iter().map(|pod| pod.uid.clone()).collect());
        refusals.retain(|uid, _| staying.iter().any(|pod| pod.uid == *uid));
        let is_due = |pod: &&&Pod| {
            refusals.get(&pod.uid).is_none_or(|(at, _)| at.elapsed() >= RETRY_REFUSED_AFTER)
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
            staying.iter().find_map(|pod| Some((pod.full_name(), &refusals.get(&pod.uid)?.1)));
        let left = text::count(pods.len(), "pod");
        Ok(Seen::NotYet(match refused {
            Some((pod, reason)) => format!("{left} left; {pod}: {reason}"),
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
