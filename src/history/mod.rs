//! The SQLite file that keeps every launch and request. This file opens and migrates it.

mod forget;
mod launches;
mod location;
mod recorder;
mod report;
mod store;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags, Row, TransactionBehavior};

use location::create_empty;
pub use location::{check_writable, claim_first_notice, is_on, path};
pub use recorder::Recorder;
pub use report::Query;

use crate::model::{Event, Launch, Totals, Usd};

/// Append only. The file's `user_version` is how many have been applied.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];

/// How long a command waits for another process's write.
const COMMAND_PATIENCE: Duration = Duration::from_secs(30);

/// The columns of `usage` that `totals_at` reads.
const TOTALS_COLUMNS: &str = "requests, large_requests, input_tokens, output_tokens, \
    cache_read_tokens, cache_creation_tokens, cost_picousd";

/// News of one launch. Each entry stands alone, so none is lost with an earlier one.
#[derive(Debug)]
pub struct Entry {
    pub launch: Launch,
    /// Only the requests among them are stored.
    pub events: Vec<Event>,
}

pub struct History {
    connection: Connection,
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

fn sqlite_code(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
}

impl History {
    /// For a command that reads. `None` when nothing has been stored yet.
    pub fn existing() -> Result<Option<Self>> {
        let path = path()?;
        let exists = path.try_exists().with_context(|| could_not_open(&path))?;
        exists.then(|| Self::open(&path, COMMAND_PATIENCE)).transpose()
    }

    /// For a command that writes.
    pub fn created() -> Result<Self> {
        Self::create(&path()?, COMMAND_PATIENCE)
    }

    fn create(path: &Path, patience: Duration) -> Result<Self> {
        check_writable(path)?;
        if !path.exists() {
            create_empty(path).with_context(|| format!("could not create {}", path.display()))?;
        }
        Self::open(path, patience)
    }

    fn open(path: &Path, patience: Duration) -> Result<Self> {
        let open = || -> Result<Self> {
            let mut history = Self { connection: connect(path)? };
            history.connection.busy_timeout(patience)?;
            history.migrate()?;
            // In WAL mode this survives a crash of any process, and a power cut can't corrupt it.
            history.connection.execute_batch("PRAGMA synchronous = NORMAL")?;
            Ok(history)
        };
        open().with_context(|| could_not_open(path))
    }

    fn migrate(&mut self) -> Result<()> {
        if pending_migrations(&self.connection)?.is_empty() {
            return Ok(());
        }
        self.connection.pragma_update(None, "journal_mode", "WAL")?;
        let change = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Asked again under the lock, because another first launch may have been quicker.
        for migration in pending_migrations(&change)? {
            change.execute_batch(migration)?;
        }
        change.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
        Ok(change.commit()?)
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_NO_MUTEX;
    if check_writable(path).is_ok() || path.with_extension("db-wal").exists() {
        return Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_READ_WRITE);
    }
    // Otherwise even a reader would make side files: it can't, or they would stay read-only.
    let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let flags = flags | OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    Connection::open_with_flags(format!("file:{name}?immutable=1"), flags)
}

fn pending_migrations(connection: &Connection) -> Result<&'static [&'static str]> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let foreign = "SELECT 1 FROM sqlite_schema, pragma_user_version WHERE user_version = 0";
    if version == 0 && connection.prepare(foreign)?.exists([])? {
        bail!("it is some other program's database");
    }
    MIGRATIONS.get(version as usize..).with_context(|| {
        format!("its schema ({version}) is newer than this claude-metered knows; update it")
    })
}

fn could_not_open(path: &Path) -> String {
    format!("could not open {}", path.display())
}

/// Reads `TOTALS_COLUMNS`, which start at column `first`.
fn totals_at(row: &Row, first: usize) -> rusqlite::Result<Totals> {
    let count = |offset: usize| row.get(first + offset).map(i64::unsigned_abs);
    Ok(Totals {
        requests: count(0)?,
        large_requests: count(1)?,
        input_tokens: count(2)?,
        output_tokens: count(3)?,
        cache_read_tokens: count(4)?,
        cache_creation_tokens: count(5)?,
        cost: Usd(count(6)?.into()),
    })
}
