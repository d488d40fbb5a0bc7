//! The sums per quarter of an hour that reports read.
//!
//! A late request can change what its neighbours mean, so a session's sums are always worked out
//! anew from all of its requests. That happens in temporary tables, which any reader may have, on a
//! copy of the sums of each launch concerned. A writer then puts them in the file.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, params};

use super::rows::{NO_LAUNCH, count, each, figures, signed, text};
use crate::analysis::rates::KnownRates;
use crate::analysis::rebuilds::assess;
use crate::model::report::Cell;
use crate::model::{Cause, Finding, HourCache, Subject, Thread, Totals, Work};

/// Every launch with sums is in `usage`, so `save` empties that last.
pub const TABLES: [&str; 3] = ["rebuilds", "hour_cache", "usage"];

const USAGE_COLUMNS: &str = "quarter_ms, source, model, requests, large_requests, rebuild_picousd, \
    unknown_rebuilds, input_tokens, output_tokens, cache_read_tokens, cache_creation_tokens, cost_picousd";

/// The sessions with requests that no rates were known for.
pub const UNPRICED: &str = "SELECT session, 0 FROM main.rebuilds WHERE unpriced > 0
    UNION SELECT session, 0 FROM main.hour_cache WHERE unpriced > 0
    UNION SELECT session, 0 FROM temp.rebuilds WHERE unpriced > 0
    UNION SELECT session, 0 FROM temp.hour_cache WHERE unpriced > 0";

/// Runs the statements for each table, whose name stands in them as `SUMS`.
pub fn for_each_table(file: &Connection, statements: &str) -> Result<()> {
    TABLES.iter().try_for_each(|table| Ok(file.execute_batch(&statements.replace("SUMS", table))?))
}

pub fn create_temporary(file: &Connection) -> Result<()> {
    for_each_table(
        file,
        "CREATE TEMP TABLE SUMS AS SELECT * FROM main.SUMS WHERE false;
        CREATE INDEX temp.SUMS_by_launch ON SUMS (launch)",
    )
}

pub fn copy_to_temporary(file: &Connection, launch: i64) -> Result<()> {
    for table in TABLES {
        let copy = format!("INSERT INTO temp.{table} SELECT * FROM main.{table} WHERE launch = ?");
        file.prepare_cached(&copy)?.execute([launch])?;
    }
    Ok(())
}

pub fn save(file: &Connection) -> Result<()> {
    for_each_table(
        file,
        "DELETE FROM main.SUMS WHERE launch IN (SELECT launch FROM temp.usage);
        INSERT INTO main.SUMS SELECT * FROM temp.SUMS;
        DROP TABLE temp.SUMS",
    )
}

/// One session's sums within one launch and one quarter of an hour.
#[derive(Default)]
struct Quarter<'a> {
    /// By agent, source and model.
    usage: BTreeMap<[&'a str; 3], Cell<'a>>,
    rebuilds: Vec<Finding>,
    hour_cache: BTreeMap<Thread, HourCache>,
}

/// Replaces the session's sums in the temporary tables. `works` is all of it, by launch.
pub fn renew(
    file: &Connection,
    session: &str,
    works: &BTreeMap<i64, Work>,
    rates: &mut KnownRates,
) -> Result<()> {
    let (launches, works): (Vec<i64>, Vec<&Work>) = works.iter().unzip();
    let mut quarters = BTreeMap::<(i64, i64), Quarter>::new();
    assess(&works, rates, |index, request, assessment| {
        let cell = assessment.cell(request);
        let quarter = quarters.entry((launches[index], cell.quarter_ms)).or_default();
        let like = quarter.usage.entry([cell.agent, cell.source, cell.model]);
        like.and_modify(|sum| sum.add(&cell)).or_insert(cell);
        if let Some(rebuild) = assessment.rebuild.clone() {
            rebuild.add_to(&mut quarter.rebuilds);
        }
        if let Some((thread, hour_cache)) = assessment.hour_cache {
            *quarter.hour_cache.entry(thread).or_default() += hour_cache;
        }
    });
    for table in TABLES {
        let delete = format!("DELETE FROM temp.{table} WHERE launch = ? AND session = ?");
        for launch in launches.iter().filter(|launch| **launch != NO_LAUNCH) {
            file.prepare_cached(&delete)?.execute((launch, session))?;
        }
    }
    quarters
        .into_iter()
        .try_for_each(|((launch, time), quarter)| quarter.write(file, launch, time, session))
}

impl Quarter<'_> {
    #[rustfmt::skip]
    fn write(self, file: &Connection, launch: i64, time: i64, session: &str) -> Result<()> {
        let insert = format!("INSERT INTO temp.usage (launch, session, agent, {USAGE_COLUMNS})
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
        for Cell { agent, source, model, totals, rebuilds, unknown, .. } in self.usage.values() {
            let [input, output, read, written] = totals.token_counts().map(signed);
            let rebuilds = (*unknown < totals.requests).then_some(rebuilds);
            file.prepare_cached(&insert)?.execute(params![
                launch, session, agent, time, source, model,
                signed(totals.requests), signed(totals.large_requests), rebuilds, signed(*unknown),
                input, output, read, written, totals.cost,
            ])?;
        }
        for Finding { subject, count, tokens, cost, unpriced } in self.rebuilds {
            let Subject::Rebuilds(thread, cause) = subject else { continue };
            let insert = "INSERT INTO temp.rebuilds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
            file.prepare_cached(insert)?.execute(params![
                launch, time, session, thread.code(), cause.code(),
                signed(count), signed(tokens), cost.unwrap_or_default(), signed(unpriced),
            ])?;
        }
        for (thread, HourCache { would_save, has_saved, priced, unpriced }) in self.hour_cache {
            let insert = "INSERT INTO temp.hour_cache VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
            file.prepare_cached(insert)?.execute(params![
                launch, time, session, thread.code(),
                would_save, has_saved, signed(priced), signed(unpriced),
            ])?;
        }
        Ok(())
    }
}

/// The sums of one launch within a range of time.
pub struct Sums<'a> {
    pub file: &'a Connection,
    /// `temp` or `main`.
    pub schema: &'a str,
    /// The launch's id, the start and the end.
    pub within: [i64; 3],
}

impl Sums<'_> {
    /// Reading the ids takes a fifth of the time, so without `with_ids` they are empty.
    pub fn each_cell(&self, with_ids: bool, mut visit: impl FnMut(&Cell)) -> Result<()> {
        let ids = if with_ids { ", session, agent" } else { "" };
        each(self.file, &self.select("usage", &[USAGE_COLUMNS, ids].concat()), self.within, |row| {
            let (requests, large_requests) = (count(row, 3)?, count(row, 4)?);
            visit(&Cell {
                quarter_ms: row.get(0)?,
                session: if with_ids { text(row, 12)? } else { "" },
                agent: if with_ids { text(row, 13)? } else { "" },
                source: text(row, 1)?,
                model: text(row, 2)?,
                totals: Totals { requests, large_requests, ..figures(row, 7)? },
                rebuilds: row.get::<_, Option<_>>(5)?.unwrap_or_default(),
                // Format 1 could not tell.
                unknown: row.get::<_, Option<i64>>(6)?.map_or(requests, i64::unsigned_abs),
            });
            Ok(())
        })
    }

    pub fn add_rebuilds(&self, sums: &mut Vec<Finding>) -> Result<()> {
        let select =
            self.select("rebuilds", "thread, cause, count, tokens, cost_picousd, unpriced");
        each(self.file, &select, self.within, |row| {
            let subject = Subject::Rebuilds(
                Thread::from_code(text(row, 0)?),
                Cause::from_code(text(row, 1)?),
            );
            let (count, tokens, unpriced) = (count(row, 2)?, count(row, 3)?, count(row, 5)?);
            let cost = (unpriced < count).then_some(row.get(4)?);
            Finding { subject, count, tokens, cost, unpriced }.add_to(sums);
            Ok(())
        })
    }

    pub fn add_hour_cache(&self, by_thread: &mut [HourCache; 2]) -> Result<()> {
        let columns = "thread, would_save_picousd, has_saved_picousd, priced, unpriced";
        each(self.file, &self.select("hour_cache", columns), self.within, |row| {
            let (would_save, has_saved) = (row.get(1)?, row.get(2)?);
            let sum = HourCache {
                would_save,
                has_saved,
                priced: count(row, 3)?,
                unpriced: count(row, 4)?,
            };
            by_thread[Thread::from_code(text(row, 0)?) as usize] += sum;
            Ok(())
        })
    }

    fn select(&self, table: &str, columns: &str) -> String {
        let condition = "launch = ? AND quarter_ms >= ? AND quarter_ms < ?";
        format!("SELECT {columns} FROM {}.{table} WHERE {condition}", self.schema)
    }
}
