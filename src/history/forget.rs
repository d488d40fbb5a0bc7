//! Deletes history so that nothing of it remains in the file.

use anyhow::{Result, ensure};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rusqlite::TransactionBehavior;

use super::History;
use super::report::midnight_ms;

impl History {
    /// Deletes all before a local day, or everything. Tells how many requests and launches went.
    pub fn forget(&mut self, before: Option<Date>, time_zone: &TimeZone) -> Result<(u64, u64)> {
        let cutoff = before.map_or(Ok(i64::MAX), |day| midnight_ms(day, time_zone))?;
        let change = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let requests = change.execute("DELETE FROM requests WHERE time_ms < ?", [cutoff])?;
        let emptied = "DELETE FROM launches
            WHERE (started_ms < ?1 OR id IN (SELECT launch FROM usage WHERE quarter_ms < ?1))
            AND id NOT IN (SELECT launch FROM usage WHERE quarter_ms >= ?1)";
        let launches = change.execute(emptied, [cutoff])?;
        let cut_short = "UPDATE launches SET coverage = 'partial'
            WHERE id IN (SELECT launch FROM usage WHERE quarter_ms < ?)";
        change.execute(cut_short, [cutoff])?;
        change.execute("DELETE FROM usage WHERE quarter_ms < ?", [cutoff])?;
        change.commit()?;

        // Deleted rows linger in free pages, and then in the write-ahead log.
        self.connection.execute_batch("VACUUM")?;
        let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
        let was_blocked: bool = self.connection.query_row(checkpoint, [], |row| row.get(0))?;
        ensure!(!was_blocked, "another program is reading history; close it and forget again");
        Ok((requests as u64, launches as u64))
    }
}
