//! `cargo xtask bench fleet`: checks and rollouts of clusters that a stand-in plays.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use funicular_lab::{StandIn, kubectl_binary};

use super::cost::Cost;
use super::dashboard;
use crate::cargo::{self, Profile};

const LARGEST: usize = 10_000;
const CHECKED: usize = 1241;
const KUBECTL_AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run one part alone
    #[arg(long)]
    only: Option<Part>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// With the dashboard of the largest
    Rollout,
    Check,
}

/// The stand-in, as an optimised program of its own.
struct Played {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    kubeconfigs: PathBuf,
}

impl Played {
    fn start(program: &Path, clusters: usize) -> Result<Self> {
        let mut process = Command::new(program)
            .arg(clusters.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        let kubeconfigs = lines.next().context("the stand-in did not start")??.into();
        Ok(Self { process, lines, kubeconfigs })
    }

    fn cost(&self, funicular: &Path, arguments: &str, state: &Path) -> Result<Cost> {
        let mut command = Command::new("prlimit");
        command.arg("--nofile=4096").arg(funicular).args(arguments.split(' ')).current_dir(state);
        command.args(["--to", StandIn::TO, "--state-dir", ".", "--kubeconfigs"]);
        Cost::of(command.arg(&self.kubeconfigs).stderr(Stdio::null()))
    }

    /// What became of its clusters.
    fn end(mut self) -> Result<String> {
        self.process.wait()?;
        Ok(self.lines.next().context("the stand-in has died")??)
    }
}

pub fn run(Arguments { only }: &Arguments) -> Result<()> {
    let funicular = &cargo::build_funicular(Profile::Release)?;
    let stand_in = &cargo::build("funicular-lab", "funicular-lab-stand-in", Profile::Release)?;
    if *only != Some(Part::Check) {
        rollouts(funicular, stand_in)?;
    }
    if *only != Some(Part::Rollout) {
        checks(funicular, stand_in)?;
    }
    Ok(())
}

fn rollouts(funicular: &Path, stand_in: &Path) -> Result<()> {
    // The small one twice, which shows how much the machine itself varies.
    for members in [LARGEST / 10, LARGEST, LARGEST / 10] {
        let (played, state) = (Played::start(stand_in, members)?, tempfile::tempdir()?);
        let upgrade = "fleet upgrade --max-concurrency 500 --yes";
        let Cost { time, processor, peak_mib } = played.cost(funicular, upgrade, state.path())?;
        println!(
            "Rollout of {members}: {time:.1?}, {processor:.1?} of processor, {peak_mib} MiB; {}",
            played.end()?
        );
        if members == LARGEST {
            dashboard::run(funicular, state.path())?;
        }
    }
    Ok(())
}

fn checks(funicular: &Path, stand_in: &Path) -> Result<()> {
    let (played, state) = (Played::start(stand_in, CHECKED)?, tempfile::tempdir()?);
    let check = |_| played.cost(funicular, "fleet check", state.path());
    let checks = (0..5).map(check).collect::<Result<Vec<_>>>()?;
    let Cost { time, peak_mib, .. } = Cost::typical(&checks);
    println!("Check of {CHECKED}: {time:.2?}, {peak_mib} MiB");
    let (kinds, cache): (Vec<_>, _) =
        (StandIn::kinds().map(str::to_owned).collect(), tempfile::tempdir()?);
    let together = [kinds.join(",")];
    kubectl_loop(&played, &together, cache.path())
        .context("filling kubectl's cache of discovery")?;
    for (what, gets) in [("all kinds in one get", &together[..]), ("one get for each kind", &kinds)]
    {
        let took = kubectl_loop(&played, gets, cache.path())?;
        println!("kubectl, {what}: {took:.1?}, {:.1} times as long", took.div_duration_f64(time));
    }
    played.end().map(drop)
}

fn kubectl_loop(played: &Played, gets: &[String], cache: &Path) -> Result<Duration> {
    let (kubectl, began) = (&kubectl_binary()?, Instant::now());
    let worker = |first: usize| {
        for number in (first..=CHECKED).step_by(KUBECTL_AT_ONCE) {
            for kinds in gets {
                let mut get = Command::new(kubectl);
                get.args(["get", kinds, "--all-namespaces", "-o", "json"])
                    .env("KUBECACHEDIR", cache);
                get.env(
                    "KUBECONFIG",
                    played.kubeconfigs.join(StandIn::name(number)).join("kubeconfig"),
                );
                ensure!(get.stdout(Stdio::null()).status()?.success(), "{get:?} failed");
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> =
            (1..=KUBECTL_AT_ONCE).map(|first| scope.spawn(move || worker(first))).collect();
        workers.into_iter().try_for_each(|it| it.join().ok().context("a worker has panicked")?)
    })?;
    Ok(began.elapsed())
}
