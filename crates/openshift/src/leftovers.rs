//! Our temporary changes, as the cluster shows them, and the requests that make and undo them.
//!
//! Each change and its mark are one request, and each request names the revision that it was
//! decided on.

use funicular_cluster::Query;
use serde_json::{Value, json};

use crate::action::{HEALTH_CHECK_PAUSE, POOL_PAUSE, REQUEST};
use crate::kinds::{self, PAUSED_MARK, REQUESTED_MARK};
use crate::snapshot::{ClusterVersion, HealthCheck, Pool, Snapshot};

pub struct Write<'a> {
    pub kind: Query<'a>,
    pub name: &'a str,
    pub patch: Value,
}

pub struct Leftover<'a> {
    pub subject: String,
    /// As the journal calls it. A mark alone changes nothing, and has no name.
    pub change: Option<&'static str>,
    /// Undoing it now sets nothing in motion, and leaves nothing that is in motion unguarded.
    pub has_served: bool,
    pub undo: Write<'a>,
}

/// In the order in which to undo them: a request goes before the pauses that were made for it.
pub fn leftovers(snapshot: &Snapshot) -> Vec<Leftover<'_>> {
    let (cluster, is_quiet) = (&snapshot.version, !snapshot.is_in_motion());
    let is_waiting = cluster.is_ours && cluster.request.is_some();
    let request = cluster.is_marked.then(|| Leftover {
        subject: funicular_core::Pool::CONTROL_PLANE.into(),
        change: is_waiting.then_some(REQUEST),
        has_served: !is_waiting && !snapshot.is_updating(),
        undo: withdraw(cluster),
    });
    let pools = snapshot.pools.iter().filter(|pool| pool.pause.is_marked).map(|pool| {
        let has_nothing_to_do = is_quiet && snapshot.pool_runs(pool, cluster.desired.version);
        Leftover {
            subject: pool.name.clone(),
            change: Some(POOL_PAUSE),
            has_served: !pool.pause.is_on || has_nothing_to_do,
            undo: pause_pool(pool, false),
        }
    });
    let checks =
        snapshot.health_checks.iter().filter(|check| check.pause.is_marked).map(|check| Leftover {
            subject: check.full_name(),
            change: Some(HEALTH_CHECK_PAUSE),
            has_served: is_quiet,
            undo: pause_health_check(check, false),
        });
    request.into_iter().chain(pools).chain(checks).collect()
}

pub fn pause_pool(pool: &Pool, on: bool) -> Write<'_> {
    let metadata = json!({ "resourceVersion": pool.pause.revision, "annotations": { PAUSED_MARK: on.then_some("v1") } });
    Write {
        kind: kinds::POOL,
        name: &pool.name,
        patch: json!({ "metadata": metadata, "spec": { "paused": on } }),
    }
}

pub fn pause_health_check(check: &HealthCheck, on: bool) -> Write<'_> {
    let annotations =
        json!({ PAUSED_MARK: on.then_some("v1"), kinds::HEALTH_CHECK_PAUSE: on.then_some("") });
    let patch = json!({ "metadata": { "resourceVersion": check.pause.revision, "annotations": annotations } });
    Write { kind: kinds::HEALTH_CHECK.within(&check.namespace), name: &check.name, patch }
}

/// `force` is spelled out, because a merge would keep an earlier `true`.
pub fn request(
    cluster: &ClusterVersion,
    version: funicular_core::Version,
    image: &str,
) -> Write<'static> {
    let update =
        json!({ "version": version, "image": image, "force": false, "architecture": null });
    change_version(cluster, Some(format!("v1 {image}")), &json!({ "desiredUpdate": update }))
}

/// A refused request that stayed would start by itself, unwatched, once its cause was mended.
pub fn withdraw(cluster: &ClusterVersion) -> Write<'static> {
    let is_waiting = cluster.is_ours && cluster.request.is_some();
    change_version(
        cluster,
        None,
        &if is_waiting { json!({ "desiredUpdate": null }) } else { json!({}) },
    )
}

fn change_version(cluster: &ClusterVersion, mark: Option<String>, spec: &Value) -> Write<'static> {
    let metadata = json!({ "resourceVersion": cluster.revision, "annotations": { REQUESTED_MARK: Value::from(mark) } });
    Write {
        kind: kinds::VERSION,
        name: "version",
        patch: json!({ "metadata": metadata, "spec": spec }),
    }
}
