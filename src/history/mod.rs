//! The SQLite file that keeps every launch and request. This file opens and migrates it.

mod entry;
mod forget;
mod launches;
mod recorder;
mod report;
mod store;

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, bail};
use directories::ProjectDirs;
use rusqlite::{Connection, OpenFlags, Row, TransactionBehavior};

pub use entry::{Entry, Launch, LaunchKind, State};
pub use launches::StoredLaunch;
pub use recorder::Recorder;
pub use report::Query;

use crate::ledger::{Totals, Usd};

/// Append only. The file's `user_version` is how many have been applied.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];

const FILE_NAME: &str = "history.db";
/// How long a command waits for another process's write.
const COMMAND_PATIENCE: Duration = Duration::from_secs(30);

/// The columns of `usage` that `totals_at` reads.
const TOTALS_COLUMNS: &str = "requests, large_requests, input_tokens, output_tokens, \
    cache_read_tokens, cache_creation_tokens, cost_picousd";

pub struct History {
    connection: Connection,
}

/// Where history lives, whether or not it exists yet.
pub fn path() -> Result<PathBuf> {
    let folder = match env::var_os("CLAUDE_METERED_DATA_DIR").filter(|dir| !dir.is_empty()) {
        Some(chosen) => path::absolute(chosen)?,
        None => ProjectDirs::from("", "", "claude-metered")
            .context("could not find a home folder; set CLAUDE_METERED_DATA_DIR")?
            .data_dir()
            .to_owned(),
    };
    Ok(folder.join(FILE_NAME))
}

/// Whether launches store anything.
pub fn is_on() -> bool {
    let value = env::var("CLAUDE_METERED_HISTORY").unwrap_or_default().to_ascii_lowercase();
    !["0", "false", "no", "off"].contains(&value.trim())
}

/// True for exactly one caller: the one that should tell the user where history lives.
pub fn claim_first_notice(path: &Path) -> bool {
    create_private(&path.with_file_name("announced")).is_ok()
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
        if !path.exists() {
            create_empty(path).with_context(|| format!("could not create {}", path.display()))?;
        }
        Self::open(path, patience)
    }

    fn open(path: &Path, patience: Duration) -> Result<Self> {
        let open = || -> Result<Self> {
            let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            let mut history = Self { connection: Connection::open_with_flags(path, flags)? };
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

/// SQLite gives its side files the permissions of the main one.
fn create_empty(path: &Path) -> io::Result<()> {
    let folder = path.parent().expect("the path has a folder");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // A folder that holds other things is the user's to manage, and so is a read-only one.
    if fs::read_dir(folder)?.next().is_none() && !folder.metadata()?.permissions().readonly() {
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    }
    match create_private(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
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
