//! `meter import`: adds a collector's files to history.

mod contents;
mod files;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use contents::Contents;

use crate::claude::events::BatchBuilder;
use crate::history::Import;
use crate::model::{Batch, Kind};
use crate::otlp::file::Documents;
use crate::render::figures::{counted, grouped};
use crate::render::text::inert;

pub fn run(paths: &[PathBuf]) -> Result<ExitCode> {
    let mut import = Import::default();
    let mut all_is_well = true;
    for path in paths {
        let name = if files::is_standard_input(path) {
            "standard input".into()
        } else {
            path.to_string_lossy()
        };
        let mut reading = Reading { import: &mut import, requests: 0, found: Contents::default() };
        let result = reading.read(path);
        let found = reading.found;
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
    import.finish()?;
    Ok(if all_is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The import of one file or folder.
struct Reading<'a> {
    import: &'a mut Import,
    /// How many requests it has handed to `import`.
    requests: u64,
    found: Contents,
}

impl Reading<'_> {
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
        (self.found.new, self.found.requests) = (self.import.flush()?, self.requests);
        Ok(())
    }

    fn read_file(&mut self, name: &Path, documents: Documents<BatchBuilder>) -> Result<()> {
        for document in documents {
            match document {
                Ok(document) => {
                    self.found.contents.insert(document.content);
                    document.batches.into_iter().try_for_each(|batch| self.add(batch))?;
                }
                Err(damage) => self.found.add_damage(name, damage),
            }
        }
        Ok(())
    }

    fn add(&mut self, Batch { version, events, unreadable }: Batch) -> Result<()> {
        self.found.unusable += unreadable;
        for event in events {
            let is_usable = !event.is_flawed && event.time_ms.is_some();
            match event.kind {
                Kind::Request(_) if is_usable => self.requests += 1,
                Kind::Request(_) => self.found.unusable += 1,
                _ => self.found.other_events += 1,
            }
            if is_usable {
                self.import.add(event, &version)?;
            }
        }
        Ok(())
    }
}
