//! Reads single launches back as summaries.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use rusqlite::Error::QueryReturnedNoRows;
use rusqlite::Params;

use super::{History, TOTALS_COLUMNS, totals_at};
use crate::ledger::{Coverage, Note, Outcome, Row, Summary, Totals, counted};
use crate::process;

#[derive(Debug)]
pub struct StoredLaunch {
    pub id: String,
    pub started_ms: i64,
    pub project: Option<String>,
    pub is_running: bool,
    pub summary: Summary,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.connection.query_row("SELECT 1 FROM launches", [], |_| Ok(()))
            == Err(QueryReturnedNoRows)
    }

    /// The newest launch of the user's own that has something to show.
    pub fn last(&self) -> Result<Option<StoredLaunch>> {
        let is_worth_showing = |StoredLaunch { summary, .. }: &StoredLaunch| {
            let is_idle = summary.outcome.notes.iter().all(|note| note.code == "running");
            !summary.rows.is_empty() || (summary.outcome.coverage != Coverage::Complete && !is_idle)
        };
        let newest_first = "kind = 'direct' ORDER BY started_ms DESC";
        Ok(self.launches(newest_first, [], is_worth_showing, 1)?.pop())
    }

    /// The launch whose id is, or starts with, `id`.
    pub fn launch(&self, id: &str) -> Result<Option<StoredLaunch>> {
        let starts_with = "name >= ?1 AND name < ?1 || x'ff' ORDER BY name";
        let mut found = self.launches(starts_with, [id], |_| true, 2)?;
        if found.len() > 1 && found[0].id != id {
            bail!("the ids of several launches start with `{id}`");
        }
        Ok((!found.is_empty()).then(|| found.swap_remove(0)))
    }

    fn launches(
        &self,
        condition: &str,
        parameters: impl Params,
        wanted: impl Fn(&StoredLaunch) -> bool,
        limit: usize,
    ) -> Result<Vec<StoredLaunch>> {
        // One snapshot, so that a launch's outcome and its figures agree.
        let _snapshot = self.connection.unchecked_transaction()?;
        let mut select =
            self.connection.prepare(&format!("SELECT * FROM launches WHERE {condition}"))?;
        let launches = select.query_and_then(parameters, |row| self.read_launch(row))?;
        launches
            .filter(|launch| launch.as_ref().is_ok_and(&wanted) || launch.is_err())
            .take(limit)
            .collect()
    }

    fn read_launch(&self, row: &rusqlite::Row) -> Result<StoredLaunch> {
        let text = |column: &str| row.get::<_, String>(column);
        let outcome = Outcome {
            coverage: serde_json::from_value(text("coverage")?.into())?,
            notes: serde_json::from_str(&text("notes")?)?,
            version: row.get("version")?,
            mitigations: serde_json::from_str(&text("verdicts")?)?,
            model_pin: row.get("model_pin")?,
            counted: row.get("counted").map(i64::unsigned_abs)?,
        };
        let mut summary = Summary::new(outcome, self.rows_of(row.get("id")?)?);
        let is_running = row.get::<_, Option<u32>>("receiver_pid")?.map(process::is_alive);
        add_what_time_has_shown(&mut summary, is_running);
        Ok(StoredLaunch {
            id: text("name")?,
            started_ms: row.get("started_ms")?,
            project: row.get("project")?,
            is_running: is_running == Some(true),
            summary,
        })
    }

    fn rows_of(&self, launch: i64) -> Result<Vec<Row>> {
        let sql = format!("SELECT source, model, {TOTALS_COLUMNS} FROM usage WHERE launch = ?");
        let mut select = self.connection.prepare_cached(&sql)?;
        let mut cells = select.query([launch])?;
        let mut sums = BTreeMap::<(String, String), Totals>::new();
        while let Some(cell) = cells.next()? {
            *sums.entry((cell.get(0)?, cell.get(1)?)).or_default() += totals_at(cell, 2)?;
        }
        Ok(sums
            .into_iter()
            .map(|((source, model), totals)| Row { source, model, totals })
            .collect())
    }
}

/// A launch can't record its own killing, nor what was deleted after it.
fn add_what_time_has_shown(summary: &mut Summary, is_running: Option<bool>) {
    let outcome = &mut summary.outcome;
    let missing = outcome.counted.saturating_sub(summary.tally.total.requests);
    if missing > 0 {
        let text = format!("History no longer holds {} of it.", counted(missing, "request"));
        outcome.mark_partial(Note::new("forgotten", text));
    }
    match is_running {
        Some(true) if outcome.notes.is_empty() => {
            outcome.mark_partial(Note::new("running", "It is still running."));
        }
        Some(false) => {
            outcome.notes.retain(|note| note.code != "background");
            let text = "claude-metered was killed before the work ended.";
            outcome.mark_partial(Note::new("launcher_killed", text));
        }
        _ => {}
    }
}
