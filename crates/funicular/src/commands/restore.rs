//! `etcd restore`.

use std::path::{Path, PathBuf};

use funicular_core::{Failure, Goal, Purpose, Release, Result, text};
use funicular_kubeadm::Restoring;
use funicular_kubeadm::backup::{self, Record, Stored};
use jiff::Timestamp;
use serde_json::json;

use crate::Exit;
use crate::arguments::{Consent, Format};
use crate::setup::Setup;
use crate::show::{self, Page};

pub async fn restore(setup: &Setup, backup: Option<&Path>, consent: &Consent) -> Result<Exit> {
    let Some(backup) = backup else { return offer(setup) };
    let (accepted, backup) = (setup.accepted(&consent.accept)?, Stored::open(backup)?);
    let cluster = setup.kubeadm().await?;
    let restoring = Restoring::new(&cluster, backup, Timestamp::now());
    let release = Release::of(restoring.version().await?);
    let goal = Goal { purpose: Purpose::Restore, accepted, ..Goal::new(release) };
    super::run::run(setup, &restoring, &goal, consent.yes).await
}

/// None is chosen for the operator: the newest may already hold the damage.
fn offer(setup: &Setup) -> Result<Exit> {
    let (shelf, now) = (setup.backups()?, Timestamp::now());
    let backups = backup::list(&shelf);
    if backups.is_empty() {
        return Err(Failure::new(format!("there is no backup under {}", shelf.display()))
            .remedy("Name a backup's folder or a snapshot file, or pass another --state-dir."));
    }
    if setup.format() == Format::Json {
        let entry = |(folder, record): &(PathBuf, Record)| json!({ "folder": folder.to_string_lossy(), "backup": record });
        show::json(json!({ "backups": backups.iter().map(entry).collect::<Vec<_>>() }));
        return Ok(Exit::Unusable);
    }
    let row = |(folder, record): &(PathBuf, Record)| {
        let cells = [
            text::shorten(record.cluster.as_deref().unwrap_or_default(), 8),
            text::duration(now.duration_since(record.taken).try_into().unwrap_or_default()),
            record.kubernetes.map(|version| version.to_string()).unwrap_or_default(),
            record.before.clone().unwrap_or_default(),
            (if record.whole { "yes" } else { "no" }).into(),
            folder.display().to_string(),
        ];
        cells.map(|cell| text::scrub(&cell)).into()
    };
    Page::stdout()
        .table(
            &["CLUSTER", "AGE", "VERSION", "TAKEN BEFORE", "WHOLE", "BACKUP"],
            backups.iter().map(row),
        )
        .print();
    Page::stderr()
        .line("", "Name one: `funicular etcd restore BACKUP`. Nothing was changed.")
        .print();
    Ok(Exit::Unusable)
}
