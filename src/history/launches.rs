//! The table `launches`.

use anyhow::Result;
use rusqlite::{OptionalExtension, Params, Row, named_params};
use serde::Serialize;

use super::History;
use super::columns::{count, optional_count, signed, text};
use crate::model::{Coverage, Launch, LaunchKind, Note, Progress};

impl History {
    /// Returns its row's id. `journal` is where the news comes from.
    pub(super) fn store_launch(&self, launch: &Launch, journal: Option<&str>) -> Result<i64> {
        let upsert = "INSERT INTO launches (name, kind, started_ms, first_ms, last_ms, mitigations)
            VALUES (:name, :kind, :started, :started, :started, '')
            ON CONFLICT (name) DO UPDATE SET started_ms = min(started_ms, :started)
            RETURNING id, journal, heard_ms";
        let values = named_params! {
            ":name": launch.id, ":kind": word(launch.kind)?, ":started": launch.started_ms,
        };
        let (id, last_journal, heard_ms): (i64, Option<String>, Option<i64>) =
            self.connection.prepare_cached(upsert)?.query_row(values, |row| row.try_into())?;
        // A launch can pass from one journal to another, and those can be read in either order.
        if (journal.is_some() && last_journal.as_deref() == journal) || heard_ms <= launch.heard_ms
        {
            self.update_launch(id, launch, journal)?;
        }
        Ok(id)
    }

    pub(super) fn update_launch(
        &self,
        id: i64,
        launch: &Launch,
        journal: Option<&str>,
    ) -> Result<()> {
        let update = "UPDATE launches SET
                project = :project, folder = :folder, version = :version, mitigations = :mitigations,
                coverage = :coverage, notes = :notes, verdicts = :verdicts, model_pin = :model_pin,
                counted = :counted, failed = :failed, heard_ms = :heard, receiver_pid = :pid,
                journal = :journal,
                ended_order = CASE WHEN :has_ended THEN 1 + (
                    SELECT coalesce(max(ended_order), 0) FROM launches WHERE ended_order IS NOT NULL
                ) END
            WHERE id = :id";
        let (coverage, pid, journal) = match launch.progress {
            Progress::Running { pid } => {
                (launch.coverage.min(Coverage::Partial), Some(pid), journal)
            }
            Progress::Ended => (launch.coverage, None, None),
        };
        self.connection.prepare_cached(update)?.execute(named_params! {
            ":id": id,
            ":project": launch.project,
            ":folder": launch.folder,
            ":version": launch.version,
            ":mitigations": launch.mitigations,
            ":coverage": word(coverage)?,
            ":notes": serde_json::to_string(&launch.notes)?,
            ":verdicts": serde_json::to_string(&launch.verdicts)?,
            ":model_pin": launch.model_pin,
            ":counted": signed(launch.counted),
            ":failed": launch.failed.map(signed),
            ":heard": launch.heard_ms,
            ":pid": pid,
            ":journal": journal,
            ":has_ended": !launch.is_running() && launch.kind != LaunchKind::Import,
        })?;
        Ok(())
    }

    /// Marks the launch as partial if history holds fewer requests than it counted.
    pub(super) fn settle(&self, id: i64) -> Result<()> {
        let sum = "SELECT coalesce(sum(requests), 0) FROM usage WHERE launch = ?";
        let held = self.connection.prepare_cached(sum)?.query_row([id], |row| count(row, 0))?;
        let holed = self.launches_where("id = ? AND counted > ?", [id, signed(held)])?;
        for (_, mut launch) in holed {
            launch.compare_with_history(held);
            let update = "UPDATE launches SET coverage = 'partial', notes = ? WHERE id = ?";
            self.connection.execute(update, (serde_json::to_string(&launch.notes)?, id))?;
        }
        Ok(())
    }

    pub fn is_empty(&self) -> Result<bool> {
        let any = self.connection.query_row("SELECT 1 FROM launches", [], |_| Ok(()));
        Ok(any.optional()?.is_none())
    }

    /// The launches that meet a condition, each with its row's id.
    pub(super) fn launches_where(
        &self,
        condition: &str,
        parameters: impl Params,
    ) -> Result<Vec<(i64, Launch)>> {
        let mut launches = Vec::new();
        self.each_launch_where(condition, parameters, |id, launch| {
            launches.push((id, launch));
            Ok(())
        })?;
        Ok(launches)
    }

    pub(super) fn each_launch_where(
        &self,
        condition: &str,
        parameters: impl Params,
        mut visit: impl FnMut(i64, Launch) -> Result<()>,
    ) -> Result<()> {
        let select = format!("SELECT {COLUMNS} FROM launches WHERE {condition}");
        let mut select = self.connection.prepare_cached(&select)?;
        let mut rows = select.query(parameters)?;
        while let Some(row) = rows.next()? {
            visit(row.get(0)?, read(row)?)?;
        }
        Ok(())
    }
}

const COLUMNS: &str = "id, name, kind, started_ms, receiver_pid, heard_ms, project, folder, version, \
    mitigations, verdicts, model_pin, coverage, notes, counted, failed";

fn read(row: &Row) -> Result<Launch> {
    let pid: Option<u32> = row.get(4)?;
    let notes: Vec<Note> = serde_json::from_str(text(row, 13)?)?;
    Ok(Launch {
        id: row.get(1)?,
        kind: serde_json::from_value(text(row, 2)?.into())?,
        started_ms: row.get(3)?,
        progress: pid.map_or(Progress::Ended, |pid| Progress::Running { pid }),
        heard_ms: row.get(5)?,
        project: row.get(6)?,
        folder: row.get(7)?,
        version: row.get(8)?,
        mitigations: row.get(9)?,
        verdicts: serde_json::from_str(text(row, 10)?)?,
        model_pin: row.get(11)?,
        coverage: match pid {
            // The column says `partial` of every running launch.
            Some(_) => notes.first().map_or(Coverage::Complete, Note::coverage),
            None => serde_json::from_value(text(row, 12)?.into())?,
        },
        notes,
        counted: count(row, 14)?,
        failed: optional_count(row, 15)?,
    })
}

/// The name of a variant, as in JSON.
fn word(variant: impl Serialize) -> Result<String> {
    Ok(serde_json::from_value(serde_json::to_value(variant)?)?)
}
