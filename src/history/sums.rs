//! The sums per quarter of an hour that reports read.
//!
//! A late request can change what its neighbours mean, so a session's sums are always worked out
//! anew from all of its requests. That happens in temporary tables, which any reader may have, on a
//! copy of the sums of each launch concerned. A writer then puts them in the file.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, params};
use serde_json::{from_value, json};

use super::rows::{all, count, count_if_known, figures, signed, text};
use crate::analysis::rates::KnownRates;
use crate::analysis::rebuilds::assess;
use crate::analysis::spending::Spending;
use crate::model::report::Cell;
use crate::model::{Bill, Cause, Finding, Split, Subject, Totals, Usd, Work};

/// Every launch with sums is in `usage`, so `SAVE` drops that last.
pub const TABLES: [&str; 3] = ["rebuilds", "savings", "usage"];

const USAGE_COLUMNS: &str = "quarter_ms, source, model, requests, large_requests, rebuild_picousd, \
    unknown_rebuilds, input_tokens, output_tokens, cache_read_tokens, cache_creation_tokens, cost_picousd, \
    conversation_picousd, prefix_picousd, new_input_picousd, output_picousd";

/// The sessions with requests that no rates were known for.
pub const UNPRICED: &str = "SELECT session, 0 FROM main.rebuilds WHERE unpriced > 0
    UNION SELECT session, 0 FROM main.savings WHERE difference = 'unpriced'
    UNION SELECT session, 0 FROM temp.rebuilds WHERE unpriced > 0
    UNION SELECT session, 0 FROM temp.savings WHERE difference = 'unpriced'";

/// Statements for `for_each_table`.
pub const CREATE_TEMPORARY: &str = "CREATE TEMP TABLE SUMS AS SELECT * FROM main.SUMS WHERE false;
    CREATE INDEX temp.SUMS_by_launch ON SUMS (launch, session)";
pub const SAVE: &str = "DELETE FROM main.SUMS WHERE launch IN (SELECT launch FROM temp.usage);
    INSERT INTO main.SUMS SELECT * FROM temp.SUMS;
    DROP TABLE temp.SUMS";

/// The table's name stands in the statements as `SUMS`.
pub fn for_each_table(file: &Connection, statements: &str) -> rusqlite::Result<()> {
    TABLES.iter().try_for_each(|table| file.execute_batch(&statements.replace("SUMS", table)))
}

pub fn copy_to_temporary(file: &Connection, launch: i64) -> Result<()> {
    for table in TABLES {
        let copy = format!("INSERT INTO temp.{table} SELECT * FROM main.{table} WHERE launch = ?");
        file.prepare_cached(&copy)?.execute([launch])?;
    }
    Ok(())
}

/// One session's sums within one launch and one quarter of an hour.
#[derive(Default)]
struct Quarter<'a> {
    /// By agent, source and model.
    usage: BTreeMap<[&'a str; 3], Cell<'a>>,
    spending: Spending,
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
        quarter.spending.add_findings(&assessment);
    });
    for table in TABLES {
        let delete = format!("DELETE FROM temp.{table} WHERE launch = ? AND session = ?");
        for launch in &launches {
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
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
        for Cell { agent, source, model, totals, split, rebuilds, unknown, .. } in self.usage.values() {
            let [input, output, read, written] = totals.token_counts().map(signed);
            let rebuilds = (*unknown < totals.requests).then_some(rebuilds);
            file.prepare_cached(&insert)?.execute(params![
                launch, session, agent, time, source, model,
                signed(totals.requests), signed(totals.large_requests), rebuilds, signed(*unknown),
                input, output, read, written, totals.cost,
                split.conversation, split.prefix, split.new_input, split.output,
            ])?;
        }
        for Finding { subject, count, tokens, cost, unpriced } in self.spending.rebuilds {
            let Subject::Rebuilds(thread, cause) = subject else { continue };
            let insert = "INSERT INTO temp.rebuilds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
            file.prepare_cached(insert)?.execute(params![
                launch, time, session, json!(thread).as_str(), json!(cause).as_str(),
                signed(count), signed(tokens), cost.unwrap_or_default(), signed(unpriced),
            ])?;
        }
        for (difference, saving) in self.spending.savings {
            let insert = "INSERT INTO temp.savings VALUES (?, ?, ?, ?, ?)";
            file.prepare_cached(insert)?.execute((launch, time, session, difference, saving))?;
        }
        Ok(())
    }
}

/// What a reader needs besides the cost. Either takes about a fifth more time.
#[derive(Clone, Copy, Default)]
pub struct Extra {
    /// The session and the agent of each cell, which are otherwise empty.
    pub ids: bool,
    /// What the switches would have saved.
    pub savings: bool,
}

/// The one session of a launch that was imported.
pub fn session_of(file: &Connection, schema: &str, launch: i64) -> Result<Option<String>> {
    let select = format!("SELECT session FROM {schema}.usage WHERE launch = ? LIMIT 1");
    Ok(all(file, &select, [launch], |row| Ok(row.get(0)?))?.pop())
}

/// `within` is a launch, a start and an end. `visit` gets each cell with what it adds to the bill.
pub fn read(
    file: &Connection,
    schema: &str,
    within: [i64; 3],
    extra: Extra,
    mut visit: impl FnMut(&Cell, &Bill),
) -> Result<Spending> {
    let select = |table: &str, columns: &str| {
        let condition = "launch = ? AND quarter_ms >= ? AND quarter_ms < ?";
        format!("SELECT {columns} FROM {schema}.{table} WHERE {condition}")
    };
    let (mut spending, with_ids) = (Spending::default(), extra.ids);
    let columns = [USAGE_COLUMNS, if with_ids { ", session, agent" } else { "" }].concat();
    all(file, &select("usage", &columns), within, |row| {
        let (requests, large_requests) = (count(row, 3)?, count(row, 4)?);
        let cost = |column| anyhow::Ok(Usd(count_if_known(row, column)?.unwrap_or(0).into()));
        let cell = Cell {
            quarter_ms: row.get_ref(0)?.as_i64()?,
            session: if with_ids { text(row, 16)? } else { "" },
            agent: if with_ids { text(row, 17)? } else { "" },
            source: text(row, 1)?,
            model: text(row, 2)?,
            totals: Totals { requests, large_requests, ..figures(row, 7)? },
            split: Split {
                conversation: cost(12)?,
                prefix: cost(13)?,
                new_input: cost(14)?,
                output: cost(15)?,
            },
            rebuilds: cost(5)?,
            // Format 1 could not tell.
            unknown: count_if_known(row, 6)?.unwrap_or(requests),
        };
        visit(&cell, &spending.add(&cell));
        Ok(())
    })?;
    all(
        file,
        &select("rebuilds", "thread, cause, count, tokens, cost_picousd, unpriced"),
        within,
        |row| {
            let (thread, cause) = (from_value(text(row, 0)?.into())?, Cause::named(text(row, 1)?));
            let (count, tokens, unpriced) = (count(row, 2)?, count(row, 3)?, count(row, 5)?);
            let (subject, cost) =
                (Subject::Rebuilds(thread, cause), (unpriced < count).then_some(row.get(4)?));
            Finding { subject, count, tokens, cost, unpriced }.add_to(&mut spending.rebuilds);
            Ok(())
        },
    )?;
    if extra.savings {
        all(file, &select("savings", "difference, saving_picousd"), within, |row| {
            spending.add_saving(text(row, 0)?, row.get(1)?);
            Ok(())
        })?;
    }
    Ok(spending)
}
