//! Opens the SQLite file safely on any file system, and migrates it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};

use super::location::{check_writable, is_local};

/// Append only. The file's `user_version` is how many have been applied.
const MIGRATIONS: [&str; 2] = [include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];

/// A journal is deleted after the commit that took it in, so a commit must survive a power cut.
/// On macOS only a full sync reaches the disk.
const DURABILITY: &str =
    "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON";

/// Connections share an index of the write-ahead log through a mapped file. Two hosts can't share
/// that, and a full disk has no room for it. A connection that has the file to itself needs none.
pub fn open(path: &Path, patience: Duration) -> Result<Connection> {
    if !is_local(path) {
        return open_alone(path, patience);
    }
    match connect(path, patience, "NORMAL") {
        Err(error) if super::sqlite_code(&error) == Some(ErrorCode::SystemIoFailure) => {
            open_alone(path, patience)
        }
        opened => opened,
    }
}

pub fn open_alone(path: &Path, patience: Duration) -> Result<Connection> {
    connect(path, patience, "EXCLUSIVE")
}

fn connect(path: &Path, patience: Duration, locking: &str) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = if check_writable(path).is_ok() || path.with_extension("db-wal").exists() {
        Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?
    } else {
        // Otherwise even a reader would make side files: it can't, or they would stay read-only.
        let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        Connection::open_with_flags(format!("file:{name}?immutable=1"), flags)?
    };
    connection.busy_timeout(patience)?;
    connection.set_prepared_statement_cache_capacity(32);
    connection.pragma_update(None, "locking_mode", locking)?;
    connection.execute_batch(DURABILITY)?;
    pending_migrations(&connection)?;
    Ok(connection)
}

/// In memory, where SQLite can write whatever hinders it in the file.
pub fn copy(original: &Connection) -> Result<Connection> {
    let mut copy = Connection::open_in_memory()?;
    let outcome = Backup::new(original, &mut copy)?.step(-1)?;
    ensure!(outcome == StepResult::Done, "another program keeps it locked");
    Ok(copy)
}

/// A transaction that holds the write lock from its start.
pub fn begin(connection: &Connection) -> rusqlite::Result<Transaction<'_>> {
    Transaction::new_unchecked(connection, TransactionBehavior::Immediate)
}

pub fn is_current(connection: &Connection) -> Result<bool> {
    Ok(pending_migrations(connection)?.is_empty())
}

/// In one transaction, so that a killed migration leaves the old format whole.
pub fn migrate(connection: &Connection) -> Result<()> {
    if is_current(connection)? {
        return Ok(());
    }
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = begin(connection)?;
    // Asked again under the lock, because another process may have been quicker.
    for migration in pending_migrations(connection)? {
        connection.execute_batch(migration)?;
    }
    connection.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
    Ok(transaction.commit()?)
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
