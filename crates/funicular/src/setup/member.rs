//! The setup of one member of a fleet, which then passes for the command's only cluster.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use funicular_cluster::{Kubeconfig, Login};
use funicular_config::Config;
use funicular_core::{Failure, Result};
use funicular_engine::Journal;
use funicular_policy::Windows;

use super::Setup;
use crate::arguments::Common;

/// With its lock, a member then costs three open files, so that hundreds fit the usual limits.
const CONNECTIONS: usize = 2;

/// How a member is reached.
#[derive(Clone, Default)]
pub struct Way {
    pub kubeconfig: Option<Kubeconfig>,
    pub inventory: Vec<PathBuf>,
    pub ssh_config: Option<PathBuf>,
    pub ssh_user: Option<String>,
    pub from: Option<PathBuf>,
    /// In place of the command's.
    pub config: Option<Rc<Config>>,
    /// Its inventory is somebody else's, and may run no command here.
    pub is_confined: bool,
}

pub(super) struct Membership {
    pub kubeconfig: Option<Kubeconfig>,
    pub cluster_id: Option<String>,
    is_confined: bool,
    /// Known from its first login on.
    server: OnceCell<String>,
}

impl Way {
    pub fn has_inventory(&self) -> bool {
        !self.inventory.is_empty()
            || self.config.as_ref().is_some_and(|it| !it.inventory.is_empty())
    }
}

impl Membership {
    /// Never the usual kubeconfig, which is some other cluster's.
    pub async fn login(&self) -> Result<Login> {
        let kubeconfig =
            self.kubeconfig.as_ref().ok_or_else(|| Failure::new("the member has no kubeconfig"))?;
        let login = Login::over(CONNECTIONS, kubeconfig.clone()).await;
        let login = login.map_err(|failure| kubeconfig.as_member(failure))?;
        self.server.get_or_init(|| login.server());
        Ok(login)
    }
}

impl Setup {
    pub async fn for_member(
        &self,
        way: &Way,
        windows: &Windows,
        cluster_id: Option<&str>,
    ) -> Result<Self> {
        let mut knowledge = self.knowledge.clone();
        for file in way.config.iter().flat_map(|config| &config.knowledge) {
            Arc::make_mut(&mut knowledge).extend(funicular_config::read_knowledge(file)?);
        }
        let shared_config = || Config { inventory: Vec::new(), ..self.config.clone() };
        let mut config = way.config.as_deref().cloned().unwrap_or_else(shared_config);
        config.policy.windows = windows.clone();
        let flags = Common {
            inventory: way.inventory.clone(),
            from: way.from.clone(),
            kubeconfig: None,
            context: None,
            ssh_config: way.ssh_config.clone().or_else(|| self.flags.ssh_config.clone()),
            ssh_user: way.ssh_user.clone().or_else(|| self.flags.ssh_user.clone()),
            state_dir: self.state_dir().ok(),
            ..self.flags.clone()
        };
        let member = Membership {
            kubeconfig: way.kubeconfig.clone(),
            cluster_id: cluster_id.map(str::to_owned),
            is_confined: way.is_confined,
            server: OnceCell::new(),
        };
        let mut setup = Self {
            flags,
            config,
            knowledge,
            shared: self.shared.clone(),
            member: Some(member),
            hub_journal: self.hub_journal.clone(),
        };
        // In a mixed fleet, the SSH user is meant for the clusters that need one.
        if setup.has_hosts()
            && !way.has_inventory()
            && way.from.is_none()
            && funicular_openshift::is_openshift(&setup.api().await?).await?
        {
            (setup.flags.ssh_user, setup.config.ssh_user) = (None, None);
        }
        Ok(setup)
    }

    /// The controller's, for one round of a rollout. Each namespace has its own backups and
    /// downloads, and none has the administrator's way to any hosts.
    pub fn for_round(&self, namespace: &str) -> Result<Self> {
        let flags = Common {
            state_dir: Some(self.state_dir()?.join("namespaces").join(namespace)),
            // A member's config takes the place of the administrator's, but not of its mirror.
            binaries: self.flags.binaries.clone().or_else(|| self.config.binaries.clone()),
            ssh_user: None,
            ssh_config: None,
            ..self.flags.clone()
        };
        let config = Config { ssh: None, ssh_user: None, ..self.config.clone() };
        Ok(Self::of(flags, config, self.knowledge.clone()))
    }

    pub fn with_journal(&self, journal: Rc<dyn Journal>) -> Self {
        Self {
            shared: self.shared.clone(),
            hub_journal: Some(journal),
            ..Self::of(self.flags.clone(), self.config.clone(), self.knowledge.clone())
        }
    }

    pub(super) fn is_confined(&self) -> bool {
        self.member.as_ref().is_some_and(|it| it.is_confined)
    }

    /// Of the cluster that this member led to when it was screened.
    pub fn screened_id(&self) -> Option<&str> {
        self.member.as_ref()?.cluster_id.as_deref()
    }

    /// Adds where a member was looked for, which in a fleet does not go without saying.
    pub fn locate(&self, failure: Failure) -> Failure {
        let place = self.member.as_ref().and_then(|it| it.server.get().zip(it.kubeconfig.as_ref()));
        match place {
            Some((server, kubeconfig)) => failure.detail(&format!("{server}, from {kubeconfig}")),
            None => failure,
        }
    }

    /// As `--pre-pull` and `--backup` ask, but of OpenShift alone. Any other cluster always gets both.
    pub fn prepare_openshift(&mut self, pre_pulls: bool, backs_up: bool) {
        self.config.openshift.pre_pull |= pre_pulls;
        self.config.openshift.backup |= backs_up;
    }
}
