//! Updates that are refused, get stuck, are given up, or outlast their token.

use anyhow::Result;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::operators::Stage;
use super::{POOLS, stage};
use crate::kubernetes::run_lone_database;

const UPGRADE: &str = "upgrade --to 4.14.2";

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_refused_release_is_told_at_once_and_leaves_nothing_behind() -> Result<()> {
    let cluster =
        Cluster::start("4.14.1", POOLS, Stage { unsigned: ["4.14.2"].into(), ..stage() })?;
    cluster.expect(
        &format!("{UPGRADE} --yes"),
        1,
        &["the cluster refuses 4.14.2", "cannot be verified"],
    )?;
    assert_eq!(cluster.field("clusterversion/version", ".spec.desiredUpdate")?, "");
    cluster.is_tidy()?;

    cluster.set(|stage| stage.unsigned.clear())?;
    assert!(cluster.log()?.is_empty());
    cluster.expect(&format!("{UPGRADE} --yes"), 0, &["The cluster is at 4.14.2"])?;
    assert_eq!(cluster.log()?.len(), 5);
    cluster.is_tidy()
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_stuck_drain_is_told_with_its_budget_and_its_pod() -> Result<()> {
    let cluster = Cluster::start("4.14.1", POOLS, stage())?;
    let server = &cluster.server;
    run_lone_database(server, "worker-1")?;
    let cause = "default/db: the budget never lets pod db-0 leave worker-1";
    cluster.expect(&format!("{UPGRADE} --yes"), 3, &["[budget-allows-nothing] default/db"])?;

    // With the usual 90 minutes of patience, the cause still comes at once.
    let upgrade = format!("{UPGRADE} --accept budget-allows-nothing");
    let mut run = cluster.begin(&upgrade)?;
    run.until(&["note", "held up by", cause])?;
    cluster.expect("status", 0, &["worker-1  worker  4.14.1   draining", cause, "is running"])?;
    drop(run);
    cluster.configure(&json!({ "timeouts": { "idle": "4s" } }))?;
    cluster.expect(
        &format!("{upgrade} --yes"),
        1,
        &["the pool worker is stuck on", cause, "loosen the budget"],
    )?;

    std::fs::remove_file(cluster.path("funicular.yaml"))?;
    server.kubectl(&["delete", "pdb/db"])?;
    cluster.expect(&format!("{UPGRADE} --yes"), 0, &["The cluster is at 4.14.2"])?;
    assert_eq!(cluster.log()?.len(), 5);
    cluster.is_tidy()
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn f5_a_single_node_whose_etcd_operator_is_blind_is_never_started() -> Result<()> {
    let blind = "EtcdEndpointsDegraded: no etcd members are present\nUpgradeBackupControllerDegraded: etcd member not found";
    let cluster = Cluster::start(
        "4.14.1",
        &[("master", 1), ("worker", 0)],
        Stage { degraded: [("etcd", blind)].into(), ..stage() },
    )?;
    let findings = cluster.json("check --to 4.14.2", 3)?["findings"].take();
    let root = json!({ "id": "etcd-members-not-found", "subject": "etcd" });
    assert_eq!((&findings[0]["id"], &findings[0]["caused_by"]), (&root["id"], &Value::Null));
    for (place, id) in [(1, "operator-degraded"), (2, "cluster-version-failing")] {
        assert_eq!((&findings[place]["id"], &findings[place]["caused_by"]), (&json!(id), &root));
    }
    cluster.expect(
        &format!("{UPGRADE} --yes --accept operator-degraded"),
        3,
        &["node/master-1 -- chroot /host systemctl restart kubelet"],
    )?;
    assert_eq!(cluster.field("clusterversion/version", ".metadata.generation")?, "1");

    cluster.set(|stage| stage.degraded.clear())?;
    cluster.expect(&format!("{UPGRADE} --yes"), 0, &["OUTAGE", "The cluster is at 4.14.2"])?;
    cluster.is_tidy()
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn a_run_outlasts_its_token_and_another_is_aborted() -> Result<()> {
    let cluster = Cluster::start("4.14.1", POOLS, Stage { is_frozen: true, ..stage() })?;
    let server = &cluster.server;
    cluster.log_in("first")?;
    let mut run = cluster.begin(UPGRADE)?;
    run.until(&["0 of 3 operators updated"])?;
    server.kubectl(&["delete", "serviceaccount/first"])?;
    run.until(&["waiting", "log in again"])?;
    cluster.set(|stage| stage.is_frozen = false)?;
    cluster.log_in("second")?;
    assert_eq!(run.finish()?, Some(0));
    cluster.is_tidy()?;

    cluster.set(|stage| stage.is_frozen = true)?;
    let mut run = cluster.begin("upgrade --to 4.15.3 --graph graph.json")?;
    run.until(&["0 of 3 operators updated"])?;
    cluster.expect("check", 3, &["[update-unfinished]"])?;
    drop(run);
    let said = [
        "undone: worker: pause of a pool",
        "undone: openshift-machine-api/workers",
        "goes on to it by itself",
        "is aborted",
    ];
    cluster.expect("abort", 0, &said)?;
    cluster.is_tidy()?;

    // What is now nobody's update can still be followed to its end.
    let mut run = cluster.begin("upgrade --to 4.15.3")?;
    run.until(&["0 of 3 operators updated"])?;
    cluster.set(|stage| stage.is_frozen = false)?;
    assert_eq!(run.finish()?, Some(0));
    assert_eq!(cluster.log()?.len(), 10);
    cluster.is_tidy()
}
