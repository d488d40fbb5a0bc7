//! Writes launches and requests, and keeps `usage` in step with them.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, ToSql, TransactionBehavior, params, params_from_iter};

use super::{Entry, History};
use crate::model::{Coverage, Event, Kind, Launch, LaunchKind, Progress, Request, Totals};

const QUARTER_MS: i64 = 15 * 60 * 1000;

impl History {
    /// Writes all of the entries or none, and tells how many requests were new.
    pub fn store(&mut self, entries: &[Entry]) -> Result<u64> {
        let change = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut sums = BTreeMap::<Cell, Totals>::new();
        for entry in entries {
            let requests = requests_to_store(&change, entry)?;
            if requests.is_empty() && entry.launch.kind == LaunchKind::Import {
                continue;
            }
            let launch = store_launch(&change, &entry.launch)?;
            for stored in requests {
                if stored.insert(&change, launch)? {
                    *sums.entry(stored.cell(launch)).or_default() += stored.request.totals;
                }
            }
        }
        // Spares a launch without requests the compiling of that statement.
        if !sums.is_empty() {
            add_usage(&change, &sums)?;
        }
        change.commit()?;
        Ok(sums.values().map(|totals| totals.requests).sum())
    }
}

/// The key of `usage`: launch, quarter, session, agent, source and model.
type Cell<'a> = (i64, i64, &'a str, &'a str, &'a str, &'a str);

struct StoredRequest<'a> {
    /// Time, sequence number and fingerprint.
    key: [i64; 3],
    session: &'a str,
    request: &'a Request,
}

impl<'a> StoredRequest<'a> {
    fn cell(&self, launch: i64) -> Cell<'a> {
        let Request { agent, source, model, .. } = self.request;
        let [time_ms, ..] = self.key;
        let quarter = time_ms - time_ms.rem_euclid(QUARTER_MS);
        (launch, quarter, self.session, agent, source, model)
    }

    fn insert(&self, connection: &Connection, launch: i64) -> rusqlite::Result<bool> {
        let Self { key: [time_ms, sequence, fingerprint], session, request } = self;
        let Request { agent, source, model, totals, .. } = request;
        let [_, _, input, output, read, creation, cost] = as_columns(totals);
        let sql = "INSERT OR IGNORE INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let key = params![time_ms, sequence, fingerprint, launch];
        let names = params![session, agent, source, model];
        let figures = params![input, output, read, creation, cost];
        let values = key.iter().chain(names).chain(figures);
        Ok(connection.prepare_cached(sql)?.execute(params_from_iter(values))? == 1)
    }
}

/// An import leaves out what any launch or earlier import has stored.
fn requests_to_store<'a>(
    connection: &Connection,
    entry: &'a Entry,
) -> rusqlite::Result<Vec<StoredRequest<'a>>> {
    let is_import = entry.launch.kind == LaunchKind::Import;
    let lookup = "SELECT 1 FROM requests WHERE (time_ms, sequence, fingerprint) = (?, ?, ?)";
    let mut requests = Vec::new();
    for Event { session, sequence, fingerprint, kind } in &entry.events {
        let Kind::Request(request) = kind else { continue };
        let time_ms = request.time_ms.unwrap_or(entry.launch.started_ms);
        let key = [time_ms, sequence.map_or(-1, u64::cast_signed), fingerprint.cast_signed()];
        if !(is_import && connection.prepare_cached(lookup)?.exists(key)?) {
            requests.push(StoredRequest { key, session, request });
        }
    }
    Ok(requests)
}

fn store_launch(connection: &Connection, launch: &Launch) -> Result<i64> {
    let upsert = "INSERT INTO launches (name, kind, started_ms, project, version, mitigations,
            coverage, notes, verdicts, model_pin, counted, receiver_pid)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
        ON CONFLICT (name) DO UPDATE
        SET (version, coverage, notes, verdicts, counted, receiver_pid) = (?5, ?7, ?8, ?9, ?11, ?12)
        RETURNING id";
    let (coverage, pid) = match launch.progress {
        Progress::Running { pid } => (launch.coverage.min(Coverage::Partial), Some(pid)),
        Progress::Ended => (launch.coverage, None),
    };
    let (kind, coverage) = (serde_json::to_value(launch.kind)?, serde_json::to_value(coverage)?);
    let values = params![
        launch.id,
        kind.as_str(),
        launch.started_ms,
        launch.project,
        launch.version,
        launch.mitigations,
        coverage.as_str(),
        serde_json::to_string(&launch.notes)?,
        serde_json::to_string(&launch.verdicts)?,
        launch.model_pin,
        launch.counted.cast_signed(),
        pid,
    ];
    Ok(connection.prepare_cached(upsert)?.query_row(values, |row| row.get(0))?)
}

fn add_usage(connection: &Connection, sums: &BTreeMap<Cell, Totals>) -> rusqlite::Result<()> {
    let upsert = "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET
            requests = requests + excluded.requests,
            large_requests = large_requests + excluded.large_requests,
            input_tokens = input_tokens + excluded.input_tokens,
            output_tokens = output_tokens + excluded.output_tokens,
            cache_read_tokens = cache_read_tokens + excluded.cache_read_tokens,
            cache_creation_tokens = cache_creation_tokens + excluded.cache_creation_tokens,
            cost_picousd = CAST(cost_picousd + excluded.cost_picousd AS INTEGER)";
    let mut upsert = connection.prepare_cached(upsert)?;
    for ((launch, quarter, session, agent, source, model), totals) in sums {
        let (cell, figures) =
            (params![launch, quarter, session, agent, source, model], as_columns(totals));
        let values = cell.iter().copied().chain(figures.iter().map(|figure| figure as &dyn ToSql));
        upsert.execute(params_from_iter(values))?;
    }
    Ok(())
}

/// In the order of `TOTALS_COLUMNS`.
fn as_columns(totals: &Totals) -> [i64; 7] {
    let columns: [u128; 7] = [
        totals.requests.into(),
        totals.large_requests.into(),
        totals.input_tokens.into(),
        totals.output_tokens.into(),
        totals.cache_read_tokens.into(),
        totals.cache_creation_tokens.into(),
        totals.cost.0,
    ];
    columns.map(|number| number.try_into().unwrap_or(i64::MAX))
}
