//! `cargo xtask bench fleet`: checks and rollouts of clusters that a stand-in plays.

use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use funicular_lab::{StandIn, kubectl_binary};

use super::cost::Cost;
use crate::cargo::{self, Profile};

const CHECKED: usize = 1241;
const KUBECTL_AT_ONCE: usize = 16;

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

    /// What became of its clusters.
    fn end(mut self) -> Result<String> {
        self.process.wait()?;
        Ok(self.lines.next().context("the stand-in has died")??)
    }
}

pub fn run() -> Result<()> {
    let funicular = &cargo::build_funicular(Profile::Release)?;
    let stand_in = &cargo::build("funicular-lab", "funicular-lab-stand-in", Profile::Release)?;
    let measure = |played: &Played, arguments: &str| {
        let (folder, mut command) = (tempfile::tempdir()?, Command::new("prlimit"));
        command.arg("--nofile=4096").arg(funicular).args(arguments.split(' ')).current_dir(&folder);
        command.args(["--to", StandIn::TO, "--state-dir", "state", "--kubeconfigs"]);
        Cost::of(command.arg(&played.kubeconfigs).stderr(Stdio::null()))
    };

    // The small one twice, which shows how much the machine itself varies.
    for members in [1000, 10_000, 1000] {
        let played = Played::start(stand_in, members)?;
        let Cost { time, processor, peak_mib } =
            measure(&played, "fleet upgrade --max-concurrency 500 --yes")?;
        println!(
            "Rollout of {members}: {time:.1?}, {processor:.1?} of processor, {peak_mib} MiB; {}",
            played.end()?
        );
    }

    let played = Played::start(stand_in, CHECKED)?;
    let checks = (0..5).map(|_| measure(&played, "fleet check")).collect::<Result<Vec<_>>>()?;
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
