//! The SQLite file at one moment, with what the journals add to it.
//!
//! What they add lies over the file: launches and requests in memory, and sums in temporary tables.
//! A reader stops there. A writer saves it all, so both see the same history.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;
use std::{fs, mem};

use anyhow::{Context, Result};
use rusqlite::{Connection, Params};

use super::journal::{self, Entry, Journal, holds};
use super::rows::{self, LaunchRow, NO_LAUNCH, count};
use super::{file, sums};
use crate::analysis::rates::KnownRates;
use crate::model::{Code, Launch, Progress, Request, Work};

/// Every line holds this.
pub const ALL_LINES: &[&str] = &[""];

pub struct Store {
    pub file: Connection,
    pub journals: Vec<Journal>,
    pub rates: KnownRates,
    /// The launches that the file does not have as they are now, by name.
    changed: BTreeMap<String, LaunchRow>,
    /// The work that it does not have, by session and launch.
    pub waiting: BTreeMap<(String, i64), Work>,
}

impl Store {
    pub fn read(path: &Path, wait: Duration) -> Result<Self> {
        let read = || loop {
            let names = journal::names(path)?;
            let store = Self::new(file::read(path, wait)?, path)?;
            // A journal that another process took in after our reading of the file began, and
            // removed before we got to it, would be in neither place.
            if names.iter().all(|name| path.with_file_name(name).symlink_metadata().is_ok()) {
                return anyhow::Ok(store);
            }
        };
        read().with_context(|| format!("could not open {}", path.display()))
    }

    /// Takes the write lock. Nothing is changed until `commit`.
    pub fn lock(path: &Path, wait: Duration) -> Result<Self> {
        let store = file::write(path, wait).and_then(|file| Self::new(file, path));
        store.with_context(|| format!("could not open {}", path.display()))
    }

    /// Takes the journals in, if there is anything to take.
    pub fn catch_up(path: &Path, wait: Duration) -> Result<()> {
        let mut store = Self::lock(path, wait)?;
        if store.is_behind()? {
            store.take_in()?;
        }
        store.commit()
    }

    pub fn new(file: Connection, path: &Path) -> Result<Self> {
        let select = "SELECT name, bytes FROM journals";
        let taken = rows::all(&file, select, [], |row| Ok(row.try_into()?))?;
        let taken = HashMap::<String, i64>::from_iter(taken);
        let journals = journal::read_all(path, |name| taken.get(name).copied().unwrap_or(0))?;
        let mut rates = KnownRates::default();
        rows::all(&file, "SELECT model, input, cache_read FROM rates", [], |row| {
            rates.0.entry(row.get(0)?).or_default().insert((row.get(1)?, row.get(2)?));
            Ok(())
        })?;
        let running = LaunchRow::all(&file, "journal IS NOT NULL", [])?.into_iter();
        let killed = running.filter(|row| !is_open(&journals, &row.journal));
        let changed = killed.map(|row| (row.launch.id.clone(), row)).collect();
        Ok(Self { file, journals, rates, changed, waiting: BTreeMap::new() })
    }

    /// Whether a writer would have anything to do.
    pub fn is_behind(&self) -> Result<bool> {
        Ok(self.journals.iter().any(|journal| !journal.news.is_empty() || journal.is_spent())
            || !self.changed.is_empty()
            || self.has_stale_sums()?)
    }

    /// Whether the file's own sums are due to be worked out again, which can take seconds.
    pub fn has_stale_sums(&self) -> Result<bool> {
        let stale = "SELECT 1 FROM stale UNION ALL SELECT 1 FROM unsettled";
        Ok(!file::is_current(&self.file)? || self.file.prepare(stale)?.exists([])?)
    }

    /// Adds the journals' lines that hold one of `wanted` and none of `unwanted`. The sums know
    /// nothing of them until `renew_sums`.
    pub fn add_lines(&mut self, wanted: &[&str], unwanted: &[&str]) -> Result<()> {
        for place in 0..self.journals.len() {
            let Journal { name, news, .. } = &mut self.journals[place];
            let (name, news) = (name.clone(), mem::take(news));
            let lines = journal::lines(if holds(&news, wanted) { &news } else { &[] });
            for line in lines.filter(|line| holds(line, wanted) && !holds(line, unwanted)) {
                let Some(Entry { launch, work }) = journal::decode(line) else {
                    self.journals[place].has_bad_line = true;
                    continue;
                };
                let id = self.add(launch, Some(&name))?;
                self.add_work(id, work);
            }
            self.journals[place].news = news;
        }

        let last = "SELECT ifnull(max(ended_order), 0) FROM launches WHERE ended_order IS NOT NULL";
        let last: i64 = self.file.query_row(last, [], |row| row.get(0))?;
        for LaunchRow { launch, journal, ended_order, .. } in self.changed.values_mut() {
            let place = self.journals.iter().position(|j| journal.as_ref() == Some(&j.name));
            if launch.is_running() && !is_open(&self.journals, journal) {
                launch.progress = Progress::Ended;
                launch.add_note(Code::LauncherKilled.into());
            }
            if journal.is_some() {
                *ended_order = (!launch.is_running()).then(|| last + 1 + place.unwrap_or(0) as i64);
            }
        }
        Ok(())
    }

    /// Returns the id of its row.
    pub fn add(&mut self, mut launch: Launch, journal: Option<&String>) -> Result<i64> {
        if !self.changed.contains_key(&launch.id) {
            let last = "SELECT ifnull(max(id), 0) FROM launches";
            let last: i64 = self.file.prepare_cached(last)?.query_row([], |row| row.get(0))?;
            let id = last + 1 + self.changed.len() as i64;
            let new = || LaunchRow { id, launch: launch.clone(), journal: None, ended_order: None };
            let stored = LaunchRow::all(&self.file, "name = ?", [&launch.id])?.pop();
            self.changed.insert(launch.id.clone(), stored.unwrap_or_else(new));
        }
        let row = self.changed.get_mut(&launch.id).expect("it was just added");
        // A launch can pass from one journal to another, and those can be read in either order.
        let is_same_journal = journal.is_some() && row.journal.as_ref() == journal;
        if is_same_journal || row.launch.heard_ms <= launch.heard_ms {
            mem::swap(&mut row.launch, &mut launch);
            let last_journal = mem::replace(&mut row.journal, journal.cloned());
            // It has begun anew, so whoever heard it before never ended it.
            let is_new = launch.heard_ms < Some(row.launch.started_ms);
            if is_new && launch.is_running() && !is_open(&self.journals, &last_journal) {
                launch.add_note(Code::LauncherKilled.into());
            }
        }
        row.launch.follow(&launch);
        Ok(row.id)
    }

    pub fn add_work(&mut self, launch: i64, work: Work) {
        for request in work.requests {
            let key = (request.tags.session.clone(), launch);
            self.waiting.entry(key).or_default().requests.push(request);
        }
        for compaction in work.compactions {
            let key = (compaction.session.clone(), launch);
            self.waiting.entry(key).or_default().compactions.push(compaction);
        }
    }

    /// Brings the sums up to date, and marks the launches of which requests are missing.
    pub fn renew_sums(&mut self) -> Result<()> {
        let mut stale = self.sessions("SELECT session, launch FROM stale")?;
        for (session, launch) in self.waiting.keys() {
            stale.insert((session.clone(), if session.is_empty() { *launch } else { NO_LAUNCH }));
        }
        sums::for_each_table(&self.file, sums::CREATE_TEMPORARY)?;
        self.changed.values().try_for_each(|row| sums::copy_to_temporary(&self.file, row.id))?;
        self.take_over("id IN unsettled", [])?;
        while !stale.is_empty() {
            let rates_before = self.rates.clone();
            for (session, launch) in mem::take(&mut stale) {
                let works = self.session(&session, launch)?;
                works.keys().try_for_each(|id| self.take_over("id = ?", [id]))?;
                sums::renew(&self.file, &session, &works, &mut self.rates)?;
            }
            // New rates may price what earlier sessions could not.
            if self.rates != rates_before {
                stale = self.sessions(sums::UNPRICED)?;
            }
        }
        for LaunchRow { id, launch, .. } in self.changed.values_mut() {
            let select = "SELECT ifnull(sum(requests), 0) FROM temp.usage WHERE launch = ?";
            launch.compare_with_history(
                rows::all(&self.file, select, [*id], |row| count(row, 0))?[0],
            );
        }
        Ok(())
    }

    fn sessions(&self, select: &str) -> Result<BTreeSet<(String, i64)>> {
        Ok(rows::all(&self.file, select, [], |row| Ok(row.try_into()?))?.into_iter().collect())
    }

    /// From here on, these launches are read from memory and their sums from the temporary tables.
    fn take_over(&mut self, condition: &str, parameters: impl Params) -> Result<()> {
        for row in LaunchRow::all(&self.file, condition, parameters)? {
            if !self.changed.contains_key(&row.launch.id) {
                sums::copy_to_temporary(&self.file, row.id)?;
                self.changed.insert(row.launch.id.clone(), row);
            }
        }
        Ok(())
    }

    /// The stored launches that meet the condition, and all changed ones. So the condition only
    /// spares work, and the caller must still pick the launches that it wants.
    pub fn launches(&self, condition: &str, parameters: impl Params) -> Result<Vec<LaunchRow>> {
        let mut rows = LaunchRow::all(&self.file, condition, parameters)?;
        rows.retain(|row| !self.changed.contains_key(&row.launch.id));
        rows.extend(self.changed.values().cloned());
        Ok(rows)
    }

    /// Where the launch's sums are, once `renew_sums` has run.
    pub fn schema_of(&self, row: &LaunchRow) -> &'static str {
        if self.changed.contains_key(&row.launch.id) { "temp" } else { "main" }
    }

    /// All of a session, by launch. Requests without a session belong together only within `launch`.
    pub fn session(&self, session: &str, launch: i64) -> Result<BTreeMap<i64, Work>> {
        let mut works = rows::read_session(&self.file, session, launch)?;
        let [first, last] = if session.is_empty() { [launch; 2] } else { [i64::MIN, i64::MAX] };
        for ((_, id), waiting) in
            self.waiting.range((session.into(), first)..=(session.into(), last))
        {
            let work = works.entry(*id).or_default();
            work.append(waiting.clone());
            work.requests.sort_by_key(Request::key);
            work.requests.dedup_by_key(|request| request.key());
        }
        Ok(works)
    }

    /// Writes the launches and their work. Their sums are stale afterwards.
    pub fn save(&mut self) -> Result<()> {
        for ((session, launch), work) in mem::take(&mut self.waiting) {
            rows::write_work(&self.file, launch, &work)?;
            let mark = "INSERT OR IGNORE INTO stale VALUES (?1, iif(?1 = '', ?2, 0))";
            self.file.prepare_cached(mark)?.execute((session, launch))?;
        }
        mem::take(&mut self.changed).values().try_for_each(|row| row.write(&self.file))
    }

    /// Brings the file up to date, with every line of the journals in it once.
    pub fn take_in(&mut self) -> Result<()> {
        self.add_lines(ALL_LINES, &[])?;
        self.renew_sums()?;
        sums::for_each_table(&self.file, sums::SAVE)?;
        self.save()?;
        self.file
            .execute_batch("DELETE FROM stale; DELETE FROM unsettled; DELETE FROM journals")?;
        for journal in &mut self.journals {
            let insert = "INSERT INTO journals (bytes, name) VALUES (?, ?)";
            self.file.prepare_cached(insert)?.execute((journal.mark(), &journal.name))?;
        }
        for (model, pairs) in &self.rates.0 {
            let insert = "INSERT OR IGNORE INTO rates (model, input, cache_read) VALUES (?, ?, ?)";
            for (input, read) in pairs {
                self.file.prepare_cached(insert)?.execute((model, input, read))?;
            }
        }
        Ok(())
    }

    /// A journal goes only afterwards, and if it stays, the file knows how much of it it has. So
    /// the process may be killed at any point.
    pub fn commit(&self) -> Result<()> {
        self.file.execute_batch("COMMIT")?;
        for journal in self.journals.iter().filter(|j| j.is_spent() && j.news.is_empty()) {
            let _ = fs::remove_file(&journal.path);
        }
        Ok(())
    }
}

fn is_open(journals: &[Journal], name: &Option<String>) -> bool {
    journals.iter().any(|journal| journal.is_open && name.as_ref() == Some(&journal.name))
}
