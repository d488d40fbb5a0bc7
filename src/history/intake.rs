//! Takes the journals into the SQLite file, each line exactly once.

use std::collections::HashMap;

use anyhow::Result;

use super::columns::{count, signed};
use super::journal::{self, Journal};
use super::{Entry, History};
use crate::model::{Code, Launch, Progress};

impl History {
    /// Whether `take_in` has anything to do. This takes no lock.
    pub(super) fn is_behind(&self) -> Result<bool> {
        let (journals, taken) = (journal::list(&self.path), self.taken_bytes()?);
        let has_news = |journal: &Journal| {
            !journal.is_open || journal.bytes > taken.get(&journal.name).copied().unwrap_or(0)
        };
        Ok(journals.iter().any(has_news)
            || self.has_stale_sums()?
            || !self.abandoned(&journals)?.is_empty())
    }

    /// Within a transaction. Returns the journals that may go once it is committed.
    pub(super) fn take_in(&self) -> Result<Vec<Journal>> {
        let journals = self.store_journals()?;
        self.renew_sums()?;
        Ok(journals.into_iter().filter(|journal| !journal.is_open).collect())
    }

    /// Returns all journals. The sums are stale afterwards.
    pub(super) fn store_journals(&self) -> Result<Vec<Journal>> {
        let (journals, taken) = (journal::list(&self.path), self.taken_bytes()?);
        self.connection.execute("DELETE FROM journals", [])?;
        for journal in &journals {
            let start = taken.get(&journal.name).copied().unwrap_or(0);
            let end = journal.read(start, "", |Entry { launch, work }| {
                let id = self.store_launch(&launch, Some(&journal.name))?;
                self.mark_unsettled(id)?;
                self.store_work(id, &work)
            })?;
            let insert = "INSERT INTO journals (name, bytes) VALUES (?, ?)";
            self.connection.prepare_cached(insert)?.execute((&journal.name, signed(end)))?;
            // Here, so that a killed launch has its place in the order of endings.
            if !journal.is_open {
                self.end_killed(self.launches_where("journal = ?", [&journal.name])?)?;
            }
        }
        self.end_killed(self.abandoned(&journals)?)?;
        Ok(journals)
    }

    pub(super) fn taken_bytes(&self) -> Result<HashMap<String, u64>> {
        let mut select = self.connection.prepare_cached("SELECT name, bytes FROM journals")?;
        let rows = select.query_map([], |row| Ok((row.get("name")?, count(row, "bytes")?)))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    /// The launches that history has as running, although nobody holds their journal.
    fn abandoned(&self, journals: &[Journal]) -> Result<Vec<(i64, Launch)>> {
        let open: Vec<&String> = journals.iter().filter(|j| j.is_open).map(|j| &j.name).collect();
        let condition = "journal IS NOT NULL AND journal NOT IN (SELECT value FROM json_each(?))";
        self.launches_where(condition, [serde_json::to_string(&open)?])
    }

    fn end_killed(&self, launches: Vec<(i64, Launch)>) -> Result<()> {
        for (id, mut launch) in launches {
            launch.progress = Progress::Ended;
            launch.add_note(Code::LauncherKilled.into());
            self.update_launch(id, &launch, None)?;
        }
        Ok(())
    }
}
