//! Writes a running launch's journal, on a thread of its own so that a hung disk stalls nothing.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::file::{create_folder, create_private, folder_of};
use super::journal::{self, Entry, PREFIX, SUFFIX};

/// How long a write may hold up an export, or our exit. It needs only the kernel's cache.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Recorder(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The lines that are not written yet, the one in hand included.
    lines: VecDeque<Arc<[u8]>>,
    /// Why the last attempt failed.
    error: Option<String>,
    is_finished: bool,
}

impl Recorder {
    /// The journal is made at the first entry, beside the history at `path`.
    pub fn start(path: &Path) -> io::Result<Self> {
        let folder = folder_of(path).to_owned();
        let shared = Arc::new(Shared { folder, queue: Mutex::default(), changed: Condvar::new() });
        let writer = shared.clone();
        thread::Builder::new()
            .name("journal".into())
            .spawn(move || writer.write_until_finished())?;
        Ok(Self(shared))
    }

    /// Returns once the entry would survive our being killed, unless the disk is in trouble. The
    /// entry then waits in memory.
    pub fn record(&self, entry: &Entry) {
        let line = journal::encode(entry, Timestamp::now().as_millisecond());
        let mut queue = self.0.lock();
        queue.lines.push_back(line.into());
        if queue.error.is_none() {
            self.0.await_writes(queue);
        }
    }

    /// Tries once more to write what is waiting, and lets go of the journal.
    pub fn finish(self) -> Result<()> {
        let mut queue = self.0.lock();
        queue.error = None;
        self.0.await_writes(queue);
        let mut queue = self.0.lock();
        queue.is_finished = true;
        self.0.changed.notify_all();
        match &queue.error {
            Some(error) => bail!("could not write to {}: {error}", self.0.folder.display()),
            None => Ok(()),
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn await_writes(&self, queue: MutexGuard<'_, Queue>) {
        self.changed.notify_all();
        let is_busy = |queue: &mut Queue| !queue.lines.is_empty() && queue.error.is_none();
        if let Ok((mut queue, waited)) = self.changed.wait_timeout_while(queue, PATIENCE, is_busy)
            && waited.timed_out()
        {
            queue.error = Some("the disk did not answer".to_owned());
        }
    }

    fn write_until_finished(&self) -> Option<()> {
        let mut file = None;
        loop {
            let is_idle = |queue: &mut Queue| queue.lines.is_empty() && !queue.is_finished;
            let queue = self.changed.wait_while(self.lock(), is_idle).ok()?;
            let line = queue.lines.front()?.clone();
            drop(queue);
            let result = append(&mut file, &self.folder, &line);

            let mut queue = self.lock();
            queue.error = result.as_ref().err().map(ToString::to_string);
            self.changed.notify_all();
            match result {
                Ok(()) => drop(queue.lines.pop_front()),
                Err(_) => drop(self.changed.wait_timeout(queue, RETRY_PAUSE).ok()?),
            }
        }
    }
}

struct Locked {
    file: File,
    path: PathBuf,
    /// How much of the line in hand is in the file already.
    written: usize,
}

/// If the journal has been moved or removed, the line goes to a new one.
fn append(journal: &mut Option<Locked>, folder: &Path, line: &[u8]) -> io::Result<()> {
    let mut locked = match journal.take() {
        Some(locked) if locked.is_in_place() => locked,
        _ => Locked::create(folder)?,
    };
    let result = locked.write(line);
    *journal = Some(locked);
    result
}

impl Locked {
    fn create(folder: &Path) -> io::Result<Self> {
        create_folder(folder)?;
        let number = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let path = folder.join(format!("{PREFIX}{number:016x}{SUFFIX}"));
        let file = create_private(&path)?;
        file.lock()?;
        Ok(Self { file, path, written: 0 })
    }

    fn is_in_place(&self) -> bool {
        let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
        self.path.metadata().map(identity).ok() == self.file.metadata().map(identity).ok()
    }

    /// After a failure it goes on where it stopped, so that the file never holds a torn line.
    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        while self.written < line.len() {
            self.written += self.file.write(&line[self.written..])?;
        }
        self.written = 0;
        Ok(())
    }
}
