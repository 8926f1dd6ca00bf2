//! The journal as one SQLite file.

use std::any::Any;
use std::path::Path;

use funicular_core::{Event, Failure, Result};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use rusqlite::{OptionalExtension, params};

use crate::{Database, Journal, Run};

const MIGRATIONS: &[&str] = &[
    "
    CREATE TABLE events (
        cluster  TEXT    NOT NULL,
        run      TEXT    NOT NULL,
        position INTEGER NOT NULL,
        event    TEXT    NOT NULL,
        UNIQUE (cluster, run, position)
    ) STRICT;
",
    "
    CREATE TABLE client (id TEXT NOT NULL) STRICT;
    INSERT INTO client VALUES (lower(hex(randomblob(6))));
",
];

pub struct SqliteJournal(Database);

impl SqliteJournal {
    pub fn open(path: &Path) -> Result<Self> {
        Database::open(path, "journal", MIGRATIONS).map(Self)
    }

    fn insert(&self, cluster: &str, run: &str, position: usize, event: &Event) -> Result<()> {
        let inserted = self.0.attempt(|| {
            Ok(self.0.execute(
                "INSERT INTO events SELECT ?1, ?2, ?3, ?4 WHERE ?3 =
                    (SELECT coalesce(max(position) + 1, 0) FROM events WHERE cluster = ?1 AND run = ?2)",
                params![cluster, run, i64::try_from(position)?, serde_json::to_string(event)?],
            )?)
        });
        match inserted? {
            0 => Err(Failure::new(format!("another funicular has taken over run {run}"))
                .remedy("Let it finish; `funicular status` shows how far it is.")),
            _ => Ok(()),
        }
    }

    fn select_latest(&self, cluster: &str) -> Result<Option<Run>> {
        let newest = "SELECT run FROM events WHERE cluster = ?1 AND position = 0
                      ORDER BY rowid DESC LIMIT 1";
        let id = self
            .0
            .attempt(|| Ok(self.0.query_row(newest, [cluster], |row| row.get(0)).optional()?));
        id?.map(|id| self.run(cluster, id)).transpose()
    }

    /// The cluster and the id of every run, the last to begin first.
    pub fn index(&self) -> Result<Vec<(String, String)>> {
        self.0.attempt(|| {
            let firsts = "SELECT cluster, run FROM events WHERE position = 0 ORDER BY rowid DESC";
            let mut select = self.0.prepare(firsts)?;
            let rows = select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok(rows.collect::<rusqlite::Result<_>>()?)
        })
    }

    pub fn run(&self, cluster: &str, id: String) -> Result<Run> {
        self.0.attempt(|| {
            let mut select = self.0.prepare(
                "SELECT event FROM events WHERE cluster = ?1 AND run = ?2 ORDER BY position",
            )?;
            let mut events = Vec::new();
            for text in select.query_map([cluster, &id], |row| row.get::<_, String>(0))? {
                events.push(serde_json::from_str(&text?)?);
            }
            Ok(Run { id, events })
        })
    }
}

impl Journal for SqliteJournal {
    fn append<'a>(
        &'a self,
        cluster: &'a str,
        run: &'a str,
        position: usize,
        event: &'a Event,
    ) -> LocalBoxFuture<'a, Result<()>> {
        async move { self.insert(cluster, run, position, event) }.boxed_local()
    }

    fn hold<'a>(&'a self, cluster: &'a str) -> LocalBoxFuture<'a, Result<Option<Box<dyn Any>>>> {
        async move { Ok(self.0.lock(cluster)?.map(|file| Box::new(file) as Box<dyn Any>)) }
            .boxed_local()
    }

    fn latest<'a>(&'a self, cluster: &'a str) -> LocalBoxFuture<'a, Result<Option<Run>>> {
        async move { self.select_latest(cluster) }.boxed_local()
    }

    fn client(&self) -> LocalBoxFuture<'_, Result<String>> {
        let id = || Ok(self.0.query_row("SELECT id FROM client", [], |row| row.get(0))?);
        std::future::ready(self.0.attempt(id)).boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use funicular_core::{Happening, SCHEMA};
    use rusqlite::Connection;

    use super::*;

    fn note(message: &str) -> Event {
        Event {
            schema: SCHEMA,
            at: jiff::Timestamp::UNIX_EPOCH,
            run: None,
            step: None,
            subject: None,
            what: Happening::Note { message: message.into() },
        }
    }

    #[tokio::test]
    async fn a_writer_that_fell_behind_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] =
            [(); 2].map(|()| SqliteJournal::open(&folder.path().join("journal")).unwrap());
        first.append("c", "r", 0, &note("one")).await.unwrap();
        second.append("c", "r", 1, &note("two")).await.unwrap();

        assert!(first.append("c", "r", 1, &note("stale")).await.is_err());
        assert!(first.append("c", "r", 5, &note("gap")).await.is_err());
        assert_eq!(first.latest("c").await.unwrap().unwrap().events, [note("one"), note("two")]);
    }

    #[tokio::test]
    async fn keeps_clusters_apart() {
        let journal = SqliteJournal::open(Path::new(":memory:")).unwrap();
        for (cluster, run) in [("a", "old"), ("a", "new"), ("b", "other")] {
            journal.append(cluster, run, 0, &note(run)).await.unwrap();
        }
        assert_eq!(journal.latest("a").await.unwrap().unwrap().id, "new");
        assert!(journal.latest("c").await.unwrap().is_none());
    }

    #[tokio::test]
    async fn a_journal_of_format_1_keeps_its_runs_and_gains_a_lasting_name() {
        const FORMAT_1: &str = r#"
            CREATE TABLE events (cluster TEXT NOT NULL, run TEXT NOT NULL, position INTEGER NOT NULL,
                event TEXT NOT NULL, UNIQUE (cluster, run, position)) STRICT;
            INSERT INTO events VALUES ('c', 'r', 0, '{"schema":1,"at":"1970-01-01T00:00:00Z",
                "run":null,"step":null,"subject":null,"event":"note","message":"old"}');
            PRAGMA user_version = 1;"#;
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        Connection::open(&path).unwrap().execute_batch(FORMAT_1).unwrap();

        let journal = SqliteJournal::open(&path).unwrap();
        journal.append("c", "r", 1, &note("new")).await.unwrap();
        assert_eq!(journal.run("c", "r".into()).unwrap().events, [note("old"), note("new")]);
        let name = async |path| SqliteJournal::open(path).unwrap().client().await.unwrap();
        assert_eq!(name(&path).await, journal.client().await.unwrap());
        assert_ne!(name(&path).await, name(Path::new(":memory:")).await);
    }

    #[test]
    fn refuses_a_newer_format_and_a_file_that_is_no_journal() {
        let folder = tempfile::tempdir().unwrap();
        let (newer, garbage) = (folder.path().join("newer"), folder.path().join("garbage"));
        Connection::open(&newer).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
        std::fs::write(&garbage, "not a database, and long enough to be read as one").unwrap();

        assert!(SqliteJournal::open(&newer).err().unwrap().message.contains("format 99"));
        assert!(SqliteJournal::open(&garbage).err().unwrap().message.contains("not a database"));
    }
}
