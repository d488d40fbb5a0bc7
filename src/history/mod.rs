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
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use jiff::{Timestamp, ZonedDateTime};
use memchr::memmem;
use rusqlite::ErrorCode;

use file::{LONG_WAIT, SHORT_WAIT, sqlite_code};
pub use file::{check_writable, claim_first_notice, is_on, path};
pub use forget::{Forgotten, forget};
pub use import::Import;
pub use journal::Entry;
pub use recorder::Recorder;
use rows::{LaunchRow, NO_LAUNCH};
use store::Store;

use crate::analysis::advice::{Advice, DAYS};
use crate::analysis::report::Report;
use crate::analysis::spending::Spending;
use crate::analysis::summary::{self, Context};
use crate::model::report::{Dimension, Listed, Scope};
use crate::model::{Code, Coverage, Launch, LaunchKind, Note, Summary, Usd, Work};

const IN_RANGE: &str = "last_ms >= ?1 AND first_ms < ?2";
const STARTS_WITH: &str = "BETWEEN ?1 AND ?1 || x'ff'";
const LATELY_MS: i64 = 10 * 60 * 1000;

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
        take_in(&path).or_else(|error| if is_damage(&error) { Err(error) } else { Ok(()) })?;
        let mut store = Store::read(&path, LONG_WAIT)?;
        store.add_lines(|_| true)?;
        store.renew_sums()?;
        Ok(Self(store))
    }

    /// Takes the journals in once one has ended, so that they don't pile up.
    pub fn catch_up(path: &Path) -> Result<()> {
        let journals = journal::read_all(path, |_| i64::MAX)?;
        if journals.iter().all(|journal| journal.is_open) { Ok(()) } else { take_in(path) }
    }

    /// What is missing from it, and why.
    pub fn gaps(&self) -> impl Iterator<Item = String> {
        self.0.journals.iter().filter_map(|journal| {
            let path = journal.path.display();
            match &journal.error {
                Some(error) => Some(format!("could not read {path}: {error}, so a launch is missing from this.")),
                None => journal.has_bad_line.then(|| format!("{path} has a line that this version can't read, so requests may be missing from this.")),
            }
        })
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.0.launches("true LIMIT 1", [], |_| true)?.is_empty())
    }

    /// The time of the oldest request.
    pub fn first_ms(&self) -> Result<Option<i64>> {
        let stored: Option<i64> =
            self.0.file.query_row("SELECT min(time_ms) FROM requests", [], |row| row.get(0))?;
        let waiting = self.0.waiting.values().flat_map(|work| &work.requests);
        Ok(waiting.map(|request| request.time_ms).chain(stored).min())
    }

    pub fn report(&self, scope: &Scope, dimensions: &[Dimension]) -> Result<Report> {
        self.add_up(Report::new(scope, dimensions), None)
    }

    /// `chosen` lists the mitigations that a launch would use now.
    pub fn advice(&self, scope: &Scope, chosen: &str) -> Result<Advice> {
        let mut launches = Vec::new();
        let report = self.add_up(Report::new(scope, &[]), Some(&mut launches))?;
        Ok(Advice::new(report, &launches, chosen, Timestamp::now().as_millisecond()))
    }

    /// The work grows with the range, and not with history. Only advice needs the `launches`, and
    /// what an hour's cache is worth.
    fn add_up(
        &self,
        mut report: Report,
        mut launches: Option<&mut Vec<(Launch, Spending)>>,
    ) -> Result<Report> {
        let range = report.scope.range_ms();
        self.0.each_launch(
            IN_RANGE,
            [range.start, range.end],
            |row @ LaunchRow { launch, .. }| {
                if !report.scope.covers_place(launch) {
                    return Ok(());
                }
                let (sums, mut spending) = (self.0.sums(row, &range), Spending::default());
                sums.each_cell(report.needs_ids(), |cell| {
                    report.add_cell(launch, cell, &spending.add(cell))
                })?;
                sums.add_rebuilds(&mut spending.rebuilds)?;
                if launches.is_some() {
                    sums.add_hour_cache(&mut spending.hour_cache)?;
                }
                if spending.bill.total.requests > 0 || range.contains(&launch.started_ms) {
                    report.add_launch(launch, &spending);
                    if let Some(launches) = &mut launches {
                        launches.push((launch.clone(), spending));
                    }
                }
                Ok(())
            },
        )?;
        Ok(report)
    }

    /// Each launch whole: the running ones, and then the newest first.
    pub fn list(&self, scope: &Scope) -> Result<Vec<Listed>> {
        let (range, now_ms, mut list) =
            (scope.range_ms(), Timestamp::now().as_millisecond(), Vec::new());
        let ids = format!(
            "id IN (SELECT id FROM launches WHERE {IN_RANGE}
            UNION ALL SELECT id FROM launches WHERE journal IS NOT NULL)"
        );
        let mut rows = self.0.launches(&ids, [range.start, range.end], |_| true)?;
        rows.retain(|row| scope.covers_place(&row.launch));
        for row in rows {
            let (mut spending, mut sessions) = (Spending::default(), BTreeSet::new());
            let is_running = row.launch.is_running();
            let mut is_in_range =
                range.contains(&row.launch.started_ms) || (is_running && range.contains(&now_ms));
            self.0.sums(&row, &(i64::MIN..i64::MAX)).each_cell(true, |cell| {
                spending.add(cell);
                is_in_range |= range.contains(&cell.quarter_ms);
                if !cell.session.is_empty() && !sessions.contains(cell.session) {
                    sessions.insert(cell.session.to_owned());
                }
            })?;
            let lately = is_running.then(|| self.cost_around(row.id, now_ms)).transpose()?;
            let is_headless =
                !spending.is_interactive() && row.launch.kind != LaunchKind::Background;
            let listed =
                Listed { launch: row.launch, sessions, bill: spending.bill, is_headless, lately };
            list.extend(is_in_range.then_some(listed));
        }
        // One from the future ran under a wrong clock, at some time before now.
        let started = |launch: &Launch| Some(launch.started_ms).filter(|time| *time <= now_ms);
        list.sort_by_key(|Listed { launch, .. }| Reverse((launch.is_running(), started(launch))));
        Ok(list)
    }

    fn cost_around(&self, launch: i64, now_ms: i64) -> Result<Usd> {
        let (start, end) = (now_ms - LATELY_MS, now_ms + LATELY_MS);
        let select =
            "SELECT total(cost_picousd) FROM requests WHERE time_ms BETWEEN ? AND ? AND launch = ?";
        let mut cost: Usd =
            self.0.file.query_row(select, [start, end, launch], |row| row.get(0))?;
        let own = self.0.waiting.iter().filter(|((_, id), _)| *id == launch);
        let requests = own.flat_map(|(_, work)| &work.requests);
        requests.filter(|r| (start..=end).contains(&r.time_ms)).for_each(|r| cost += r.totals.cost);
        Ok(cost)
    }

    /// The user's own launch that ended last and has something to show, or else a running one.
    pub fn last(&self) -> Result<Option<Found>> {
        let ended = "ended_order IS NOT NULL AND kind = 'direct'
            AND (counted > 0 OR coverage != 'complete') ORDER BY ended_order DESC LIMIT 1";
        let mut rows = self.0.launches(ended, [], |_| true)?;
        rows.extend(self.0.launches("journal IS NOT NULL", [], |_| false)?);
        rows.retain(|LaunchRow { launch, .. }| {
            let has_gaps = !launch.is_running() && launch.coverage != Coverage::Complete;
            launch.kind == LaunchKind::Direct && (launch.counted > 0 || has_gaps)
        });
        let last = rows.into_iter().max_by_key(|row| (row.ended_order, row.launch.started_ms));
        last.map(|row| self.whole_launch(row)).transpose()
    }

    /// The launch or the session whose id is, or starts with, `start`.
    pub fn find(&self, start: &str) -> Result<Option<Found>> {
        let by_name = format!("name {STARTS_WITH} ORDER BY name LIMIT 2");
        let launches =
            self.0.launches(&by_name, [start], |row| row.launch.id.starts_with(start))?;
        let ends = ["min", "max"]
            .map(|end| format!("SELECT {end}(session) FROM requests WHERE session {STARTS_WITH}"));
        let stored = rows::all(&self.0.file, &ends.join(" UNION "), [start], |row| {
            Ok(row.get::<_, Option<String>>(0)?)
        })?;
        let waiting = self.0.waiting.keys().map(|(id, _)| id).filter(|id| id.starts_with(start));
        let sessions = BTreeSet::from_iter(stored.iter().flatten().chain(waiting));
        let ids =
            BTreeSet::from_iter(launches.iter().map(|row| &row.launch.id).chain(sessions.clone()));
        let Some(&id) = ids.first() else { return Ok(None) };
        ensure!(
            ids.len() == 1 || id == start,
            "the ids of several launches or sessions start with `{start}`"
        );
        let row = launches.iter().find(|row| row.launch.id == *id).cloned();
        if sessions.contains(id) {
            return self.whole_session(id, row);
        }
        row.map(|row| self.whole_launch(row)).transpose()
    }

    pub fn summary(&self, found: &Found) -> Summary {
        summary::summarise(found.launch.clone(), &found.work, &found.context, || self.recent().ok())
    }

    fn recent(&self) -> Result<Spending> {
        let scope = Scope::last_days(DAYS, &ZonedDateTime::now());
        Ok(self.add_up(Report::new(&scope, &[]), Some(&mut Vec::new()))?.spending)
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
            launches.extend(self.0.launches("id = ?", [id], |row| row.id == id)?);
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
pub fn summarise(path: Option<&Path>, mut launch: Launch, work: &Work) -> Summary {
    // A launch that has asked with a path asks again without one if the disk does not answer.
    static HAS_HISTORY: AtomicBool = AtomicBool::new(false);
    if let Some(path) = path {
        HAS_HISTORY.store(true, Relaxed);
        match summarise_with(path, &launch, work) {
            Ok(summary) => return summary,
            Err(error) if sqlite_code(&error) == Some(ErrorCode::DatabaseBusy) => {}
            Err(error) => launch.add_note(as_note(&error)),
        }
    }
    let context = Context { is_missing: HAS_HISTORY.load(Relaxed), ..Context::default() };
    summary::summarise(launch, work, &context, || None)
}

fn summarise_with(path: &Path, launch: &Launch, work: &Work) -> Result<Summary> {
    let mut history = History(Store::read(path, SHORT_WAIT)?);
    // Its own lines would only repeat `work`.
    let own = format!(r#""id":"{}""#, launch.id);
    history.0.add_lines(|line| !mentions(line, &[&own]))?;
    let id = history.0.add(Entry { launch: launch.clone(), work: Work::default() }, None)?;
    let runs = work.requests.chunk_by(|a, b| a.tags.session == b.tags.session);
    let (_, context) =
        history.gather(id, &runs.map(|run| run[0].tags.session.clone()).collect())?;
    Ok(summary::summarise(launch.clone(), work, &context, || {
        history.0.add_work(id, work.clone());
        history.0.renew_sums().and_then(|()| history.recent()).ok()
    }))
}

/// Sums up the running launch whose id is, or has as its first part, the first of `ids` that fits
/// one. This runs every few seconds, so it decodes only the lines that can matter, and each once.
pub fn running(path: &Path, ids: &[String]) -> Result<Option<Summary>> {
    let store = Store::read(path, SHORT_WAIT);
    let is_missing = store.is_err();
    let mut history = History(store.or_else(|_| Store::new(file::empty()?, path))?);
    history.0.add_lines(|line| mentions(line, ids))?;
    let rows = history.0.launches("journal IS NOT NULL", [], |row| row.launch.is_running())?;
    let is_named =
        |row: &LaunchRow, id: &str| format!("{}-", row.launch.id).starts_with(&format!("{id}-"));
    let Some(row) = ids.iter().find_map(|id| rows.iter().find(|row| is_named(row, id))) else {
        return Ok(None);
    };
    let sessions =
        Vec::from_iter(history.sessions_of(row.id)?.into_iter().filter(|id| !id.is_empty()));
    history.0.add_lines(|line| !mentions(line, ids) && mentions(line, &sessions))?;
    let Found { launch, work, context, .. } = history.whole_launch(row.clone())?;
    Ok(Some(summary::summarise(launch, &work, &Context { is_missing, ..context }, || None)))
}

fn mentions(line: &[u8], ids: &[impl AsRef<[u8]>]) -> bool {
    ids.iter().any(|id| memmem::find(line, id.as_ref()).is_some())
}

fn take_in(path: &Path) -> Result<()> {
    let mut store = Store::lock(path, SHORT_WAIT)?;
    if store.is_behind()? {
        store.take_in()?;
    }
    store.commit()
}

/// How many journals there are beside the history at `path`.
pub fn backlog(path: &Path) -> usize {
    journal::names(path).map_or(0, |names| names.len())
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
