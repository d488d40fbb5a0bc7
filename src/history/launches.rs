//! Reads single launches back as summaries.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use rusqlite::Error::QueryReturnedNoRows;
use rusqlite::Params;

use super::{History, TOTALS_COLUMNS, totals_at};
use crate::analysis::summarise;
use crate::model::{Coverage, Launch, Note, Progress, Row, Summary, Totals};
use crate::process;

impl History {
    pub fn is_empty(&self) -> bool {
        self.connection.query_row("SELECT 1 FROM launches", [], |_| Ok(()))
            == Err(QueryReturnedNoRows)
    }

    /// The newest launch of the user's own that has something to show.
    pub fn last(&self) -> Result<Option<Summary>> {
        let is_worth_showing = |summary: &Summary| {
            let is_idle = summary.launch.notes.iter().all(|note| *note == Note::Running);
            !summary.rows.is_empty() || (summary.launch.coverage != Coverage::Complete && !is_idle)
        };
        let newest_first = "kind = 'direct' ORDER BY started_ms DESC";
        Ok(self.launches(newest_first, [], is_worth_showing, 1)?.pop())
    }

    /// The launch whose id is, or starts with, `id`.
    pub fn launch(&self, id: &str) -> Result<Option<Summary>> {
        let starts_with = "name >= ?1 AND name < ?1 || x'ff' ORDER BY name";
        let mut found = self.launches(starts_with, [id], |_| true, 2)?;
        if found.len() > 1 && found[0].launch.id != id {
            bail!("the ids of several launches start with `{id}`");
        }
        Ok((!found.is_empty()).then(|| found.swap_remove(0)))
    }

    fn launches(
        &self,
        condition: &str,
        parameters: impl Params,
        wanted: impl Fn(&Summary) -> bool,
        limit: usize,
    ) -> Result<Vec<Summary>> {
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

    fn read_launch(&self, row: &rusqlite::Row) -> Result<Summary> {
        let text = |column: &str| row.get::<_, String>(column);
        let pid: Option<u32> = row.get("receiver_pid")?;
        let launch = Launch {
            id: text("name")?,
            kind: serde_json::from_value(text("kind")?.into())?,
            started_ms: row.get("started_ms")?,
            progress: pid.map_or(Progress::Ended, |pid| Progress::Running { pid }),
            project: row.get("project")?,
            version: row.get("version")?,
            mitigations: text("mitigations")?,
            verdicts: serde_json::from_str(&text("verdicts")?)?,
            model_pin: row.get("model_pin")?,
            coverage: serde_json::from_value(text("coverage")?.into())?,
            notes: serde_json::from_str(&text("notes")?)?,
            counted: row.get("counted").map(i64::unsigned_abs)?,
        };
        let mut summary = summarise(launch, self.rows_of(row.get("id")?)?);
        add_what_time_has_shown(&mut summary);
        Ok(summary)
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
fn add_what_time_has_shown(Summary { launch, tally, .. }: &mut Summary) {
    let missing = launch.counted.saturating_sub(tally.total.requests);
    if missing > 0 {
        launch.add_note(Note::Forgotten { requests: missing });
    }
    match launch.progress {
        Progress::Running { pid } if !process::is_alive(pid) => {
            launch.progress = Progress::Ended;
            launch.notes.retain(|note| !matches!(note, Note::Background { .. }));
            launch.add_note(Note::LauncherKilled);
        }
        Progress::Running { .. } if launch.notes.is_empty() => launch.add_note(Note::Running),
        _ => {}
    }
}
