//! The SQLite file: where it lives, and how to open it safely on any file system.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, ensure};
use directories::ProjectDirs;
use nix::sys::statfs::statfs;
use nix::unistd::{AccessFlags, access, geteuid};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE as KEEP_LOG;
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};

/// Append only. The file's `user_version` is how many have been applied.
const MIGRATIONS: [&str; 3] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
];
/// From this format on, only the sums have changed.
const SAME_REQUESTS_SINCE: usize = 2;

/// A journal is deleted after the commit that took it in, so a commit must survive a power cut.
/// On macOS only a full sync reaches the disk.
const DURABILITY: &str =
    "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON";

/// How long to wait for another process to let go of the file.
pub const SHORT_WAIT: Duration = Duration::from_millis(250);
pub const LONG_WAIT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(7);

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
    Alone,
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
    Ok(folder.join("history.db"))
}

/// Whether launches store anything.
pub fn is_on() -> bool {
    let value = env::var("CLAUDE_METERED_HISTORY").unwrap_or_default().to_ascii_lowercase();
    !["0", "false", "no", "off"].contains(&value.trim())
}

/// Checks the file, and the folder that holds it or would.
pub fn check_writable(path: &Path) -> Result<()> {
    let folder = path.ancestors().skip(1).find(|folder| folder.exists());
    for place in folder.into_iter().chain(path.exists().then_some(path)) {
        let result =
            access(place, AccessFlags::W_OK).map_err(|error| with_owner(error.into(), place));
        result.with_context(|| format!("could not write to {}", place.display()))?;
    }
    Ok(())
}

/// Says why access was denied, as it is after a run under `sudo`.
pub fn with_owner(error: io::Error, path: &Path) -> io::Error {
    let seen = path.ancestors().find_map(|place| Some((place, place.metadata().ok()?.uid())));
    match (error.kind(), seen) {
        (io::ErrorKind::PermissionDenied, Some((place, owner))) if owner != geteuid().as_raw() => {
            io::Error::new(error.kind(), format!("{} belongs to another user", place.display()))
        }
        _ => error,
    }
}

/// True for exactly one caller: the one that should tell the user where history lives.
pub fn claim_first_notice(path: &Path) -> bool {
    create_private(&path.with_file_name("announced")).is_ok()
}

/// Begins a transaction that only reads. A file that does not exist yet reads as an empty one.
/// Those who can't wait may get an older format, which is good for all but its sums.
pub fn read(path: &Path, wait: Duration) -> Result<Connection> {
    if !has_content(path)? {
        return empty();
    }
    let connection = connect(path, wait, Access::Read)?;
    // The last connection to close would fold the log that a killed writer left into the file.
    connection.set_db_config(KEEP_LOG, has_content(&log_of(path))?)?;
    connection.execute_batch("BEGIN")?;
    match pending_migrations(&connection)?.len() {
        0 => Ok(connection),
        all if all == MIGRATIONS.len() => empty(),
        due if wait < LONG_WAIT && MIGRATIONS.len() - due >= SAME_REQUESTS_SINCE => Ok(connection),
        // To those who can't wait, it is as busy as it will be during its migration.
        _ if wait < LONG_WAIT => {
            Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), None).into())
        }
        _ => {
            // A temporary file, since this one could not be migrated in place.
            let mut copy = Connection::open("")?;
            let outcome = Backup::new(&connection, &mut copy)?.step(-1)?;
            ensure!(outcome == StepResult::Done, "another program keeps it locked");
            migrate(&copy).map(|()| copy)
        }
    }
}

pub fn empty() -> Result<Connection> {
    let connection = Connection::open_in_memory()?;
    migrate(&connection).map(|()| connection)
}

/// Begins a transaction that holds the write lock, in a file of the newest format.
pub fn write(path: &Path, wait: Duration) -> Result<Connection> {
    // SQLite gives its side files the permissions of this one.
    if !has_content(path)? {
        create_folder(folder_of(path))?;
        match create_private(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
    }
    connect(path, wait, Access::Write)
}

/// Empties the file in one step, while nobody else has it open. SQLite ignores an empty file's log.
pub fn truncate(path: &Path) -> Result<()> {
    let lock = connect(path, LONG_WAIT, Access::Alone)?;
    lock.set_db_config(KEEP_LOG, true)?;
    // Closing the file ends our lock on it, so that comes last.
    let _file = File::create(path)?;
    if log_of(path).exists() { Ok(fs::remove_file(log_of(path))?) } else { Ok(()) }
}

/// Connections share an index of the write-ahead log through a mapped file. Two hosts can't share
/// that, and a full disk has no room for it. A connection that has the file to itself needs none.
///
/// Such a connection never gives up a lock, so two that waited with one in hand would wait for each
/// other. A connection that finds the file busy is therefore closed, and a new one tries later.
fn connect(path: &Path, wait: Duration, access: Access) -> Result<Connection> {
    let (deadline, mut is_shared) =
        (Instant::now() + wait, access != Access::Alone && is_local(path));
    loop {
        let error = match open(path, is_shared, access) {
            Ok(connection) => return Ok(connection.busy_timeout(wait).map(|()| connection)?),
            Err(error) => error,
        };
        match sqlite_code(&error) {
            Some(ErrorCode::SystemIoFailure) if is_shared => is_shared = false,
            Some(ErrorCode::DatabaseBusy) if Instant::now() < deadline => {
                thread::sleep(RETRY_PAUSE)
            }
            _ => return Err(error),
        }
    }
}

fn open(path: &Path, is_shared: bool, access: Access) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = if check_writable(path).is_ok() || log_of(path).exists() {
        Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?
    } else {
        // Otherwise even a reader would make side files: it can't, or they would stay read-only.
        let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        Connection::open_with_flags(format!("file:{name}?immutable=1"), flags)?
    };
    connection.busy_timeout(Duration::ZERO)?;
    connection.set_prepared_statement_cache_capacity(32);
    let locking = if is_shared { "NORMAL" } else { "EXCLUSIVE" };
    connection.pragma_update(None, "locking_mode", locking)?;
    connection.execute_batch(DURABILITY)?;
    pending_migrations(&connection)?;
    if access == Access::Write {
        migrate(&connection)?;
        connection.execute_batch("BEGIN IMMEDIATE")?;
    }
    Ok(connection)
}

/// In one transaction, so that a killed migration leaves the old format whole.
fn migrate(connection: &Connection) -> Result<()> {
    if pending_migrations(connection)?.is_empty() {
        return Ok(());
    }
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.execute_batch("BEGIN IMMEDIATE")?;
    // Asked again under the lock, because another process may have been quicker.
    connection.execute_batch(&pending_migrations(connection)?.concat())?;
    Ok(connection.execute_batch(&format!("PRAGMA user_version = {}; COMMIT", MIGRATIONS.len()))?)
}

pub fn is_current(connection: &Connection) -> Result<bool> {
    Ok(pending_migrations(connection)?.is_empty())
}

fn pending_migrations(connection: &Connection) -> Result<&'static [&'static str]> {
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let foreign = "SELECT 1 FROM sqlite_schema, pragma_user_version WHERE user_version = 0";
    let is_foreign = version == 0 && connection.prepare(foreign)?.exists([])?;
    ensure!(!is_foreign, "it is some other program's database");
    MIGRATIONS.get(version as usize..).with_context(|| {
        format!("its schema ({version}) is newer than this claude-metered knows; update it")
    })
}

pub fn sqlite_code(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
}

pub fn has_content(path: &Path) -> Result<bool> {
    // Not by opening it, since closing a file ends all of this process's locks on it.
    match access(path, AccessFlags::R_OK).map_err(io::Error::from).and_then(|()| path.metadata()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        file => Ok(file.map_err(|error| with_owner(error, path))?.len() > 0),
    }
}

fn log_of(path: &Path) -> PathBuf {
    path.with_extension("db-wal")
}

pub fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // A folder that holds other things is the user's to manage, and so is a read-only one.
    let mode = folder.metadata()?.permissions();
    if mode.mode() & 0o077 != 0 && !mode.readonly() && fs::read_dir(folder)?.next().is_none() {
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    }
    Ok(())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().expect("the path has a folder")
}

/// Whether the file is surely on a disk of this machine alone.
#[cfg(target_os = "linux")]
fn is_local(path: &Path) -> bool {
    const KINDS: [u32; 8] = [
        0xef53,      // ext2, ext3 and ext4
        0x5846_5342, // XFS
        0x9123_683e, // Btrfs
        0x2fc1_2fc1, // ZFS
        0xf2f5_2010, // F2FS
        0xca45_1a4e, // bcachefs
        0x0102_1994, // tmpfs
        0x794c_7630, // overlayfs
    ];
    statfs(path).is_ok_and(|system| KINDS.contains(&(system.filesystem_type().0 as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_local(path: &Path) -> bool {
    statfs(path).is_ok_and(|system| system.flags().contains(nix::mount::MntFlags::MNT_LOCAL))
}

pub fn create_private(path: &Path) -> io::Result<File> {
    File::options().append(true).create_new(true).mode(0o600).open(path)
}
