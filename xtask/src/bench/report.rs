//! The benchmark's results as text.

use std::time::Duration;

use super::median::median;
use super::timeline::Stretch;
use super::trial::{Measured, Tool};

/// A measure's title, and how to write its value.
type Measure = (&'static str, fn(&Measured) -> String);

const MEASURES: [Measure; 10] = [
    ("Time", |run| seconds(run.time)),
    ("Lost reads", |run| format!("{}/{}", run.probe.api.lost, run.probe.api.sent)),
    ("Lost writes", |run| format!("{}/{}", run.probe.writes.lost, run.probe.writes.sent)),
    ("Lost Service", |run| format!("{}/{}", run.probe.service.lost, run.probe.service.sent)),
    ("Lost workload", |run| format!("{}/{}", run.probe.workload.lost, run.probe.workload.sent)),
    ("Raft terms", |run| run.raft_terms.to_string()),
    ("No leader", |run| seconds(run.probe.leaderless)),
    ("Evictions", |run| run.probe.evictions.len().to_string()),
    ("Drains", |run| {
        run.drains.iter().map(|(worker, n)| format!("{worker}:{n}")).collect::<Vec<_>>().join(" ")
    }),
    ("Stolen", |run| run.stolen.map_or("unknown".into(), |stolen| stolen.to_string())),
];

const LEGEND: &str = "\
Raft terms: etcd's leader changes, and any election that failed.
No leader: the longest time between renewals of the controller-manager's Lease; 2 s when healthy.
Stolen: processor time that a hypervisor withheld, over the run and in its worst second.
";

/// One run's critical path, and its measures.
pub fn run(run: &Measured) -> String {
    let mut rows = vec![["At", "Took", "Lost", "Critical path"].map(String::from).to_vec()];
    for stretch in &run.critical_path {
        let between = match run.trial.tool {
            Tool::Funicular => "(observing and planning)",
            Tool::Kubeadm => "(between steps)",
        };
        rows.push(vec![
            seconds(stretch.start),
            seconds(stretch.length),
            Some(lost_in(run, stretch)).filter(|n| *n > 0).map_or(String::new(), |n| n.to_string()),
            stretch.title.as_deref().unwrap_or(between).to_owned(),
        ]);
    }
    format!("{}\n{}", table(&rows, 3), measures(std::slice::from_ref(run)))
}

/// Every run's measures, and how the tools compare.
pub fn summary(runs: &[Measured]) -> String {
    let mut lines = Vec::new();
    // A last run behind another balancer has nothing to be compared with.
    let times = |tool| -> Vec<_> {
        let alike = runs.iter().filter(|run| run.trial.balancer == runs[0].trial.balancer);
        alike.filter(|run| run.trial.tool == tool).map(|run| run.time.as_secs_f64()).collect()
    };
    for tool in [Tool::Funicular, Tool::Kubeadm] {
        lines.extend(
            median(times(tool)).map(|time| format!("Median time of {tool}: {time:.1} s\n")),
        );
    }
    let pairs = times(Tool::Kubeadm).into_iter().zip(times(Tool::Funicular));
    let ratios: Vec<_> = pairs.map(|(kubeadm, funicular)| kubeadm / funicular).collect();
    let each = ratios.iter().map(|ratio| format!("{ratio:.2}")).collect::<Vec<_>>().join(", ");
    lines.extend(median(ratios).map(|ratio| {
        format!("kubeadm's time divided by funicular's: median {ratio:.2} (pairs: {each})\n")
    }));
    format!("{}\n{LEGEND}\n{}", measures(runs), lines.concat())
}

fn measures(runs: &[Measured]) -> String {
    let titles = ["Run"].into_iter().chain(MEASURES.map(|(title, _)| title));
    let mut rows = vec![titles.map(String::from).collect()];
    for run in runs {
        let values = MEASURES.map(|(_, value)| value(run));
        rows.push([run.trial.to_string()].into_iter().chain(values).collect());
    }
    table(&rows, 0)
}

/// How many of the requests that were sent during a stretch were lost, of all series together.
fn lost_in(run: &Measured, stretch: &Stretch) -> usize {
    let losses = run.probe.series().into_iter().flat_map(|(_, tally)| &tally.losses);
    let sent = losses.filter_map(|loss| loss.sent.duration_since(run.began).try_into().ok());
    sent.filter(|at: &Duration| (stretch.start..stretch.start + stretch.length).contains(at))
        .count()
}

fn seconds(duration: Duration) -> String {
    format!("{:.1} s", duration.as_secs_f64())
}

/// Aligns the column `words` to the left, and the others to the right.
fn table(rows: &[Vec<String>], words: usize) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let pad = |(column, cell): (usize, &String)| {
        let width = width(column).unwrap_or_default();
        if column == words { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
    };
    let line = |row: &Vec<String>| {
        row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use funicular_lab::{Balancer, Loss, ProbeReport, Timestamp};

    use super::*;
    use crate::bench::trial::Trial;

    fn measured(tool: Tool, balancer: Balancer, seconds: u64) -> Measured {
        Measured {
            trial: Trial { tool, balancer, number: 1 },
            began: Timestamp::UNIX_EPOCH,
            time: Duration::from_secs(seconds),
            probe: ProbeReport::default(),
            raft_terms: 0,
            stolen: None,
            drains: Vec::new(),
            critical_path: Vec::new(),
        }
    }

    #[test]
    fn the_ratio_is_the_median_of_the_pairs_behind_one_balancer() {
        let mut runs = Vec::new();
        for (funicular, kubeadm) in [(100, 600), (200, 500), (110, 440)] {
            runs.push(measured(Tool::Funicular, Balancer::Retrying, funicular));
            runs.push(measured(Tool::Kubeadm, Balancer::Retrying, kubeadm));
        }
        runs.push(measured(Tool::Funicular, Balancer::HealthChecksOnly, 900));
        let text = summary(&runs);
        assert!(text.contains("median 4.00 (pairs: 6.00, 2.50, 4.00)"), "{text}");
        assert!(text.contains("Median time of funicular: 110.0 s"), "{text}");
        assert!(!summary(&runs[..1]).contains("divided"));
    }

    #[test]
    fn a_loss_is_shown_beside_the_stretch_in_which_it_was_sent() {
        let mut result = measured(Tool::Funicular, Balancer::Retrying, 12);
        let stretch = |start, length, title: Option<&str>| Stretch {
            start: Duration::from_secs(start),
            length: Duration::from_secs(length),
            title: title.map(str::to_owned),
        };
        result.critical_path = vec![stretch(0, 2, None), stretch(2, 10, Some("w1: drain"))];
        let sent = Timestamp::from_second(3).unwrap();
        result.probe.writes.losses.push(Loss { sent, reason: "refused".into() });
        let expected = [
            "   At    Took  Lost  Critical path",
            "0.0 s   2.0 s        (observing and planning)",
            "2.0 s  10.0 s     1  w1: drain",
        ];
        assert_eq!(run(&result).lines().take(3).collect::<Vec<_>>(), expected);
    }
}
