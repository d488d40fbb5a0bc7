//! `meter import`: adds a collector's files to history.

mod files;
mod found;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use found::Found;

use crate::claude::events::BatchBuilder;
use crate::history::{Entry, History};
use crate::model::{Batch, Event, Kind, Launch, LaunchKind, Note};
use crate::otlp::file::Documents;
use crate::render::figures::{counted, grouped};
use crate::render::text::inert;

/// Requests per transaction: few enough that a running launch gets its turn at the file.
const REQUESTS_PER_WRITE: usize = 5_000;

pub fn run(paths: &[PathBuf]) -> Result<ExitCode> {
    let mut history = None;
    let mut all_is_well = true;
    for path in paths {
        let name = if files::is_standard_input(path) {
            "standard input".into()
        } else {
            path.to_string_lossy()
        };
        let mut import =
            Import { history: &mut history, pending: BTreeMap::new(), found: Found::default() };
        let result = import.read(path);
        let found = import.found;
        if found.requests > 0 {
            let (new, known) = (counted(found.new, "request"), grouped(found.requests - found.new));
            super::print(&format!("{}: added {new}, {known} already in history\n", inert(&name)))?;
        }
        // Among rotated files, the newest is often empty.
        if result.is_ok() && found.is_empty() && paths.len() > 1 {
            super::print(&format!("{}: it is empty\n", inert(&name)))?;
            continue;
        }
        for problem in found.problems(result) {
            super::complain(&format!("{name}: {problem}"));
            all_is_well = false;
        }
    }
    Ok(if all_is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The import of one file or folder.
struct Import<'a> {
    /// Opened at the first request, so that a wrong file leaves nothing behind.
    history: &'a mut Option<History>,
    /// Requests that are not written yet, by session and client version.
    pending: BTreeMap<(String, String), Vec<Event>>,
    found: Found,
}

impl Import<'_> {
    fn read(&mut self, path: &Path) -> Result<()> {
        let files = files::list(path)?;
        let progress = files::progress(&files)?;
        for file in &files {
            let name = file.strip_prefix(path).unwrap_or(file);
            match files::open(file).and_then(|input| Documents::new(progress.wrap_read(input))) {
                Ok(documents) => self.read_file(name, documents)?,
                Err(error) if file == path => return Err(error.into()),
                Err(error) => self.found.add_damage(name, error),
            }
        }
        Ok(())
    }

    fn read_file(&mut self, name: &Path, documents: Documents<BatchBuilder>) -> Result<()> {
        let mut waiting = 0;
        for document in documents {
            match document {
                Ok(document) => {
                    self.found.contents.insert(document.content);
                    waiting += document.batches.into_iter().map(|b| self.add(b)).sum::<usize>();
                }
                Err(damage) => self.found.add_damage(name, damage),
            }
            if waiting >= REQUESTS_PER_WRITE {
                waiting = 0;
                self.write()?;
            }
        }
        self.write()
    }

    /// Returns how many requests the batch adds to those that wait.
    fn add(&mut self, Batch { version, events, unreadable }: Batch) -> usize {
        self.found.unusable += unreadable;
        let mut added = 0;
        for event in events {
            match &event.kind {
                Kind::Request(request) if request.flawed || request.time_ms.is_none() => {
                    self.found.unusable += 1;
                }
                Kind::Request(_) => {
                    added += 1;
                    let key = (event.session.clone(), version.clone());
                    self.pending.entry(key).or_default().push(event);
                }
                _ => self.found.other_events += 1,
            }
        }
        added
    }

    fn write(&mut self) -> Result<()> {
        let pending = std::mem::take(&mut self.pending).into_iter();
        let entries: Vec<Entry> = pending
            .map(|((session, version), events)| imported(&session, version, events))
            .collect();
        if entries.is_empty() {
            return Ok(());
        }
        let history = match self.history {
            Some(open) => open,
            None => self.history.insert(History::created()?),
        };
        self.found.new += history.store(&entries).context("could not write to history")?;
        self.found.requests += entries.iter().map(|entry| entry.events.len() as u64).sum::<u64>();
        Ok(())
    }
}

/// Each session counts as a launch.
fn imported(session: &str, version: String, events: Vec<Event>) -> Entry {
    let times = events.iter().filter_map(|event| match &event.kind {
        Kind::Request(request) => request.time_ms,
        _ => None,
    });
    let id = Launch::id_from(&format!("{session} {version}"));
    let mut launch = Launch::new(id, LaunchKind::Import, times.min().unwrap_or_default());
    launch.version = Some(version).filter(|version| !version.is_empty());
    launch.add_note(Note::Imported);
    Entry { launch, events }
}
