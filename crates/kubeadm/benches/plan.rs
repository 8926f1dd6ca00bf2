//! How long it takes to check, plan and verify a large cluster, and how much memory.

use std::time::{Duration, Instant};

use funicular_core::{Goal, Verdict, Version};
use funicular_engine::Platform;
use funicular_kubeadm::{Kubeadm, model};

type Snapshot = <Kubeadm as Platform>::Snapshot;

const RUNS: usize = 15;
const WORKERS: [usize; 2] = [500, 5000];

fn main() {
    println!("{:<8}{:>12}{:>14}{:>8}", "from", "500 nodes", "5,000 nodes", "ratio");
    for from in [model::OLD, Version::new(1, 29, 4)] {
        let clusters = WORKERS.map(|workers| model::large(workers, from));
        // The sizes take turns, so that a machine that slows down slows both.
        let runs =
            [(); RUNS].map(|()| clusters.each_ref().map(|(cluster, goal)| time(cluster, goal)));
        let [small, large] = [0, 1].map(|size| {
            let mut times = runs.map(|pair| pair[size]);
            times.sort();
            times[RUNS / 2].as_secs_f64() * 1e3
        });
        println!("{:<8}{small:>9.1} ms{large:>11.1} ms{:>8.1}", from.to_string(), large / small);
    }
    println!("\nPeak memory: {}", peak_memory());
}

fn time(cluster: &Snapshot, goal: &Goal) -> Duration {
    let began = Instant::now();
    assert_eq!(Verdict::of(&Kubeadm::check(cluster, Some(goal))), Verdict::Ready);
    let plan = Kubeadm::plan(cluster, goal);
    assert_eq!(Kubeadm::verify(cluster, goal, &plan), [""; 0]);
    began.elapsed()
}

/// Of the whole process, with a simulated snapshot of each size.
fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    peak.and_then(|kib| kib.parse::<u64>().ok())
        .map_or("unknown".into(), |kib| format!("{} MiB", kib >> 10))
}
