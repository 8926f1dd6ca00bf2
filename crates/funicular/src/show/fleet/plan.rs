//! A rollout's plan, as it is shown for consent.

use std::collections::BTreeMap;

use funicular_core::text;
use funicular_fleet::{Policy, Roster, State, wave_name};
use serde::Serialize;

#[derive(Serialize)]
pub struct Plan {
    pub rollout: String,
    pub task: String,
    pub waves: Vec<Wave>,
    pub policy: Vec<String>,
    /// What the members' own plans say, each sentence once.
    pub disruption: Vec<String>,
}

#[derive(Serialize)]
pub struct Wave {
    /// The canaries are 0.
    pub number: usize,
    pub clusters: Vec<String>,
    pub soak_seconds: u64,
}

impl Plan {
    /// Each sentence of `disruption` comes with how many members it is true of.
    pub fn new(
        rollout: &str,
        task: &str,
        policy: &Policy,
        roster: &Roster,
        disruption: impl Iterator<Item = (usize, String)>,
    ) -> Self {
        let mut waves = BTreeMap::<_, Vec<_>>::new();
        for record in roster.due() {
            waves.entry(record.wave.unwrap_or_default()).or_default().push(record.name.clone());
        }
        let wave = |(number, clusters)| Wave {
            number,
            clusters,
            soak_seconds: policy.soak_after(number).as_secs(),
        };
        let mut sentences = policy.describe(roster.records.len());
        for key in policy.limits.keys() {
            let free = text::list(
                roster.due().filter(|it| !it.labels.contains_key(key)).map(|it| &it.name),
            );
            sentences.extend(
                (!free.is_empty())
                    .then(|| format!("Without the label {key}, and so its limit: {free}.")),
            );
        }
        let ahead =
            roster.records.iter().filter(|it| it.wave == Some(0) && it.state == State::Current);
        sentences.extend(ahead.map(|it| {
            format!("The canary {} has nothing to do, so only its health is checked.", it.name)
        }));
        let stuck = roster.records.iter().filter(|it| it.wave == Some(0) && it.state.is_left_out());
        sentences.extend(
            stuck.map(|it| format!("The canary {} cannot start, so no other will.", it.name)),
        );
        Self {
            rollout: rollout.to_owned(),
            task: task.to_owned(),
            waves: waves.into_iter().map(wave).collect(),
            policy: sentences,
            disruption: disruption
                .map(|(count, it)| format!("{}: {it}", text::count(count, "cluster")))
                .collect(),
        }
    }
}

impl Wave {
    pub fn name(&self) -> String {
        wave_name(self.number).trim_start_matches("the ").to_owned()
    }

    pub fn soak(&self) -> String {
        let soak = Some(self.soak_seconds).filter(|&it| it > 0).map(std::time::Duration::from_secs);
        soak.map(text::duration).unwrap_or_default()
    }
}
