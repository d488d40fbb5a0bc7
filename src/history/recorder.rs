//! Writes a running launch's entries on a thread of its own, through a bounded queue.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use rusqlite::ErrorCode;

use super::{Entry, History, sqlite_code};
use crate::process;

const QUEUE_ENTRIES: usize = 64;
/// How long a full queue may stall the receiver before history is given up.
const QUEUE_PATIENCE: Duration = Duration::from_secs(2);
/// While another process holds the lock, entries wait here, up to this many requests.
const MAX_WAITING_REQUESTS: usize = 100_000;
/// Short, because the receiver stalls if the queue fills while we wait for the lock.
const LOCK_PATIENCE: Duration = Duration::from_millis(100);
/// How long a locked file, and then a hung disk, may hold up our exit.
const EXIT_LOCK_PATIENCE: Duration = Duration::from_secs(3);
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

const NO_ANSWER: &str = "the disk did not answer";

/// `None` ends the queue.
type Message = Option<Entry>;

pub struct Recorder {
    queue: SyncSender<Message>,
    is_stuck: Arc<AtomicBool>,
    thread: thread::JoinHandle<Result<()>>,
}

impl Recorder {
    /// The file is opened at the first entry.
    pub fn start(path: PathBuf) -> io::Result<Self> {
        let (queue, inbox) = mpsc::sync_channel(QUEUE_ENTRIES);
        let thread = thread::Builder::new().name("history".into());
        Ok(Self {
            queue,
            is_stuck: Arc::default(),
            thread: thread.spawn(move || write_all(&path, &inbox))?,
        })
    }

    /// A function that queues an entry. Once writing has failed, it drops them.
    pub fn intake(&self) -> impl Fn(Entry) + Send + Sync + use<> {
        let (queue, is_stuck) = (self.queue.clone(), self.is_stuck.clone());
        move |entry| {
            let (mut message, deadline) = (Some(entry), Instant::now() + QUEUE_PATIENCE);
            while !is_stuck.load(Relaxed)
                && let Err(TrySendError::Full(returned)) = queue.try_send(message)
            {
                message = returned;
                is_stuck.store(Instant::now() > deadline, Relaxed);
                thread::sleep(Duration::from_millis(1));
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        ensure!(!self.is_stuck.load(Relaxed), NO_ANSWER);
        let ended = process::within(EXIT_PATIENCE, move || {
            let _ = self.queue.send(None);
            self.thread.join().unwrap_or_else(|_| Err(anyhow!("its writer crashed")))
        });
        ended.context(NO_ANSWER)?
    }
}

fn write_all(path: &Path, inbox: &Receiver<Message>) -> Result<()> {
    let mut history: Option<History> = None;
    let mut waiting: Vec<Entry> = Vec::new();
    let mut deadline: Option<Instant> = None;
    while deadline.is_none() || !waiting.is_empty() {
        let first = waiting.is_empty().then(|| inbox.recv().unwrap_or(None));
        for message in first.into_iter().chain(inbox.try_iter().take(QUEUE_ENTRIES)) {
            match message {
                Some(entry) => waiting.push(entry),
                None => deadline = Some(Instant::now() + EXIT_LOCK_PATIENCE),
            }
        }
        let may_wait = deadline.is_none_or(|deadline| Instant::now() < deadline)
            && waiting.iter().map(|entry| entry.events.len()).sum::<usize>() < MAX_WAITING_REQUESTS;
        match write(&mut history, path, &waiting) {
            Ok(()) => waiting.clear(),
            // SQLite reports some locks without waiting, such as one on a file that is being set up.
            Err(error) if may_wait && sqlite_code(&error) == Some(ErrorCode::DatabaseBusy) => {
                thread::sleep(LOCK_PATIENCE / 20)
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn write(history: &mut Option<History>, path: &Path, entries: &[Entry]) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let history = match history {
        Some(open) => open,
        None => history.insert(History::create(path, LOCK_PATIENCE)?),
    };
    history.store(entries).with_context(|| format!("could not write to {}", path.display()))?;
    Ok(())
}
