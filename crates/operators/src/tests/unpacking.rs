//! A complaint of a failed unpacking outlives its Job.

use serde_json::json;

use crate::state::{Group, Subscription, UnpackJob};
use crate::{Snapshot, State, check};

/// The finding's id, whether it can pass by itself, and the repair. `jobs` are their last conditions.
fn diagnosed(is_live: bool, has_retried: bool, jobs: &[&str]) -> (String, bool, String) {
    let complaint =
        json!({ "type": "BundleUnpackFailed", "status": "True", "reason": "BundleUnpackFailed" });
    let retry =
        json!({ "type": "BundleUnpacking", "status": if has_retried { "True" } else { "False" } });
    let earlier = json!({ "type": "ResolutionFailed", "status": if jobs.contains(&"Failed") { "True" } else { "False" }, "reason": "ErrorPreventedResolution" });
    let spec = json!({ "name": "kiln", "source": "ours", "sourceNamespace": "olm" });
    let subscription = json!({ "metadata": { "name": "kiln", "namespace": "ops" }, "spec": spec, "status": { "conditions": [earlier, complaint, retry] } });
    let job = |&condition: &&str| {
        let metadata = json!({ "name": "j", "namespace": "olm", "ownerReferences": [{ "kind": "ConfigMap", "name": "j" }] });
        let pod = json!({ "spec": { "initContainers": [{ "name": "pull", "image": "kiln:1" }] } });
        let status = json!({ "conditions": [{ "type": condition, "status": "True" }] });
        UnpackJob::unfinished(
            &json!({ "metadata": metadata, "spec": { "template": pod }, "status": status }),
        )
    };
    let (subscriptions, unpacks) =
        (vec![Subscription::of(&subscription)], jobs.iter().filter_map(job).collect());
    let groups = vec![Group::of(&subscription)];
    let found = check::diagnose(&Snapshot::bare(State {
        is_live,
        subscriptions,
        groups,
        unpacks,
        ..State::default()
    }));
    let own = found.into_iter().find(|it| it.finding.message.contains("unpack")).unwrap();
    let repair = json!(own.repair)["repair"].as_str().unwrap_or_default().to_owned();
    (own.finding.id, own.finding.passing, repair)
}

#[test]
fn it_is_judged_by_the_jobs_where_those_were_seen() {
    let failed = "bundle-unpack-failed";
    for (is_live, has_retried, jobs, (id, passing, repair)) in [
        (true, true, &["Failed", "Complete"][..], (failed, false, "delete-unpack-job")),
        (true, true, &["Running"], (failed, true, "")),
        (true, true, &["Complete"], ("resolution-failed-stale", false, "")),
        (true, false, &[], (failed, false, "nudge")),
        (false, true, &[], (failed, false, "")),
    ] {
        assert_eq!(
            diagnosed(is_live, has_retried, jobs),
            (id.into(), passing, repair.into()),
            "{jobs:?}"
        );
    }
}
