//! `cargo xtask bench check`.

use std::time::Instant;

use anyhow::{Result, ensure};
use funicular_lab::{Lab, Spec};

use super::median::median_time;
use super::trial::rest;
use crate::cargo::{self, Profile};
use crate::demo::TARGET;

const RUNS: usize = 7;

pub fn run() -> Result<()> {
    let program = cargo::build_funicular(Profile::Release)?;
    crate::unwind_on_signals()?;
    let (lab, folder) = (Lab::start("bench", &Spec::new("3+2")?)?, tempfile::tempdir()?);
    let time = || {
        let mut check = lab.command(&program);
        check.args(["check", "--to", TARGET, "--state-dir", "state"]).current_dir(&folder);
        check.arg("-i").arg(lab.inventory()).arg("--ssh-config").arg(lab.ssh_config());
        let began = Instant::now();
        let output = check.arg("--binaries").arg(lab.mirror()).output()?;
        let said = [output.stdout, output.stderr].concat();
        ensure!(output.status.success(), "check failed: {}", String::from_utf8_lossy(&said));
        Ok(began.elapsed())
    };
    println!("The first check, which stages the binaries: {:.1?}", time()?);
    rest()?;
    let mut times = (0..RUNS).map(|_| time()).collect::<Result<Vec<_>>>()?;
    times.sort();
    println!(
        "{RUNS} more: median {:.2?}, from {:.2?} to {:.2?}",
        median_time(times.iter().copied()),
        times[0],
        times[RUNS - 1]
    );
    Ok(())
}
