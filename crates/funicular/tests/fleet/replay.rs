//! The rollout in which 26 of 1,241 single-node clusters failed, and each was diagnosed by hand.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use funicular_lab::{Fault, StandIn};
use serde_json::{Value, json};

use crate::{Fleet, UPGRADE, items};

/// Each with the finding that must explain it.
const FAULTS: [(Fault, &str); 4] = [
    (Fault::BlindEtcd, "etcd-members-not-found"),
    (Fault::OperatorDegrades, "operator-degraded"),
    (Fault::DiskFills, "node-degraded"),
    (Fault::NeverReturns, "contact-lost"),
];

struct Replay {
    size: usize,
    /// How many have each of the faults.
    struck: [usize; 4],
    thresholds: &'static str,
    kills: usize,
    /// A member that stands still for so long has failed.
    patience: &'static str,
}

fn names(numbers: &[usize]) -> Value {
    numbers.iter().copied().map(StandIn::name).collect()
}

impl Replay {
    fn run(&self) -> Result<()> {
        let (fleet, troubled) = (Fleet::of(self.size)?, self.struck.iter().sum::<usize>());
        fleet.configure(&json!({ "timeouts": { "idle": self.patience } }))?;
        let mut numbers: Vec<_> = (2..=self.size).collect();
        fastrand::Rng::with_seed(5).shuffle(&mut numbers);
        let groups = self.struck.map(|count| {
            let mut group: Vec<_> = numbers.drain(..count).collect();
            group.sort_unstable();
            group
        });
        for (group, (fault, _)) in groups.iter().zip(FAULTS) {
            fleet.afflict(group.clone(), Some(fault));
        }

        self.roll(&fleet, &groups[0])?;
        let report = fleet.json("fleet status", 0)?;
        let counts = json!({ "done": self.size - troubled, "failed": troubled - self.struck[0], "blocked": self.struck[0] });
        assert_eq!((&report["state"], &report["progress"]["counts"]), (&json!("partial"), &counts));
        let found =
            items(&report["causes"]).map(|it| json!([it["id"], it["clusters"]]).to_string());
        let expected =
            groups.iter().zip(FAULTS).map(|(group, (_, id))| json!([id, names(group)]).to_string());
        assert_eq!(found.collect::<BTreeSet<_>>(), expected.collect());
        assert_eq!(fleet.played.those(|it| it.updates_asked == 0), groups[0]);
        let healthy = fleet.arrived();
        assert_eq!(healthy.len(), self.size - troubled);
        fleet.expect(
            "fleet status",
            0,
            &["3 clusters: blocker [etcd-members-not-found]", "fleet retry"],
        )?;

        fleet.afflict(groups.concat(), None);
        let requests =
            || healthy.iter().map(|&it| fleet.played.cluster(it).requests).sum::<usize>();
        let before = requests();
        fleet.expect("fleet retry --yes", 0, &[&format!("{} done", self.size)])?;
        assert_eq!((fleet.arrived().len(), requests()), (self.size, before));
        assert_eq!(fleet.played.those(|it| it.updates_asked != 1), [0; 0]);
        Ok(())
    }

    /// Kills are spread evenly over the members' starts.
    fn roll(&self, fleet: &Fleet, blind: &[usize]) -> Result<()> {
        let flags = format!(
            "--max-concurrency 20 --failure-budget {0} --repeat-limit {0}",
            self.thresholds
        );
        let mut run = fleet.begin(&format!("{UPGRADE} {flags}"))?;
        let first = run.event()?.context("it said nothing")?;
        assert_eq!(
            (&first["event"], &first["cause"]["clusters"]),
            (&json!("left-out"), &names(blind))
        );
        let (mut started, mut kills) = (BTreeSet::new(), 0);
        while let Some(event) = run.event()? {
            if event["event"] == "member-started" && event["resumed"] == false {
                assert!(started.insert(event["cluster"].to_string()), "started twice: {event}");
            }
            if kills < self.kills && started.len() > (kills + 1) * self.size / (self.kills + 2) {
                drop(run);
                assert_eq!(fleet.json("fleet status", 0)?["state"], "interrupted");
                kills += 1;
                run = fleet.begin(&if kills % 2 == 0 {
                    format!("{UPGRADE} {flags}")
                } else {
                    "fleet resume".into()
                })?;
            }
        }
        assert_eq!((run.finish()?, kills), (Some(1), self.kills));
        Ok(())
    }
}

fn stops_at_the_canary(size: usize, fault: Fault) -> Result<()> {
    let fleet = Fleet::of(size)?;
    fleet.configure(&json!({ "timeouts": { "idle": "20s" } }))?;
    fleet.afflict(1..=size, Some(fault));
    fleet.expect(&format!("{UPGRADE} --yes"), 1, &["halted", "the canary sno00001 has failed"])?;
    assert_eq!(fleet.asked(), [1]);
    Ok(())
}

#[test]
fn f5_in_small() -> Result<()> {
    Replay { size: 24, struck: [3, 2, 2, 2], thresholds: "25%", kills: 2, patience: "10s" }.run()
}

#[test]
fn a_release_that_nobody_accepts_stops_at_the_canary() -> Result<()> {
    stops_at_the_canary(5, Fault::RefusesRelease)
}

mod long {
    use super::*;

    const F5: Replay =
        Replay { size: 1241, struck: [3, 11, 7, 5], thresholds: "5%", kills: 0, patience: "30s" };

    #[test]
    #[ignore = "long: run `cargo xtask test --all`"]
    fn f5() -> Result<()> {
        F5.run()
    }

    #[test]
    #[ignore = "long: run `cargo xtask test --all`"]
    fn f5_killed_five_times() -> Result<()> {
        Replay { kills: 5, ..F5 }.run()
    }

    #[test]
    #[ignore = "long: run `cargo xtask test --all`"]
    fn a_release_that_fails_everywhere_stops_at_the_canary() -> Result<()> {
        stops_at_the_canary(F5.size, Fault::DiskFills)
    }
}
