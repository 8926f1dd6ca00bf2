//! Fleets, over HTTPS on loopback, against a stand-in that plays their clusters.

#[path = "../shared/daemon.rs"]
mod daemon;
#[path = "../shared/folder.rs"]
mod folder;
mod members;
mod replay;
mod reports;
#[path = "../shared/run.rs"]
mod run;
mod serve;
mod steering;
#[path = "../shared/webhook.rs"]
mod webhook;

use std::ops::Deref;

use anyhow::Result;
use funicular_lab::{Fault, StandIn};
use serde_json::Value;

use self::folder::Folder;

const UPGRADE: &str = "fleet upgrade --kubeconfigs clusters --to 4.11.5";

/// Its folder has the members' kubeconfigs in `clusters`.
struct Fleet {
    played: StandIn,
    folder: Folder,
}

impl Deref for Fleet {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

impl Fleet {
    fn of(size: usize) -> Result<Self> {
        let fleet = Self { played: StandIn::start(size)?, folder: Folder::new()? };
        std::os::unix::fs::symlink(fleet.played.kubeconfigs(), fleet.path("clusters"))?;
        Ok(fleet)
    }

    fn afflict(&self, members: impl IntoIterator<Item = usize>, fault: Option<Fault>) {
        members.into_iter().for_each(|it| self.played.cluster(it).fault = fault);
    }

    fn asked(&self) -> Vec<usize> {
        self.played.those(|it| it.updates_asked > 0)
    }

    fn arrived(&self) -> Vec<usize> {
        self.played.those(|it| it.has_arrived() && it.is_tidy())
    }

    fn kubeconfig(&self, number: usize) -> Result<Value> {
        let file = self.path(&format!("clusters/{}/kubeconfig", StandIn::name(number)));
        Ok(serde_json::from_slice(&std::fs::read(file)?)?)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// One key of each item, with spaces between.
fn column(list: &Value, key: &str) -> String {
    items(list).map(|it| it[key].as_str().unwrap_or("?")).collect::<Vec<_>>().join(" ")
}
