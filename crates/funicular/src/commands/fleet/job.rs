//! A fleet command's task, its members, and the name of its rollout.

use std::rc::Rc;
use std::time::Duration;

use funicular_core::{Failure, Result, Version, text};
use funicular_fleet::{
    Access, Attempt, Clusters, Heading, Health, Phase, Record, Screening, Watch,
};
use funicular_operators::Wish;
use jiff::Timestamp;

use super::task::{Assignment, Task, Verb};
use crate::Exit;
use crate::arguments::fleet::{Members, Order};
use crate::arguments::operators::Which;
use crate::fleet::Fleet;
use crate::setup::Setup;
use crate::{release, show};

pub struct Job<'a> {
    setup: &'a Setup,
    pub fleet: Fleet,
    pub task: Task,
    /// The rollout's.
    pub name: String,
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
        let is_of_operators = order.is_of_operators();
        if verb == Verb::Prepare && is_of_operators {
            return Err(Failure::new("an upgrade of operators has nothing to prepare")
                .remedy("Use `funicular fleet plan`."));
        }
        if verb != Verb::Check && !order.has_target() {
            return Err(Failure::new("nothing says what to upgrade").remedy(
                "Pass --to VERSION, --release RELEASE, --operator PACKAGE or --all-operators.",
            ));
        }
        let mut fleet = Fleet::gather(setup, flags, &order).await?;
        let Order { operator: packages, operator_channel: channel, asked, repair: repairs, .. } =
            order;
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
        let (pre_pulls, backs_up) =
            fleet.cgu.as_ref().map_or((false, false), |it| (it.pre_pulls, it.backs_up));
        let task = Task {
            verb,
            asked,
            cargo,
            wish,
            pre_pulls,
            backs_up,
            repairs,
            began: Timestamp::now(),
        };
        let mut job = Self { setup, fleet, task, name: String::new() };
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
        let store =
            if self.task.verb == Verb::Check { None } else { self.setup.existing_rollouts()? };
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
        let is_same = task == self.task.describe();
        records.retain(|it| is_same && (it.began.is_some() || it.has_failed()));
        Ok(records)
    }

    /// Without one given, the same command comes to the same name, and so resumes.
    fn usual_name(&self, flags: &Members) -> String {
        let suffix = if self.task.verb == Verb::Prepare { "-prepare" } else { "" };
        if let Some(name) = &self.fleet.policy.name {
            return format!("{name}{suffix}");
        }
        let common = self.setup.flags();
        let paths = [&flags.kubeconfigs, &flags.fleet, &common.kubeconfig, &common.from];
        let paths =
            paths.map(|it| Some(it.as_ref()?.canonicalize().ok()?.to_string_lossy().into_owned()));
        let selector = flags.selector.as_ref().map(ToString::to_string);
        let same = serde_json::json!([
            self.task.describe(),
            paths,
            flags.contexts,
            flags.hub,
            common.context,
            flags.cluster,
            selector,
            self.fleet.origin
        ]);
        format!(
            "{}{suffix}-{}",
            self.task.target(),
            &text::sha256(same.to_string().as_bytes())[..6]
        )
    }

    /// A mistyped name would be waited for in silence.
    pub fn warn_of_unknown_rollouts(&self) -> Result<()> {
        let known = self.setup.existing_rollouts()?.map(|it| it.names()).transpose()?;
        let known = known.unwrap_or_default();
        for other in self.fleet.policy.after.iter().filter(|it| !known.contains(it)) {
            show::warning(&format!("it is to wait for {other}, and no rollout has that name yet"));
        }
        Ok(())
    }

    fn assignment(&self, member: usize) -> Assignment<'_> {
        let Self { setup, fleet, task, .. } = self;
        Assignment {
            task,
            setup,
            way: &fleet.ways[member],
            windows: &fleet.members[member].windows,
        }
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
        self.assignment(member).screen(target).await
    }

    async fn run(
        &self,
        member: usize,
        record: &Record,
        is_resumed: bool,
        watch: &Rc<Watch>,
    ) -> Attempt {
        self.assignment(member).run(record, is_resumed, watch).await
    }

    async fn examine(&self, member: usize) -> Result<Health> {
        self.assignment(member).examine().await
    }
}
