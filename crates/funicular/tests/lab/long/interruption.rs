use anyhow::Result;
use funicular_lab::Spec;
use rustix::process::Signal;

use crate::proof;
use crate::site::Site;

#[test]
#[ignore = "lab tier: run `cargo xtask test --all`"]
fn k8_k15_the_same_command_finishes_an_interrupted_run() -> Result<()> {
    let site = Site::start(&Spec::new("3+2")?)?;
    let (lab, ledger) = (&site.lab, site.lab.ledger()?);
    let upgrade = "upgrade --to 1.34.3";
    lab.kubectl(&["cordon", "cp2"])?;

    // Killed with a control plane stopped: the host finishes alone, and then answers as the only new
    // server behind the balancer.
    let mut run = site.begin(upgrade)?;
    let first = run.until(&["swap-control-plane", "stopping the API server"])?["subject"].clone();
    run.signal(Signal::KILL)?;
    assert_eq!(run.finish()?, None);
    assert_eq!(site.json("status")?["run"]["state"], "interrupted");

    // Ctrl-C in the next swap: it ends first.
    let mut run = site.begin(upgrade)?;
    assert_eq!(run.until(&["run-started"])?["resumed"], true);
    assert_ne!(run.until(&["swap-control-plane", "stopping the API server"])?["subject"], first);
    site.expect("status", 0, &["on its way to 1.34.3", "is running"])?;
    run.signal(Signal::INT)?;
    run.until(&["step-finished", "swap-control-plane"])?;
    assert_eq!(run.finish()?, Some(1));
    assert_eq!(
        proof::running(lab, "1.34.3")?
            .iter()
            .filter(|process| process.ends_with("kube-apiserver"))
            .count(),
        2
    );
    proof::tidy(lab)?;

    // Killed in a drain, and resumed with no journal, as from another machine.
    let mut run = site.begin(upgrade)?;
    run.until(&["upgrade-kubelet/w1", "its pods to leave"])?;
    run.signal(Signal::KILL)?;
    assert_eq!(run.finish()?, None);
    assert_eq!(proof::cordoned(lab)?, "cp2 w1");
    std::fs::remove_dir_all(site.path("state"))?;
    site.expect(&format!("{upgrade} --yes"), 0, &["The cluster is at 1.34.3"])?;

    assert_eq!(proof::cordoned(lab)?, "cp2");
    lab.kubectl(&["uncordon", "cp2"])?;
    proof::kept(ledger, lab)?;
    proof::upgraded(lab, "1.34.3", "3.5.16-0")
}
