//! `cargo xtask demo`: one real upgrade, from an empty machine to an empty machine.

use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use funicular_lab::{Lab, Spec, interrupt_flag, lab_obstacle, newest_etcd};

use crate::cargo::{self, Profile};

pub const TARGET: &str = "1.34.3";

/// Each component with its column's title.
const COLUMNS: [(&str, &str); 6] = [
    ("kubelet", "kubelet"),
    ("kube-proxy", "proxy"),
    ("kube-apiserver", "apiserver"),
    ("kube-controller-manager", "controllers"),
    ("kube-scheduler", "scheduler"),
    ("etcd", "etcd"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Control planes + workers
    #[arg(default_value = "3+2")]
    shape: String,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if let Some(obstacle) = lab_obstacle() {
        bail!("the demo builds a real cluster, and cannot run here: {obstacle}");
    }
    let spec = Spec::new(&arguments.shape)?;
    let funicular = cargo::build_funicular(Profile::Debug)?;
    crate::unwind_on_signals()?;
    println!("Starting a {} cluster. The first time, this takes a few minutes.", arguments.shape);
    let lab = Lab::start("demo", &spec)?;
    let state = tempfile::tempdir()?;
    show_versions("Before", &lab)?;

    let mut upgrade = lab.command(funicular);
    upgrade.args(["upgrade", "-i"]).arg(lab.inventory());
    upgrade.arg("--ssh-config").arg(lab.ssh_config());
    upgrade.arg("--binaries").arg(lab.mirror());
    upgrade.arg("--state-dir").arg(state.path());
    let etcd = newest_etcd()?;
    upgrade.args(["--to", TARGET, "--etcd-version", &etcd, "--yes"]);

    println!("$ funicular upgrade -i inventory.ini --to {TARGET} --etcd-version {etcd} --yes\n");
    let probe = lab.probe()?;
    let began = Instant::now();
    let status = upgrade.status().context("cannot run funicular")?;
    let seconds = began.elapsed().as_secs();
    let report = probe.stop();
    ensure!(!interrupt_flag().load(Ordering::Relaxed), "interrupted");

    show_versions("After", &lab)?;
    println!("Time      {seconds} s");
    println!("API       {}", report.api);
    println!("Writes    {}", report.writes);
    println!("Service   {}", report.service);
    println!("Workload  {}", report.workload);
    drop(lab);
    println!("\nThe cluster has been removed.");
    ensure!(status.success(), "funicular did not finish the upgrade ({status})");
    Ok(())
}

fn show_versions(moment: &str, lab: &Lab) -> Result<()> {
    let running = lab.running()?;
    println!("\n{moment}, as each running process reports itself:\n");
    print_row("host", COLUMNS.map(|(_, title)| title.to_owned()));
    for host in lab.hosts() {
        let versions = |component: &str| {
            let found =
                running.iter().filter(|p| p.host == host.name() && p.component == component);
            found.map(|process| process.version.as_str()).collect::<Vec<_>>().join(",")
        };
        print_row(host.name(), COLUMNS.map(|(component, _)| versions(component)));
    }
    println!();
    Ok(())
}

fn print_row(host: &str, cells: [String; COLUMNS.len()]) {
    let cells = cells.map(|cell| format!("{cell:<13}")).concat();
    println!("{}", format!("  {host:<6}{cells}").trim_end());
}
