//! Other clusters and other ways through them.

use anyhow::Result;
use funicular_lab::Spec;

use crate::proof;
use crate::site::Site;

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn one_control_plane_then_its_nodes_then_a_patch() -> Result<()> {
    let site = Site::start(&Spec::new("1+2")?)?;
    let lab = &site.lab;
    // kubeadm would take this Corefile for its own default, and replace it.
    let corefile = || {
        lab.kubectl(&[
            "-n",
            "kube-system",
            "get",
            "configmap",
            "coredns",
            "-o",
            "jsonpath={.data.Corefile}",
        ])
    };
    let edited = corefile()?.replace("max_concurrent 1000", "max_concurrent 777");
    let patch = serde_json::json!({ "data": { "Corefile": edited } }).to_string();
    lab.kubectl(&["-n", "kube-system", "patch", "configmap", "coredns", "-p", &patch])?;

    site.expect(
        "upgrade --to 1.34.0 --only control-plane --yes",
        0,
        &["OUTAGE: the API will be down twice"],
    )?;
    let moved: Vec<_> = proof::running(lab, "1.34.0")?.into_iter().collect();
    assert_eq!(
        moved,
        ["cp1 kube-apiserver", "cp1 kube-controller-manager", "cp1 kube-scheduler", "cp1 kubelet"]
    );

    let control_plane = || lab.host("cp1").run("pidof etcd kube-apiserver kubelet");
    let before = control_plane()?;
    site.expect(
        "upgrade --to 1.34.0 --only nodes --yes",
        0,
        &["keeping its hand edits", "The nodes are at 1.34.0"],
    )?;
    assert_eq!(control_plane()?, before);
    assert!(edited.contains("777") && corefile()? == edited);
    proof::upgraded(lab, "1.34.0", "3.5.16-0")?;

    site.expect("upgrade --to v1.34.3 --yes", 0, &["1.34.0 to 1.34.3"])?;
    proof::upgraded(lab, "1.34.3", "3.5.16-0")
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn a_single_node_can_be_handed_back_to_kubeadm() -> Result<()> {
    let site = Site::start(&Spec::new("1")?)?;
    let (lab, cp1) = (&site.lab, site.lab.host("cp1"));
    site.expect("upgrade --to 1.34.0 --yes", 0, &["OUTAGE: the API", "OUTAGE: the only node"])?;
    proof::upgraded(lab, "1.34.0", "3.5.16-0")?;

    // `plan` leaves the next kubeadm on the host, where the owner can run it as on any other cluster.
    site.expect("plan --to 1.34.3", 0, &[])?;
    assert!(
        cp1.run("/var/lib/funicular/staged/1.34.3/kubeadm upgrade apply --yes v1.34.3")?
            .contains("SUCCESS")
    );
    assert!(proof::running(lab, "1.34.3")?.contains("cp1 kube-apiserver"));
    Ok(())
}

/// No source that the lab may use has etcd 3.6, so the minor before it stands in.
#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn etcd_changes_its_minor_in_a_last_stage() -> Result<()> {
    let site = Site::start(&Spec::new("1")?.etcd("3.4.23-0"))?;
    let mut run = site.begin("upgrade --to 1.34.3 --etcd-version 3.5.16-0")?;
    run.until(&["step-finished", "upgrade-kubelet"])?;
    assert_eq!(proof::running(&site.lab, "3.4.23")?.len(), 1);
    run.until(&["step-finished", "back-up-etcd"])?;
    assert_eq!(run.finish()?, Some(0));
    proof::upgraded(&site.lab, "1.34.3", "3.5.16-0")
}
