//! `cargo xtask test`: the three tiers, cheapest first.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use funicular_lab::{api_tier_obstacle, lab_obstacle};

use crate::cargo;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also run the tests under `long::`
    #[arg(long)]
    all: bool,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

struct Tier {
    name: &'static str,
    /// What follows `cargo test --workspace --locked`.
    selection: Vec<&'static str>,
    obstacle: Option<&'static str>,
}

fn tiers(all: bool) -> [Tier; 3] {
    // Lab tests take turns, because one cluster keeps a small machine busy.
    let mut lab =
        vec!["--test", "lab", "--test", "fleet", "--", "--ignored", "--test-threads", "1"];
    let mut api = vec!["--test", "api", "--", "--ignored"];
    if !all {
        lab.extend(["--skip", "long::"]);
        api.extend(["--skip", "long::"]);
    }
    [
        Tier { name: "pure", selection: vec!["--"], obstacle: None },
        Tier { name: "API", selection: api, obstacle: api_tier_obstacle() },
        Tier { name: "lab", selection: lab, obstacle: lab_obstacle() },
    ]
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // A compiler beside a cluster starves its etcd, so everything is built first.
    ensure!(succeeds(cargo_test().arg("--no-run"))?, "the tests do not compile");

    let mut summary = Vec::new();
    let (mut failed, mut skipped) = (false, false);
    for tier in tiers(arguments.all) {
        let outcome = if let Some(obstacle) = tier.obstacle {
            skipped = true;
            format!("skipped: {obstacle}")
        } else {
            let began = Instant::now();
            let passed = succeeds(cargo_test().args(tier.selection).args(&arguments.filter))?;
            failed |= !passed;
            let verdict = if passed { "passed" } else { "FAILED" };
            format!("{verdict} in {} s", began.elapsed().as_secs())
        };
        summary.push(format!("{:<5} {outcome}", tier.name));
    }
    println!("\n{}", summary.join("\n"));

    ensure!(!failed, "tests failed");
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    ensure!(!(skipped && in_ci), "with CI=true every tier must run");
    Ok(())
}

fn cargo_test() -> Command {
    let mut command = cargo::command();
    command.args(["test", "--workspace", "--locked", "--no-fail-fast"]);
    command
}

fn succeeds(command: &mut Command) -> Result<bool> {
    Ok(command.status().context("cannot run cargo")?.success())
}
