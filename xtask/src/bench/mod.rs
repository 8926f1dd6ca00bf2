//! `cargo xtask bench`: funicular against the documented kubeadm procedure, on identical labs.

mod catalog;
mod check;
mod cost;
mod dashboard;
mod end_state;
mod fleet;
mod funicular;
mod gather;
mod kubeadm;
mod logs;
mod median;
mod release;
mod report;
mod steal;
mod timeline;
mod trial;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use funicular_lab::{Balancer, Shape, Spec, lab_obstacle};

use self::funicular::Funicular;
use self::trial::{Tool, Trial};
use crate::cargo::{self, Profile};
use crate::demo::TARGET;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    other: Option<Other>,
    /// How many times to run each
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Run one of the two
    #[arg(long, value_enum, value_name = "TOOL")]
    only: Option<Tool>,
    /// Control planes + workers
    #[arg(long, default_value = "3+2")]
    shape: Shape,
    /// retrying, health-checks-only or moving-address [default: retrying; then, without --only,
    /// funicular once more with health-checks-only]
    #[arg(long, value_name = "KIND")]
    balancer: Option<Balancer>,
    /// The Kubernetes version to start at
    #[arg(long, value_name = "VERSION", default_value = "1.33.4")]
    from: String,
    /// Measure this binary, and build nothing
    #[arg(long, value_name = "PATH")]
    funicular: Option<PathBuf>,
    /// Passed to funicular
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Keep each run's output, lost requests and journals in a folder below this one
    #[arg(long, value_name = "DIR")]
    keep_logs: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Other {
    /// Time the planner on simulated clusters; needs no lab
    Plan,
    /// Time `funicular check` on a 3+2 lab, once its binaries are staged
    Check,
    /// Time `funicular check` on a generated must-gather of 2 GB; needs no lab
    Gather,
    /// Measure the loading of an operator catalog; needs no lab
    Catalog(catalog::Arguments),
    /// Measure the memory that a release of over 2 GB takes to pack, push and send
    Release(release::Arguments),
    /// Measure checks and rollouts of thousands of played clusters; needs no lab
    Fleet(fleet::Arguments),
    /// Compare a rollout's sliding window with fixed batches, on a simulated clock; needs no lab
    Packing,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    match &arguments.other {
        Some(Other::Catalog(arguments)) => return catalog::run(arguments),
        Some(Other::Plan) => return of_crate("-p funicular-kubeadm --features model --bench plan"),
        Some(Other::Packing) => return of_crate("-p funicular-fleet --bench packing"),
        Some(Other::Fleet(arguments)) => return fleet::run(arguments),
        Some(Other::Gather) => return gather::run(),
        _ => {}
    }
    if let Some(obstacle) = lab_obstacle() {
        bail!("the benchmark builds real clusters, and cannot run here: {obstacle}");
    }
    match &arguments.other {
        Some(Other::Check) => return check::run(),
        Some(Other::Release(arguments)) => return release::run(arguments),
        _ => {}
    }
    let from = arguments.from.trim_start_matches('v');
    ensure!(from != TARGET, "the benchmark ends at {TARGET}: start at an earlier version");
    let trials = trials(arguments.runs, arguments.only, arguments.balancer);
    let uses = |tool| trials.iter().any(|trial| trial.tool == tool);
    ensure!(
        !uses(Tool::Kubeadm) || arguments.shape.workload_hosts() > 1,
        "on a {} cluster the workload has nowhere to go, so `kubectl drain` would never end: \
         choose 1+2 or larger",
        arguments.shape,
    );
    let spec = Spec::new(&arguments.shape.to_string())?.kubernetes(from);
    let funicular = uses(Tool::Funicular).then(|| find_funicular(arguments)).transpose()?;
    crate::unwind_on_signals()?;

    let mut results = Vec::new();
    for trial in trials {
        println!("\n== {trial}: {} hosts, {from} to {TARGET}", arguments.shape);
        let logs = arguments.keep_logs.as_ref().map(|dir| dir.join(trial.folder()));
        let funicular = funicular.as_ref().filter(|_| trial.tool == Tool::Funicular);
        let measured = trial.run(&spec, from, funicular, logs.as_deref());
        let measured = measured.with_context(|| format!("{trial} failed"))?;
        print!("\n{}", report::run(&measured));
        results.push(measured);
    }
    print!("\n== Summary\n\n{}", report::summary(&results));
    Ok(())
}

/// The tools take turns, so that a machine that slows down slows both.
fn trials(runs: u32, only: Option<Tool>, chosen: Option<Balancer>) -> Vec<Trial> {
    let balancer = chosen.unwrap_or_default();
    let pair =
        |number| [Tool::Funicular, Tool::Kubeadm].map(|tool| Trial { tool, balancer, number });
    let mut trials: Vec<_> = (1..=runs).flat_map(pair).collect();
    trials.retain(|trial| only.is_none_or(|tool| tool == trial.tool));
    if only.is_none() && chosen.is_none() {
        let balancer = Balancer::HealthChecksOnly;
        trials.push(Trial { tool: Tool::Funicular, balancer, number: 1 });
    }
    trials
}

fn find_funicular(arguments: &Arguments) -> Result<Funicular> {
    // funicular runs in a folder of its own.
    let absolute = |path: &PathBuf| {
        fs::canonicalize(path).with_context(|| format!("cannot find {}", path.display()))
    };
    let config = arguments.config.as_ref().map(absolute).transpose()?;
    let program = match &arguments.funicular {
        Some(path) => absolute(path)?,
        None => cargo::build_funicular(Profile::Release)?,
    };
    Ok(Funicular { program, config })
}

fn of_crate(selection: &str) -> Result<()> {
    let status = cargo::command()
        .arg("bench")
        .args(selection.split(' '))
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "the benchmark failed ({status})");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folders(runs: u32, only: Option<Tool>, balancer: Option<Balancer>) -> Vec<String> {
        trials(runs, only, balancer).into_iter().map(Trial::folder).collect()
    }

    #[test]
    fn the_tools_alternate_and_only_the_default_adds_a_run_without_retries() {
        let expected = [
            "funicular-retrying-1",
            "kubeadm-retrying-1",
            "funicular-retrying-2",
            "kubeadm-retrying-2",
            "funicular-health-checks-only-1",
        ];
        assert_eq!(folders(2, None, None), expected);
        assert_eq!(folders(2, None, Some(Balancer::Retrying)), expected[..4]);
        assert_eq!(folders(1, Some(Tool::Kubeadm), None), ["kubeadm-retrying-1"]);
    }
}
