//! The file that a running launch appends to. Its lock is the launch's sign of life, which unlike
//! a process id holds across containers and hosts, and is never reused.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::file::{folder_of, with_owner};
use crate::model::{Compaction, Launch, Request, Tags, Totals, Usd, Work};

pub const PREFIX: &str = "launch-";
pub const SUFFIX: &str = ".journal";

/// A writer locks its file before the first write, so an empty one may be about to be locked.
const EMPTY_FILE_GRACE: Duration = Duration::from_secs(24 * 60 * 60);

/// News of one launch. Each entry stands alone, so none is lost with an earlier one.
#[derive(Debug)]
pub struct Entry {
    pub launch: Launch,
    pub work: Work,
}

#[derive(Default)]
pub struct Journal {
    pub name: String,
    pub path: PathBuf,
    /// Whether its writer is alive, or may be.
    pub is_open: bool,
    /// How many of its bytes the SQLite file has taken in.
    pub taken: u64,
    /// The whole lines after those. One without its end is still being written, or was cut off.
    pub news: Vec<u8>,
    /// A later release may read such a line, so the journal is kept.
    pub has_bad_line: bool,
    /// Why it could not be read, as when another user's launch wrote it.
    pub error: Option<String>,
    modified: Option<SystemTime>,
}

/// The names of the journals beside the history at `path`.
pub fn names(path: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder_of(path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries
            .map_err(|error| with_owner(error, folder_of(path)))?
            .collect::<io::Result<Vec<_>>>()?,
    };
    let names = entries.iter().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX)).collect())
}

/// In the order of their last writes. `marks` tells by name what `mark` said of each.
pub fn read_all(path: &Path, marks: impl Fn(&str) -> i64) -> io::Result<Vec<Journal>> {
    let mut journals = Vec::new();
    for name in names(path)? {
        let (path, mark) = (path.with_file_name(&name), marks(&name));
        let mut journal = Journal { name, path, is_open: true, ..Journal::default() };
        (journal.taken, journal.has_bad_line) = (mark.unsigned_abs(), mark < 0);
        match journal.read().map_err(|error| with_owner(error, &journal.path)) {
            Ok(()) => {}
            // Another process has taken it in meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => {
                journal.error = Some(format!("could not read {}: {error}", journal.path.display()))
            }
        }
        journals.push(journal);
    }
    // One from the future was written before the clock was put right.
    let soon = Some(SystemTime::now() + Duration::from_secs(60));
    journals.sort_by_key(|journal| (journal.modified < soon, journal.modified));
    Ok(journals)
}

impl Journal {
    fn read(&mut self) -> io::Result<()> {
        let mut file = File::open(&self.path)?;
        // The lock is tried first: once its writer is gone, a journal can't grow.
        let is_locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let (metadata, mut news) = (file.metadata()?, Vec::new());
        let (length, modified) = (metadata.len(), metadata.modified()?);
        if length > self.taken {
            file.seek(SeekFrom::Start(self.taken))?;
            file.read_to_end(&mut news)?;
        }
        news.truncate(memchr::memrchr(b'\n', &news).map_or(0, |end| end + 1));
        let is_new = length == 0 && modified.elapsed().unwrap_or_default() < EMPTY_FILE_GRACE;
        (self.is_open, self.news, self.modified) = (is_locked || is_new, news, Some(modified));
        Ok(())
    }

    /// Counts its news as taken in, and returns what the SQLite file keeps of that: the number of
    /// bytes, negated if a line was bad.
    pub fn mark(&mut self) -> i64 {
        self.taken += std::mem::take(&mut self.news).len() as u64;
        if self.has_bad_line { -self.taken.cast_signed() } else { self.taken.cast_signed() }
    }

    /// Whether it can go once its news are in the SQLite file.
    pub fn is_spent(&self) -> bool {
        !self.is_open && !self.has_bad_line
    }

    /// Overwrites what has been taken in with zeroes, in place, while its writer goes on appending.
    pub fn blank(&self) -> io::Result<()> {
        let file = match File::options().read(true).write(true).open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        let mut bytes = Vec::new();
        (&file).take(self.taken).read_to_end(&mut bytes)?;
        let lines = bytes.split_inclusive_mut(|byte| *byte == b'\n');
        lines
            .filter(|line| !self.has_bad_line || decode(line).is_some())
            .for_each(|line| line.fill(0));
        file.write_all_at(&bytes, 0)
    }
}

pub fn lines(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bytes.split_off(..=memchr::memchr(b'\n', bytes)?))
}

pub fn holds(text: &[u8], ids: &[&str]) -> bool {
    ids.iter().any(|id| memchr::memmem::find(text, id.as_bytes()).is_some())
}

/// An entry as it is stored. Every later release must read this.
#[derive(Serialize, Deserialize)]
struct Line<'a> {
    time_ms: i64,
    launch: Cow<'a, Launch>,
    tags: Vec<Cow<'a, Tags>>,
    requests: Vec<Numbers>,
    compactions: Cow<'a, [Compaction]>,
}

/// A request, as an array because there are many.
#[derive(Serialize, Deserialize)]
struct Numbers(
    /// The index of its tags.
    usize,
    /// Time, sequence number and fingerprint.
    (i64, Option<u64>, u64),
    /// Tokens of input, output, cache reads and cache writes.
    [u64; 4],
    /// Picodollars.
    u64,
    /// Tokens written for an hour, duration and turn.
    (Option<u64>, Option<u64>, Option<u32>),
);

pub fn encode(Entry { launch, work }: &Entry, time_ms: i64) -> Vec<u8> {
    let (mut tags, mut indices, mut requests) = (Vec::new(), HashMap::new(), Vec::new());
    for request in &work.requests {
        let index = *indices.entry(Arc::as_ptr(&request.tags)).or_insert(tags.len());
        if index == tags.len() {
            tags.push(Cow::Borrowed(&*request.tags));
        }
        let Request { totals, hour_tokens, duration_ms, turn, .. } = *request;
        let (tokens, extras) = (totals.token_counts(), (hour_tokens, duration_ms, turn));
        requests.push(Numbers(index, request.key(), tokens, totals.cost.0 as u64, extras));
    }
    let (launch, compactions) = (Cow::Borrowed(launch), Cow::Borrowed(&work.compactions[..]));
    let line = Line { time_ms, launch, tags, requests, compactions };
    let mut bytes = serde_json::to_vec(&line).expect("a line is plain data");
    bytes.push(b'\n');
    bytes
}

/// What the line's requests from this time on cost. It reads only their numbers, which is quick.
pub fn cost_since(line: &[u8], since_ms: i64) -> Option<Usd> {
    const KEY: &[u8] = br#","requests":"#;
    let start = memchr::memmem::rfind(line, KEY)? + KEY.len();
    let mut json = serde_json::Deserializer::from_slice(&line[start..]);
    let requests = Vec::<Numbers>::deserialize(&mut json).ok()?.into_iter();
    let recent = requests.filter(|Numbers(_, (time_ms, ..), ..)| *time_ms >= since_ms);
    Some(recent.map(|Numbers(.., cost, _)| Usd(cost.into())).sum())
}

/// `None` for a damaged line, or one of a later format.
pub fn decode(line: &[u8]) -> Option<Entry> {
    let line: Line =
        serde_json::from_str(str::from_utf8(line).ok()?.trim_start_matches('\0')).ok()?;
    let tags = Vec::from_iter(line.tags.into_iter().map(|tags| Arc::new(tags.into_owned())));
    let request = |Numbers(index, key, tokens, cost, extras)| {
        let ((time_ms, sequence, fingerprint), (hour_tokens, duration_ms, turn)) = (key, extras);
        let (tags, totals) =
            (tags.get(index)?.clone(), Totals::of_request(tokens, Usd(cost.into())));
        Some(Request {
            time_ms,
            sequence,
            fingerprint,
            tags,
            totals,
            hour_tokens,
            duration_ms,
            turn,
        })
    };
    let requests = line.requests.into_iter().map(request).collect::<Option<_>>()?;
    let launch = Launch { heard_ms: Some(line.time_ms), ..line.launch.into_owned() };
    Some(Entry { launch, work: Work { requests, compactions: line.compactions.into_owned() } })
}
