//! What is asked of every member, and doing it to one by the commands for one cluster.

use std::collections::BTreeMap;
use std::rc::Rc;

use funicular_core::{
    Failure, Goal, Happening, Outcome, Purpose, Result, Scope, Version, Wanted, text,
};
use funicular_engine::{Platform, Run};
use funicular_fleet::{Attempt, Health, Record, Screening, State, Watch};
use funicular_operators::{Operators, Wish};
use funicular_policy::Windows;
use funicular_upgrade::Ending;
use jiff::Timestamp;

use crate::arguments::Asked;
use crate::commands::assess::{Checked, examine};
use crate::commands::upgrade::{Cluster, connect};
use crate::commands::{operator_name, operators, run};
use crate::operators::together;
use crate::release::Cargo;
use crate::setup::{Setup, Way};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Check,
    Plan,
    Prepare,
    Upgrade,
}

pub struct Task {
    pub verb: Verb,
    pub asked: Asked,
    pub cargo: Cargo,
    /// With one, operators move and the cluster stays.
    pub wish: Option<Wish>,
    /// For OpenShift, whatever the flags say. Any other cluster always gets both.
    pub pre_pulls: bool,
    pub backs_up: bool,
    /// Stuck operators are freed first.
    pub repairs: bool,
    /// When this process took it up.
    pub began: Timestamp,
}

/// The task, for one member.
pub struct Assignment<'a> {
    pub task: &'a Task,
    /// The command's, from which the member's is made.
    pub setup: &'a Setup,
    pub way: &'a Way,
    pub windows: &'a Windows,
}

impl Task {
    /// Such as "upgrade to 4.11.5".
    pub fn describe(&self) -> String {
        if let Some(wish) = &self.wish {
            let channel = wish.channel.as_ref().map(|it| format!(" in the channel {it}"));
            return text::scrub(&format!("{wish}{}", channel.unwrap_or_default()));
        }
        let part = match self.asked.scope() {
            Scope::Everything => "",
            Scope::ControlPlane => ", only the control planes",
            Scope::Nodes | Scope::Kubelets => ", only the nodes",
        };
        let verb = if self.verb == Verb::Prepare { "prepare for" } else { "upgrade to" };
        match &self.cargo.payload {
            // Other contents under the same name have had no canary.
            Some(it) => format!(
                "{verb} release {} ({:.12}){part}",
                self.target(),
                it.contents.digest.trim_start_matches("sha256:")
            ),
            None => format!("{verb} {}{part}", self.target()),
        }
    }

    pub fn target(&self) -> String {
        let release = self.cargo.payload.as_ref().map(|it| it.contents.name.clone());
        release.or(self.asked.to.map(|it| it.to_string())).unwrap_or_else(|| "operators".into())
    }

    /// A version that is published in the middle of a rollout has had no canary. Copies that end at
    /// several cannot be pinned.
    fn pinned_wish(&self, pins: &BTreeMap<String, String>) -> Option<Wish> {
        let wish = self.wish.clone()?;
        let packages = pins.iter().map(|(name, version)| (name.clone(), version.parse().ok()));
        Some(if pins.is_empty() { wish } else { Wish { packages: packages.collect(), ..wish } })
    }

    /// The same, for a patch of the cluster.
    fn pinned(&self, target: Option<Version>) -> Asked {
        let to = self.asked.to.map(|wanted| target.map_or(wanted, Wanted::Exactly));
        Asked { to, ..self.asked.clone() }
    }
}

impl Assignment<'_> {
    pub async fn screen(&self, target: Option<Version>) -> Result<Screening> {
        let Task { verb, cargo, wish, repairs, .. } = self.task;
        let asked = &self.task.pinned(target);
        let (mut checked, operators) = self.check(asked, cargo, wish.clone()).await?;
        let repairs =
            if *repairs { self.foresee_repairs(asked, &mut checked).await? } else { Vec::new() };
        Ok(Screening {
            cluster_id: Some(checked.cluster_id).filter(|id| !id.is_empty()),
            version: checked.version,
            target: checked
                .target
                .and_then(Wanted::exactly)
                .filter(|_| *verb != Verb::Prepare && wish.is_none()),
            findings: checked.findings,
            is_current: checked.steps == Some(0),
            disruption: checked.disruption,
            plan: checked.plan,
            operators,
            repairs,
        })
    }

    pub async fn run(&self, record: &Record, is_resumed: bool, watch: &Rc<Watch>) -> Attempt {
        if is_resumed && let failure @ Some(_) = self.unrecorded_failure(record).await {
            return Attempt { failure, is_unread: false, is_part_way: true };
        }
        let unread = |failure| Ending {
            outcome: Outcome::Unreadable,
            failure: Some(failure),
            changed_cluster: false,
        };
        let Ending { outcome, failure, changed_cluster } =
            Box::pin(self.carry_out(record, watch)).await.unwrap_or_else(unread);
        let is_part_way = failure.is_some()
            && (changed_cluster
                || self.unfinished_run(record).await.map_or(is_resumed, |it| it.is_some()));
        Attempt { failure, is_unread: outcome == Outcome::Unreadable, is_part_way }
    }

    pub async fn examine(&self) -> Result<Health> {
        let Task { verb, asked, wish, .. } = self.task;
        if *verb == Verb::Prepare {
            return Ok(Health::default());
        }
        let asked = Asked {
            accept: asked.accept.clone(),
            sources: asked.sources.clone(),
            ..Asked::default()
        };
        let wish = wish.clone().map(|it| Wish { verb: funicular_operators::Verb::Check, ..it });
        let mut findings = self.check(&asked, &Cargo::default(), wish).await?.0.findings;
        let is_in_motion = findings.iter().any(funicular_openshift::says_in_motion);
        findings.retain(|it| it.stands_in_the_way() && !funicular_openshift::says_in_motion(it));
        Ok(Health { ailments: findings, is_in_motion })
    }

    async fn own_setup(&self, cluster_id: Option<&str>) -> Result<Setup> {
        let Task { verb, ref asked, pre_pulls, backs_up, .. } = *self.task;
        let mut setup = self.setup.for_member(self.way, self.windows, cluster_id).await?;
        let asks_for_backup = backs_up || asked.openshift.backup || setup.for_openshift().backup;
        setup.prepare_openshift(pre_pulls || (verb == Verb::Prepare && !asks_for_backup), backs_up);
        Ok(setup)
    }

    /// With the version that each operator is to go to.
    pub(super) async fn check(
        &self,
        asked: &Asked,
        cargo: &Cargo,
        wish: Option<Wish>,
    ) -> Result<(Checked, BTreeMap<String, String>)> {
        let setup = &self.own_setup(None).await?;
        let look = async {
            let Some(wish) = wish else {
                return Ok((Box::pin(examine(setup, asked, cargo)).await?, BTreeMap::new()));
            };
            let library = setup.library(&asked.sources);
            let seen = Box::pin(operators::assess(setup, &library, wish, &asked.accept)).await?;
            let is_known = !seen.snapshot.state.cluster_id.is_empty();
            let ends = seen.snapshot.destinations().into_iter();
            let pins =
                ends.map(|(name, all)| (name, text::list(all.iter().map(ToString::to_string))));
            let mut checked = Checked::of(seen, None);
            checked.cluster_id.retain(|_| is_known);
            Ok((checked, pins.collect()))
        };
        look.await.map_err(|failure| setup.locate(failure))
    }

    async fn carry_out(&self, record: &Record, watch: &Rc<Watch>) -> Result<Ending> {
        let setup = &watch.stop.or(self.own_setup(record.cluster_id.as_deref())).await?;
        if self.task.repairs && self.task.verb == Verb::Upgrade {
            return Box::pin(self.change_with_repairs(setup, record, watch)).await;
        }
        self.change(setup, record, watch).await
    }

    pub(super) async fn change(
        &self,
        setup: &Setup,
        record: &Record,
        watch: &Rc<Watch>,
    ) -> Result<Ending> {
        let asked = &self.task.pinned(record.target);
        if let Some(wish) = self.task.pinned_wish(&record.operators) {
            return Box::pin(self.move_operators(setup, wish, watch)).await;
        }
        match watch.stop.or(Box::pin(connect(setup, asked, &self.task.cargo))).await? {
            (Cluster::OpenShift(cluster), goal) => {
                self.attend(setup, &together(setup, &asked.sources, &*cluster)?, &goal, watch).await
            }
            (Cluster::Kubeadm(cluster), goal) => {
                let cluster = self.task.cargo.on(setup, &cluster);
                self.attend(setup, &together(setup, &asked.sources, &cluster)?, &goal, watch).await
            }
        }
    }

    pub(super) async fn move_operators(
        &self,
        setup: &Setup,
        wish: Wish,
        watch: &Rc<Watch>,
    ) -> Result<Ending> {
        let Asked { accept, sources, .. } = &self.task.asked;
        let (cluster, name) = watch.stop.or(crate::operators::connect(setup)).await?;
        let goal = watch.stop.or(operators::live_goal(setup, &*cluster, &wish, accept)).await?;
        let operators =
            Operators::new(&*cluster, name, setup.library(sources), wish, setup.repairs()?);
        self.attend(setup, &operators, &goal, watch).await
    }

    async fn attend<P: Platform>(
        &self,
        setup: &Setup,
        platform: &P,
        goal: &Goal,
        watch: &Rc<Watch>,
    ) -> Result<Ending> {
        let (journal, listener) = (setup.journal()?, watch.clone());
        let mut cx = setup.context_with(P::patience(), move |event| listener.hear(event));
        // A repair before a cluster's upgrade has the operators' journal, and so their id.
        let is_aside = goal.purpose == Purpose::Operators && self.task.wish.is_none();
        let id =
            setup.screened_id().map(|id| if is_aside { Operators::id_on(id) } else { id.into() });
        (cx.stop, cx.cluster_id) = (watch.stop.clone(), id.map(Rc::from));
        if self.task.verb != Verb::Prepare {
            return Ok(run::run_unattended(platform, goal, journal, &cx).await);
        }
        cx.policy = Rc::default();
        Ok(Box::pin(funicular_upgrade::prepare(platform, goal, journal, operator_name(), &cx))
            .await)
    }

    async fn unfinished_run(&self, record: &Record) -> Result<Option<Run>> {
        let Some(cluster) = record.cluster_id.as_ref().filter(|_| self.task.verb != Verb::Prepare)
        else {
            return Ok(None);
        };
        Ok(self.setup.unfinished_run(cluster).await?.filter(|it| it.purpose() != Purpose::Prepare))
    }

    /// The process may have died between a member's failure and the rollout's record of it.
    async fn unrecorded_failure(&self, record: &Record) -> Option<Failure> {
        let last = self.unfinished_run(record).await.ok()??.events.pop()?;
        let Happening::RunEnded { failure, .. } = last.what else { return None };
        let is_new = record.state == State::Running
            && Some(last.at) >= record.began
            && last.at < self.task.began;
        failure.filter(|it| is_new && it.cut_short.is_none())
    }
}
