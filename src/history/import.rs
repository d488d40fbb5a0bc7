//! Stores what a collector's files hold. Each session counts as a launch.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};

use super::requests::NO_LAUNCH;
use super::{History, WRITER_PATIENCE, connection, could_not_open};
use crate::model::{Code, Event, Kind, Launch, LaunchKind, Work};

/// Per transaction, so that memory stays small and other commands get their turn at the file.
const EVENTS_PER_WRITE: usize = 20_000;

#[derive(Default)]
pub struct Import {
    /// Opened at the first write, so that a wrong file leaves nothing behind.
    history: Option<History>,
    /// What is not written yet, by session and client version.
    waiting: BTreeMap<(String, String), Work>,
    waiting_events: usize,
    /// How many of the requests written so far history did not have.
    new_requests: u64,
}

impl Import {
    /// The event must have a time.
    pub fn add(&mut self, event: Event, version: &str) -> Result<()> {
        if matches!(event.kind, Kind::Request(_) | Kind::Compacted { .. }) {
            let key = (event.session.clone(), version.to_owned());
            self.waiting.entry(key).or_default().add(event, 0);
            self.waiting_events += 1;
        }
        match self.waiting_events {
            EVENTS_PER_WRITE => self.write(),
            _ => Ok(()),
        }
    }

    /// Writes what is waiting, and tells how many requests were new since the last call.
    pub fn flush(&mut self) -> Result<u64> {
        self.write()?;
        Ok(std::mem::take(&mut self.new_requests))
    }

    /// Works out the sums. If this never runs, the next command does it.
    pub fn finish(self) -> Result<()> {
        self.history.map_or(Ok(()), |mut history| history.change(|_| Ok(())))
    }

    fn write(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        if std::mem::take(&mut self.waiting_events) == 0 {
            return Ok(());
        }
        let history = match &mut self.history {
            Some(open) => open,
            empty => {
                let path = super::path()?;
                let opened = History::writable(&path, WRITER_PATIENCE);
                empty.insert(opened.with_context(|| could_not_open(&path))?)
            }
        };
        let stored = history.store_imported(waiting);
        self.new_requests += stored.context("could not write to history")?;
        Ok(())
    }
}

impl History {
    fn store_imported(&self, waiting: BTreeMap<(String, String), Work>) -> Result<u64> {
        let transaction = connection::begin(&self.connection)?;
        // A collector gets its exports after we do, so a launch has them first.
        self.store_journals()?;
        let (mut new_requests, mut seen) = (0, HashSet::new());
        for ((session, version), Work { requests, compactions }) in waiting {
            let mut work = Work { requests: Vec::new(), compactions };
            for request in requests {
                if seen.insert(request.key()) && !self.holds(&request)? {
                    work.requests.push(request);
                }
            }
            let launch = match imported(&session, version, &work) {
                Some(launch) => self.store_launch(&launch, None)?,
                None => NO_LAUNCH,
            };
            self.store_work(launch, &work)?;
            new_requests += work.requests.len() as u64;
        }
        transaction.commit()?;
        Ok(new_requests)
    }
}

/// `None` for work without a request.
fn imported(session: &str, version: String, work: &Work) -> Option<Launch> {
    let times = work.requests.iter().map(|request| request.time_ms);
    let id = Launch::id_from(&format!("{session} {version}"));
    let mut launch = Launch::new(id, LaunchKind::Import, times.clone().min()?);
    launch.heard_ms = times.max();
    launch.version = Some(version).filter(|version| !version.is_empty());
    launch.add_note(Code::Imported.into());
    Some(launch)
}
