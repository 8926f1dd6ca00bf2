//! What the commands that change a cluster share: consent, interruptions, and the last word.

use std::cell::Cell;
use std::io::IsTerminal;
use std::rc::Rc;
use std::time::{Duration, Instant};

use funicular_core::{Failure, Goal, Outcome, Plan, Purpose, Result, Scope, text};
use funicular_engine::{Context, Identity, Journal, Platform, Stop};
use funicular_upgrade::{Ending, Operator};

use super::Interruptions;
use crate::Exit;
use crate::arguments::Format;
use crate::setup::Setup;
use crate::show::{Page, Progress};

struct Person<'a> {
    /// `None` for a member of a fleet, whose plan was agreed to with the rollout's.
    progress: Option<&'a Progress>,
    goal: &'a Goal,
    /// `--yes` was given.
    has_agreed: bool,
    has_declined: Cell<bool>,
}

pub async fn run<P: Platform>(setup: &Setup, platform: &P, goal: &Goal, yes: bool) -> Result<Exit> {
    let journal = setup.journal()?;
    let progress = Progress::for_upgrade(setup.format());
    let shown = progress.clone();
    let mut cx = setup.context_with(P::patience(), move |event| shown.show(event));
    if goal.purpose == Purpose::Restore {
        // It waits for no window, and no hook or gate that may need the API holds it up.
        cx.policy = Rc::default();
    }
    let person =
        Person { progress: Some(&progress), goal, has_agreed: yes, has_declined: Cell::new(false) };

    let began = Instant::now();
    let ending = tokio::select! {
        ending = Box::pin(funicular_upgrade::upgrade(platform, goal, journal, &person, &cx)) => ending,
        () = two_interruptions(Interruptions::listen()?, &cx.stop, |line| progress.say(line)) => Ending {
            outcome: Outcome::Stopped,
            failure: Some(Failure::new("stopped at once, as asked; what is under way in the cluster finishes by itself")),
            changed_cluster: true,
        },
    };
    progress.clear();

    let closing = closing(goal, &ending, began.elapsed());
    match &ending.failure {
        // What the operator asked for is no error.
        Some(failure) if person.has_declined.get() || cx.stop.check().is_err() => {
            Page::stderr().cause("ended: ", failure).line("", &closing).print()
        }
        Some(failure) => Page::stderr().failure(failure).line("", &closing).print(),
        None if setup.format() == Format::Json => {}
        None => Page::stdout().success(&closing).print(),
    }
    Ok(ending.outcome.into())
}

/// For a member of a fleet.
pub(super) async fn run_unattended<P: Platform>(
    platform: &P,
    goal: &Goal,
    journal: Rc<dyn Journal>,
    cx: &Context,
) -> Ending {
    let person = Person { progress: None, goal, has_agreed: true, has_declined: Cell::new(false) };
    Box::pin(funicular_upgrade::upgrade(platform, goal, journal, &person, cx)).await
}

fn closing(goal: &Goal, ending: &Ending, took: Duration) -> String {
    let has_paused_pool = goal.rollout.pools.all().iter().any(|pool| pool.paused)
        || goal.accepted.contains(funicular_openshift::POOL_LEFT_BEHIND.id);
    let part = match goal.scope {
        Scope::Everything if has_paused_pool => "Apart from its paused pools, the cluster is",
        Scope::Nodes | Scope::Kubelets if has_paused_pool => {
            "Apart from the paused pools, the nodes are"
        }
        Scope::Everything => "The cluster is",
        Scope::ControlPlane => "The control plane is",
        Scope::Nodes => "The nodes are",
        Scope::Kubelets => "The kubelets are",
    };
    let target =
        goal.contents().map_or(goal.version().to_string(), |it| format!("release {}", it.name));
    let took = text::duration(took);
    match (goal.purpose, ending.outcome, ending.changed_cluster) {
        (Purpose::Restore, Outcome::Done, _) => {
            format!("The cluster is restored. This took {took}.")
        }
        (Purpose::Operators | Purpose::Nodes, Outcome::Done, true) => {
            format!("Done: {}. This took {took}.", task(goal))
        }
        (Purpose::Nodes, Outcome::Done, false) if goal.reboot.is_some() => {
            "No node needs a reboot. Nothing was changed.".into()
        }
        (Purpose::Operators | Purpose::Nodes, Outcome::Done, false) => {
            format!("There is nothing left to do to {}. Nothing was changed.", task(goal))
        }
        (Purpose::Rollback, Outcome::Done, true) => {
            format!("{part} back at {target}. This took {took}.")
        }
        (Purpose::Rollback, Outcome::Done, false) => {
            format!("{part} not ahead of {target}. Nothing was changed.")
        }
        (_, Outcome::Done, true) => format!("{part} at {target}. This took {took}."),
        (_, Outcome::Done, false) => format!("{part} already at {target}. Nothing was changed."),
        (_, _, false) => "Nothing in the cluster was changed.".into(),
        (purpose, ..) => format!("The {} stopped part-way. {}", purpose.word(), way_on(purpose)),
    }
}

fn task(goal: &Goal) -> &str {
    // A round of reboots has its time after a comma.
    goal.task.as_deref().and_then(|it| it.split(", as asked").next()).unwrap_or_default()
}

/// What to do about an unfinished run.
pub(super) fn way_on(purpose: Purpose) -> String {
    match purpose {
        Purpose::Restore => "If it said that the data is restored, run `funicular abort` and restart the remaining kubelets. If not, run it again.".into(),
        Purpose::Operators => "Run the same command to resume it, or `funicular operators abort` to give it up.".into(),
        Purpose::Nodes => "Run the same `nodes` command to resume it, or `funicular abort` to give it up.".into(),
        _ => format!("Run the same `{}` command to resume it, or `funicular abort` to give it up.", purpose.word()),
    }
}

/// The first interruption asks the run to stop. This returns at the second.
pub(super) async fn two_interruptions(
    mut interruptions: Interruptions,
    stop: &Stop,
    say: impl Fn(&str),
) {
    interruptions.next().await;
    stop.request();
    say("Stopping at the next safe point. Interrupt again to stop now.");
    interruptions.next().await;
}

impl Operator for Person<'_> {
    fn name(&self) -> String {
        super::operator_name()
    }

    async fn agrees<A>(&self, cluster: &Identity, plan: &Plan<A>, grown: bool) -> Result<bool> {
        let Some(progress) = self.progress else { return Ok(true) };
        progress.clear();
        let mut page = progress.page();
        if grown {
            page = page
                .gap()
                .line("", "The plan has steps that are new, or are now done in another way.")
                .gap();
        }
        let (name, target) = (&cluster.name, self.goal.version());
        let page = match self.goal.purpose {
            Purpose::Upgrade | Purpose::Prepare => {
                page.plan(cluster, Some(&self.goal.release), plan)
            }
            Purpose::Rollback => page.steps(&format!("Plan for {name}: back to {target}"), plan),
            Purpose::Operators | Purpose::Nodes => {
                page.steps(&format!("Plan for {name}: {}", task(self.goal)), plan)
            }
            Purpose::Restore => page.steps(&format!("Plan to restore {name}"), plan),
        };
        page.gap().print();
        let agrees = self.has_agreed || go_ahead().await?;
        self.has_declined.set(!agrees);
        Ok(agrees)
    }
}

pub(super) async fn go_ahead() -> Result<bool> {
    if !std::io::stdin().is_terminal() {
        return Err(Failure::new("there is no terminal to ask for consent on")
            .remedy("Pass --yes to run this plan."));
    }
    Page::stderr().prompt("Go ahead? [y/N] ");
    let read = || Ok(std::io::stdin().lines().next().and_then(std::result::Result::ok));
    let line = funicular_engine::apart(read).await?.unwrap_or_default();
    Ok(["y", "yes"].contains(&line.trim().to_lowercase().as_str()))
}
