//! Deletes history so that nothing of it remains in the files.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rusqlite::ErrorCode;

use super::requests::NO_LAUNCH;
use super::{History, WRITER_PATIENCE, connection, could_not_open, journal, sqlite_code, sums};

#[derive(Default)]
pub struct Forgotten {
    pub requests: u64,
    pub launches: u64,
    /// Another program is reading the file, so the old bytes stay in it until that closes it.
    pub is_lingering: bool,
}

/// Deletes all before a time, which is the start of a quarter of an hour.
pub fn forget(before_ms: i64) -> Result<Forgotten> {
    let path = super::path()?;
    if !path.exists() && journal::backlog(&path) == 0 {
        return Ok(Forgotten::default());
    }
    super::check_writable(&path)?;
    journal::check_readable(&path)?;
    let mut forgotten = with_room(&path, |history| history.delete(before_ms))?;
    forgotten.is_lingering = !with_room(&path, History::scrub)?;
    Ok(forgotten)
}

/// On a full disk there is no room for SQLite's log, so that is then kept in memory.
fn with_room<T>(path: &Path, work: impl Fn(&mut History) -> Result<T>) -> Result<T> {
    let open = || History::writable(path, WRITER_PATIENCE).with_context(|| could_not_open(path));
    let is_full = |error: &anyhow::Error| {
        matches!(sqlite_code(error), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
    };
    match open().and_then(|mut history| work(&mut history)) {
        Err(error) if is_full(&error) => {}
        result => return result,
    }
    let connection = connection::open_alone(path, WRITER_PATIENCE)?;
    connection.execute_batch("PRAGMA journal_mode = MEMORY; PRAGMA temp_store = MEMORY")?;
    let mut history = History { connection, path: path.to_owned() };
    let result = connection::migrate(&history.connection).and_then(|()| work(&mut history));
    history.connection.pragma_update(None, "journal_mode", "WAL")?;
    result
}

impl History {
    fn delete(&mut self, before_ms: i64) -> Result<Forgotten> {
        let transaction = connection::begin(&self.connection)?;
        // The first round makes room for the journals, and the second is for what they held.
        self.renew_sums()?;
        let (early_requests, mut launches) = self.delete_rows(before_ms)?;
        let spent = self.take_in()?;
        let (late_requests, late_launches) = self.delete_rows(before_ms)?;
        launches.extend(late_launches);
        let (requests, launches) = (early_requests + late_requests, launches.len() as u64);
        if requests + launches > 0 {
            self.connection.execute("INSERT OR IGNORE INTO unscrubbed VALUES (1)", [])?;
        }
        self.renew_sums()?;
        transaction.commit()?;
        spent.iter().for_each(journal::Journal::remove);
        Ok(Forgotten { requests, launches, is_lingering: false })
    }

    /// Returns how many requests went, and the names of the launches that did.
    fn delete_rows(&self, before_ms: i64) -> Result<(u64, BTreeSet<String>)> {
        let execute = |statement: &str| self.connection.execute(statement, [before_ms]);
        self.mark_cuts(before_ms)?;
        let requests = execute("DELETE FROM requests WHERE time_ms < ?")?;
        execute("DELETE FROM compactions WHERE time_ms < ?")?;
        let older = "SELECT id FROM launches WHERE first_ms < ?1";
        for table in sums::TABLES {
            execute(&format!("DELETE FROM {table} WHERE launch IN ({older}) AND quarter_ms < ?1"))?;
        }
        let emptied = "DELETE FROM launches
            WHERE first_ms < ? AND NOT EXISTS (SELECT 1 FROM usage WHERE launch = id) RETURNING name";
        let mut emptied = self.connection.prepare(emptied)?;
        let launches = emptied.query_map([before_ms], |row| row.get(0))?;
        let launches = launches.collect::<rusqlite::Result<_>>()?;
        execute(&format!("INSERT OR IGNORE INTO unsettled (launch) {older}"))?;
        self.connection
            .execute("DELETE FROM rates WHERE NOT EXISTS (SELECT 1 FROM requests)", [])?;
        Ok((requests as u64, launches))
    }

    /// The first request that is left of a conversation will have none to be compared with.
    fn mark_cuts(&self, before_ms: i64) -> Result<()> {
        let update = "UPDATE requests SET cache_miss_cause = NULL
            WHERE (session, agent, source, time_ms) IN (
                SELECT session, agent, source, min(time_ms) FROM requests
                WHERE (session, agent) IN (
                    SELECT session, agent FROM requests WHERE time_ms < ?1 AND session != ''
                ) AND +time_ms >= ?1
                GROUP BY session, agent, source
            ) RETURNING session";
        let mut update = self.connection.prepare(update)?;
        let sessions = update.query_map([before_ms], |row| row.get(0))?;
        let sessions = sessions.collect::<rusqlite::Result<Vec<String>>>()?;
        sessions.iter().try_for_each(|session| self.mark_stale(session, NO_LAUNCH))
    }

    /// Returns whether all traces are gone.
    fn scrub(&mut self) -> Result<bool> {
        if !self.connection.prepare("SELECT 1 FROM unscrubbed")?.exists([])? {
            return Ok(true);
        }
        let taken = self.taken_bytes()?;
        for journal in journal::list(&self.path) {
            journal.blank(taken.get(&journal.name).copied().unwrap_or(0))?;
        }
        // Deleted rows linger in free pages, and then in the write-ahead log.
        self.connection.execute_batch("VACUUM; DELETE FROM unscrubbed")?;
        self.connection.busy_timeout(Duration::from_millis(500))?;
        let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
        Ok(!self.connection.query_row(checkpoint, [], |row| row.get::<_, bool>(0))?)
    }
}
