//! Pausing, deadlines, preparing, and policies from a `ClusterGroupUpgrade`.

use anyhow::Result;
use funicular_lab::{Fault, wait_for};
use serde_json::json;

use crate::{Fleet, UPGRADE, column};

#[test]
fn a_pause_and_a_timed_out_member_each_hold_the_next_back() -> Result<()> {
    let fleet = Fleet::of(2)?;
    fleet.afflict([1], Some(Fault::Stalls));
    let upgrade =
        format!("{UPGRADE} --canaries 0 --max-concurrency 1 --timeout 2s --failure-budget 2");
    let mut run = fleet.begin(&upgrade)?;
    run.until(&["member-changed", "timed-out"])?;
    wait_for("its activity", 30, || {
        fleet.expect("fleet status", 0, &["timed-out", "0 of 32 operators"])
    })?;
    fleet.expect(&format!("{upgrade} --yes"), 2, &["is running the rollout"])?;

    fleet.expect("fleet pause", 0, &["is paused"])?;
    run.until(&["paused"])?;
    fleet.afflict([1], None);
    run.until(&["member-changed", "done"])?;
    let status = fleet.json("fleet status", 0)?;
    assert_eq!(
        (&status["state"], &*column(&status["clusters"], "state")),
        (&json!("paused"), "done ready")
    );
    fleet.expect("fleet resume", 0, &["goes on"])?;
    assert_eq!((run.finish()?, fleet.arrived()), (Some(0), vec![1, 2]));
    Ok(())
}

#[test]
fn a_member_is_checked_again_just_before_it_starts() -> Result<()> {
    let fleet = Fleet::of(3)?;
    fleet.configure(&json!({ "timeouts": { "idle": "10m" } }))?;
    fleet.afflict([1], Some(Fault::Stalls));
    let mut run = fleet.begin(UPGRADE)?;
    run.until(&["member-started"])?;
    fleet.afflict([2], Some(Fault::BlindEtcd));
    fleet.afflict([1], None);
    run.until(&["member-changed", "blocked", "etcd-members-not-found"])?;
    assert_eq!((run.finish()?, fleet.asked()), (Some(1), vec![1, 3]));
    Ok(())
}

#[test]
fn cluster_group_upgrades_select_prepare_and_wait_for_one_another() -> Result<()> {
    let fleet = Fleet::of(4)?;
    let cgu = |name: &str, spec: &str| {
        let head = format!("kind: ClusterGroupUpgrade\nmetadata: {{name: {name}}}");
        fleet.write(
            "cgu.yaml",
            &format!("{head}\nspec:\n  remediationStrategy: {{maxConcurrency: 2}}\n{spec}"),
        )
    };
    let flags = "--kubeconfigs clusters --to 4.11.5 --cgu cgu.yaml";
    cgu("second", "  clusters: [sno00003]\n  blockingCRs: [{name: first, namespace: default}]")?;
    let mut second = fleet.begin(&format!("fleet upgrade {flags}"))?;
    second.until(&["waiting", "first"])?;

    let spec = "  clusters: [sno00001, sno00002]\n  preCaching: true\n  backup: true\n  managedPolicies: [p]\n";
    cgu("first", &format!("{spec}  enabel: false"))?;
    fleet.expect(
        &format!("fleet upgrade {flags} --yes"),
        3,
        &["[policy-field-unknown] spec.enabel"],
    )?;
    cgu("first", &format!("{spec}  enable: false"))?;
    fleet.expect(&format!("fleet upgrade {flags} --yes"), 3, &["enable: false"])?;
    fleet.expect(
        &format!("fleet prepare {flags} --yes"),
        0,
        &["[policy-field-not-honoured] spec.managedPolicies"],
    )?;
    assert_eq!(fleet.played.cluster(2).errands, ["/bin/sh", "/usr/local/bin/cluster-backup.sh"]);
    assert_eq!((fleet.asked(), fleet.played.those(|it| !it.is_tidy())), (Vec::new(), Vec::new()));

    cgu("first", spec)?;
    fleet.expect(&format!("fleet upgrade {flags} --yes"), 0, &["Rollout first"])?;
    assert_eq!((second.finish()?, fleet.arrived()), (Some(0), vec![1, 2, 3]));
    Ok(())
}

#[test]
fn a_member_in_flight_is_followed_although_its_window_has_closed() -> Result<()> {
    let fleet = Fleet::of(1)?;
    fleet.afflict([1], Some(Fault::Stalls));
    let run = fleet.begin(UPGRADE)?;
    wait_for("the update", 60, || fleet.expect("fleet status", 0, &["0 of 32 operators"]))?;
    drop(run);
    let day =
        (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(72)).strftime("%a").to_string();
    fleet.configure(&json!({ "windows": [{ "days": day, "timeZone": "UTC" }] }))?;
    fleet.afflict([1], None);
    let mut run = fleet.begin("fleet resume")?;
    run.until(&["member-changed"])?;
    assert!(fleet.played.cluster(1).has_arrived());
    Ok(())
}

#[test]
fn a_member_that_has_come_to_lead_elsewhere_is_not_upgraded() -> Result<()> {
    let fleet = Fleet::of(3)?;
    fleet.afflict([1], Some(Fault::Stalls));
    let mut run = fleet.begin(&format!("{UPGRADE} --except sno00003"))?;
    run.until(&["member-started"])?;
    fleet.write("clusters/sno00002/kubeconfig", &fleet.kubeconfig(3)?)?;
    fleet.afflict([1], None);
    run.until(&["sno00002", "leads to another cluster"])?;
    assert_eq!((run.finish()?, fleet.asked()), (Some(1), vec![1]));
    Ok(())
}

#[test]
fn a_failed_canary_leaves_the_rollout_only_by_name() -> Result<()> {
    let fleet = Fleet::of(2)?;
    fleet.afflict([1], Some(Fault::RefusesRelease));
    let label = |first: &str| {
        let members = [("sno00001", first), ("sno00002", "old")]
            .map(|(name, it)| json!({ "name": name, "labels": { "version": it } }));
        fleet.write("fleet.yaml", &json!({ "members": members }))
    };
    let upgrade = format!("{UPGRADE} --fleet fleet.yaml -l version=old --yes");
    label("old")?;
    fleet.expect(&upgrade, 1, &["the canary sno00001 has failed"])?;
    label("new")?;
    fleet.expect("fleet resume", 1, &["the canary sno00001 has failed"])?;
    fleet.expect("fleet resume --except sno00001", 2, &["no choice of members"])?;

    std::fs::remove_dir_all(fleet.path("clusters/sno00001"))?;
    fleet.write("fleet.yaml", &"members: [{name: sno00002, labels: {version: old}}]")?;
    fleet.expect(&upgrade, 2, &["has not finished with sno00001"])?;
    assert_eq!(fleet.asked(), [1]);
    fleet
        .expect(
            &format!("{upgrade} --except sno00001"),
            0,
            &["last ran with other flags", "1 done"],
        )
        .map(drop)
}
