//! Rollouts and their members' records, as one SQLite file.

use std::fs::File;
use std::path::{Path, PathBuf};

use funicular_core::Result;
use funicular_engine::Database;
use jiff::Timestamp;
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};

use crate::Record;

const MIGRATIONS: &[&str] = &["
    CREATE TABLE rollouts (
        name    TEXT    PRIMARY KEY,
        turn    INTEGER NOT NULL,
        paused  INTEGER NOT NULL DEFAULT 0,
        heading TEXT    NOT NULL
    ) STRICT;
    CREATE TABLE members (
        rollout TEXT NOT NULL,
        name    TEXT NOT NULL,
        record  TEXT NOT NULL,
        PRIMARY KEY (rollout, name)
    ) STRICT;
"];

pub struct Store(Database);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    pub name: String,
    /// Such as "upgrade to 4.11.5".
    pub task: String,
    pub began: Timestamp,
    pub phase: Phase,
    /// What it waits for, or why it halted.
    pub reason: Option<String>,
    pub max_concurrency: usize,
    pub invocation: Invocation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// Or killed, if nobody has its lock.
    #[default]
    Running,
    /// As asked.
    Stopped,
    Halted,
    /// It has ended, and some members have not arrived.
    Partial,
    Done,
}

/// The command that last ran a rollout, which `resume` and `retry` run again. It may hold a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    pub folder: PathBuf,
    pub arguments: Vec<String>,
    /// Where its members came from, if the arguments do not say: a hub's address, or `$KUBECONFIG`.
    pub origin: Option<String>,
}

impl Phase {
    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stopped => "stopped",
            Self::Halted => "halted",
            Self::Partial => "partial",
            Self::Done => "done",
        }
    }

    pub fn is_end(self) -> bool {
        matches!(self, Self::Halted | Self::Partial | Self::Done)
    }
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        Database::open(path, "file of rollouts", MIGRATIONS).map(Self)
    }

    /// The sole right to run a rollout, until the file is closed. `None` if another process has it.
    pub fn hold(&self, name: &str) -> Result<Option<File>> {
        self.0.lock(name)
    }

    /// The last to be run first.
    pub fn names(&self) -> Result<Vec<String>> {
        self.0.attempt(|| {
            let mut select = self.0.prepare("SELECT name FROM rollouts ORDER BY turn DESC")?;
            Ok(select.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
        })
    }

    pub fn heading(&self, name: &str) -> Result<Option<Heading>> {
        self.0.attempt(|| {
            let select = "SELECT heading FROM rollouts WHERE name = ?1";
            let text =
                self.0.query_row(select, [name], |row| row.get::<_, String>(0)).optional()?;
            Ok(text.as_deref().map(serde_json::from_str).transpose()?)
        })
    }

    /// With its records, by name.
    pub fn load(&self, name: &str) -> Result<Option<(Heading, Vec<Record>)>> {
        let Some(heading) = self.heading(name)? else { return Ok(None) };
        self.0.attempt(|| {
            let mut select =
                self.0.prepare("SELECT record FROM members WHERE rollout = ?1 ORDER BY name")?;
            let mut records = Vec::new();
            for text in select.query_map([name], |row| row.get::<_, String>(0))? {
                records.push(serde_json::from_str(&text?)?);
            }
            Ok(Some((heading, records)))
        })
    }

    /// In place of all that the rollout had, but for a pause.
    pub fn replace(&self, heading: &Heading, records: &[Record]) -> Result<()> {
        self.0.attempt(|| {
            let change = self.0.unchecked_transaction()?;
            change.execute("DELETE FROM members WHERE rollout = ?1", [&heading.name])?;
            self.put_heading(heading)?;
            records.iter().try_for_each(|record| self.put(&heading.name, record))?;
            Ok(change.commit()?)
        })
    }

    pub(crate) fn put_heading(&self, heading: &Heading) -> Result<()> {
        let upsert = "INSERT INTO rollouts (name, turn, heading)
                      VALUES (?1, (SELECT coalesce(max(turn), 0) + 1 FROM rollouts), ?2)
                      ON CONFLICT (name) DO UPDATE SET turn = excluded.turn, heading = ?2";
        self.0.attempt(|| {
            Ok(self
                .0
                .execute(upsert, [&heading.name, &serde_json::to_string(heading)?])
                .map(drop)?)
        })
    }

    pub(crate) fn put(&self, rollout: &str, record: &Record) -> Result<()> {
        let upsert = "INSERT OR REPLACE INTO members VALUES (?1, ?2, ?3)";
        self.0.attempt(|| {
            Ok(self
                .0
                .execute(upsert, [rollout, &record.name, &serde_json::to_string(record)?])
                .map(drop)?)
        })
    }

    pub fn set_paused(&self, name: &str, is_paused: bool) -> Result<()> {
        let update = "UPDATE rollouts SET paused = ?2 WHERE name = ?1";
        self.0.attempt(|| Ok(self.0.execute(update, (name, is_paused)).map(drop)?))
    }

    pub fn is_paused(&self, name: &str) -> Result<bool> {
        let select = "SELECT paused FROM rollouts WHERE name = ?1";
        self.0.attempt(|| {
            Ok(self.0.query_row(select, [name], |row| row.get(0)).optional()?.unwrap_or(false))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Users have such files, so nothing here may ever change.
    #[test]
    fn a_file_of_format_1_opens_whole() {
        let heading = json!({
            "name": "r", "task": "upgrade to 4.11.5", "began": "2026-01-02T03:04:05Z", "phase": "halted",
            "reason": "why", "max_concurrency": 5,
            "invocation": { "folder": "/srv", "arguments": ["fleet", "upgrade"], "origin": null },
        });
        let record = json!({
            "name": "a", "labels": { "site": "x" }, "state": "timed-out", "cluster_id": "id",
            "version": "4.10.32", "target": "4.11.5", "wave": 1, "began": "2026-01-02T03:04:05Z",
            "ended": null, "proven": false, "retry": true,
            "causes": [{
                "key": "0a", "id": "i", "severity": "blocker", "subject": "s", "message": "m",
                "remedy": "r", "detail": ["d"], "waivable": false, "accepted": false,
            }],
        });
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rollouts.db");
        let format_1 = format!(
            "CREATE TABLE rollouts (name TEXT PRIMARY KEY, turn INTEGER NOT NULL,
                 paused INTEGER NOT NULL DEFAULT 0, heading TEXT NOT NULL) STRICT;
             CREATE TABLE members (rollout TEXT NOT NULL, name TEXT NOT NULL, record TEXT NOT NULL,
                 PRIMARY KEY (rollout, name)) STRICT;
             INSERT INTO rollouts VALUES ('r', 1, 1, '{heading}');
             INSERT INTO members VALUES ('r', 'a', '{record}');
             PRAGMA user_version = 1;"
        );
        rusqlite::Connection::open(&path).unwrap().execute_batch(&format_1).unwrap();

        let store = Store::open(&path).unwrap();
        let (read, records) = store.load("r").unwrap().unwrap();
        assert_eq!(json!([read, records]), Value::from(vec![heading, json!([record])]));
        store.replace(&read, &[]).unwrap();
        assert!(store.is_paused("r").unwrap());
    }
}
