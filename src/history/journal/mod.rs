//! The file that a running launch appends to. Its lock is the launch's sign of life, which unlike
//! a process id holds across containers and hosts, and is never reused.

mod line;
mod recorder;

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;

pub use recorder::Recorder;

use super::Entry;
use super::location::folder_of;

const PREFIX: &str = "launch-";
const SUFFIX: &str = ".journal";

/// A writer locks its file before the first write, so an empty one may be about to be locked.
const EMPTY_FILE_GRACE: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Journal {
    pub name: String,
    path: PathBuf,
    /// Whether its writer is alive. If not, `bytes` is final.
    pub is_open: bool,
    pub bytes: u64,
    modified: SystemTime,
}

/// How many journals there are beside the history at `path`.
pub fn backlog(path: &Path) -> usize {
    names(folder_of(path)).count()
}

pub fn paths(path: &Path) -> Vec<PathBuf> {
    names(folder_of(path)).map(|name| path.with_file_name(name)).collect()
}

/// Why `list` leaves a journal out, such as one that another user's launch wrote.
pub fn check_readable(path: &Path) -> anyhow::Result<()> {
    for journal in paths(path) {
        match File::open(&journal) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(error).context(format!("could not read {}", journal.display()));
            }
            _ => {}
        }
    }
    Ok(())
}

fn names(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX))
}

/// The journals beside the history at `path`, in the order of their last writes.
pub fn list(path: &Path) -> Vec<Journal> {
    let folder = folder_of(path);
    let mut journals: Vec<Journal> =
        names(folder).filter_map(|name| Journal::inspect(folder, name).ok()).collect();
    // One from the future was written before the clock was put right.
    let soon = SystemTime::now() + Duration::from_secs(60);
    journals.sort_by_key(|journal| (journal.modified < soon, journal.modified));
    journals
}

impl Journal {
    fn inspect(folder: &Path, name: String) -> io::Result<Self> {
        let path = folder.join(&name);
        let file = File::open(&path)?;
        let is_locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let metadata = file.metadata()?;
        let (bytes, modified) = (metadata.len(), metadata.modified()?);
        let is_new = bytes == 0 && modified.elapsed().unwrap_or_default() < EMPTY_FILE_GRACE;
        Ok(Self { name, path, is_open: is_locked || is_new, bytes, modified })
    }

    /// Hands over each entry from `start` on whose line holds `mark`, and tells where they end.
    pub fn read(
        &self,
        start: u64,
        mark: &str,
        mut take: impl FnMut(Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let mut file = match File::open(&self.path) {
            // Another process has taken it in meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(start),
            opened => BufReader::new(opened?),
        };
        let (mut end, mut line) = (file.seek(SeekFrom::Start(start))?, Vec::new());
        // A line without its end is still being written, or was cut off.
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            end += line.len() as u64;
            let text = str::from_utf8(&line).unwrap_or_default().trim_start_matches('\0');
            if let Some(entry) = text.contains(mark).then(|| line::decode(text)).flatten() {
                take(entry)?;
            }
            line.clear();
        }
        Ok(end)
    }

    /// Overwrites the first bytes with zeroes, in place, while its writer goes on appending.
    pub fn blank(&self, bytes: u64) -> io::Result<()> {
        let file = match File::options().write(true).open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            opened => opened?,
        };
        let zeroes = [0; 1 << 16];
        for start in (0..bytes).step_by(zeroes.len()) {
            file.write_all_at(&zeroes[..zeroes.len().min((bytes - start) as usize)], start)?;
        }
        Ok(())
    }

    pub fn is_blanked(&self) -> bool {
        let mut first = [1];
        let _ = File::open(&self.path).and_then(|file| file.read_at(&mut first, 0));
        first == [0]
    }

    /// If this fails, history still knows how much of it has been taken in.
    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}
