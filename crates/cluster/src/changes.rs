//! Watches that say only "something changed: look again". What a look finds is read afresh, so a
//! watch that breaks or misses an event costs time, and never gives a wrong answer.

use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use funicular_core::Result;
use futures::stream::{LocalBoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use crate::Api;
use crate::api::call;

/// Changes come in bursts, and one look will do for a burst.
const BURST: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Pod,
    Budget,
}

/// What a drain waits for: its node's pods, and their budgets.
#[derive(Default)]
pub(crate) struct Changes {
    watches: SelectAll<LocalBoxStream<'static, Change>>,
    whole: usize,
}

impl Changes {
    /// Opens the watches, unless all are open.
    pub async fn keep_watching(
        &mut self,
        api: &Api,
        node: &str,
        budgets: &HashSet<String>,
    ) -> Result<()> {
        if self.whole > 0 && self.watches.len() == self.whole {
            return Ok(());
        }
        self.watches.clear();
        let here = WatchParams::default().fields(&format!("spec.nodeName={node}"));
        self.watches.push(watch::<Pod>(api, &here, |_| Some(Change::Pod)).await?);
        if !budgets.is_empty() {
            let names = budgets.clone();
            let opens = move |budget: PodDisruptionBudget| {
                let name = format!("{}/{}", budget.namespace()?, budget.name_any());
                (names.contains(&name) && budget.status?.disruptions_allowed > 0)
                    .then_some(Change::Budget)
            };
            self.watches.push(watch(api, &WatchParams::default(), opens).await?);
        }
        self.whole = self.watches.len();
        Ok(())
    }

    /// Returns at the next change, or after `longest`. Says whether a budget has opened.
    pub async fn next(&mut self, longest: Duration) -> bool {
        let first = match timeout(longest, self.watches.next()).await {
            Ok(None) => sleep(longest.min(Duration::from_millis(500))).map(|()| None).await,
            first => first.ok().flatten(),
        };
        sleep(BURST).await;
        let burst = std::iter::from_fn(|| self.watches.next().now_or_never().flatten());
        first.into_iter().chain(burst).filter(|&change| change == Change::Budget).count() > 0
    }
}

/// From now on. The stream ends at its first error.
async fn watch<K>(
    api: &Api,
    params: &WatchParams,
    mut meaning: impl FnMut(K) -> Option<Change> + 'static,
) -> Result<LocalBoxStream<'static, Change>>
where
    K: kube::Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + 'static,
{
    let (objects, action) =
        (kube::Api::<K>::all(api.client.clone()), format!("watch {}", K::plural(&())));
    let now = call(&action, objects.list_metadata(&ListParams::default().limit(1))).await?;
    let version = now.metadata.resource_version.unwrap_or_default();
    let events = call(&action, objects.watch(params, &version)).await?;
    let changes = events
        .take_while(|event| std::future::ready(!matches!(event, Err(_) | Ok(WatchEvent::Error(_)))))
        .filter_map(move |event| {
            std::future::ready(match event {
                Ok(
                    WatchEvent::Added(object)
                    | WatchEvent::Modified(object)
                    | WatchEvent::Deleted(object),
                ) => meaning(object),
                _ => None,
            })
        });
    Ok(changes.boxed_local())
}
