//! Control planes restart behind each kind of balancer, and no request is lost.

use anyhow::{Result, ensure};
use funicular_lab::{Balancer, Spec};
use serde_json::json;

use crate::proof;
use crate::site::Site;

/// kubeadm restarts etcd beneath an API server that still takes requests, and they hang.
#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn k9_no_request_fails_although_the_balancer_never_retries() -> Result<()> {
    let site = Site::start(&Spec::new("3+2")?.balancer(Balancer::HealthChecksOnly))?;
    let lab = &site.lab;
    let etcd =
        || ["cp1", "cp2", "cp3"].map(|host| lab.host(host).run("pidof etcd").unwrap_or_default());
    let before = etcd();

    let probe = lab.probe()?;
    site.expect("plan --to 1.34.0 --only control-plane", 0, &["so none is lost"])?;
    let mut run = site.begin("upgrade --to 1.34.0 --only control-plane")?;
    run.until(&["temporary-change", "pause of the API servers"])?;
    let (flood, moved) =
        lab.flood_with_writes(|| run.until(&["moving etcd's leadership"]).map(drop))?;
    moved?;
    ensure!(flood.sent > 6 && flood.lost == 0, "{flood}: {:?}", flood.losses);
    assert_eq!(run.finish()?, Some(0));
    let served = probe.stop();
    proof::lost_nothing(&[&served.api, &served.writes, &served.service, &served.workload])?;
    assert!(etcd().iter().zip(before).all(|(now, before)| *now != before));
    proof::tidy(lab)?;

    // Hooks do the balancer's noticing for it, also for a host that turns out not to forward.
    let hooks = json!({ "hooks": {
        "beforeControlPlane": lab.disable_server_hook()?,
        "afterControlPlane": lab.enable_server_hook()?,
    } });
    site.edit("funicular.yaml", |_| hooks.to_string())?;
    lab.host("cp2").run("iptables -I FORWARD -p tcp --dport 6443 -j DROP")?;
    let probe = lab.probe()?;
    let said =
        ["cannot forward", "LOSS: requests that reach cp2", "running the hook afterControlPlane"];
    site.expect("upgrade --to 1.34.3 --only control-plane --yes", 0, &said)?;
    let served = probe.stop();
    proof::lost_nothing(&[&served.api, &served.writes, &served.workload])?;
    assert_eq!(lab.servers_in_service()?.len(), 3);
    proof::tidy(lab)
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn no_second_server_leaves_while_the_balancer_has_not_taken_the_first_back() -> Result<()> {
    let site = Site::start(&Spec::new("3+2")?)?;
    let lab = &site.lab;
    let config = json!({
        "turnAway": "refuse",
        "timeouts": { "balancer": "3s" },
        "hooks": { "beforeControlPlane": lab.disable_server_hook()? },
    });
    site.edit("funicular.yaml", |_| config.to_string())?;
    let said = ["set `turnAway: forward`", "the balancer to use its API server again"];
    site.expect("upgrade --to 1.34.3 --yes", 1, &said)?;
    site.expect("upgrade --to 1.34.3 --yes", 1, &said[1..])?;
    let moved = proof::running(lab, "1.34.3")?;
    assert_eq!(moved.iter().filter(|process| process.ends_with("kube-apiserver")).count(), 1);
    proof::tidy(lab)
}

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn an_address_that_keepalived_moves_is_announced_and_costs_only_the_moment_of_the_move()
-> Result<()> {
    let site = Site::start(&Spec::new("3")?.balancer(Balancer::MovingAddress))?;
    let probe = site.lab.probe()?;
    site.expect("upgrade --to 1.34.3 --yes", 0, &["moves between hosts", "`fall` in keepalived"])?;
    let served = probe.stop();
    println!("lost: {:?} {:?}", served.api.losses, served.writes.losses);
    // Refusing would lose every request from each stop until the move, which is seconds.
    assert!(served.api.sent > 100 && served.api.lost <= 6, "{:?}", served.api.losses);
    proof::lost_nothing(&[&served.service])?;
    proof::upgraded(&site.lab, "1.34.3", "3.5.16-0")
}
