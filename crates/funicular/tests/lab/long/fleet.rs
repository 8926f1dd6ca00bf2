use anyhow::Result;
use funicular_lab::{Lab, Spec};
use rustix::process::Signal;
use serde_json::json;

use crate::proof;
use crate::site::Site;

const UPGRADE: &str = "fleet upgrade --fleet fleet.yaml --to 1.34.3 --canaries canary";

/// All labs have the same addresses, each in a network of its own, which ssh must enter.
fn ssh_config(lab: &Lab) -> Result<String> {
    let mut jump = lab.command("ssh");
    jump.arg("-F").arg(lab.ssh_config()).args(["-W", "%h:%p", "%h"]);
    let words = std::iter::once(jump.get_program()).chain(jump.get_args());
    let jump = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    Ok(format!("ProxyCommand {jump}\n{}", std::fs::read_to_string(lab.ssh_config())?))
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn three_clusters_upgrade_as_a_fleet_and_a_broken_canary_protects_the_others() -> Result<()> {
    let site = Site::start(&Spec::new("1")?)?;
    // Labs of one spec are copies of one cluster, and would pass for duplicates.
    let other = |name, setting| Lab::start(name, &Spec::new("1")?.kubelet_setting(setting));
    let (canary, east, west) =
        (&site.lab, &other("east", "maxPods: 101")?, &other("west", "maxPods: 102")?);
    let mut members = Vec::new();
    for (name, lab) in [("canary", canary), ("east", east), ("west", west)] {
        site.write(name, &ssh_config(lab)?)?;
        members.push(json!({ "name": name, "inventory": lab.inventory(), "sshConfig": name }));
    }
    site.write("fleet.yaml", &json!({ "members": members }).to_string())?;
    let others = || anyhow::Ok([proof::fingerprint(east)?, proof::fingerprint(west)?]);
    let before = others()?;

    site.expect("fleet prepare --fleet fleet.yaml --to 1.34.3 --yes", 0, &["3 done"])?;
    assert!(
        west.host("cp1").run("ctr -n k8s.io images list -q")?.contains("kube-apiserver:v1.34.3")
    );
    assert_eq!(site.path("state/backups").read_dir()?.count(), 3);

    proof::spoil_scheduler(canary, true)?;
    let halt =
        ["the canary canary has failed", "kube-scheduler keeps crashing", "2 ready, 1 failed"];
    site.expect(&format!("{UPGRADE} --yes"), 1, &halt)?;
    assert_eq!(others()?, before);

    proof::spoil_scheduler(canary, false)?;
    let mut run = site.begin(UPGRADE)?;
    run.until(&["member-changed", "canary", "done"])?;
    run.until(&["member-started", "west"])?;
    funicular_lab::wait_for("a step of west's", 300, || {
        west.host("cp1").run("test -d /var/lib/funicular/step")
    })?;
    run.signal(Signal::KILL)?;
    run.finish()?;
    site.expect("fleet resume", 0, &["west: resumed", "3 done"])?;
    [canary, east, west].into_iter().try_for_each(|lab| proof::upgraded(lab, "1.34.3", "3.5.16-0"))
}
