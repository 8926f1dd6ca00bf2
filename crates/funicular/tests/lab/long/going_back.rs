//! Rollbacks and restores.

use anyhow::{Context, Result, ensure};
use funicular_lab::{Lab, Spec, wait_for};
use rustix::process::Signal;
use serde_json::json;

use crate::proof;
use crate::site::Site;

fn revision(lab: &Lab) -> Result<u64> {
    let list = lab.kubectl(&["get", "--raw", "/api/v1/namespaces"])?;
    let list: serde_json::Value = serde_json::from_str(&list)?;
    Ok(list["metadata"]["resourceVersion"].as_str().context("no revision")?.parse()?)
}

/// A new Deployment needs the controllers, the scheduler and a kubelet.
fn runs_new_pods(lab: &Lab, name: &str) -> Result<()> {
    let image = format!("--image={}/pause:3.10", lab.registry());
    lab.kubectl(&["create", "deployment", name, &image])?;
    lab.kubectl(&["rollout", "status", "deployment", name, "--timeout=120s"]).map(drop)
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn a_cluster_that_lost_two_of_three_members_is_restored() -> Result<()> {
    let site = Site::start(&Spec::new("3+2")?)?;
    let lab = &site.lab;
    let ledger = lab.ledger()?;
    // What a run under way leaves in a snapshot, beside a cordon of the owner's.
    let mark = r#"{"metadata":{"annotations":{"funicular.dev/cordoned":"v1"}},"spec":{"unschedulable":true}}"#;
    lab.kubectl(&["patch", "node", "w1", "-p", mark])?;
    lab.kubectl(&["cordon", "cp2"])?;
    site.expect("etcd status", 0, &["full health"])?;
    let entries = ledger.close()?;
    let backup = site.json("etcd backup")?["folder"].as_str().context("no folder")?.to_owned();
    lab.kubectl(&["create", "configmap", "after-the-snapshot"])?;
    let before = revision(lab)?;

    for host in ["cp2", "cp3"] {
        lab.host(host)
            .run("rm /etc/kubernetes/manifests/etcd.yaml; pkill -9 -x etcd; rm -r /var/lib/etcd")?;
    }
    wait_for("the quorum to go", 30, || {
        ensure!(site.json("etcd status")?["quorum"] == false);
        Ok(())
    })?;
    site.expect("etcd restore", 2, &[&backup])?;
    let restore = format!("etcd restore {backup}");
    site.expect(&restore, 2, &["Every write since is undone", "3 members", "Pass --yes"])?;
    site.expect(&format!("{restore} --yes"), 0, &["The cluster is restored"])?;

    entries.audit(lab)?;
    assert!(!lab.kubectl(&["get", "configmaps", "-o", "name"])?.contains("after-the-snapshot"));
    assert!(revision(lab)? > before + 1_000_000_000);
    assert_eq!(site.json("etcd status")?["healthy"], true);
    assert_eq!(proof::cordoned(lab)?, "cp2");
    lab.host("cp1").run("test -s /var/lib/etcd/replaced-*/member/snap/db && test ! -e /var/lib/etcd/funicular-restore")?;
    runs_new_pods(lab, "first")?;
    proof::tidy(lab)?;

    // Two hosts are gone for good, and funicular dies with the last control plane stopped.
    ["cp2", "cp3"].into_iter().try_for_each(|host| lab.host(host).power_off())?;
    let mut run = site.begin(&format!("{restore} --accept restore-member-left-out"))?;
    run.until(&["switch-data", "stopping the API server"])?;
    run.signal(Signal::KILL)?;
    let local = "kubectl --kubeconfig /etc/kubernetes/admin.conf --server https://$(hostname):6443 get --raw /readyz";
    wait_for("cp1 to finish alone", 180, || {
        lab.host("cp1").run(&format!("test ! -e /var/lib/funicular/step && {local}"))
    })?;
    entries.audit(lab)?;
    let last = &site.json("history")?["runs"][0];
    assert_eq!((&last["purpose"], &last["state"]), (&json!("restore"), &json!("interrupted")));
    Ok(())
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn a_minor_goes_back_only_through_a_restore() -> Result<()> {
    let site = Site::start(&Spec::new("1+2")?)?;
    let lab = &site.lab;
    site.expect("rollback --yes", 2, &["Name that version with --to"])?;
    site.expect("upgrade --to 1.34.3 --yes", 0, &["POINT OF NO RETURN"])?;
    site.expect("rollback --yes", 3, &["[rollback-past-return]", "etcd restore"])?;
    let backup = site.json("etcd restore")?["backups"][0]["folder"].take();
    let restore = format!("etcd restore {} --yes", backup.as_str().context("no backup")?);
    site.expect(&restore, 3, &["[restore-kubelets-ahead]"])?;

    site.expect("rollback --only kubelets --yes", 0, &["The kubelets are back at 1.33.4"])?;
    let ahead = proof::running(lab, "1.34.3")?;
    assert_eq!(
        Vec::from_iter(ahead),
        ["cp1 kube-apiserver", "cp1 kube-controller-manager", "cp1 kube-scheduler"]
    );
    site.expect(&restore, 0, &["The API will be at 1.33.4", "The cluster is restored"])?;
    runs_new_pods(lab, "again")?;
    wait_for("the add-ons", 120, || proof::upgraded(lab, "1.33.4", "3.5.16-0"))?;
    site.expect("check --to 1.34.3", 0, &[]).map(drop)
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn a_patch_upgrade_is_rolled_back_while_the_cluster_serves() -> Result<()> {
    let site = Site::start(&Spec::new("3+2")?.kubernetes("1.34.0"))?;
    let lab = &site.lab;
    let ledger = lab.ledger()?;
    let said = site.expect("upgrade --to 1.34.3 --yes", 0, &[])?;
    assert!(!said.stdout.contains("NO RETURN"));

    let probe = lab.probe()?;
    let mut run = site.begin("rollback")?;
    run.until(&["upgrade-kubelet/w1", "its pods to leave"])?;
    run.signal(Signal::KILL)?;
    run.finish()?;
    site.expect("status", 0, &["on its way to 1.34.0", "`rollback` command"])?;
    site.expect("rollback --yes", 0, &["Resuming", "The cluster is back at 1.34.0"])?;
    proof::served(&probe.stop())?;
    proof::kept(ledger, lab)?;
    proof::upgraded(lab, "1.34.0", "3.5.16-0")?;
    site.expect("rollback --yes", 0, &["Nothing was changed"]).map(drop)
}
