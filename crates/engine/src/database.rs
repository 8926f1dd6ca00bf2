//! An SQLite file in the state folder, with a numbered format and locks beside it.

use std::error::Error;
use std::fs::{File, TryLockError};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use funicular_core::{Failure, Result, text};
use rusqlite::Connection;

pub struct Database {
    connection: Connection,
    path: PathBuf,
    /// What people call it.
    noun: &'static str,
}

impl Database {
    /// Opens the file, creating or migrating it as needed. Entry `n` of `migrations` takes it from
    /// format `n` to `n + 1`, and SQLite's `user_version` holds the format.
    pub fn open(path: &Path, noun: &'static str, migrations: &[&str]) -> Result<Self> {
        let connection = Connection::open(path).map_err(|error| unusable(noun, path, &error))?;
        let mut database = Self { connection, path: path.to_owned(), noun };
        match database.migrate(migrations).map_err(|error| unusable(noun, path, &error))? {
            format if format > migrations.len() => Err(Failure::new(format!(
                "the {noun} {} has format {format}, and this funicular reads up to {}",
                path.display(),
                migrations.len()
            ))
            .remedy("Use the newer funicular that wrote it, or pass another --state-dir.")),
            _ => Ok(database),
        }
    }

    /// Returns the format that the file had.
    fn migrate(&mut self, migrations: &[&str]) -> rusqlite::Result<usize> {
        self.connection.busy_timeout(Duration::from_secs(10))?;
        // WAL lets `status` read during a run; FULL makes an intent survive a power cut.
        self.connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
        let read = |connection: &Connection| {
            connection.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0))
        };
        // A reader must not queue for the write lock, which a busy rollout seldom lets go of.
        if read(&self.connection)? as usize == migrations.len() {
            return Ok(migrations.len());
        }
        let change =
            self.connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        let format = read(&change)? as usize;
        for (from, migration) in migrations.iter().enumerate().skip(format) {
            change.execute_batch(&format!("{migration} PRAGMA user_version = {};", from + 1))?;
        }
        change.commit()?;
        Ok(format)
    }

    /// Takes the lock of that name until the file is closed. `None` if somebody has it.
    pub fn lock(&self, name: &str) -> Result<Option<File>> {
        let path =
            self.path.with_extension(format!("{}.lock", &text::sha256(name.as_bytes())[..16]));
        let file = File::create(&path).map_err(|error| unusable(self.noun, &path, &error))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(unusable(self.noun, &path, &error)),
        }
    }

    /// Words the failure of `work`.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T, Box<dyn Error>>) -> Result<T> {
        work().map_err(|error| unusable(self.noun, &self.path, &*error))
    }
}

impl Deref for Database {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

fn unusable(noun: &str, path: &Path, error: &dyn Error) -> Failure {
    Failure::new(format!("cannot use the {noun} {}: {error}", path.display())).remedy(
        "Check that file and its disk, or pass another --state-dir: a run resumes without it.",
    )
}
