//! Every launch and request, in a SQLite file.
//!
//! A launch never writes to that file, so that no lock and no slow disk can hold it up. It appends
//! to a journal of its own, and whoever opens history next takes the journals in.

mod columns;
mod connection;
mod forget;
pub mod glance;
mod import;
mod intake;
mod journal;
mod launches;
mod location;
mod ranges;
mod requests;
mod summaries;
mod sums;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rusqlite::{Connection, ErrorCode};

pub use forget::{Forgotten, forget};
pub use import::Import;
pub use journal::{Recorder, backlog, check_readable};
pub use location::{check_writable, claim_first_notice, is_on, path};
pub use summaries::Found;

use crate::model::{Code, Launch, Note, Summary, Work};

/// How long a command waits for another process's write, if it must write too.
const WRITER_PATIENCE: Duration = Duration::from_secs(60);
/// A command that only reads has another way.
const READER_PATIENCE: Duration = Duration::from_millis(250);

/// News of one launch. Each entry stands alone, so none is lost with an earlier one.
#[derive(Debug)]
pub struct Entry {
    pub launch: Launch,
    pub work: Work,
}

pub struct History {
    connection: Connection,
    path: PathBuf,
}

impl History {
    /// All of history as it stands now, for reading.
    pub fn read() -> Result<Self> {
        let path = path()?;
        let read = || -> Result<Self> {
            if !path.try_exists()? && backlog(&path) == 0 {
                return Self::in_memory(Connection::open_in_memory()?, &path);
            }
            let history = loop {
                match Self::update(&path, READER_PATIENCE) {
                    Err(error) if is_hindrance(&error) => {}
                    updated => break updated?,
                }
                let (journals, copy) = (journal::paths(&path), Self::private_copy(&path)?);
                // One that the writer took in after the copy was made would be in neither place.
                if journals.iter().all(|journal| journal.symlink_metadata().is_ok()) {
                    break copy;
                }
            };
            // One snapshot for all that follows.
            history.connection.execute_batch("BEGIN")?;
            Ok(history)
        };
        read().with_context(|| could_not_open(&path))
    }

    /// Takes the journals in, for those who query the file itself.
    pub fn catch_up(path: &Path) -> Result<()> {
        if backlog(path) > 0 {
            Self::update(path, READER_PATIENCE)?;
        }
        Ok(())
    }

    fn update(path: &Path, patience: Duration) -> Result<Self> {
        let mut history = Self::writable(path, patience)?;
        if history.is_behind()? {
            history.change(|_| Ok(()))?;
        }
        Ok(history)
    }

    fn writable(path: &Path, patience: Duration) -> Result<Self> {
        location::create(path)?;
        let connection = connection::open(path, WRITER_PATIENCE)?;
        connection.busy_timeout(patience)?;
        connection::migrate(&connection)?;
        Ok(Self { connection, path: path.to_owned() })
    }

    /// Where the file is locked, full or read-only, the journals go into a copy of it.
    fn private_copy(path: &Path) -> Result<Self> {
        let original =
            path.exists().then(|| connection::open(path, WRITER_PATIENCE)).transpose()?;
        if let Some(connection) = original {
            let history = Self { connection, path: path.to_owned() };
            if connection::is_current(&history.connection)? && !history.is_behind()? {
                return Ok(history);
            }
            return Self::in_memory(connection::copy(&history.connection)?, path);
        }
        Self::in_memory(Connection::open_in_memory()?, path)
    }

    fn in_memory(connection: Connection, path: &Path) -> Result<Self> {
        connection::migrate(&connection)?;
        let history = Self { connection, path: path.to_owned() };
        history.connection.execute_batch("BEGIN")?;
        history.take_in()?;
        history.connection.execute_batch("COMMIT")?;
        Ok(history)
    }

    /// Takes the journals in and makes a change, both or neither.
    fn change<T>(&mut self, change: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let transaction = connection::begin(&self.connection)?;
        let spent = self.take_in()?;
        let result = change(self)?;
        transaction.commit()?;
        spent.iter().for_each(journal::Journal::remove);
        Ok(result)
    }
}

/// Sums up a launch that has just ended, in the light of the history at `path`.
pub fn summarise(path: Option<&Path>, launch: Launch, work: &Work) -> Summary {
    match path {
        Some(path) => glance::summary(path, launch, work),
        None => glance::alone(launch, work),
    }
}

/// An error with its causes, without SQLite's echo of each, and with the remedy for damage.
pub fn explain(error: &anyhow::Error) -> String {
    let causes = error.chain().filter(|cause| !cause.is::<rusqlite::ffi::Error>());
    let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    match sqlite_code(error) {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            text + "; move the file away to start a new history"
        }
        _ => text,
    }
}

pub fn as_note(error: &anyhow::Error) -> Note {
    Note::new(Code::History, format!("Could not add this launch to history: {}.", explain(error)))
}

fn sqlite_code(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
}

/// Whether the error only says that the file can't be written now.
fn is_hindrance(error: &anyhow::Error) -> bool {
    use ErrorCode::*;
    error.is::<std::io::Error>()
        || matches!(
            sqlite_code(error),
            Some(DatabaseBusy | ReadOnly | DiskFull | SystemIoFailure | CannotOpen)
        )
}

fn could_not_open(path: &Path) -> String {
    format!("could not open {}", path.display())
}
