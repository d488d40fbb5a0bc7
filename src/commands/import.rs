//! `meter import`: adds a collector's files to history.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use crate::claude::events::BatchBuilder;
use crate::history::{self, Import};
use crate::model::figures::{counted, grouped, inert};
use crate::model::{Batch, Kind};
use crate::otlp::{Content, Document, file::Documents};
use crate::process::duplicate;

const STDIN: &str = "-";
const MAX_DAMAGE_REPORTS: usize = 10;

pub fn run(paths: &[PathBuf]) -> Result<ExitCode> {
    let mut import = Import::default();
    let mut status = ExitCode::SUCCESS;
    for path in paths {
        let name = if path == STDIN { "standard input".into() } else { path.to_string_lossy() };
        let tell = |text: &str| super::print(&format!("{}: {text}\n", inert(&name)));
        let problems = match read(path, &mut import) {
            Ok(found @ Findings { requests: requests @ 1.., new, .. }) => {
                let (added, known) = (counted(new, "request"), grouped(requests - new));
                tell(&format!("added {added}, {known} already in history"))?;
                found.problems()
            }
            // Among rotated files, the newest is often empty.
            Ok(found) if paths.len() > 1 && found.contents.len() + found.damage.len() == 0 => {
                tell("it is empty")?;
                continue;
            }
            Ok(found) => found.problems(),
            Err(error) => vec![history::explain(&error)],
        };
        for problem in problems {
            super::complain(&format!("{name}: {problem}"));
            status = ExitCode::FAILURE;
        }
    }
    import.finish()?;
    Ok(status)
}

fn read(path: &Path, import: &mut Import) -> Result<Findings> {
    let files = list(path)?;
    // It draws only on a terminal.
    let progress =
        ProgressBar::no_length().with_style(ProgressStyle::with_template("read {bytes}")?);
    let mut found = Findings::default();
    for file in &files {
        let name = file.strip_prefix(path).unwrap_or(file);
        let input = if file == STDIN { duplicate(0).map(File::from) } else { File::open(file) };
        let input = input.map(|input| progress.wrap_read(input));
        let documents = match input.and_then(Documents::<BatchBuilder>::new) {
            Ok(documents) => documents,
            Err(error) if file == path => return Err(error.into()),
            Err(error) => {
                found.add_damage(name, error.to_string());
                continue;
            }
        };
        for document in documents {
            match document {
                Ok(document) => found.add(document, import)?,
                Err(damage) => found.add_damage(name, damage),
            }
        }
    }
    found.new = import.flush()?;
    Ok(found)
}

/// The path itself, or all files in and below a folder but hidden ones, in order of their names.
fn list(path: &Path) -> io::Result<Vec<PathBuf>> {
    if path == STDIN || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        // A link to a folder is not followed, since it could lead back here.
        if !is_hidden && (entry.file_type()?.is_dir() || entry.path().is_file()) {
            files.extend(list(&entry.path())?);
        }
    }
    files.sort();
    Ok(files)
}

/// What a file or folder held.
#[derive(Default)]
struct Findings {
    requests: u64,
    new: u64,
    other_events: u64,
    /// Records that are malformed, or requests without a time or a cost.
    unusable: u64,
    contents: BTreeSet<Content>,
    damage: Vec<String>,
    more_damage: u64,
}

impl Findings {
    fn add(&mut self, document: Document<Batch>, import: &mut Import) -> Result<()> {
        self.contents.insert(document.content);
        for Batch { version, events, unreadable } in document.batches {
            self.unusable += unreadable;
            for event in events {
                let is_usable = !event.is_flawed && event.time_ms.is_some();
                match event.kind {
                    Kind::Request(_) if is_usable => self.requests += 1,
                    Kind::Request(_) => self.unusable += 1,
                    _ => self.other_events += 1,
                }
                if is_usable {
                    import.add(event, &version)?;
                }
            }
        }
        Ok(())
    }

    /// `name` is the file's name in the folder, if a folder is imported.
    fn add_damage(&mut self, name: &Path, damage: String) {
        match self.damage.len() {
            MAX_DAMAGE_REPORTS => self.more_damage += 1,
            _ if name.as_os_str().is_empty() => self.damage.push(damage),
            _ => self.damage.push(format!("{}: {damage}", name.display())),
        }
    }

    fn problems(&self) -> Vec<String> {
        if self.contents.is_empty() && !self.damage.is_empty() {
            return vec![format!("no requests: it can't be read as OTLP ({})", self.damage[0])];
        }
        let mut problems = self.damage.clone();
        if self.more_damage > 0 {
            problems.push(format!("and {} like those", counted(self.more_damage, "more place")));
        }
        if self.unusable > 0 {
            let some = counted(self.unusable, "record");
            problems.push(format!("left out {some} without a readable time, cost or token count"));
        }
        if self.requests == 0 {
            problems.push(format!("no requests: {}", self.held_instead()));
        }
        problems
    }

    fn held_instead(&self) -> String {
        if self.contents.contains(&Content::Lookalike) {
            return "this is a Claude Code transcript. The client writes only the conversation \
                    there, so agent_summary and its other own requests are in none. They are in \
                    its OpenTelemetry logs, which a collector's file exporter can save."
                .to_owned();
        }
        let events = counted(self.other_events, "log event");
        let describe = |content: &Content| match content {
            Content::Logs => format!("{events} but no usable api_request"),
            Content::MetricsOrTraces => "OTLP metrics or traces, but it takes logs".to_owned(),
            Content::Lookalike | Content::Other => "JSON that is not an OTLP export".to_owned(),
        };
        match self.contents.iter().map(describe).collect::<Vec<_>>().join(", and ") {
            held if held.is_empty() => "it is empty".to_owned(),
            held => format!("it holds {held}"),
        }
    }
}
