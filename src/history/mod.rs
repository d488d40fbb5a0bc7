//! Every launch and request, in a SQLite file.
//!
//! A launch never writes its work to that file, so that no lock and no slow disk can hold it up. It
//! appends to a journal of its own. Every reader sees the file with what the journals add, and
//! commands and later launches take the journals in.

mod file;
mod forget;
mod import;
mod journal;
mod recorder;
mod rows;
mod store;
mod sums;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use jiff::{Timestamp, ZonedDateTime};
use rusqlite::ErrorCode;

use file::{LONG_WAIT, SHORT_WAIT, sqlite_code};
pub use file::{check_writable, claim_first_notice, is_on, path};
pub use forget::{Forgotten, forget};
pub use import::Import;
pub use journal::Entry;
use journal::Journal;
pub use recorder::Recorder;
use rows::{LaunchRow, NO_LAUNCH};
use store::{ALL_LINES, Store};
use sums::Extra;

use crate::analysis::advice::{Advice, DAYS};
use crate::analysis::report::Report;
use crate::analysis::spending::Spending;
use crate::analysis::summary::{self, Context};
use crate::model::figures::short_id;
use crate::model::report::{Cell, Dimension, Listed, Scope, quarter_of};
use crate::model::{Bill, Code, Coverage, Launch, LaunchKind, Note, Summary, Usd, Work};

const IN_RANGE: &str = "last_ms >= ?1 AND first_ms < ?2";
const STARTS_WITH: &str = "BETWEEN ?1 AND ?1 || x'ff'";

/// All of history at one moment. It may hold a lock until it is dropped.
pub struct History(Store);

/// The requests of a launch or a session, with what history knows around them.
#[derive(Default)]
pub struct Found {
    pub launch: Launch,
    pub work: Work,
    pub context: Context,
    /// For a session, how many launches it ran in.
    pub launches: Option<usize>,
}

impl History {
    /// For a command, which takes the journals in if it can, and may wait its turn.
    pub fn read() -> Result<Self> {
        let path = path()?;
        if let Ok(store) = Store::read(&path, SHORT_WAIT)
            && !store.is_behind()?
        {
            return Ok(Self(store));
        }
        // A file that is locked, full or read-only can still be read.
        if let Err(error) = Store::catch_up(&path, SHORT_WAIT)
            && is_damage(&error)
        {
            return Err(error);
        }
        let mut store = Store::read(&path, LONG_WAIT)?;
        store.add_lines(ALL_LINES, &[])?;
        store.renew_sums()?;
        Ok(Self(store))
    }

    /// Takes the journals in once one has ended, so that they don't pile up.
    pub fn catch_up(path: &Path) -> Result<()> {
        let journals = journal::read_all(path, |_| i64::MAX)?;
        let has_ended = journals.iter().any(|journal| !journal.is_open);
        if has_ended { Store::catch_up(path, SHORT_WAIT) } else { Ok(()) }
    }

    /// Why requests may be missing from it.
    pub fn gaps(&self) -> impl Iterator<Item = String> {
        self.0.journals.iter().filter_map(|Journal { path, error, has_bad_line, .. }| {
            let bad_line = || format!("{} has a line that this version can't read", path.display());
            error.clone().or(has_bad_line.then(bad_line))
        })
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.0.launches("true LIMIT 1", [])?.is_empty())
    }

    /// The time of the oldest request.
    pub fn first_ms(&self) -> Result<Option<i64>> {
        let stored: Option<i64> =
            self.0.file.query_row("SELECT min(time_ms) FROM requests", [], |row| row.get(0))?;
        let waiting = self.0.waiting.values().flat_map(|work| &work.requests);
        Ok(waiting.map(|request| request.time_ms).chain(stored).min())
    }

    /// The work grows with the range, and not with history. Advice takes more of it, and comes only
    /// with `chosen`, which lists the switches that a launch would use now.
    pub fn report(&self, scope: &Scope, by: &[Dimension], chosen: Option<&str>) -> Result<Report> {
        let (mut report, mut all) = (Report::new(scope, by), Vec::new());
        let Some(chosen) = chosen else {
            return self.add_up(&mut report, false, |_, _| ()).map(|()| report);
        };
        self.add_up(&mut report, true, |launch, spent| all.push((launch, spent)))?;
        let advice = Advice::new(&report.spending, &all, chosen, Timestamp::now().as_millisecond());
        Ok(Report { advice, ..report })
    }

    fn add_up(
        &self,
        report: &mut Report,
        savings: bool,
        mut visit: impl FnMut(Launch, Spending),
    ) -> Result<()> {
        let (range, extra) = (report.scope.range_ms(), Extra { ids: report.needs_ids(), savings });
        let mut imported = BTreeSet::new();
        let mut rows = self.0.launches(IN_RANGE, [range.start, range.end])?;
        rows.retain(|row| report.scope.covers_place(&row.launch));
        for row in rows {
            let (schema, within) = (self.0.schema_of(&row), [row.id, range.start, range.end]);
            let group = |cell: &Cell, bill: &Bill| report.add_cell(&row.launch, cell, bill);
            let spending = sums::read(&self.0.file, schema, within, extra, group)?;
            if spending.bill.total.requests > 0 || range.contains(&row.launch.started_ms) {
                report.add_launch(&row.launch, &spending);
                // A session has a launch for each version that it ran on. Only tables count them.
                if row.launch.kind == LaunchKind::Import && !report.groupings.is_empty() {
                    imported.extend(sums::session_of(&self.0.file, schema, row.id)?);
                }
                visit(row.launch, spending);
            }
        }
        report.launches.imported = imported.len() as u64;
        Ok(())
    }

    /// Each launch whole: the running ones, and then the newest first.
    pub fn list(&self, scope: &Scope) -> Result<Vec<Listed>> {
        let (range, now_ms) = (scope.range_ms(), Timestamp::now().as_millisecond());
        let running = "SELECT id FROM launches WHERE journal IS NOT NULL";
        let ids = format!("id IN (SELECT id FROM launches WHERE {IN_RANGE} UNION ALL {running})");
        let (rows, mut list) = (self.0.launches(&ids, [range.start, range.end])?, Vec::new());
        for row in rows.into_iter().filter(|row| scope.covers_place(&row.launch)) {
            let (schema, LaunchRow { id, launch, .. }) = (self.0.schema_of(&row), row);
            let (mut sessions, mut is_in_range) =
                (BTreeSet::new(), range.contains(&launch.started_ms));
            let spending = sums::read(
                &self.0.file,
                schema,
                [id, i64::MIN, i64::MAX],
                Extra { ids: true, savings: false },
                |cell, _| {
                    is_in_range |= range.contains(&cell.quarter_ms);
                    if !cell.session.is_empty() && !sessions.contains(cell.session) {
                        sessions.insert(cell.session.to_owned());
                    }
                },
            )?;
            let lately = launch.is_running().then(|| self.cost_around(id, now_ms)).transpose()?;
            let is_headless = matches!(launch.kind, LaunchKind::Direct | LaunchKind::Nested)
                && spending.is_headless();
            if is_in_range || (launch.is_running() && range.contains(&now_ms)) {
                list.push(Listed { launch, sessions, bill: spending.bill, is_headless, lately });
            }
        }
        // One from the future ran under a wrong clock, at some time before now.
        let started = |launch: &Launch| Some(launch.started_ms).filter(|time| *time <= now_ms);
        list.sort_by_key(|Listed { launch, .. }| Reverse((launch.is_running(), started(launch))));
        Ok(list)
    }

    fn cost_around(&self, launch: i64, now_ms: i64) -> Result<Usd> {
        let (work, _) = self.gather(launch, &self.sessions_of(launch)?)?;
        Ok(work.cost_lately(now_ms))
    }

    /// That of all launches, if all can be read. The lines with one of `added` are in the store.
    fn cost_since(&self, since_ms: i64, added: &[&str]) -> Option<Usd> {
        let select = "SELECT ifnull(sum(cost_picousd), 0) FROM requests WHERE time_ms >= ?";
        let mut cost: Usd = self.0.file.query_row(select, [since_ms], |row| row.get(0)).ok()?;
        let waiting = self.0.waiting.values().flat_map(|work| &work.requests);
        cost += waiting.filter(|r| r.time_ms >= since_ms).map(|r| r.totals.cost).sum();
        let lines = self.0.journals.iter().flat_map(|journal| journal::lines(&journal.news));
        for line in lines.filter(|line| !journal::holds(line, added)) {
            cost += journal::cost_since(line, since_ms)?;
        }
        self.gaps().next().is_none().then_some(cost)
    }

    /// The user's own launch that ended last and has something to show, or else a running one.
    pub fn last(&self) -> Result<Option<Found>> {
        let ended = "ended_order IS NOT NULL AND kind = 'direct'
            AND (counted > 0 OR coverage != 'complete') ORDER BY ended_order DESC LIMIT 1";
        let mut rows = self.0.launches(ended, [])?;
        rows.extend(self.0.launches("journal IS NOT NULL", [])?);
        rows.retain(|LaunchRow { launch, .. }| {
            let has_gaps = !launch.is_running() && launch.coverage != Coverage::Complete;
            launch.kind == LaunchKind::Direct && (launch.counted > 0 || has_gaps)
        });
        let last = rows.into_iter().max_by_key(|row| (row.ended_order, row.launch.started_ms));
        let Some(last) = last else { return Ok(None) };
        match self.work_handed_on_by(&last.launch)? {
            Some(session) => self.find(&session),
            None => self.whole_launch(last).map(Some),
        }
    }

    /// For a launch that made no request itself, the background session that did its work.
    fn work_handed_on_by(&self, launch: &Launch) -> Result<Option<String>> {
        let note = launch.notes.iter().find(|note| note.code == Code::Background);
        let (Some(note), 0) = (note, launch.counted) else { return Ok(None) };
        let rows = self.0.launches(IN_RANGE, [quarter_of(launch.started_ms), i64::MAX])?;
        let sessions = rows.into_iter().map(|row| row.launch).filter(|session| {
            let is_named = note.text.contains(short_id(&session.id));
            session.kind == LaunchKind::Background && session.counted > 0 && is_named
        });
        Ok(sessions.max_by_key(|session| session.started_ms).map(|session| session.id))
    }

    /// The launch or the session whose id is, or starts with, `start`.
    pub fn find(&self, start: &str) -> Result<Option<Found>> {
        let by_name = format!("name {STARTS_WITH} ORDER BY name LIMIT 2");
        let launches = self.0.launches(&by_name, [start])?;
        let mut sessions = BTreeSet::from_iter(self.0.waiting.keys().map(|(id, _)| id.clone()));
        for end in ["min", "max"] {
            let select = format!("SELECT {end}(session) FROM requests WHERE session {STARTS_WITH}");
            sessions.extend(
                self.0.file.query_row(&select, [start], |row| row.get::<_, Option<String>>(0))?,
            );
        }
        let ids = launches.iter().map(|row| &row.launch.id).chain(&sessions);
        let ids: BTreeSet<&String> = ids.filter(|id| id.starts_with(start)).collect();
        let Some(&id) = ids.first() else { return Ok(None) };
        let is_clear = ids.len() == 1 || id == start;
        ensure!(is_clear, "the ids of several launches or sessions start with `{start}`");
        let row = launches.iter().find(|row| row.launch.id == *id).cloned();
        if sessions.contains(id) {
            return self.whole_session(id, row);
        }
        row.map(|row| self.whole_launch(row)).transpose()
    }

    pub fn summary(&self, found: &Found) -> Summary {
        summary::summarise(found.launch.clone(), &found.work, &found.context, |_| self.recent(""))
    }

    /// The launch whose id is `except` is left out.
    fn recent(&self, except: &str) -> Option<Spending> {
        let (scope, mut sum) = (Scope::last_days(DAYS, &ZonedDateTime::now()), Spending::default());
        let add = |launch: Launch, spending: Spending| {
            if launch.id != except {
                sum.merge(&spending);
            }
        };
        self.add_up(&mut Report::new(&scope, &[]), true, add).ok().and(Some(sum))
    }

    fn sessions_of(&self, launch: i64) -> Result<BTreeSet<String>> {
        let select = "SELECT DISTINCT session FROM main.usage WHERE launch = ?";
        let stored = rows::all(&self.0.file, select, [launch], |row| Ok(row.get(0)?))?;
        let waiting = self.0.waiting.keys().filter(|(_, id)| *id == launch);
        Ok(waiting.map(|(session, _)| session.clone()).chain(stored).collect())
    }

    /// The launch's work in these sessions, and as its context what other launches did in them.
    fn gather(&self, launch: i64, sessions: &BTreeSet<String>) -> Result<(Work, Context)> {
        let (mut work, mut context) = (Work::default(), Context::default());
        for session in sessions {
            for (id, part) in self.0.session(session, launch)? {
                if id == launch { &mut work } else { &mut context.work }.append(part);
            }
        }
        // Other sessions may show rates that the file has yet to learn.
        for ((session, _), other) in &self.0.waiting {
            if !session.is_empty() && !sessions.contains(session) {
                context.work.append(other.clone());
            }
        }
        Ok((work, Context { rates: self.0.rates.clone(), ..context }))
    }

    fn whole_launch(&self, LaunchRow { id, mut launch, .. }: LaunchRow) -> Result<Found> {
        let (work, context) = self.gather(id, &self.sessions_of(id)?)?;
        launch.compare_with_history(work.requests.len() as u64);
        Ok(Found { launch, work, context, launches: None })
    }

    /// As one launch: the newest that it ran in, with the gaps of them all. A background session
    /// has a `row` of its name, which also holds what it did after a `/clear`.
    fn whole_session(&self, session: &str, row: Option<LaunchRow>) -> Result<Option<Found>> {
        let mut found = row.map(|row| self.whole_launch(row)).transpose()?.unwrap_or_default();
        found.work.requests.retain(|request| request.tags.session != session);
        found.context.work.requests.retain(|request| request.tags.session != session);
        let (mut work, mut launches) = (found.work, Vec::new());
        for (id, part) in self.0.session(session, NO_LAUNCH)? {
            launches.extend(self.0.launches("id = ?", [id])?.into_iter().find(|row| row.id == id));
            work.append(part);
        }
        launches.sort_by_key(|row| row.launch.started_ms);
        let (count, Some(LaunchRow { mut launch, .. })) = (launches.len(), launches.pop()) else {
            return Ok(None);
        };
        launches.iter().for_each(|earlier| launch.add_gaps_of(&earlier.launch));
        if launch.kind != LaunchKind::Background || count > 1 {
            let times = work.requests.iter().map(|request| request.started_ms());
            launch.started_ms = times.min().unwrap_or(launch.started_ms);
            // A launch does not tell its sessions' failures apart.
            launch.failed = None;
        }
        launch.id = session.to_owned();
        let context = Context { rates: self.0.rates.clone(), ..found.context };
        Ok(Some(Found { launch, work, context, launches: Some(count) }))
    }
}

/// Sums up a launch that has just ended, in the light of the history at `path`. It writes nothing,
/// and waits only briefly.
pub fn summarise(path: &Path, mut launch: Launch, work: &Work) -> Summary {
    match summarise_with(path, &launch, work) {
        Ok(summary) => return summary,
        Err(error) if sqlite_code(&error) == Some(ErrorCode::DatabaseBusy) => {}
        Err(error) => launch.add_note(as_note(&error)),
    }
    summary::without_history(launch, work, true)
}

fn summarise_with(path: &Path, launch: &Launch, work: &Work) -> Result<Summary> {
    let mut history = History(Store::read(path, SHORT_WAIT)?);
    // Its own lines would only repeat `work`.
    history.0.add_lines(ALL_LINES, &[&format!(r#""id":"{}""#, launch.id)])?;
    let id = history.0.add(launch.clone(), None)?;
    let runs = work.requests.chunk_by(|a, b| a.tags.session == b.tags.session);
    let (_, context) =
        history.gather(id, &runs.map(|run| run[0].tags.session.clone()).collect())?;
    Ok(summary::summarise(launch.clone(), work, &context, |own| {
        if history.0.has_stale_sums().ok()? {
            return None;
        }
        history.0.renew_sums().ok()?;
        let mut recent = history.recent(&launch.id)?;
        recent.merge(own);
        Some(recent)
    }))
}

/// The running launch whose id is, or has as its first part, the first of `ids` that fits one, and
/// what all launches have cost today. This runs every few seconds, so it decodes only the lines
/// that can matter, and each once.
pub fn running(path: &Path, ids: &[&str]) -> Result<Option<(Found, Option<Usd>)>> {
    let store = Store::read(path, SHORT_WAIT);
    let is_missing = store.is_err();
    let mut history = History(store.or_else(|_| Store::new(file::empty()?, path))?);
    history.0.add_lines(ids, &[])?;
    let mut rows = history.0.launches("journal IS NOT NULL", [])?;
    rows.retain(|row| row.launch.is_running());
    let is_named =
        |row: &LaunchRow, id: &str| format!("{}-", row.launch.id).starts_with(&format!("{id}-"));
    let Some(row) = ids.iter().find_map(|id| rows.iter().find(|row| is_named(row, id))) else {
        return Ok(None);
    };
    let sessions = history.sessions_of(row.id)?;
    let others =
        sessions.iter().map(String::as_str).filter(|id| !id.is_empty() && !ids.contains(id));
    let others = Vec::from_iter(others);
    history.0.add_lines(&others, ids)?;
    let mut found = history.whole_launch(row.clone())?;
    found.context.is_missing = is_missing;
    let today = Scope::last_days(1, &ZonedDateTime::now()).range_ms().start;
    let added = [ids, &others].concat();
    let cost_today = if is_missing { None } else { history.cost_since(today, &added) };
    Ok(Some((found, cost_today)))
}

/// An error with its causes, without SQLite's echo of each, and with the remedy for damage.
pub fn explain(error: &anyhow::Error) -> String {
    let causes = error.chain().filter(|cause| !cause.is::<rusqlite::ffi::Error>());
    let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    if is_damage(error) { text + "; move the file away to start a new history" } else { text }
}

pub fn as_note(error: &anyhow::Error) -> Note {
    Note::new(Code::History, format!("Could not add this launch to history: {}.", explain(error)))
}

fn is_damage(error: &anyhow::Error) -> bool {
    matches!(sqlite_code(error), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt))
}
