//! Deletes history so that nothing of it remains in the files.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, ErrorCode};

use super::file::{self, LONG_WAIT};
use super::journal::{self, Journal};
use super::store::{ALL_LINES, Store};
use super::{rows, sums};

#[derive(Default)]
pub struct Forgotten {
    pub requests: u64,
    pub launches: u64,
    /// Another program is reading the file, so the old bytes stay in it until that closes it.
    pub is_lingering: bool,
}

/// Deletes all before a time, which is the start of a quarter of an hour, or else everything.
pub fn forget(before_ms: Option<i64>) -> Result<Forgotten> {
    let (path, mut forgotten) = (file::path()?, Forgotten::default());
    if !file::has_content(&path)? && journal::names(&path)?.is_empty() {
        return Ok(forgotten);
    }
    file::check_writable(&path)?;
    let deleted = delete(&path, before_ms.unwrap_or(i64::MAX), &mut forgotten);
    match deleted.as_ref().err().and_then(file::sqlite_code) {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) if before_ms.is_none() => {
            empty(&path, &mut forgotten)?;
        }
        _ => deleted?,
    }
    Ok(forgotten)
}

/// Deleting rows safely takes room for SQLite's log. Emptying the files takes none.
fn empty(path: &Path, forgotten: &mut Forgotten) -> Result<()> {
    let mut store = Store::read(path, LONG_WAIT)?;
    store.add_lines(ALL_LINES, &[])?;
    let stored = store
        .file
        .query_row_and_then("SELECT count(*) FROM requests", [], |row| rows::count(row, 0))?;
    forgotten.requests +=
        stored + store.waiting.values().map(|w| w.requests.len() as u64).sum::<u64>();
    forgotten.launches += store.launches("true", [])?.len() as u64;
    for journal in &mut store.journals {
        journal.has_bad_line = false;
        journal.mark();
        journal.blank()?;
    }
    drop(store);
    file::truncate(path)
}

fn delete(path: &Path, before_ms: i64, forgotten: &mut Forgotten) -> Result<()> {
    let mut store = Store::lock(path, LONG_WAIT)?;
    if let Some(error) = store.journals.iter().find_map(|journal| journal.error.as_ref()) {
        bail!("{error}");
    }
    let mut delete = || {
        store.take_in()?;
        // A line that we can't read has no time, so it goes only with everything.
        store.journals.iter_mut().for_each(|journal| journal.has_bad_line &= before_ms < i64::MAX);
        let counts = delete_rows(&store.file, before_ms)?;
        store.take_in()?;
        store.file.execute("DELETE FROM rates WHERE NOT EXISTS (SELECT 1 FROM requests)", [])?;
        store.commit().map(|()| counts)
    };
    [forgotten.requests, forgotten.launches] =
        delete().with_context(|| format!("deleted nothing from {}", path.display()))?;
    let unwiped = "the rows are deleted, but traces of them stay until this succeeds";
    forgotten.is_lingering = scrub(&store).context(unwiped)?;
    Ok(())
}

/// Returns how many requests and launches went.
fn delete_rows(file: &Connection, before_ms: i64) -> Result<[u64; 2]> {
    let execute = |statement: &str| file.execute(statement, [before_ms]).map(|rows| rows as u64);
    // The first request that is left of a conversation will have none to be compared with.
    let cut = "UPDATE requests SET cache_miss_cause = NULL
        WHERE (session, agent, source, time_ms) IN (
            SELECT session, agent, source, min(time_ms) FROM requests
            WHERE (session, agent) IN (
                SELECT session, agent FROM requests WHERE time_ms < ?1 AND session != ''
            ) AND +time_ms >= ?1
            GROUP BY session, agent, source
        )";
    execute(cut)?;
    execute("INSERT OR IGNORE INTO stale SELECT session, 0 FROM requests WHERE time_ms < ?")?;
    let requests = execute("DELETE FROM requests WHERE time_ms < ?")?;
    execute("DELETE FROM compactions WHERE time_ms < ?")?;
    let older = "SELECT id FROM launches WHERE first_ms < ?1";
    for table in sums::TABLES {
        execute(&format!("DELETE FROM {table} WHERE launch IN ({older}) AND quarter_ms < ?1"))?;
    }
    let emptied = "first_ms < ? AND id NOT IN (SELECT launch FROM usage)";
    let launches = execute(&format!("DELETE FROM launches WHERE {emptied}"))?;
    execute(&format!("INSERT OR IGNORE INTO unsettled (launch) {older}"))?;
    if requests + launches > 0 {
        file.execute("INSERT OR IGNORE INTO unscrubbed VALUES (1)", [])?;
    }
    Ok([requests, launches])
}

/// Returns whether another program's reading keeps some traces in place.
fn scrub(Store { file, journals, .. }: &Store) -> Result<bool> {
    if !file.prepare("SELECT 1 FROM unscrubbed")?.exists([])? {
        return Ok(false);
    }
    journals.iter().try_for_each(Journal::blank)?;
    // Deleted rows linger in free pages, and then in the write-ahead log.
    file.execute_batch("VACUUM; DELETE FROM unscrubbed")?;
    file.busy_timeout(Duration::from_millis(500))?;
    Ok(file.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?)
}
