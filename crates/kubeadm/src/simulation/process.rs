//! One funicular process. Its checks, planner, verifier and safety questions are the real ones, and
//! only what touches a host or the API is modelled.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use funicular_cluster::{Api, Cordon, Hosting, Layer, Reach, Servers};
use funicular_core::{Action as _, Failure, Finding, Goal, Plan, Result, Version};
use funicular_engine::{Actor, Context, Holder, Identity, Platform, Seen};
use funicular_etcd::Survey;
use funicular_policy::{About, Objects};
use futures::future::LocalBoxFuture;
use tokio::time::{Instant, sleep};

use super::world::{Sabotage, World};
use crate::Kubeadm;
use crate::act::safety::Witness;
use crate::action::{Action, CORDON, HOST_UNIT};
use crate::manifest::Component;
use crate::snapshot::{Done, Snapshot};

const LEASE_LASTS: Duration = Duration::from_secs(45);

pub struct Process {
    world: Rc<World>,
    planes: Vec<String>,
    done: RefCell<Done>,
    claim: RefCell<(u64, String)>,
}

pub struct View {
    snapshot: Snapshot,
    fence: u64,
    sabotage: Option<Sabotage>,
}

struct Acting<'a> {
    process: &'a Process,
    snapshot: &'a Snapshot,
    nowhere: Servers,
}

impl Process {
    pub fn new(world: &Rc<World>) -> Self {
        let planes =
            world.cluster.borrow().control_planes().map(|(it, _)| it.name.clone()).collect();
        Self { world: world.clone(), planes, done: RefCell::default(), claim: RefCell::default() }
    }

    fn fenced(&self) -> Result<()> {
        let (mut seen, own) = (self.world.fence.borrow_mut(), self.claim.borrow());
        if seen.0 >= own.0 && *seen != *own {
            return Err(Failure::new("a newer funicular run has taken over this host"));
        }
        seen.clone_from(&own);
        Ok(())
    }

    /// How the host's last step ended.
    async fn follow(&self, host: &str, cx: &Context) -> Result<Result<()>> {
        let last =
            || self.world.steps.borrow().get(host).map_or(Some(Ok(())), |(_, end)| end.clone());
        let seen = || Ok(last().map_or(Seen::Doing("restarting".into()), Seen::Done));
        cx.wait("the step on the host", async || self.world.ask(Some(host), seen).await).await
    }

    async fn edit_cordon(&self, node: &str, from: Cordon, to: Cordon, cx: &Context) -> Result<()> {
        let edit = || {
            self.world.edit_cordon(node, |now| if now == from { to } else { now });
            Ok(Seen::Done(()))
        };
        cx.wait("the cordon", async || self.world.ask(None, edit).await).await
    }

    async fn apply(&self, host: Option<&str>, action: &Action) -> Result<()> {
        let apply = || {
            self.fenced()?;
            self.world.apply(action, &mut self.done.borrow_mut());
            Ok(())
        };
        self.world.ask(host, apply).await
    }

    fn survey(&self) -> Survey {
        let mut survey = self.world.cluster.borrow().etcd.clone();
        for (host, report) in &mut survey.reports {
            if !self.world.member_is_up(host) {
                *report = Err(Failure::transient("connection refused"));
            } else if let (Ok(report), false) = (report, self.world.has_quorum()) {
                report.troubles.push("no leader".into());
            }
        }
        survey
    }

    fn version_on(&self, host: &str) -> Result<Version> {
        let version = self
            .world
            .cluster
            .borrow()
            .host(host)?
            .control_plane
            .as_ref()
            .and_then(|it| it.version_of(Component::ApiServer));
        version
            .filter(|_| self.world.server_is_ready(host))
            .ok_or_else(|| Failure::transient("not ready"))
    }
}

impl Witness for Process {
    fn api_servers(&self) -> impl Iterator<Item = &str> {
        self.planes
            .iter()
            .map(String::as_str)
            .filter(|_| self.world.sabotage.is_none_or(|it| it == Sabotage::CordonMark))
    }

    async fn ready_version(&self, host: &str) -> Result<Version> {
        self.world.ask(Some(host), || self.version_on(host)).await
    }

    async fn survey_etcd(&self) -> Survey {
        let is_blind = self.world.sabotage == Some(Sabotage::Quorum);
        if is_blind { self.world.cluster.borrow().etcd.clone() } else { self.survey() }
    }
}

impl Platform for Process {
    type Snapshot = View;
    type Action = Action;

    async fn settle(&self, cx: &Context) -> Result<bool> {
        let is_busy =
            |(host, (_, end)): (&String, &(_, Option<_>))| end.is_none().then(|| host.clone());
        let busy: Vec<_> = self.world.steps.borrow().iter().filter_map(is_busy).collect();
        for host in &busy {
            let _ = self.follow(host, cx).await?;
        }
        Ok(!busy.is_empty())
    }

    async fn observe(&self, goal: Option<&Goal>, _: &Context) -> Result<View> {
        let world = &self.world;
        let see = || {
            let mut seen = Snapshot {
                etcd: self.survey(),
                done: self.done.borrow().clone(),
                ..world.cluster.borrow().clone()
            };
            for host in &mut seen.hosts {
                if world.is_dead(&host.name) {
                    return Err(Failure::transient(format!("{}: no route to host", host.name)));
                }
                host.step_is_running =
                    world.steps.borrow().get(&host.name).is_some_and(|(_, end)| end.is_none());
                if let Some(plane) = &mut host.control_plane {
                    plane.running.insert(Component::ApiServer, self.version_on(&host.name));
                }
            }
            Ok(View {
                snapshot: seen.staged(goal.unwrap()),
                fence: world.fence.borrow().0,
                sabotage: world.sabotage,
            })
        };
        world.ask(None, see).await
    }

    fn identity(view: &View) -> Identity {
        Kubeadm::identity(&view.snapshot)
    }

    fn about(view: &View, goal: &Goal, subject: Option<&str>) -> About {
        Kubeadm::about(&view.snapshot, goal, subject)
    }

    fn check(view: &View, goal: Option<&Goal>) -> Vec<Finding> {
        Kubeadm::check(&view.snapshot, goal)
    }

    fn plan(view: &View, goal: &Goal) -> Plan<Action> {
        let mut plan = Kubeadm::plan(&view.snapshot, goal);
        for stage in plan.stages.iter_mut().filter(|_| view.sabotage == Some(Sabotage::Order)) {
            stage.steps.reverse();
            stage.steps.iter_mut().for_each(|step| step.after.clear());
        }
        plan
    }

    fn verify(view: &View, goal: &Goal, plan: &Plan<Action>) -> Vec<String> {
        let violations = Kubeadm::verify(&view.snapshot, goal, plan);
        if view.sabotage == Some(Sabotage::Order) { Vec::new() } else { violations }
    }

    async fn lease(&self, holder: &Holder) -> Result<Option<String>> {
        let take = || {
            let mut lease = self.world.lease.borrow_mut();
            let rival = lease
                .clone()
                .filter(|(client, at)| *client != holder.client && at.elapsed() < LEASE_LASTS);
            if rival.is_none() {
                *lease = Some((holder.client.clone(), Instant::now()));
            }
            Ok(rival.map(|(client, _)| client))
        };
        self.world.ask(None, take).await
    }

    async fn release(&self, holder: &Holder) -> Result<()> {
        let release =
            || Ok(self.world.lease.borrow_mut().take_if(|(client, _)| *client == holder.client));
        self.world.ask(None, release).await.map(drop)
    }

    async fn claim(&self, view: &View, holder: &str) -> Result<()> {
        self.claim.replace((view.fence + 1, holder.to_owned()));
        self.world.ask(Some("cp1"), || self.fenced()).await
    }

    fn actor<'a>(&'a self, view: &'a View, _: &'a Goal) -> impl Actor<Action = Action> {
        Acting { process: self, snapshot: &view.snapshot, nowhere: Servers::default() }
    }

    async fn rest(&self, cx: &Context) -> Result<()> {
        let Some(version) = self.done.borrow_mut().steered.take() else { return Ok(()) };
        let lift = || {
            self.world.apply(&Action::Steer { version, avoid: false }, &mut Done::default());
            Ok(Seen::Done(()))
        };
        cx.wait("the nodes' taints", async || self.world.ask(None, lift).await).await
    }
}

impl Reach for Process {
    fn reach(&self) -> LocalBoxFuture<'_, Result<Api>> {
        Box::pin(async { Err(Failure::new("bug: the model has no real API")) })
    }
}

impl Hosting for Process {
    fn hops_ahead(view: &View, goal: &Goal) -> Vec<(Version, Version)> {
        Kubeadm::hops_ahead(&view.snapshot, goal)
    }

    fn brings(action: &Action) -> Option<Version> {
        Kubeadm::brings(action)
    }

    fn layer(action: &Action) -> Option<Layer> {
        Kubeadm::layer(action)
    }
}

impl Acting<'_> {
    async fn host_step(&self, action: &Action, cx: &Context) -> Result<()> {
        let (process @ Process { world, .. }, host) = (self.process, action.subject());
        let drains = action.drains();
        if drains {
            world.ask(Some(host), || process.fenced()).await?;
            cx.will_change(CORDON).await?;
            let mark = if world.sabotage == Some(Sabotage::CordonMark) {
                Cordon::Theirs
            } else {
                Cordon::Ours
            };
            process.edit_cordon(host, Cordon::None, mark, cx).await?;
            cx.stop.sleep(world.seconds(1..25)).await?;
        }
        if action.restart().is_some() {
            let is_clear = async || Ok(Seen::unless(process.unsafe_to_restart(host).await));
            cx.stop.or(cx.wait("a safe moment to stop it", is_clear)).await?;
        }
        cx.stop.check()?;
        cx.will_change(HOST_UNIT).await?;
        let id = format!("{} {}", process.claim.borrow().1, cx.step().unwrap());
        world.ask(Some(host), || process.fenced().and_then(|()| world.launch(action, &id))).await?;
        let outcome = process.follow(host, cx).await?;
        cx.undid(HOST_UNIT).await;
        outcome?;
        if let Some(config) = action.machine().and_then(|it| it.config.clone()) {
            let note = &Action::NoteConfig { host: host.to_owned(), config };
            cx.wait("the Node's annotations", async || {
                process.apply(None, note).await.map(Seen::Done)
            })
            .await?;
        }
        if drains { self.uncordon(host, cx).await } else { Ok(()) }
    }

    async fn uncordon(&self, host: &str, cx: &Context) -> Result<()> {
        self.process.edit_cordon(host, Cordon::Ours, Cordon::None, cx).await?;
        cx.undid(CORDON).await;
        Ok(())
    }
}

impl Actor for Acting<'_> {
    type Action = Action;

    fn objects(&self) -> &impl Objects {
        &self.nowhere
    }

    async fn may_start(&self, action: &Action) -> Result<Seen<()>> {
        self.process.objection(self.snapshot, action).await.map(Seen::unless)
    }

    async fn perform(&self, action: &Action, cx: &Context) -> Result<()> {
        sleep(self.process.world.seconds(0..4)).await;
        match action {
            Action::PullImages { host, .. } | Action::StageMachine { host, .. } => {
                self.process.apply(Some(host), action).await
            }
            _ if action.is_host_step() => self.host_step(action, cx).await,
            _ => self.process.apply(None, action).await,
        }
    }

    async fn undo(&self, action: &Action, cx: &Context) -> Result<()> {
        let Some(host) = action.drains().then(|| action.subject()) else { return Ok(()) };
        let (process @ Process { world, .. }, busy) =
            (self.process, Failure::new("it is not idle"));
        let is_idle = || world.steps.borrow().get(host).is_none_or(|(_, end)| end.is_some());
        world.ask(Some(host), || is_idle().then_some(()).ok_or(busy).and(process.fenced())).await?;
        self.uncordon(host, cx).await
    }
}
