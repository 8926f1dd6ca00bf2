//! What is kept in the state folder.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::rc::Rc;

use funicular_core::{Failure, Result};
use funicular_engine::{Journal, Run, SqliteJournal};
use funicular_fleet::Store;

use super::Setup;

impl Setup {
    pub fn journal(&self) -> Result<Rc<dyn Journal>> {
        match &self.hub_journal {
            Some(journal) => Ok(journal.clone()),
            None => Ok(self.local_journal()?),
        }
    }

    /// The last run on a cluster, if it was cut short. It makes no journal where there is none.
    pub async fn unfinished_run(&self, cluster: &str) -> Result<Option<Run>> {
        if self.hub_journal.is_none() && self.existing_journal()?.is_none() {
            return Ok(None);
        }
        Ok(self.journal()?.latest(cluster).await?.filter(Run::is_unfinished))
    }

    fn local_journal(&self) -> Result<Rc<SqliteJournal>> {
        if let Some(journal) = self.shared.journal.get() {
            return Ok(journal.clone());
        }
        self.make_state_dir()?;
        let journal = Rc::new(SqliteJournal::open(&self.journal_path()?)?);
        Ok(self.shared.journal.get_or_init(|| journal).clone())
    }

    pub fn existing_journal(&self) -> Result<Option<Rc<SqliteJournal>>> {
        self.journal_path()?.exists().then(|| self.local_journal()).transpose()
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
