//! Waiting for an operator's pods.

use std::time::Duration;

use funicular_cluster::Api;
use funicular_cluster::workload::Workload;
use funicular_core::Result;
use funicular_engine::{Context, Seen};
use tokio::time::Instant;

/// A pod without a readiness probe is available from its start until it crashes.
const STEADY: Duration = Duration::from_secs(2);

/// What the first that is not rolled out still lacks. A pod that keeps crashing is a failure.
pub async fn lack<'a>(
    api: &Api,
    namespace: &str,
    deployments: impl IntoIterator<Item = &'a String>,
) -> Result<Option<String>> {
    for name in deployments {
        let Some(workload) = Workload::deployment_in(api, namespace, name).await? else {
            return Ok(Some(format!("Deployment {name} does not exist")));
        };
        if let Some(counts) = &workload.unfinished {
            return Ok(Some(
                workload
                    .laggard(api)
                    .await?
                    .unwrap_or_else(|| format!("Deployment {name}: {counts}")),
            ));
        }
    }
    Ok(None)
}

/// Until `objection` has had none for a moment.
pub async fn steadily(
    cx: &Context,
    what: &str,
    objection: impl AsyncFn() -> Result<Option<String>>,
) -> Result<()> {
    let mut since = None;
    let look = async || {
        let earlier = since.take();
        if let Some(why) = objection().await? {
            return Ok(Seen::NotYet(why));
        }
        let since = since.insert(earlier.unwrap_or_else(Instant::now));
        Ok(if since.elapsed() < STEADY {
            Seen::Doing("it is up; making sure that it stays so".into())
        } else {
            Seen::Done(())
        })
    };
    cx.wait(what, look).await
}
