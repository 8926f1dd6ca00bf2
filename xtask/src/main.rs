//! The project's chores: `cargo xtask --help`.

mod bench;
mod cargo;
mod demo;
mod dist;
mod fuzz;
mod lab;
mod licences;
mod simulate;
mod test;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Demonstrate, test and measure funicular on real throwaway clusters.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build a cluster, upgrade it with funicular, show before and after, and remove it
    Demo(demo::Arguments),
    /// Run every tier of tests that this machine can
    Test(test::Arguments),
    /// Time funicular against the documented kubeadm procedure, and count what each loses
    Bench(bench::Arguments),
    /// Run the engine against a model of a cluster, under seeded faults
    Simulate(simulate::Arguments),
    /// Feed one of the parsers with generated input
    Fuzz(fuzz::Arguments),
    /// Build a tarball, a Debian package and an OCI image
    Dist(dist::Arguments),
    /// Check the licences of the crates that funicular links
    Licences,
    /// Keep a cluster up, and work with it by hand
    Lab(lab::Arguments),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(arguments) => demo::run(&arguments),
        Task::Test(arguments) => test::run(&arguments),
        Task::Bench(arguments) => bench::run(&arguments),
        Task::Simulate(arguments) => simulate::run(&arguments),
        Task::Fuzz(arguments) => fuzz::run(&arguments),
        Task::Dist(arguments) => dist::run(&arguments),
        Task::Licences => licences::run(),
        Task::Lab(arguments) => lab::run(arguments),
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// Turns Ctrl-C and its like into an error at the lab's next wait, so that the lab is dropped.
fn unwind_on_signals() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, funicular_lab::interrupt_flag())?;
    }
    Ok(())
}
