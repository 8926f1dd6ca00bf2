use anyhow::Result;
use funicular_lab::Spec;
use rustix::process::Signal;

use crate::proof;
use crate::site::Site;

const UPGRADE: &str = "upgrade --to 1.34.3 --yes";

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn a_host_puts_itself_back_and_the_failure_shows_the_cause() -> Result<()> {
    let site = Site::start(&Spec::new("1")?)?;
    let (lab, cp1) = (&site.lab, site.lab.host("cp1"));
    let files = || {
        cp1.run(
            "cd /etc/kubernetes; sha256sum manifests/* pki/apiserver.* admin.conf /usr/bin/kubelet",
        )
    };
    let before = files()?;

    // The host reboots with its control plane stopped, and no funicular is left to help.
    let mut run = site.begin("upgrade --to 1.34.3")?;
    run.until(&["stopping the API server"])?;
    run.signal(Signal::KILL)?;
    cp1.reboot()?;
    lab.wait_until_healthy()?;
    funicular_lab::wait_for("the step to remove itself", 60, || proof::hosts_are_tidy(lab))?;
    assert_eq!(files()?, before);

    // As where /var is a filesystem of its own, binaries must from now on be copied, not linked.
    cp1.run("mount --bind /var/lib/funicular /var/lib/funicular")?;

    proof::spoil_scheduler(lab, true)?;
    let crash = [
        "[config-never-applied] cp1",
        "cp1: kube-scheduler keeps crashing",
        "/no-such-file",
        "put back as it was",
    ];
    site.expect(UPGRADE, 1, &crash)?;
    assert_eq!((files()?, proof::running(lab, "1.34.3")?.len()), (before, 0));
    proof::spoil_scheduler(lab, false)?;

    // A unit that fails: 1.34's kubelet no longer has this flag, which comes after the checks.
    let mut run = site.begin("upgrade --to 1.34.3")?;
    run.until(&["run-started"])?;
    cp1.run("echo KUBELET_EXTRA_ARGS=--register-schedulable=true > /etc/default/kubelet")?;
    run.until(&[
        "cp1: the kubelet does not become healthy",
        "unknown flag: --register-schedulable",
        "put back",
    ])?;
    assert_eq!(run.finish()?, Some(1));
    assert!(proof::running(lab, "1.33.4")?.contains("cp1 kubelet"));
    proof::tidy(lab)?;

    cp1.run("rm /etc/default/kubelet")?;
    site.expect(UPGRADE, 0, &["Resuming", "The cluster is at 1.34.3"])?;
    proof::upgraded(lab, "1.34.3", "3.5.16-0")
}
