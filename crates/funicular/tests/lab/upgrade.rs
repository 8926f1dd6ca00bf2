use std::process::Command;

use anyhow::{Context, Result};
use funicular_lab::{Spec, etcdctl_binary, newest_etcd};
use serde_json::json;

use crate::proof;
use crate::site::Site;

#[test]
#[ignore = "lab tier: run `cargo xtask test`"]
fn a_highly_available_cluster_is_upgraded_while_it_serves() -> Result<()> {
    let site = Site::start(&Spec::new("3+2")?)?;
    let (lab, etcd) = (&site.lab, newest_etcd()?);
    site.edit("inventory.ini", |inventory| {
        inventory.replace("ansible_user=root", "ansible_user=ops")
    })?;
    site.limit_sessions("cp2", 4)?;
    let certificates = || {
        lab.host("cp2")
            .run("cd /etc/kubernetes; sha256sum pki/apiserver.crt pki/etcd/peer.crt admin.conf")
    };
    let certificates_before = certificates()?;

    let probe = lab.probe()?;
    let upgrade = format!("upgrade --to 1.34 --etcd-version {etcd} --yes");
    let said = site.expect(&upgrade, 0, &["The API stays up", "The cluster is at 1.34.3"])?;
    let served = probe.stop();
    println!(
        "lost: {:?} of the API's requests, {:?} of the workload's",
        served.api.losses, served.workload.losses
    );

    proof::upgraded(lab, "1.34.3", &etcd)?;
    assert!(
        certificates()?.lines().all(|line| !certificates_before.contains(line)),
        "not all renewed"
    );
    // Exact counts depend on the machine's load, so they belong to benchmarks. An outage would be
    // far more than this.
    for tally in [&served.api, &served.workload] {
        assert!(tally.sent > 500 && tally.lost * 50 < tally.sent, "{:?}", tally.losses);
    }
    let backup = said
        .stderr
        .split_whitespace()
        .find(|word| word.ends_with("etcd.db"))
        .context("no backup is named")?;
    let mut restore = Command::new(etcdctl_binary()?);
    restore
        .args(["snapshot", "restore"])
        .arg(site.path(backup))
        .arg("--data-dir")
        .arg(site.path("restored"));
    assert!(restore.output()?.status.success());

    let before = proof::fingerprint(lab)?;
    site.expect(&upgrade, 0, &["already at 1.34.3"])?;
    assert_eq!(proof::fingerprint(lab)?, before);
    let status = site.json("status")?;
    let pools = json!([{ "name": "control-plane", "updated": 3, "total": 3 }, { "name": "workers", "updated": 2, "total": 2 }]);
    assert_eq!(
        (&status["version"], &status["target"], &status["pools"]),
        (&json!("1.34.3"), &json!(null), &pools)
    );

    assert!(lab.host("cp1").run("kubeadm upgrade apply --yes v1.34.3")?.contains("SUCCESS"));
    lab.host("w1").run("kubeadm upgrade node")?;
    Ok(())
}
