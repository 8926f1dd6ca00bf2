//! From flags and the config file to a cluster, a goal and a journal.

mod member;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use funicular_cluster::{Api, Login, Node, Source};
use funicular_config::Config;
use funicular_core::{Event, Failure, Goal, Knowledge, Pools, Release, Result, Rollout, Severity};
use funicular_engine::{Context, Events, Journal, Patience, Run, SqliteJournal, Stop};
use funicular_fleet::Store;
use funicular_inventory::{Host, Inventory, Role, RoleGroups};
use funicular_kubeadm::{Kubeadm, Member, REBOOT};
use funicular_oci::Registries;
use funicular_operators::Library;
use funicular_policy::{Moment, Policy};
use funicular_release::{Helm, Mirror, Payload, TrustedKeys};
use funicular_ssh::{Destination, Switchboard};

pub use self::member::Way;
use crate::arguments::operators::Sources;
use crate::arguments::{Asked, Common, Format};
use crate::release::Cargo;
use crate::show::{self, Progress};

pub struct Setup {
    flags: Common,
    config: Config,
    knowledge: Arc<Knowledge>,
    shared: Rc<Shared>,
    member: Option<member::Membership>,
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
        Ok(Self { flags, config, knowledge, shared: Rc::default(), member: None })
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

    fn inventory_paths(&self) -> &[PathBuf] {
        if self.flags.inventory.is_empty() { &self.config.inventory } else { &self.flags.inventory }
    }

    fn ssh_user(&self) -> Option<&str> {
        self.flags.ssh_user.as_deref().or(self.config.ssh_user.as_deref())
    }

    pub fn has_hosts(&self) -> bool {
        !self.inventory_paths().is_empty() || self.ssh_user().is_some()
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

    pub fn require_hosts(&self) -> Result<()> {
        self.require_cluster()?;
        self.has_hosts().then_some(()).ok_or_else(|| {
            Failure::new("this command needs the cluster's hosts")
                .remedy("Pass an Ansible inventory, as in -i inventory.ini, or a kubeconfig and --ssh-user.")
        })
    }

    pub async fn hosts(&self) -> Result<Vec<Host>> {
        self.require_hosts()?;
        let mut hosts = if self.inventory_paths().is_empty() {
            self.hosts_of_nodes().await?
        } else {
            self.inventory()?.hosts
        };
        if let Some(user) = self.ssh_user() {
            if !funicular_inventory::is_plain_word(user) {
                return Err(Failure::new("--ssh-user is not a user's name")
                    .remedy("Pass one such as root or ops."));
            }
            hosts
                .iter_mut()
                .filter(|host| host.user.is_none())
                .for_each(|host| host.user = Some(user.into()));
        }
        Ok(hosts)
    }

    async fn hosts_of_nodes(&self) -> Result<Vec<Host>> {
        let nodes = Node::all(Source::Live(&self.api().await?)).await?;
        if let Some((node, name)) =
            nodes.iter().find_map(|node| Some((&node.name, node.distribution.as_ref()?)))
        {
            return Err(funicular_kubeadm::foreign(node, name));
        }
        // A kubelet writes its own address, so it gets no more trust than an inventory's.
        let host = |Node { name, address, is_control_plane, .. }| {
            let address =
                address.filter(|it| funicular_inventory::is_plain_word(it)).ok_or_else(|| {
                    Failure::new(format!("node {name} has no usable address"))
                        .remedy("Pass an inventory with -i.")
                })?;
            let roles = vec![if is_control_plane { Role::ControlPlane } else { Role::Worker }];
            Ok(Host { name, address, roles, ..Host::default() })
        };
        nodes.into_iter().map(host).collect()
    }

    fn inventory(&self) -> Result<Inventory> {
        let groups = &self.config.groups;
        let roles = RoleGroups {
            control_plane: groups.control_plane.clone(),
            etcd: groups.etcd.clone(),
            worker: groups.worker.clone(),
        };
        let inventory = funicular_inventory::load(self.inventory_paths(), &roles)
            .map_err(|error| Failure::new(error.to_string()).remedy(error.remedy()))?;
        inventory.warnings.iter().for_each(|warning| show::warning(warning));
        Ok(inventory)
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

    pub async fn kubeadm(&self) -> Result<Kubeadm> {
        self.kubeadm_with(&Cargo::default(), &BTreeSet::new()).await
    }

    /// It waits for the hosts that an interrupted run had told to reboot.
    pub async fn kubeadm_for_run(&self, cargo: &Cargo) -> Result<Kubeadm> {
        let mut rebooting = BTreeSet::new();
        if let Some(journal) = self.existing_journal()? {
            // Without a screening, which cluster the hosts are is not known until they answer.
            let clusters: BTreeSet<_> = match self.screened_id() {
                Some(id) => [id.to_owned()].into(),
                None => journal.index()?.into_iter().map(|(cluster, _)| cluster).collect(),
            };
            for cluster in clusters {
                let run = journal.latest(&cluster).await?.filter(Run::is_unfinished);
                let open =
                    run.iter().flat_map(Run::open_changes).filter(|&(_, change)| change == REBOOT);
                rebooting.extend(open.filter_map(|(host, _)| host.map(str::to_owned)));
            }
        }
        self.kubeadm_with(cargo, &rebooting).await
    }

    pub async fn kubeadm_with(
        &self,
        cargo: &Cargo,
        rebooting: &BTreeSet<String>,
    ) -> Result<Kubeadm> {
        let has_node_role = |host: &Host| host.roles.iter().any(|&role| role != Role::Etcd);
        let mut hosts = self.hosts().await?;
        let has_roles = hosts.iter().any(has_node_role);
        hosts.retain(|host| !has_roles || !host.roles.is_empty());
        if hosts.is_empty() {
            return Err(Failure::new("the inventory lists no hosts")
                .remedy("See how it was read with `funicular inventory`."));
        }
        let config_file = self.flags.ssh_config.as_ref().or(self.config.ssh.as_ref());
        let switchboard = Switchboard::new();
        let connect = |host: Host| {
            let is_node = !has_roles || has_node_role(&host);
            let may_be_rebooting = rebooting.contains(&host.name);
            let destination = Destination {
                name: host.name,
                address: host.address,
                port: host.port,
                user: host.user,
                identity_file: host.identity_file,
                config_file: config_file.cloned(),
                extra_arguments: host.ssh_args,
            };
            Member {
                ssh: funicular_ssh::Host::new(destination, &switchboard),
                groups: host.groups,
                is_node,
                may_be_rebooting,
            }
        };
        let cluster = Kubeadm::new(
            hosts.into_iter().map(connect).collect(),
            self.mirror(cargo.payload.as_deref())?,
            cargo.payload.clone(),
            self.backups()?,
            self.knowledge.clone(),
        );
        if (self.names_a_kubeconfig() || self.inventory_paths().is_empty())
            && self.api().await?.cluster_id().await? != cluster.cluster_id().await?
        {
            return Err(Failure::new("the inventory and the kubeconfig are of different clusters")
                .remedy("Correct one of them. With an inventory, no kubeconfig is needed."));
        }
        Ok(cluster)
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

    pub fn journal(&self) -> Result<Rc<SqliteJournal>> {
        if let Some(journal) = self.shared.journal.get() {
            return Ok(journal.clone());
        }
        self.make_state_dir()?;
        let journal = Rc::new(SqliteJournal::open(&self.journal_path()?)?);
        Ok(self.shared.journal.get_or_init(|| journal).clone())
    }

    pub fn existing_journal(&self) -> Result<Option<Rc<SqliteJournal>>> {
        self.journal_path()?.exists().then(|| self.journal()).transpose()
    }

    pub fn rollouts(&self) -> Result<Store> {
        let path = self.make_state_dir().and_then(|()| self.rollouts_path())?;
        // A stored command may hold a webhook's URL. If this fails, opening it says why.
        let _ = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&path);
        Store::open(&path)
    }

    pub fn existing_rollouts(&self) -> Result<Option<Store>> {
        self.rollouts_path()?.exists().then(|| self.rollouts()).transpose()
    }

    fn rollouts_path(&self) -> Result<PathBuf> {
        Ok(self.state_dir()?.join("rollouts.db"))
    }

    fn make_state_dir(&self) -> Result<()> {
        let folder = self.state_dir()?;
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(|error| {
            Failure::cannot(format!("make the state folder {}", folder.display()), &error)
                .remedy("Pass another with --state-dir.")
        })
    }

    pub fn backups(&self) -> Result<PathBuf> {
        Ok(self.state_dir()?.join("backups"))
    }

    pub fn repairs(&self) -> Result<PathBuf> {
        Ok(self.state_dir()?.join("repairs"))
    }

    fn journal_path(&self) -> Result<PathBuf> {
        Ok(self.state_dir()?.join("journal.db"))
    }

    pub fn downloads(&self) -> Result<PathBuf> {
        Ok(self.state_dir()?.join("downloads"))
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

    pub fn state_dir(&self) -> Result<PathBuf> {
        let usual = || {
            let xdg = std::env::var_os("XDG_STATE_HOME")
                .map(PathBuf::from)
                .filter(|folder| folder.is_absolute());
            Some(
                xdg.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("funicular"),
            )
        };
        let chosen =
            self.flags.state_dir.clone().or_else(|| self.config.state_dir.clone()).or_else(usual);
        chosen.ok_or_else(|| {
            Failure::new("there is no home folder to keep state in").remedy("Pass --state-dir.")
        })
    }
}
