//! Updates that go well.

use std::collections::HashSet;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::objects::image_of;
use super::operators::Stage;
use super::{GATES, POOLS, reboots_of, stage};

const ACKS: &str = "--accept ack-4.14-api-removals,ack-4.15-api-removals";

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn one_hop_with_a_backup_pulls_canaries_and_hooks() -> Result<()> {
    let pools = &[("master", 3), ("worker", 3), ("canary", 1), ("frozen", 1)];
    let cluster = Cluster::start("4.14.1", pools, Stage { awaits_pauses: true, ..stage() })?;
    let patch = |object, patch: Value| {
        cluster.server.kubectl(&["patch", object, "--type=merge", "-p", &patch.to_string()])
    };
    patch("machineconfigpool/frozen", json!({ "spec": { "paused": true } }))?;
    patch(
        "clusterversion/version",
        json!({ "spec": { "desiredUpdate": { "version": "4.14.1", "force": true } } }),
    )?;
    cluster.expect("check", 0, &["Recommended updates: 4.14.2", "[pool-held] frozen"])?;
    cluster.expect("upgrade --to 4.14 --yes", 3, &["[pool-left-behind] frozen"])?;
    cluster.expect("plan --to 4.14 --accept pool-left-behind", 0, &["NO BACKUP"])?;

    // The gate fails after the first node of the second pool, until the test lets it pass.
    let hooks = json!({ "beforeControlPlane": "echo plane >>hooks", "afterNode": "echo $FUNICULAR_POOL >>hooks" });
    let gate = json!({ "name": "hold", "command": "[ -e go ] || [ $(wc -l <hooks) -lt 3 ]", "pools": "workers", "timeout": "2s" });
    cluster.configure(&json!({ "accept": "pool-left-behind", "hooks": hooks, "gates": [gate] }))?;
    let upgrade = "upgrade --to 4.14 --backup --pre-pull --yes";
    cluster.set(|stage| stage.errands_fail = true)?;
    cluster.expect(upgrade, 3, &["91% full", "Nothing in the cluster was changed"])?;
    cluster.set(|stage| (stage.errands_fail, stage.log) = (false, Vec::new()))?;

    cluster.expect(upgrade, 1, &["the backup is in", "the gate hold", "still paused"])?;
    let log = cluster.log()?;
    let (pods, reboots) = log.split_at(9);
    assert_eq!(pods.iter().filter(|line| line.ends_with("pod: /bin/sh")).count(), 8);
    assert_eq!(pods[8], "master-1 pod: /usr/local/bin/cluster-backup.sh");
    assert_eq!(
        reboots,
        ["master-1", "master-2", "master-3", "canary-1", "worker-1"]
            .map(|node| format!("{node} 4.14.2"))
    );
    let status = cluster.json("status", 0)?;
    assert_eq!((&status["version"], &status["target"]), (&json!("4.14.2"), &json!("4.14.2")));
    assert_eq!(
        (&status["pools"][3]["updated"], &status["pools"][3]["paused"]),
        (&json!(1), &json!(true))
    );

    std::fs::write(cluster.path("go"), "")?;
    cluster.expect(
        upgrade,
        0,
        &["Resuming", "Apart from its paused pools, the cluster is at 4.14.2"],
    )?;
    assert_eq!(cluster.log()?[14..], ["worker-2 4.14.2", "worker-3 4.14.2"]);
    assert_eq!(
        std::fs::read_to_string(cluster.path("hooks"))?,
        format!("plane\n{}", "workers\n".repeat(4))
    );
    let asked: Value =
        serde_json::from_str(&cluster.field("clusterversion/version", ".spec.desiredUpdate")?)?;
    assert_eq!(asked, json!({ "version": "4.14.2", "image": image_of("4.14.2"), "force": false }));
    cluster.expect(upgrade, 0, &["Nothing was changed"])?;
    assert_eq!(cluster.field("machineconfigpool/frozen", ".spec.paused")?, "true");
    cluster.server.kubectl(&["delete", "machineconfigpool/frozen"])?;
    cluster.is_tidy()
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn eus_to_eus_reboots_workers_once_and_gives_only_named_acks() -> Result<()> {
    let cluster = Cluster::start("4.14.1", POOLS, Stage { gates: GATES.into(), ..stage() })?;
    cluster.expect("check --to 4.16.4", 3, &["unknown [update-path-missing]", "127.0.0.1:1"])?;
    let upgrade = "upgrade --to 4.16 --graph graph.json --channel eus-4.16 --yes";
    cluster.expect(upgrade, 3, &["--accept ack-4.14-api-removals"])?;
    cluster.expect(
        &format!("{upgrade} --accept ack-4.14-api-removals"),
        1,
        &["reboots once", "--accept ack-4.15-api-removals"],
    )?;
    let acks = || {
        cluster.server.kubectl(&[
            "-n",
            "openshift-config",
            "get",
            "configmap/admin-acks",
            "-o",
            "jsonpath={.data}",
        ])
    };
    assert_eq!(acks()?, r#"{"ack-4.14-api-removals":"true"}"#);

    cluster.expect(
        &format!("{upgrade} {ACKS} --only control-plane"),
        0,
        &["The control plane is at 4.16.4"],
    )?;
    assert!(reboots_of(&cluster.log()?, "worker-1").is_empty());
    cluster.expect(
        "check --to 4.17.5 --graph graph.json --only control-plane",
        3,
        &["[version-skew] worker"],
    )?;
    cluster.expect("upgrade --to 4.16 --only nodes --yes", 0, &["The nodes are at 4.16.4"])?;
    let log = cluster.log()?;
    assert_eq!(
        (reboots_of(&log, "master-3"), reboots_of(&log, "worker-2")),
        (vec!["4.15.3", "4.16.4"], vec!["4.16.4"])
    );
    assert_eq!(cluster.field("clusterversion/version", ".spec.channel")?, "eus-4.16");
    cluster.is_tidy()
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn killed_at_each_step_and_each_change_it_still_arrives() -> Result<()> {
    let cluster = Cluster::start("4.14.1", POOLS, Stage { gates: GATES.into(), ..stage() })?;
    let upgrade = format!("upgrade --to 4.17.5 --graph graph.json --backup {ACKS}");
    let mut killed_at = HashSet::new();
    'attempts: loop {
        let mut run = cluster.begin(&upgrade)?;
        while let Some(event) = run.event()? {
            let kinds =
                ["step-started", "temporary-change", "temporary-change-undone", "step-finished"];
            if kinds.iter().any(|kind| event["event"] == *kind)
                && killed_at.insert(format!("{} {}", event["event"], event["step"]))
            {
                // Every other resumption has no journal, as on another machine.
                drop(run);
                if killed_at.len() % 2 == 0 {
                    cluster.server.kubectl(&[
                        "-n",
                        "kube-system",
                        "delete",
                        "lease/funicular",
                        "--ignore-not-found",
                    ])?;
                    std::fs::remove_dir_all(cluster.path("state"))?;
                }
                continue 'attempts;
            }
        }
        ensure!(run.finish()? == Some(0), "a run that was left alone did not finish");
        break;
    }
    println!("killed {} times", killed_at.len());
    for kind in [
        "back-up-etcd",
        "pause-health-check",
        "pause-pool",
        "set-channel",
        "acknowledge",
        "update",
        "roll-pool",
        "tidy",
    ] {
        assert!(killed_at.iter().any(|it| it.contains(&format!("\"{kind}/"))), "{kind}");
    }
    let log = cluster.log()?;
    assert_eq!(reboots_of(&log, "master-1"), ["4.15.3", "4.16.4", "4.17.5"]);
    assert_eq!(reboots_of(&log, "worker-2"), ["4.16.4", "4.17.5"]);
    cluster.is_tidy()
}

#[test]
#[ignore = "API tier: run `cargo xtask test`"]
fn oc_reads_our_request_as_it_does_its_own() -> Result<()> {
    let Some(program) = funicular_lab::oc_binary()? else {
        println!("skipped: oc comes from conda-forge, and this machine has no micromamba");
        return Ok(());
    };
    let cluster = Cluster::start(
        "4.14.1",
        POOLS,
        Stage { is_frozen: true, unsigned: ["4.14.2"].into(), ..stage() },
    )?;
    let oc = |arguments: &str| {
        let mut oc = Command::new(&program);
        oc.args(arguments.split(' '))
            .env("KUBECONFIG", cluster.path("kubeconfig"))
            .env("HOME", cluster.path(""));
        let output = oc.output()?;
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "oc {arguments}: {said}");
        Ok(said)
    };
    let request = || {
        oc(
            "get clusterversion version -o jsonpath={.spec.desiredUpdate['version','image','force']}",
        )
    };
    oc("adm upgrade --to 4.14.2")?;
    let theirs = request()?;
    oc("adm upgrade --clear")?;
    cluster.stage(|_| ())?;
    cluster.set(|stage| stage.unsigned.clear())?;

    let mut run = cluster.begin("upgrade --to 4.14.2")?;
    run.until(&["0 of 3 operators updated"])?;
    drop(run);
    assert_eq!(request()?, theirs);
    assert!(oc("adm upgrade")?.contains("Working towards 4.14.2"));
    assert!(oc("adm upgrade --clear")?.contains("4.14.2"));
    Ok(())
}
