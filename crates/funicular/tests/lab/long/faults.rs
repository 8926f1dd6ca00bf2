//! Things break during a run, under a writer that records every acknowledged write.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use funicular_core::text;
use funicular_lab::{Lab, Spec, newest_etcd};
use rustix::process::Signal;

use crate::proof;
use crate::run::Run;
use crate::site::Site;

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn twenty_kills_at_random_moments_lose_no_request() -> Result<()> {
    let site = Site::start(&Spec::new("3+2")?)?;
    let (ledger, probe) = (site.lab.ledger()?, site.lab.probe()?);
    let (mut random, mut kills) = (fastrand::Rng::with_seed(1), 0);
    // Hosts work on while funicular is dead, so one upgrade may not last for twenty kills.
    let mut targets = ["1.34.0", "1.34.3"].into_iter();
    let mut target = targets.next().context("no target")?;
    while kills < 20 {
        let mut run = site.begin(&format!("upgrade --to {target}"))?;
        // Most of a resumption's first seconds change nothing, so most kills wait for more.
        if random.u8(..3) > 0 {
            while run.until(&["stage-started"]).is_ok_and(|event| event["stage"] == "prepare") {}
        }
        std::thread::sleep(Duration::from_millis(random.u64(..8000)));
        run.signal(Signal::KILL)?;
        let status = run.finish()?;
        // Each resumption tries forwarding again, soon after the last one.
        assert!(!run.seen.iter().any(|event| event.to_string().contains("cannot forward")));
        match status {
            None => kills += 1,
            Some(0) => {
                target = targets.next().context("both upgrades ended before the last kill")?
            }
            Some(status) => bail!("after {kills} kills, a run exited with {status}"),
        }
    }
    site.expect(&format!("upgrade --to {target} --yes"), 0, &[])?;

    let served = probe.stop();
    proof::served(&served)?;
    proof::lost_nothing(&[&served.api, &served.writes, &served.service])?;
    proof::kept(ledger, &site.lab)?;
    proof::upgraded(&site.lab, target, "3.5.16-0")
}

fn next_to_stop(run: &mut Run) -> Result<String> {
    Ok(run.until(&["stopping the API server"])?["subject"].as_str().context("no host")?.to_owned())
}

fn etcd_processes(lab: &Lab) -> Result<Vec<u32>> {
    Ok(lab.running()?.iter().filter(|it| it.component == "etcd").map(|it| it.pid).collect())
}

/// Puts a wrapper around the real one, which a `check` has staged, in the mirror.
fn with_kubeadm_that_blanks_etcds_image<T>(
    lab: &Lab,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    const WRAPPER: &str = r#"#!/bin/sh
/root/kubeadm "$@" || exit
[ "$1" != init ] || find . -name etcd.yaml -exec sed -i 's/image: .*/image: ""/' {} +
"#;
    for host in lab.hosts() {
        host.run("cp $(find /var/lib/funicular -name kubeadm -path '*1.34.3*') /root")?;
    }
    let folder = lab.mirror().join("release/v1.34.3/bin/linux/amd64");
    let files =
        [("kubeadm", WRAPPER.to_owned()), ("kubeadm.sha256", text::sha256(WRAPPER.as_bytes()))];
    let aside = |name| folder.join(format!("real-{name}"));
    for (name, content) in &files {
        fs::rename(folder.join(name), aside(name))?;
        fs::write(folder.join(name), content)?;
    }
    let result = work();
    files.iter().try_for_each(|(name, _)| fs::rename(aside(name), folder.join(name)))?;
    result
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn f4_a_cut_a_reboot_and_a_second_run_lose_no_write() -> Result<()> {
    let site = Site::start(&Spec::new("3+2")?)?;
    let (lab, ledger) = (&site.lab, site.lab.ledger()?);

    // F4: the target's kubeadm renders etcd without an image.
    let before = proof::fingerprint(lab)?;
    site.expect("check --to 1.34.3", 0, &[])?;
    with_kubeadm_that_blanks_etcds_image(lab, || {
        site.expect("upgrade --to 1.34.3 --yes", 2, &["the new manifest of etcd", "image"])
    })?;
    assert_eq!(proof::fingerprint(lab)?, before);

    // F4: every host has the new etcd image, and there is no etcd in it.
    let (etcd, members) = (newest_etcd()?, etcd_processes(lab)?);
    let image = format!("{}/etcd:{etcd}", lab.registry());
    for host in lab.hosts().into_iter().filter(|host| host.is_control_plane()) {
        host.run(&format!("ctr -n k8s.io images tag {}/pause:3.10 {image}", lab.registry()))?;
    }
    let said = site.expect(
        &format!("upgrade --to 1.33.4 --etcd-version {etcd} --yes"),
        1,
        &[&format!("(image {image})"), "executable file not found", "put back"],
    )?;
    // The member is out only until its fault is plain, not while what needs it is waited for.
    let (trying, _) = said.stderr.split_once("putting back: ").context("no revert")?;
    assert!(!trying.contains("waiting for kube-apiserver"));
    assert_eq!(etcd_processes(lab)?.iter().filter(|pid| members.contains(pid)).count(), 2);
    assert_eq!(site.json("etcd status")?["healthy"], true);
    // That host's kubelet had no API server meanwhile, and its Node may not be Ready again yet.
    lab.wait_until_healthy()?;

    // SSH is cut for the whole of a swap, and the run goes on.
    let upgrade = "upgrade --to 1.34.3";
    let mut run = site.begin(upgrade)?;
    let cut = next_to_stop(&mut run)?;
    let rule = "INPUT -p tcp --dport 22 -j REJECT --reject-with tcp-reset";
    lab.host(&cut).run(&format!(
        "systemd-run sh -c 'sleep 0.5; iptables -I {rule}; sleep 25; iptables -D {rule}'"
    ))?;
    run.until(&["step-finished", &format!("swap-control-plane/{cut}")])?;

    // The next host reboots with its control plane stopped.
    lab.host(&next_to_stop(&mut run)?).reboot()?;
    run.until(&["step-failed", "the host rebooted", "put back"])?;
    assert_eq!(run.finish()?, Some(1));

    let mut run = site.begin(upgrade)?;
    run.until(&["upgrade-kubelet/w1", "draining"])?;
    site.expect(&format!("{upgrade} --yes"), 3, &["another funicular on this machine"])?;
    assert_eq!(run.finish()?, Some(0));
    proof::kept(ledger, lab)?;
    proof::upgraded(lab, "1.34.3", "3.5.16-0")
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn a_disk_that_fills_mid_run_is_named_and_loses_no_write() -> Result<()> {
    let site = Site::start(&Spec::new("1+2")?.disk_limit("w2", 2048))?;
    let (lab, ledger) = (&site.lab, site.lab.ledger()?);
    let mut run = site.begin("upgrade --to 1.34.3")?;
    run.until(&["upgrade-kubelet/w2", "draining"])?;
    // The drain frees some room, which a runaway log would take at once.
    lab.host("w2").run(
        "fallocate --length $(df --output=avail -B1 /var | tail -n 1) /var/filler; \
         systemd-run --unit filler sh -c 'while sleep 0.05; do cat /dev/zero >>/var/filler 2>&-; done'",
    )?;
    run.until(&["step-failed", "w2", "/var/lib/funicular is full"])?;
    assert_eq!(run.finish()?, Some(1));
    assert!(proof::running(lab, "1.33.4")?.contains("w2 kubelet"));
    assert_eq!(proof::cordoned(lab)?, "");

    lab.host("w2").run("systemctl stop filler; rm /var/filler")?;
    site.expect("upgrade --to 1.34.3 --yes", 0, &["The cluster is at 1.34.3"])?;
    proof::kept(ledger, lab)?;
    proof::upgraded(lab, "1.34.3", "3.5.16-0")
}
