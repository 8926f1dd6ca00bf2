//! From flags and the config file to a cluster, a goal and a journal.

mod hosts;
mod member;
mod state;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use funicular_cluster::{Api, Login};
use funicular_config::Config;
use funicular_core::{Event, Failure, Goal, Knowledge, Pools, Release, Result, Rollout, Severity};
use funicular_engine::{Context, Events, Journal, Patience, SqliteJournal, Stop};
use funicular_oci::Registries;
use funicular_operators::Library;
use funicular_policy::{Moment, Policy};
use funicular_release::{Helm, Mirror, Payload, TrustedKeys};

pub use self::member::Way;
use crate::arguments::operators::Sources;
use crate::arguments::{Asked, Common, Format};
use crate::release::Cargo;
use crate::show::Progress;

pub struct Setup {
    flags: Common,
    config: Config,
    knowledge: Arc<Knowledge>,
    shared: Rc<Shared>,
    member: Option<member::Membership>,
    /// In place of the state folder's.
    hub_journal: Option<Rc<dyn Journal>>,
}

/// What is opened once, however many clusters a command is about.
#[derive(Default)]
struct Shared {
    journal: OnceCell<Rc<SqliteJournal>>,
    /// By the catalogs that they were named.
    libraries: RefCell<HashMap<Vec<String>, Rc<Library>>>,
}

impl Setup {
    pub fn new(flags: Common) -> Result<Self> {
        let config = Config::load(flags.config.as_deref())?;
        let mut knowledge = Knowledge::built_in();
        for file in config.knowledge.iter().chain(&flags.knowledge) {
            Arc::make_mut(&mut knowledge).extend(funicular_config::read_knowledge(file)?);
        }
        Ok(Self::of(flags, config, knowledge))
    }

    fn of(flags: Common, config: Config, knowledge: Arc<Knowledge>) -> Self {
        Self { flags, config, knowledge, shared: Rc::default(), member: None, hub_journal: None }
    }

    pub fn flags(&self) -> &Common {
        &self.flags
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn from(&self) -> Option<&Path> {
        self.flags.from.as_deref()
    }

    pub fn knowledge(&self) -> &Knowledge {
        &self.knowledge
    }

    pub fn policy(&self) -> &Policy {
        &self.config.policy
    }

    pub fn format(&self) -> Format {
        self.flags.output
    }

    pub fn for_openshift(&self) -> &funicular_config::OpenShift {
        &self.config.openshift
    }

    pub fn progress(&self) -> Rc<Progress> {
        if self.member.is_some() { Progress::silent() } else { Progress::on_stderr() }
    }

    pub fn context(&self, progress: &Rc<Progress>) -> Context {
        let progress = progress.clone();
        self.context_with(Patience::default(), move |event| progress.show(event))
    }

    /// `usual` is for what the config file does not set.
    pub fn context_with(&self, usual: Patience, show: impl Fn(&Event) + 'static) -> Context {
        let events = Events::new(jiff::Timestamp::now, show);
        let timeouts = self.config.timeouts;
        let idle = timeouts.idle.unwrap_or(usual.idle);
        let patience = Patience { idle, limit: timeouts.limit.unwrap_or(usual.limit.max(idle)) };
        let mut cx = Context::new(events, patience, Stop::default());
        cx.policy = Rc::new(self.config.policy.clone());
        cx
    }

    pub fn rollout(&self) -> Rollout {
        let config @ Config { pools, timeouts, policy, .. } = &self.config;
        Rollout {
            pools: Pools::new(pools.clone()),
            turn_away: config.turn_away,
            pauses_for_handover: config.pause_for_handover,
            balancer_patience: timeouts.balancer.unwrap_or(Rollout::default().balancer_patience),
            tells_balancer: policy.hooks.has(Moment::BeforeControlPlane),
            waits_for_workloads: config.wait_for_workloads,
            steers: config.steer,
            is_paced: policy.paces_nodes(),
            backs_up: config.openshift.backup,
            pre_pulls: config.openshift.pre_pull,
        }
    }

    pub fn names_a_kubeconfig(&self) -> bool {
        let of_member = self.member.as_ref().is_some_and(|it| it.kubeconfig.is_some());
        of_member || self.flags.kubeconfig.is_some() || self.flags.context.is_some()
    }

    pub fn require_cluster(&self) -> Result<()> {
        self.from().is_none().then_some(()).ok_or_else(|| {
            Failure::new("this command needs the cluster itself").remedy("Leave --from out.")
        })
    }

    pub async fn api(&self) -> Result<Api> {
        Ok(self.login().await?.api())
    }

    pub async fn login(&self) -> Result<Login> {
        match &self.member {
            Some(member) => member.login().await,
            None => {
                Login::new(self.flags.kubeconfig.as_deref(), self.flags.context.as_deref()).await
            }
        }
    }

    /// The waivers, each checked against the findings that exist.
    pub fn accepted(&self, flags: &[String]) -> Result<BTreeSet<String>> {
        let accepted: BTreeSet<_> = flags.iter().chain(&self.config.accept).cloned().collect();
        for id in &accepted {
            let rule = crate::commands::rule(id)?;
            if id.ends_with('*') {
                return Err(Failure::new(format!("{id} names no single finding"))
                    .remedy("Accept each by its own id."));
            }
            if !rule.waivable && rule.severity <= Severity::Unknown {
                return Err(Failure::new(format!("{id} cannot be accepted"))
                    .remedy(format!("Mend its cause; see `funicular explain {id}`.")));
            }
        }
        Ok(accepted)
    }

    pub async fn goal(&self, asked: &Asked, cargo: &Cargo) -> Result<Option<Goal>> {
        self.accepted(&asked.accept)?;
        crate::openshift::refuse_its_flags(asked)?;
        let (release, usual_way) = match (&cargo.payload, asked.to) {
            (Some(payload), _) => (payload.release(), &payload.definition.via[..]),
            (None, Some(wanted)) => {
                (Release::of(self.mirror(None)?.resolve(wanted).await?), &[][..])
            }
            (None, None) => return Ok(None),
        };
        let release = Release { etcd: asked.etcd_version.clone(), ..release };
        if let Some(stray) = asked.via.iter().find(|via| via.minor >= release.version.minor) {
            return Err(Failure::new(format!(
                "--via {stray} is not on the way to {}",
                release.version
            ))
            .remedy("Name only patches of earlier minors."));
        }
        Ok(Some(Goal { via: [&asked.via, usual_way].concat(), ..self.goal_for(asked, release)? }))
    }

    pub fn goal_for(&self, asked: &Asked, release: Release) -> Result<Goal> {
        let (scope, via, accepted) =
            (asked.scope(), asked.via.clone(), self.accepted(&asked.accept)?);
        Ok(Goal { scope, via, accepted, ..self.plain_goal(release) })
    }

    /// With the config file's settings, and none of a command's.
    pub fn plain_goal(&self, release: Release) -> Goal {
        let task = release.contents.as_ref().map(|it| format!("release {}", it.name));
        Goal {
            task,
            rollout: self.rollout(),
            knowledge: self.knowledge.clone(),
            ..Goal::new(release)
        }
    }

    pub fn mirror(&self, release: Option<&Payload>) -> Result<Mirror> {
        let location = self.flags.binaries.as_deref().or(self.config.binaries.as_deref());
        match release {
            Some(payload) => Mirror::for_release(location, self.downloads()?, payload),
            None => Mirror::new(location, self.downloads()?),
        }
    }

    pub fn registries(&self, plain: &[String], are_off: bool) -> Registries {
        let config = &self.config.operators;
        Registries {
            plain: [plain, &config.plain_http].concat(),
            are_off: are_off || config.spares_registries,
        }
    }

    pub fn library(&self, flags: &Sources) -> Rc<Library> {
        let named =
            if flags.catalog.is_empty() { &self.config.operators.catalogs } else { &flags.catalog };
        let new = || {
            Rc::new(Library::new(
                named.clone(),
                self.registries(&flags.plain_http, flags.no_registries),
            ))
        };
        // With none named, it holds the cluster's own, which no other cluster may be given.
        if named.is_empty() {
            return new();
        }
        self.shared.libraries.borrow_mut().entry(named.clone()).or_insert_with(new).clone()
    }

    pub fn trusted_keys(&self) -> Result<TrustedKeys> {
        TrustedKeys::read(
            &[&self.flags.trusted_key[..], &self.config.releases.trusted_keys].concat(),
        )
    }

    pub fn helm(&self) -> Helm {
        Helm::new(self.config.releases.helm.clone())
    }
}
