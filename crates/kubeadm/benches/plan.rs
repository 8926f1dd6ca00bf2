//! How long it takes to check, plan and verify a large cluster, and how much memory.

use std::time::{Duration, Instant};

use funicular_core::{Verdict, Version};
use funicular_engine::Platform;
use funicular_kubeadm::{Kubeadm, model};

const RUNS: usize = 9;

fn main() {
    println!(
        "{:<8}{:>7}{:>9}{:>8}{:>11}{:>11}",
        "from", "nodes", "pods", "steps", "median", "peak"
    );
    // Smallest first, because a process's peak only ever rises.
    for workers in [500, 5000] {
        for from in [model::OLD, Version::new(1, 29, 4)] {
            let (cluster, goal) = model::large(workers, from);
            let mut steps = 0;
            let run = |_| {
                let began = Instant::now();
                assert_eq!(Verdict::of(&Kubeadm::check(&cluster, Some(&goal))), Verdict::Ready);
                let plan = Kubeadm::plan(&cluster, &goal);
                assert_eq!(Kubeadm::verify(&cluster, &goal, &plan), [""; 0]);
                steps = plan.steps().count();
                began.elapsed()
            };
            let mut times: Vec<Duration> = (0..RUNS).map(run).collect();
            times.sort();
            let (from, pods, median) =
                (from.to_string(), workers * 30, times[RUNS / 2].as_secs_f64() * 1e3);
            println!(
                "{from:<8}{workers:>7}{pods:>9}{steps:>8}{median:>8.1} ms{:>11}",
                peak_memory()
            );
        }
    }
}

/// Of the whole process, the simulated snapshot included.
fn peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    peak.and_then(|kib| kib.parse::<u64>().ok())
        .map_or("unknown".into(), |kib| format!("{} MiB", kib >> 10))
}
