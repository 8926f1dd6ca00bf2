use std::fs;

use anyhow::Result;
use funicular_lab::Spec;

use crate::proof;
use crate::site::Site;

const UPGRADE: &str = "upgrade --to 1.34.3 --yes";

#[test]
#[ignore = "lab tier: run `cargo xtask test`"]
fn each_mistake_gets_a_clear_error_and_changes_nothing() -> Result<()> {
    let site = Site::start(&Spec::new("1")?)?;
    let lab = &site.lab;
    let before = proof::fingerprint(lab)?;

    // Nobody has this address on the lab's network.
    let inventory = site.edit("inventory.ini", |hosts| {
        format!("{hosts}\n[kube_node]\nghost ansible_host=10.77.0.99\n")
    })?;
    site.expect(UPGRADE, 2, &["cannot reach ghost over SSH"])?;
    site.expect("status", 0, &["cp1", "cannot reach ghost"])?;
    site.edit("inventory.ini", |_| inventory)?;

    let config = site.edit("ssh_config", |rest| {
        format!("UserKnownHostsFile /dev/null\nStrictHostKeyChecking no\n{rest}")
    })?;
    site.expect(UPGRADE, 2, &["its host key is not in known_hosts"])?;
    site.edit("ssh_config", |_| config)?;

    // The inventory's jump host is really used: cp1 will do as its own, and the ghost will not.
    for (jump, status) in [("10.77.0.11", 0), ("10.77.0.99", 2)] {
        let jumping =
            |hosts: &str| format!("{hosts}\n[all:vars]\nansible_ssh_common_args='-J ops@{jump}'\n");
        let inventory = site.edit("inventory.ini", jumping)?;
        site.expect("check", status, &[])?;
        site.edit("inventory.ini", |_| inventory)?;
    }

    site.limit_sessions("cp1", 1)?;
    site.expect(UPGRADE, 2, &["sshd on cp1 refuses another session", "MaxSessions"])?;
    // From here on, commands and uploads have to wait for one another.
    site.limit_sessions("cp1", 2)?;

    site.expect("upgrade --to 1.34.99 --yes", 2, &["unknown version 1.34.99"])?;
    site.expect("upgrade --to 1.32.3 --yes", 3, &["[version-downgrade]", "runs 1.33.4"])?;
    site.expect("upgrade --to 1.34.3 --only nodes --yes", 3, &["[control-plane-behind]"])?;

    let checksum =
        fs::read_dir(lab.mirror().join("release/v1.34.3/bin/linux"))?.next().transpose()?;
    let checksum = checksum.map(|arch| arch.path().join("kubelet.sha256")).unwrap_or_default();
    let right = fs::read(&checksum)?;
    fs::write(&checksum, "0".repeat(64))?;
    site.expect(UPGRADE, 2, &["wrong checksum for", "kubelet"])?;
    fs::write(&checksum, right)?;

    lab.hide_image("kube-proxy", "v1.34.3")?;
    site.expect(UPGRADE, 3, &["[image-missing]", "kube-proxy:v1.34.3"])?;
    site.expect(
        &format!("{UPGRADE} --accept image-missing"),
        3,
        &["cannot pull", "kube-proxy:v1.34.3", "not found"],
    )?;
    lab.reveal_image("kube-proxy", "v1.34.3")?;

    site.expect("upgrade --to 1.34.3", 2, &["OUTAGE", "Pass --yes"])?;
    assert_eq!(proof::fingerprint(lab)?, before);
    Ok(())
}
