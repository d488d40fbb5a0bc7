//! What a running launch may read of history: no write, no wait, and no migration.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rusqlite::ErrorCode;

use super::journal::{self, Journal};
use super::{Entry, History, connection, could_not_open, sqlite_code};
use crate::analysis::summary::{Context, summarise};
use crate::model::{Launch, Progress, Summary, Work};

/// Only another process's opening or closing of the file keeps a reader out.
const PATIENCE: Duration = Duration::from_millis(50);

/// Sums up a launch in the light of the history at `path`. If that is broken, a note says so.
pub fn summary(path: &Path, mut launch: Launch, work: &Work) -> Summary {
    // The journals first, since each moves into the file before it goes.
    let waiting = waiting(path, &launch.id);
    let history = open(path).unwrap_or_else(|error| {
        launch.add_note(super::as_note(&error));
        None
    });
    let sessions: BTreeSet<&str> = work.requests.iter().map(|r| r.tags.session.as_str()).collect();
    let stored =
        history.as_ref().and_then(|history| history.context(sessions.iter().copied()).ok());
    let mut context = stored.unwrap_or_default();
    for other in waiting.values() {
        context.work.append(other.clone());
    }

    // A copy, since a launch never writes to the file.
    let recent = || History::private_copy(path).ok()?.recent();
    summarise(launch, work, &context, recent)
}

/// The launch whose id is `id`, or has that as its first part, if it is running.
pub fn running(path: &Path, id: &str) -> Result<Option<Summary>> {
    let (mut launch, mut work) = (None::<Launch>, Work::default());
    let journals = journal::list(path);
    for journal in &journals {
        journal.read(0, id, |entry| {
            if entry
                .launch
                .id
                .strip_prefix(id)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
            {
                work.append(entry.work);
                launch = if journal.is_open { Some(entry.launch) } else { launch.take() };
            }
            Ok(())
        })?;
    }
    // After `forget`, a journal names its launch again only with the next request.
    if launch.is_none()
        && journals.iter().any(Journal::is_blanked)
        && let Some(history) = open(path)?
    {
        launch = history.launches_where("name = ?", [id])?.pop().map(|(_, stored)| stored);
    }
    let Some(mut launch) = launch.filter(|launch| launch.progress != Progress::Ended) else {
        return Ok(None);
    };
    // Some of it came through an earlier journal, or has been forgotten.
    if launch.counted > work.requests.len() as u64
        && let Some(history) = open(path)?
        && let Some((row, stored)) = history.launches_where("name = ?", [&launch.id])?.pop()
    {
        work.append(history.whole_launch(row, stored)?.work);
        let mut seen = HashSet::new();
        work.requests.retain(|request| seen.insert(request.key()));
    }
    launch.compare_with_history(work.requests.len() as u64);
    Ok(Some(summary(path, launch, &work)))
}

/// `None` if the file is not there, is in an older format, or is locked.
fn open(path: &Path) -> Result<Option<History>> {
    if !path.exists() {
        return Ok(None);
    }
    let connection = match connection::open(path, PATIENCE) {
        Err(error) if sqlite_code(&error) == Some(ErrorCode::DatabaseBusy) => return Ok(None),
        opened => opened.with_context(|| could_not_open(path))?,
    };
    connection.execute_batch("BEGIN")?;
    let is_current = connection::is_current(&connection).unwrap_or(false);
    Ok(is_current.then(|| History { connection, path: path.to_owned() }))
}

/// By launch, the work of those that have ended and are not in the file yet.
fn waiting(path: &Path, except: &str) -> BTreeMap<String, Work> {
    let mut waiting = BTreeMap::<String, Work>::new();
    for journal in journal::list(path).iter().filter(|journal| !journal.is_open) {
        // What can't be read is only context.
        let _ = journal.read(0, "", |Entry { launch, work }| {
            if launch.id != except && !work.is_empty() {
                waiting.entry(launch.id).or_default().append(work);
            }
            Ok(())
        });
    }
    waiting
}

/// Sums up a launch that has no history to draw on.
pub fn alone(launch: Launch, work: &Work) -> Summary {
    summarise(launch, work, &Context::default(), || None)
}
