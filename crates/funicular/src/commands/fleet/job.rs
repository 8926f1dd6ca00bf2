//! What is asked of a fleet, done to one member by the commands for one cluster.

use std::rc::Rc;
use std::time::Duration;

use funicular_core::{
    Failure, Goal, Happening, Outcome, Purpose, Result, Scope, Version, Wanted, text,
};
use funicular_engine::{Journal, Platform, Run, ran_out_of_patience};
use funicular_fleet::{
    Access, Attempt, Clusters, Heading, Health, Phase, Record, Screening, State, Watch,
};
use funicular_operators::{Operators, Wish};
use funicular_upgrade::Ending;
use jiff::Timestamp;

use crate::Exit;
use crate::arguments::Asked;
use crate::arguments::fleet::{Members, Order};
use crate::arguments::operators::Which;
use crate::commands::assess::{Checked, examine};
use crate::commands::upgrade::{Cluster, connect};
use crate::commands::{operator_name, operators, run};
use crate::fleet::Fleet;
use crate::operators::together;
use crate::release::{self, Cargo};
use crate::setup::Setup;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Check,
    Plan,
    Prepare,
    Upgrade,
}

pub struct Job<'a> {
    setup: &'a Setup,
    pub fleet: Fleet,
    pub verb: Verb,
    /// The rollout's.
    pub name: String,
    asked: Asked,
    cargo: Cargo,
    /// With one, operators move and the cluster stays.
    wish: Option<Wish>,
    began: Timestamp,
}

impl<'a> Job<'a> {
    /// A release that cannot be used is shown here, and the error is then how the command ends.
    /// `resume` and `retry` give the `name` of the rollout that they go on with.
    pub async fn new(
        setup: &'a Setup,
        flags: &Members,
        order: Order,
        verb: Verb,
        name: Option<String>,
    ) -> Result<Result<Self, Exit>> {
        let is_of_operators = order.all_operators || !order.operator.is_empty();
        if verb == Verb::Prepare && is_of_operators {
            return Err(Failure::new("an upgrade of operators has nothing to prepare")
                .remedy("Use `funicular fleet plan`."));
        }
        if verb != Verb::Check
            && !is_of_operators
            && order.asked.to.is_none()
            && order.asked.release.is_none()
        {
            return Err(Failure::new("nothing says what to upgrade").remedy(
                "Pass --to VERSION, --release RELEASE, --operator PACKAGE or --all-operators.",
            ));
        }
        let mut fleet = Fleet::gather(setup, flags, &order).await?;
        let Order { operator: packages, operator_channel: channel, asked, .. } = order;
        if verb == Verb::Prepare {
            fleet.disrupts_nothing();
        }
        let mut wish = None;
        if is_of_operators {
            let which = Which { packages, package: Vec::new(), to: None, namespace: None };
            wish = Some(Wish { channel, ..which.wish(funicular_operators::Verb::Upgrade)? });
            let by_api = fleet.members.iter_mut().filter(|it| it.access == Access::Api);
            by_api.for_each(|it| it.access = Access::Heavy);
        }
        // Once, and not by every member at the same moment.
        setup.library(&asked.sources).named().await?;
        let cargo = match release::load_asked(setup, &asked).await? {
            Ok(cargo) => cargo,
            Err(exit) => return Ok(Err(exit)),
        };
        let mut job = Self {
            setup,
            fleet,
            verb,
            asked,
            cargo,
            wish,
            name: String::new(),
            began: Timestamp::now(),
        };
        let is_typed = name.is_none();
        job.name = name.unwrap_or_else(|| job.usual_name(flags));
        let begun = job.begun()?;
        if is_typed {
            job.fleet.vet_exceptions(flags, &begun)?;
        }
        job.fleet.select(flags, &begun)?;
        if verb != Verb::Check {
            job.fleet.policy.vet(&job.fleet.members)?;
        }
        Ok(Ok(job))
    }

    /// What the state folder has of this rollout.
    pub fn earlier(&self) -> Result<Option<(Heading, Vec<Record>)>> {
        let store = if self.verb == Verb::Check { None } else { self.setup.existing_rollouts()? };
        Ok(store.map(|it| it.load(&self.name)).transpose()?.flatten())
    }

    /// The members that it has changed, unless it is done.
    fn begun(&self) -> Result<Vec<Record>> {
        let unfinished = self.earlier()?.filter(|(it, _)| it.phase != Phase::Done);
        let Some((Heading { name, task, invocation, .. }, mut records)) = unfinished else {
            return Ok(Vec::new());
        };
        if invocation.origin != self.fleet.origin {
            let [then, now] = [&invocation.origin, &self.fleet.origin]
                .map(|it| it.as_deref().unwrap_or("its flags alone"));
            return Err(Failure::new(format!("the rollout {name} took its members from {then}, and this command takes them from {now}"))
                .remedy("Go back to that kubeconfig, or begin another rollout with --name."));
        }
        records.retain(|it| task == self.task() && (it.began.is_some() || it.has_failed()));
        Ok(records)
    }

    /// Such as "upgrade to 4.11.5".
    pub fn task(&self) -> String {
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

    fn target(&self) -> String {
        let release = self.cargo.payload.as_ref().map(|it| it.contents.name.clone());
        release.or(self.asked.to.map(|it| it.to_string())).unwrap_or_else(|| "operators".into())
    }

    /// Without one given, the same command comes to the same name, and so resumes.
    fn usual_name(&self, flags: &Members) -> String {
        let suffix = if self.verb == Verb::Prepare { "-prepare" } else { "" };
        if let Some(name) = &self.fleet.policy.name {
            return format!("{name}{suffix}");
        }
        let common = self.setup.flags();
        let paths = [&flags.kubeconfigs, &flags.fleet, &common.kubeconfig, &common.from];
        let paths =
            paths.map(|it| Some(it.as_ref()?.canonicalize().ok()?.to_string_lossy().into_owned()));
        let selector = flags.selector.as_ref().map(ToString::to_string);
        let same = serde_json::json!([
            self.task(),
            paths,
            flags.contexts,
            flags.hub,
            common.context,
            flags.cluster,
            selector,
            self.fleet.origin
        ]);
        format!("{}{suffix}-{}", self.target(), &text::sha256(same.to_string().as_bytes())[..6])
    }

    async fn setup_of(&self, member: usize, cluster_id: Option<&str>) -> Result<Setup> {
        let Fleet { members, ways, cgu, .. } = &self.fleet;
        let mut setup =
            self.setup.for_member(&ways[member], &members[member].windows, cluster_id).await?;
        let (pre_pulls, backs_up) =
            cgu.as_ref().map_or((false, false), |it| (it.pre_pulls, it.backs_up));
        let asks_for_backup =
            backs_up || self.asked.openshift.backup || setup.for_openshift().backup;
        setup.prepare_openshift(
            pre_pulls || (self.verb == Verb::Prepare && !asks_for_backup),
            backs_up,
        );
        Ok(setup)
    }

    /// A patch that is published in the middle of a rollout has had no canary.
    fn pinned(&self, target: Option<Version>) -> Asked {
        let to = self.asked.to.map(|wanted| target.map_or(wanted, Wanted::Exactly));
        Asked { to, ..self.asked.clone() }
    }

    async fn check(
        &self,
        member: usize,
        asked: &Asked,
        cargo: &Cargo,
        wish: Option<Wish>,
    ) -> Result<Checked> {
        let setup = &self.setup_of(member, None).await?;
        let Some(wish) = wish else { return Box::pin(examine(setup, asked, cargo)).await };
        let seen =
            Box::pin(operators::assess(setup, &setup.library(&asked.sources), wish, &asked.accept))
                .await?;
        let is_known = !seen.snapshot.state.cluster_id.is_empty();
        let mut checked = Checked::of(seen, None);
        checked.cluster_id.retain(|_| is_known);
        Ok(checked)
    }

    async fn carry_out(&self, member: usize, record: &Record, watch: &Rc<Watch>) -> Result<Ending> {
        let setup = &watch.stop.or(self.setup_of(member, record.cluster_id.as_deref())).await?;
        let asked = &self.pinned(record.target);
        if let Some(wish) = self.wish.clone() {
            let (cluster, name) = watch.stop.or(crate::operators::connect(setup)).await?;
            let goal =
                watch.stop.or(operators::live_goal(setup, &*cluster, &wish, &asked.accept)).await?;
            let operators = Operators::new(
                &*cluster,
                name,
                setup.library(&asked.sources),
                wish,
                setup.repairs()?,
            );
            return self.attend(setup, &operators, &goal, watch).await;
        }
        match watch.stop.or(Box::pin(connect(setup, asked, &self.cargo))).await? {
            (Cluster::OpenShift(cluster), goal) => {
                self.attend(setup, &together(setup, &asked.sources, &*cluster)?, &goal, watch).await
            }
            (Cluster::Kubeadm(cluster), goal) => {
                let cluster = self.cargo.on(setup, &cluster);
                self.attend(setup, &together(setup, &asked.sources, &cluster)?, &goal, watch).await
            }
        }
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
        (cx.stop, cx.cluster_id) = (watch.stop.clone(), setup.screened_id().map(Rc::from));
        if self.verb != Verb::Prepare {
            return Ok(run::run_unattended(platform, goal, journal, &cx).await);
        }
        cx.policy = Rc::default();
        Ok(Box::pin(funicular_upgrade::prepare(platform, goal, journal, operator_name(), &cx))
            .await)
    }

    async fn unfinished_run(&self, record: &Record) -> Option<Run> {
        let run = self.setup.journal().ok()?.latest(record.cluster_id.as_ref()?).await.ok()??;
        (run.is_unfinished() && run.purpose() != Purpose::Prepare && self.verb != Verb::Prepare)
            .then_some(run)
    }

    /// The process may have died between a member's failure and the rollout's record of it.
    async fn unrecorded_failure(&self, record: &Record) -> Option<Failure> {
        let last = self.unfinished_run(record).await?.events.pop()?;
        let Happening::RunEnded { failure, .. } = last.what else { return None };
        let is_new =
            record.state == State::Running && Some(last.at) >= record.began && last.at < self.began;
        failure.filter(|it| is_new && !Watch::has_caused(it) && !ran_out_of_patience(it))
    }
}

impl Fleet {
    fn disrupts_nothing(&mut self) {
        (self.policy.soak, self.policy.waves, self.policy.after) =
            (Duration::ZERO, Vec::new(), Vec::new());
        self.policy.starts_within = None;
        self.members.iter_mut().for_each(|it| it.windows = funicular_policy::Windows::default());
    }
}

impl Clusters for Job<'_> {
    async fn screen(&self, member: usize, target: Option<Version>) -> Result<Screening> {
        let checked =
            self.check(member, &self.pinned(target), &self.cargo, self.wish.clone()).await?;
        Ok(Screening {
            cluster_id: Some(checked.cluster_id).filter(|id| !id.is_empty()),
            version: checked.version,
            target: checked.target.and_then(Wanted::exactly).filter(|_| self.verb != Verb::Prepare),
            findings: checked.findings,
            is_current: checked.steps == Some(0),
            disruption: checked.disruption,
        })
    }

    async fn run(
        &self,
        member: usize,
        record: &Record,
        is_resumed: bool,
        watch: &Rc<Watch>,
    ) -> Attempt {
        if is_resumed && let failure @ Some(_) = self.unrecorded_failure(record).await {
            return Attempt { failure, is_unread: false, is_part_way: true };
        }
        let Ending { outcome, failure, changed_cluster } =
            Box::pin(self.carry_out(member, record, watch)).await.unwrap_or_else(|failure| {
                Ending {
                    outcome: Outcome::Unreadable,
                    failure: Some(failure),
                    changed_cluster: false,
                }
            });
        let is_part_way =
            failure.is_some() && (changed_cluster || self.unfinished_run(record).await.is_some());
        Attempt { failure, is_unread: outcome == Outcome::Unreadable, is_part_way }
    }

    async fn examine(&self, member: usize) -> Result<Health> {
        if self.verb == Verb::Prepare {
            return Ok(Health::default());
        }
        let asked = Asked {
            accept: self.asked.accept.clone(),
            sources: self.asked.sources.clone(),
            ..Asked::default()
        };
        let wish =
            self.wish.clone().map(|it| Wish { verb: funicular_operators::Verb::Check, ..it });
        let mut findings = self.check(member, &asked, &Cargo::default(), wish).await?.findings;
        let is_in_motion = findings.iter().any(funicular_openshift::says_in_motion);
        findings.retain(|it| it.stands_in_the_way() && !funicular_openshift::says_in_motion(it));
        Ok(Health { ailments: findings, is_in_motion })
    }
}
