//! Writes a running launch's journal, on a thread of its own so that a hung disk stalls nothing.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::file::{create_folder, create_private, folder_of};
use super::journal::{self, Entry, PREFIX, SUFFIX};

/// How long a write may hold up an export, or our exit. It needs only the kernel's cache.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A line, and where to say whether it and all before it are in the file.
type Job = (Vec<u8>, Sender<io::Result<()>>);

pub struct Recorder {
    folder: PathBuf,
    jobs: Sender<Job>,
    /// Set when a write takes too long, until it returns.
    is_hung: Arc<AtomicBool>,
}

impl Recorder {
    /// The journal is made at the first entry, beside the history at `path`.
    pub fn start(path: &Path) -> io::Result<Self> {
        let (folder, (jobs, queue)) = (folder_of(path).to_owned(), mpsc::channel());
        let is_hung = Arc::new(AtomicBool::new(false));
        let writer =
            Writer { folder: folder.clone(), is_hung: is_hung.clone(), ..Writer::default() };
        thread::Builder::new().name("journal".into()).spawn(move || writer.run(&queue))?;
        Ok(Self { folder, jobs, is_hung })
    }

    /// Returns once the entry would survive our being killed, unless the disk is in trouble. The
    /// entry then waits in memory.
    pub fn record(&self, entry: &Entry) {
        let line = journal::encode(entry, Timestamp::now().as_millisecond());
        let _ =
            self.write(line, if self.is_hung.load(Relaxed) { Duration::ZERO } else { PATIENCE });
    }

    /// Tries once more to write what is waiting, and lets go of the journal.
    pub fn finish(self) -> Result<()> {
        let result = self.write(Vec::new(), PATIENCE);
        result.with_context(|| format!("could not write to {}", self.folder.display()))
    }

    fn write(&self, line: Vec<u8>, patience: Duration) -> io::Result<()> {
        let (reply, result) = mpsc::channel();
        let _ = self.jobs.send((line, reply));
        result.recv_timeout(patience).unwrap_or_else(|_| {
            self.is_hung.store(true, Relaxed);
            Err(io::Error::other("the disk did not answer"))
        })
    }
}

#[derive(Default)]
struct Writer {
    folder: PathBuf,
    is_hung: Arc<AtomicBool>,
    journal: Option<(File, PathBuf)>,
    /// Whole lines, and how much of them is in the journal already.
    waiting: Vec<u8>,
    written: usize,
}

impl Writer {
    fn run(mut self, queue: &Receiver<Job>) {
        loop {
            let pause = if self.waiting.is_empty() { Duration::MAX } else { RETRY_PAUSE };
            match queue.recv_timeout(pause) {
                Ok((line, reply)) => {
                    self.waiting.extend(line);
                    let _ = reply.send(self.flush());
                }
                Err(RecvTimeoutError::Timeout) => _ = self.flush(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.is_hung.store(false, Relaxed);
        }
    }

    /// After a failure it goes on where it stopped, so that the file never holds a torn line. If
    /// the journal has been moved or removed, the lines go to a new one.
    fn flush(&mut self) -> io::Result<()> {
        let identity = |file: Metadata| (file.dev(), file.ino());
        let is_in_place = |(file, path): &(File, PathBuf)| {
            path.metadata().map(identity).ok() == file.metadata().map(identity).ok()
        };
        if !self.waiting.is_empty() && !self.journal.as_ref().is_some_and(is_in_place) {
            (self.journal, self.written) = (Some(create(&self.folder)?), 0);
        }
        while let (Some((file, _)), rest @ [_, ..]) =
            (&mut self.journal, &self.waiting[self.written..])
        {
            self.written += file.write(rest)?;
        }
        (self.waiting, self.written) = (Vec::new(), 0);
        Ok(())
    }
}

fn create(folder: &Path) -> io::Result<(File, PathBuf)> {
    create_folder(folder)?;
    let number = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    let path = folder.join(format!("{PREFIX}{number:016x}{SUFFIX}"));
    let file = create_private(&path)?;
    file.lock()?;
    Ok((file, path))
}
