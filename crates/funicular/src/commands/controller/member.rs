//! From a FleetMember and its Secrets to a cluster that can be worked on.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::rc::Rc;

use funicular_cluster::Kubeconfig;
use funicular_core::{Failure, Result, Version, text};
use funicular_files::{private_folder, private_folder_in};
use funicular_fleet::{Attempt, Clusters, Health, Record, Screening, Watch};
use funicular_hub::Brief;
use jiff::Timestamp;
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::order;
use crate::commands::fleet::task::{Assignment, Task};
use crate::release::{self, Cargo};
use crate::setup::{Setup, Way};

/// What the members of one round share: its catalogs, and its release.
pub struct Round {
    setup: Result<Setup>,
    cargo: OnceCell<Cargo>,
}

pub struct Member {
    round: Rc<Round>,
    brief: Brief,
    began: Timestamp,
}

/// Made anew for each attempt, so that it has the Secrets as they then are.
struct Kit {
    task: Task,
    setup: Setup,
    way: Way,
    _files: Option<TempDir>,
}

impl Round {
    pub fn new(setup: Result<Setup>) -> Self {
        Self { setup, cargo: OnceCell::new() }
    }

    async fn open(setup: &Setup, source: Option<&str>) -> Result<Cargo> {
        let Some(source) = source else { return Ok(Cargo::default()) };
        let opened =
            release::open(setup, source, setup.trusted_keys()?, &setup.registries(&[], false))
                .await?;
        let Some(payload) = opened.payload else {
            let why = text::lines(opened.findings.iter().map(funicular_core::Finding::headline));
            return Err(Failure::new("the release cannot be used").detail(&why));
        };
        Ok(Cargo { payload: Some(payload.into()), findings: opened.findings })
    }
}

impl Member {
    pub fn new(round: Rc<Round>, brief: Brief) -> Self {
        Self { round, brief, began: Timestamp::now() }
    }

    async fn kit(&self) -> Result<Kit> {
        let Brief { member, order, accept, config, journal, secrets, is_trusted, .. } = &self.brief;
        let (setup, spec) = (self.round.setup.as_ref().map_err(Failure::clone)?, &member.spec);
        let cargo = self
            .round
            .cargo
            .get_or_try_init(|| Box::pin(Round::open(setup, order.release.as_deref())))
            .await?;
        let task = Task {
            cargo: cargo.clone(),
            began: self.began,
            ..order::task(setup, order, accept, *is_trusted)?
        };
        if spec.kubeconfig.is_none() && spec.inventory.is_none() {
            return Err(Failure::new("nothing says how to reach this member")
                .remedy("Give it a kubeconfig or an inventory."));
        }
        if spec.ssh_config.is_some() && !is_trusted {
            return Err(Failure::new("spec.sshConfig could run a command on the controller")
                .remedy("Take it out, or start the controller with --allow-commands for this namespace."));
        }
        let mut way = Way {
            kubeconfig: spec.kubeconfig.as_ref().map(|it| {
                Kubeconfig::in_secret(
                    secrets.clone(),
                    &it.secret,
                    it.key.as_deref(),
                    spec.context.as_deref(),
                    *is_trusted,
                )
            }),
            ssh_user: spec.ssh_user.clone(),
            config: config.clone(),
            is_confined: !is_trusted,
            ..Way::default()
        };
        let files = if spec.has_hosts() { Some(self.lay_out_hosts(&mut way).await?) } else { None };
        Ok(Kit { task, setup: setup.with_journal(journal.clone()), way, _files: files })
    }

    /// ssh takes its key, and the inventory's reader its text, only from files.
    async fn lay_out_hosts(&self, way: &mut Way) -> Result<TempDir> {
        let Brief { member, secrets, .. } = &self.brief;
        let spec = &member.spec;
        let name = spec.ssh_secret.as_deref().ok_or_else(|| {
            Failure::new("it has hosts, and no sshSecret")
                .remedy("Name a Secret with ssh-privatekey and known_hosts.")
        })?;
        let secret = secrets.read(name).await?;
        let unwritable = |error| {
            Failure::cannot("write a temporary file", &error)
                .remedy("Give the controller a writable /tmp.")
        };
        // In memory where that can be, so that no key reaches a disk.
        let folder =
            private_folder_in("/dev/shm").or_else(|_| private_folder()).map_err(unwritable)?;
        let write = |name: &str, text: &str| -> Result<PathBuf> {
            let path = folder.path().join(name);
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
            // ssh refuses a key whose last line has no end.
            file.and_then(|mut file| writeln!(file, "{}", text.trim_end()))
                .map(|()| path)
                .map_err(unwritable)
        };
        let key = write("key", secret.text(&["ssh-privatekey"])?)?;
        let known_hosts = write("known_hosts", secret.text(&["known_hosts"])?)?;
        let config = format!(
            "{}\nHost *\n  IdentityFile \"{}\"\n  IdentitiesOnly yes\n  IdentityAgent none\n  \
             UserKnownHostsFile \"{}\"\n  GlobalKnownHostsFile none\n  UpdateHostKeys no\n  User root",
            spec.ssh_config.as_deref().unwrap_or_default(),
            key.display(),
            known_hosts.display(),
        );
        way.ssh_config = Some(write("ssh_config", &config)?);
        way.inventory
            .extend(spec.inventory.as_deref().map(|it| write("inventory", it)).transpose()?);
        Ok(folder)
    }

    fn assignment<'a>(&'a self, Kit { task, setup, way, .. }: &'a Kit) -> Assignment<'a> {
        Assignment { task, setup, way, windows: &self.brief.windows }
    }
}

impl Clusters for Member {
    async fn screen(&self, _: usize, target: Option<Version>) -> Result<Screening> {
        self.assignment(&self.kit().await?).screen(target).await
    }

    async fn run(&self, _: usize, record: &Record, is_resumed: bool, watch: &Rc<Watch>) -> Attempt {
        match watch.stop.or(self.kit()).await {
            Ok(kit) => self.assignment(&kit).run(record, is_resumed, watch).await,
            // Nothing is known of a run that was taken over, so it must not pass for untouched.
            Err(failure) => {
                Attempt { failure: Some(failure), is_unread: true, is_part_way: is_resumed }
            }
        }
    }

    async fn examine(&self, _: usize) -> Result<Health> {
        self.assignment(&self.kit().await?).examine().await
    }
}
