//! Reads the sums within a range of time. The work grows with the range, and not with history.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use anyhow::Result;
use rusqlite::Params;

use super::History;
use super::columns::{FIGURES, count, figures, text};
use crate::analysis::advice::Advice;
use crate::analysis::report::Report;
use crate::analysis::spending::Spending;
use crate::model::report::{Cell, Dimension, Listed, Scope};
use crate::model::{Cause, Finding, HourCache, Launch, LaunchKind, Subject, Thread, Totals, Usd};

const OF_LAUNCH: &str = "launch = ? AND quarter_ms >= ? AND quarter_ms < ?";
const LATELY_MS: i64 = 10 * 60 * 1000;

impl History {
    pub fn report(&self, scope: &Scope, dimensions: &[Dimension]) -> Result<Report> {
        let mut report = Report::new(scope, dimensions);
        self.each_launch(scope, |launch, within| {
            self.report_on(&launch, within, false, &mut report).map(drop)
        })?;
        Ok(report)
    }

    pub fn advice(&self, scope: &Scope, chosen: &str) -> Result<Advice> {
        let (mut report, mut launches) = (Report::new(scope, &[]), Vec::new());
        self.each_launch(scope, |launch, within| {
            let spending = self.report_on(&launch, within, true, &mut report)?;
            launches.push((launch, spending));
            Ok(())
        })?;
        Ok(Advice::new(report, &launches, chosen, jiff::Timestamp::now().as_millisecond()))
    }

    fn report_on(
        &self,
        launch: &Launch,
        within: [i64; 3],
        with_hour_cache: bool,
        report: &mut Report,
    ) -> Result<Spending> {
        let mut spending = Spending::default();
        if with_hour_cache {
            spending.hour_cache = self.hour_cache_where(OF_LAUNCH, within)?;
        }
        self.each_cell(within, report.needs_ids(), |cell| {
            report.add_cell(launch, cell, &spending.add(cell))
        })?;
        self.each_rebuilds(within, |rebuilds| rebuilds.add_to(&mut spending.rebuilds))?;
        if spending.bill.total.requests > 0 || (within[1]..within[2]).contains(&launch.started_ms) {
            report.add_launch(launch, &spending);
        }
        Ok(spending)
    }

    /// The time of the oldest request.
    pub fn first_ms(&self) -> Result<Option<i64>> {
        Ok(self.connection.query_row("SELECT min(time_ms) FROM requests", [], |row| row.get(0))?)
    }

    /// Each launch whole: the running ones, and then the newest first.
    pub fn list(&self, scope: &Scope) -> Result<Vec<Listed>> {
        let now_ms = jiff::Timestamp::now().as_millisecond();
        let range = scope.range_ms();
        let mut launches =
            self.launches_where("last_ms >= ? AND first_ms < ?", [range.start, range.end])?;
        if range.contains(&now_ms) {
            launches.extend(
                self.launches_where("journal IS NOT NULL AND +last_ms < ?", [range.start])?,
            );
        }
        let (lately, mut list) = (self.cost_since(now_ms - LATELY_MS, now_ms)?, Vec::new());
        for (id, launch) in launches.into_iter().filter(|(_, launch)| scope.covers_place(launch)) {
            let lately = launch.is_running().then(|| lately.get(&id).copied().unwrap_or_default());
            let (mut spending, mut sessions, mut quarters) =
                (Spending::default(), BTreeSet::new(), BTreeSet::new());
            self.each_cell([id, i64::MIN, i64::MAX], true, |cell| {
                spending.add(cell);
                sessions.extend((!cell.session.is_empty()).then(|| cell.session.to_owned()));
                quarters.insert(cell.quarter_ms);
            })?;
            let is_active = quarters.range(range.clone()).next().is_some();
            if is_active || lately.is_some() || range.contains(&launch.started_ms) {
                let is_headless =
                    !spending.is_interactive() && launch.kind != LaunchKind::Background;
                list.push(Listed { launch, sessions, bill: spending.bill, is_headless, lately });
            }
        }
        // One from the future ran under a wrong clock, at some time before now.
        let started = |launch: &Launch| Some(launch.started_ms).filter(|time| *time <= now_ms);
        list.sort_by_key(|Listed { launch, .. }| Reverse((launch.is_running(), started(launch))));
        Ok(list)
    }

    /// By launch.
    fn cost_since(&self, since_ms: i64, now_ms: i64) -> Result<HashMap<i64, Usd>> {
        let select = "SELECT launch, total(cost_picousd) FROM requests
            WHERE time_ms BETWEEN ? AND ? GROUP BY launch";
        let mut select = self.connection.prepare(select)?;
        let costs = select.query_map([since_ms, now_ms + LATELY_MS], |row| row.try_into())?;
        Ok(costs.collect::<rusqlite::Result<_>>()?)
    }

    /// Visits each launch that may reach into the range, with the parameters for `OF_LAUNCH`.
    fn each_launch(
        &self,
        scope: &Scope,
        mut visit: impl FnMut(Launch, [i64; 3]) -> Result<()>,
    ) -> Result<()> {
        let range = scope.range_ms();
        self.each_launch_where(
            "last_ms >= ? AND first_ms < ?",
            [range.start, range.end],
            |id, launch| match scope.covers_place(&launch) {
                true => visit(launch, [id, range.start, range.end]),
                false => Ok(()),
            },
        )
    }

    /// Reading the ids takes a fifth of the time, so without `with_ids` they are empty.
    fn each_cell(
        &self,
        within: [i64; 3],
        with_ids: bool,
        mut visit: impl FnMut(&Cell),
    ) -> Result<()> {
        static SELECTS: LazyLock<[String; 2]> = LazyLock::new(|| {
            ["", ", session, agent"].map(|ids| {
                format!(
                    "SELECT quarter_ms, source, model, requests, large_requests,
                        ifnull(rebuild_picousd, 0), ifnull(unknown_rebuilds, requests), {FIGURES}{ids}
                    FROM usage WHERE {OF_LAUNCH}"
                )
            })
        });
        let mut select = self.connection.prepare_cached(&SELECTS[usize::from(with_ids)])?;
        let mut rows = select.query(within)?;
        while let Some(row) = rows.next()? {
            let (requests, large_requests) = (count(row, 3)?, count(row, 4)?);
            let (session, agent) =
                if with_ids { (text(row, 12)?, text(row, 13)?) } else { ("", "") };
            visit(&Cell {
                quarter_ms: row.get(0)?,
                session,
                agent,
                source: text(row, 1)?,
                model: text(row, 2)?,
                rebuilds: row.get(5)?,
                unknown: count(row, 6)?,
                totals: Totals { requests, large_requests, ..figures(row, 7)? },
            });
        }
        Ok(())
    }

    fn each_rebuilds(&self, within: [i64; 3], mut visit: impl FnMut(Finding)) -> Result<()> {
        static SELECT: LazyLock<String> = LazyLock::new(|| {
            let columns = "thread, cause, count, tokens, cost_picousd, unpriced";
            format!("SELECT {columns} FROM rebuilds WHERE {OF_LAUNCH}")
        });
        let mut select = self.connection.prepare_cached(&SELECT)?;
        let mut rows = select.query(within)?;
        while let Some(row) = rows.next()? {
            let subject = Subject::Rebuilds(row.get(0)?, Cause::from_code(text(row, 1)?));
            let (count, tokens, unpriced) = (count(row, 2)?, count(row, 3)?, count(row, 5)?);
            let cost = (unpriced < count).then_some(row.get(4)?);
            visit(Finding { subject, count, tokens, cost, unpriced });
        }
        Ok(())
    }

    /// By `Thread`.
    pub(super) fn hour_cache_where(
        &self,
        condition: &str,
        parameters: impl Params,
    ) -> Result<[HourCache; 2]> {
        let columns = "thread, would_save_picousd, has_saved_picousd, priced, unpriced";
        let select = format!("SELECT {columns} FROM hour_cache WHERE {condition}");
        let mut select = self.connection.prepare_cached(&select)?;
        let (mut rows, mut sums) = (select.query(parameters)?, [HourCache::default(); 2]);
        while let Some(row) = rows.next()? {
            sums[row.get::<_, Thread>(0)? as usize] += HourCache {
                would_save: row.get(1)?,
                has_saved: row.get(2)?,
                priced: count(row, 3)?,
                unpriced: count(row, 4)?,
            };
        }
        Ok(sums)
    }
}
