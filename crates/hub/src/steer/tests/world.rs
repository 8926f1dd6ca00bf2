//! A model of the hub's API, whose watches lag, and of the members' runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use funicular_core::{Problem, Rule};
use funicular_fleet::{End, Record, State};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Options;
use crate::resources::{FleetMember, FleetRollout, MemberRun, Phase, RolloutStatus, RunStatus};
use crate::settings::Settings;
use crate::steer::decide::{Scene, decide};
use crate::steer::{is_fresh, newest};
use crate::work::Duty;

pub struct World {
    pub rollout: FleetRollout,
    pub members: Vec<Arc<FleetMember>>,
    /// Every state that the runs have been in, the present one last.
    history: Vec<Vec<Arc<MemberRun>>>,
    pub now: Timestamp,
    pub newest_patch: &'static str,
    pub versions: Vec<String>,
    pub doomed: BTreeSet<usize>,
    /// Those that have an operator to repair.
    pub stuck: BTreeSet<usize>,
    pub starts: Vec<usize>,
    pub minds_lag: bool,
    pub neighbours: Vec<Arc<FleetRollout>>,
}

pub fn number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

impl World {
    pub fn new(size: usize, mut spec: Value) -> Self {
        spec["to"] = "1.34".into();
        let metadata = json!({ "name": "r", "namespace": "n", "uid": "r", "generation": 1 });
        let mut world = Self {
            rollout: serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap(),
            members: Vec::new(),
            history: vec![Vec::new()],
            now: Timestamp::UNIX_EPOCH,
            newest_patch: "1.34.3",
            versions: Vec::new(),
            doomed: BTreeSet::new(),
            stuck: BTreeSet::new(),
            starts: Vec::new(),
            minds_lag: true,
            neighbours: Vec::new(),
        };
        (0..size).for_each(|_| world.add_member());
        world
    }

    pub fn add_member(&mut self) {
        let place = self.members.len();
        let metadata = json!({ "name": format!("m{place:02}"), "namespace": "n", "labels": { "site": (place % 3).to_string() } });
        self.members
            .push(serde_json::from_value(json!({ "metadata": metadata, "spec": {} })).unwrap());
        self.versions.push("1.33.4".into());
    }

    pub fn edit(&mut self, field: &str, value: Value) {
        let mut spec = json!(self.rollout.spec);
        spec[field] = value;
        self.rollout.spec = serde_json::from_value(spec).unwrap();
        self.rollout.metadata.generation = self.rollout.metadata.generation.map(|it| it + 1);
    }

    pub fn runs(&self) -> &[Arc<MemberRun>] {
        self.history.last().unwrap()
    }

    pub fn status(&self) -> RolloutStatus {
        self.rollout.status.clone().unwrap_or_default()
    }

    pub fn put(&mut self, mut run: MemberRun) {
        let revision = self.history.len().to_string();
        run.metadata.uid.get_or_insert(revision.clone());
        run.metadata.resource_version = Some(revision);
        let mut runs = self.runs().to_vec();
        runs.retain(|it| it.spec.member != run.spec.member);
        runs.push(run.into());
        self.history.push(runs);
    }

    /// By a replica whose watch is `lag` writes behind.
    pub fn steer(&mut self, lag: usize) {
        let cached = &self.history[(self.history.len() - 1).saturating_sub(lag)];
        let runs =
            if !self.minds_lag || is_fresh(cached, &self.status()) { cached } else { self.runs() };
        let options = Options {
            namespace: None,
            lease_namespace: None,
            lease_duration: Duration::ZERO,
            machine: String::new(),
            trusted: [].into(),
            config: funicular_config::Config::default(),
        };
        let settings = Settings::of(&self.rollout, &options);
        let settings = settings.as_ref().map(|it| (it, "upgrade"));
        let Self { rollout, members, now, .. } = &*self;
        let decision = decide(&Scene {
            rollout,
            settings,
            members,
            neighbours: &self.neighbours,
            runs,
            now: *now,
        });
        let seen = newest(runs).map(|it| it.to_string()).unwrap_or_default();
        self.rollout.status = Some(RolloutStatus { seen, ..decision.status });
        for member in decision.create {
            if self.runs().iter().all(|it| it.spec.member != member) {
                self.put(MemberRun::of(&self.rollout, &member));
            }
        }
        let is_kept =
            |run: &&Arc<MemberRun>| decision.delete.iter().all(|it| it.metadata != run.metadata);
        let kept: Vec<_> = self.runs().iter().filter(is_kept).cloned().collect();
        if kept.len() < self.runs().len() {
            self.history.push(kept);
        }
    }

    /// Takes one run one notch further.
    pub fn work(&mut self, run: &MemberRun) {
        let (place, mut status) =
            (number(&run.spec.member), run.status.clone().unwrap_or_default());
        let mut record = run.record().cloned().unwrap_or_default();
        let Some(duty) = Duty::of(run, Some(&self.rollout)) else { return };
        let mut run = run.clone();
        match duty {
            Duty::Unprotect => {
                run.metadata.finalizers = Some(run.finalizers_if(false));
                return self.put(run);
            }
            Duty::Screen => {
                let RolloutStatus { tried, round, .. } = self.status();
                let target = tried.parse().or(self.newest_patch.parse()).ok();
                let version = self.versions[place].parse().ok();
                let state = if version == target { State::Current } else { State::Ready };
                let (name, cluster_id) = (run.spec.member.clone(), Some(place.to_string()));
                (record, status.round) = (
                    Record { name, state, cluster_id, version, target, ..Record::default() },
                    round,
                );
                record.repairs.extend(self.stuck.contains(&place).then(|| "free mesh".into()));
            }
            Duty::Start(ticket) => {
                record = status.start(&ticket, "me", self.now).unwrap();
                run.metadata.finalizers = Some(run.finalizers_if(true));
                self.starts.push(place);
            }
            Duty::Prove(ticket) => {
                status.ticket = ticket.number;
                record.note(End::Proof(Vec::new()), self.now);
            }
            Duty::Decline(ticket) => {
                return self.put(MemberRun {
                    status: Some(RunStatus { ticket: ticket.number, ..status }),
                    ..run
                });
            }
            Duty::Resume { .. } if self.doomed.contains(&place) => {
                let finding =
                    Rule::blocker("ill", "").found(Problem::new("etcd", "it is ill", "Mend it."));
                record.note(End::Failed(vec![finding]), self.now);
            }
            Duty::Resume { .. } => {
                self.versions[place] = record.target.unwrap().to_string();
                record.note(End::Done, self.now);
            }
        }
        self.put(MemberRun { status: Some(status.with(record, &self.rollout, self.now)), ..run });
    }

    /// Until nothing changes any more. Returns the phase and the tally.
    pub fn settle(&mut self) -> (Phase, String) {
        loop {
            let before = (self.history.len(), self.status());
            self.steer(0);
            self.runs().to_vec().iter().for_each(|run| self.work(run));
            if before == (self.history.len(), self.status()) {
                return (before.1.phase, before.1.tally);
            }
        }
    }

    pub fn work_on(&mut self, member: &str) {
        let run = self.runs().iter().find(|it| it.spec.member == member).unwrap().clone();
        self.work(&run);
    }

    pub fn delete_run(&mut self, member: &str) {
        let others = self.runs().iter().filter(|it| it.spec.member != member);
        self.history.push(others.cloned().collect());
    }

    /// Until so many hold a ticket, which they have not used yet.
    pub fn hand_out(&mut self, tickets: usize) {
        for _ in 0..20 {
            self.steer(0);
            if self.status().tickets.len() == tickets {
                return;
            }
            self.runs().to_vec().iter().for_each(|run| self.work(run));
        }
        panic!("{:?}", self.status());
    }

    pub fn an_hour_passes(&mut self) -> (Phase, String) {
        self.now += Duration::from_mins(61);
        self.settle()
    }
}
