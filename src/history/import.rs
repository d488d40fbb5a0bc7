//! Stores what a collector's files hold. Each session counts as a launch.

use std::collections::{BTreeMap, HashSet};
use std::mem;

use anyhow::{Context, Result};

use super::file::{LONG_WAIT, has_content, path};
use super::journal;
use super::rows::{self, NO_LAUNCH};
use super::store::Store;
use crate::model::{Code, Event, Kind, Launch, LaunchKind, Work};

/// Per transaction, so that memory stays small and other commands get their turn at the file.
const EVENTS_PER_WRITE: usize = 20_000;

#[derive(Default)]
pub struct Import {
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
        if self.waiting_events == EVENTS_PER_WRITE { self.write() } else { Ok(()) }
    }

    /// Writes what is waiting, and tells how many requests were new since the last call.
    pub fn flush(&mut self) -> Result<u64> {
        self.write()?;
        Ok(mem::take(&mut self.new_requests))
    }

    /// Works out the sums. If this never runs, the next command does it.
    pub fn finish(self) -> Result<()> {
        let path = path()?;
        if has_content(&path)? { Store::catch_up(&path, LONG_WAIT) } else { Ok(()) }
    }

    fn write(&mut self) -> Result<()> {
        // So that a wrong file leaves nothing behind.
        if mem::take(&mut self.waiting_events) == 0 {
            return Ok(());
        }
        let store = Store::lock(&path()?, LONG_WAIT)?;
        self.new_requests +=
            add(store, mem::take(&mut self.waiting)).context("could not write to history")?;
        Ok(())
    }
}

/// Returns how many of the requests were new.
fn add(mut store: Store, waiting: BTreeMap<(String, String), Work>) -> Result<u64> {
    // A collector gets its exports after we do, so a launch has them first.
    let lines = store.journals.iter().flat_map(|journal| journal::lines(&journal.news));
    let live = lines.filter_map(journal::decode).flat_map(|entry| entry.work.requests);
    let (mut seen, mut new_requests) = (HashSet::<_>::from_iter(live.map(|r| rows::key(&r))), 0);
    for ((session, version), mut work) in waiting {
        for request in mem::take(&mut work.requests) {
            let holds = "SELECT 1 FROM requests WHERE (time_ms, sequence, fingerprint) = (?, ?, ?)";
            let key = rows::key(&request);
            if seen.insert(key) && !store.file.prepare_cached(holds)?.exists(key)? {
                work.requests.push(request);
            }
        }
        new_requests += work.requests.len() as u64;
        let launch = imported(&session, version, &work).map(|launch| store.add(launch, None));
        store.add_work(launch.transpose()?.unwrap_or(NO_LAUNCH), work);
    }
    store.save()?;
    store.commit().map(|()| new_requests)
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
