//! Keeps the sums that reports read in step with the requests.
//!
//! A late request can change what its neighbours mean, so a session's sums are always worked out
//! anew from all of its requests.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use rusqlite::params;

use super::History;
use super::columns::{FIGURES, signed, token_values};
use crate::analysis::rates::KnownRates;
use crate::analysis::rebuilds::{Assessment, assess};
use crate::model::report::quarter_of;
use crate::model::{Finding, HourCache, Request, Subject, Tags, Thread, Totals, Usd, Work};

pub const TABLES: [&str; 3] = ["usage", "rebuilds", "hour_cache"];

/// One session's sums within one launch, by quarter of an hour.
#[derive(Default)]
struct Sums<'a>(BTreeMap<i64, Quarter<'a>>);

#[derive(Default)]
struct Quarter<'a> {
    /// By agent, source and model.
    usage: BTreeMap<[&'a str; 3], (Totals, Usd, u64)>,
    rebuilds: Vec<Finding>,
    hour_cache: BTreeMap<Thread, HourCache>,
}

impl<'a> Sums<'a> {
    fn add(&mut self, request: &'a Request, assessment: &Assessment) {
        let Tags { agent, source, model, .. } = &*request.tags;
        let quarter = self.0.entry(quarter_of(request.time_ms)).or_default();
        let (totals, rebuilds, unknown) = quarter.usage.entry([agent, source, model]).or_default();
        *totals += request.totals;
        let cell = assessment.cell(request);
        *rebuilds += cell.rebuilds;
        *unknown += cell.unknown;
        if let Some(rebuild) = assessment.rebuild.clone() {
            rebuild.add_to(&mut quarter.rebuilds);
        }
        if let Some((thread, hour_cache)) = assessment.hour_cache {
            *quarter.hour_cache.entry(thread).or_default() += hour_cache;
        }
    }
}

impl History {
    pub(super) fn mark_stale(&self, session: &str, launch: i64) -> Result<()> {
        let insert =
            "INSERT OR IGNORE INTO stale (session, launch) VALUES (?1, iif(?1 = '', ?2, 0))";
        self.connection.prepare_cached(insert)?.execute((session, launch))?;
        Ok(())
    }

    pub(super) fn mark_unsettled(&self, launch: i64) -> Result<()> {
        let insert = "INSERT OR IGNORE INTO unsettled (launch) VALUES (?)";
        self.connection.prepare_cached(insert)?.execute([launch])?;
        Ok(())
    }

    pub(super) fn has_stale_sums(&self) -> Result<bool> {
        let any = "SELECT 1 FROM stale UNION ALL SELECT 1 FROM unsettled";
        Ok(self.connection.prepare_cached(any)?.exists([])?)
    }

    pub(super) fn renew_sums(&self) -> Result<()> {
        while self.has_stale_sums()? {
            let mut known = self.known_rates()?;
            let known_before = known.clone();
            let mut take =
                self.connection.prepare("DELETE FROM stale RETURNING session, launch")?;
            let stale = take.query_map([], |row| row.try_into())?;
            for (session, launch) in stale.collect::<rusqlite::Result<Vec<(String, i64)>>>()? {
                self.renew_session(&session, launch, &mut known)?;
            }
            if known != known_before {
                self.store_rates(&known)?;
            }
            let mut take = self.connection.prepare("DELETE FROM unsettled RETURNING launch")?;
            let unsettled = take.query_map([], |row| row.get(0))?;
            for launch in unsettled.collect::<rusqlite::Result<Vec<i64>>>()? {
                self.settle(launch)?;
            }
        }
        Ok(())
    }

    fn renew_session(&self, session: &str, launch: i64, known: &mut KnownRates) -> Result<()> {
        let by_launch = self.session(session, launch)?;
        let works: Vec<&Work> = by_launch.values().collect();
        let mut all_sums: Vec<Sums> = works.iter().map(|_| Sums::default()).collect();
        assess(&works, known, |index, request, assessment| {
            all_sums[index].add(request, assessment)
        });

        for (&launch, Sums(quarters)) in by_launch.keys().zip(all_sums) {
            let (Some(&first), Some(&last)) = (quarters.keys().next(), quarters.keys().next_back())
            else {
                continue;
            };
            for table in TABLES {
                let condition = "launch = ? AND session = ? AND quarter_ms BETWEEN ? AND ?";
                let delete = format!("DELETE FROM {table} WHERE {condition}");
                self.connection.prepare_cached(&delete)?.execute((launch, session, first, last))?;
            }
            let widen = "UPDATE launches SET first_ms = min(first_ms, ?), last_ms = max(last_ms, ?)
                WHERE id = ?";
            self.connection.prepare_cached(widen)?.execute((first, last, launch))?;
            for (quarter_ms, quarter) in quarters {
                self.store_quarter(launch, quarter_ms, session, quarter)?;
            }
        }
        Ok(())
    }

    #[rustfmt::skip]
    fn store_quarter(&self, launch: i64, time: i64, session: &str, quarter: Quarter) -> Result<()> {
        static INTO_USAGE: LazyLock<String> = LazyLock::new(|| format!(
            "INSERT INTO usage (launch, quarter_ms, session, agent, source, model,
                requests, large_requests, {FIGURES}, rebuild_picousd, unknown_rebuilds)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        ));
        for ([agent, source, model], (totals, rebuilds, unknown)) in quarter.usage {
            let [input, output, read, written] = token_values(&totals);
            let cost = (unknown < totals.requests).then_some(rebuilds);
            self.connection.prepare_cached(&INTO_USAGE)?.execute(params![
                launch, time, session, agent, source, model,
                signed(totals.requests), signed(totals.large_requests),
                input, output, read, written, totals.cost, cost, signed(unknown),
            ])?;
        }
        let into_rebuilds = "INSERT INTO rebuilds (launch, quarter_ms, session, thread, cause,
            count, tokens, cost_picousd, unpriced) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        for Finding { subject, count, tokens, cost, unpriced } in quarter.rebuilds {
            let Subject::Rebuilds(thread, cause) = subject else { continue };
            self.connection.prepare_cached(into_rebuilds)?.execute(params![
                launch, time, session, thread.code(), cause.code(),
                signed(count), signed(tokens), cost.unwrap_or_default(), signed(unpriced),
            ])?;
        }
        let into_hour_cache = "INSERT INTO hour_cache (launch, quarter_ms, session, thread,
            would_save_picousd, has_saved_picousd, priced, unpriced) VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        for (thread, HourCache { would_save, has_saved, priced, unpriced }) in quarter.hour_cache {
            self.connection.prepare_cached(into_hour_cache)?.execute(params![
                launch, time, session, thread.code(),
                would_save, has_saved, signed(priced), signed(unpriced),
            ])?;
        }
        Ok(())
    }

    pub(super) fn known_rates(&self) -> Result<KnownRates> {
        let mut select = self.connection.prepare("SELECT model, input, cache_read FROM rates")?;
        let (mut rows, mut known) = (select.query([])?, KnownRates::default());
        while let Some(row) = rows.next()? {
            known.0.entry(row.get(0)?).or_default().insert((row.get(1)?, row.get(2)?));
        }
        Ok(known)
    }

    /// New rates may price what earlier sessions could not.
    fn store_rates(&self, known: &KnownRates) -> Result<()> {
        let insert = "INSERT OR IGNORE INTO rates (model, input, cache_read) VALUES (?, ?, ?)";
        for (model, pairs) in &known.0 {
            for (input, read) in pairs {
                self.connection.prepare_cached(insert)?.execute((model, input, read))?;
            }
        }
        let unpriced = "INSERT OR IGNORE INTO stale (session, launch)
            SELECT session, 0 FROM rebuilds WHERE unpriced > 0
            UNION SELECT session, 0 FROM hour_cache WHERE unpriced > 0";
        self.connection.execute(unpriced, [])?;
        Ok(())
    }
}
