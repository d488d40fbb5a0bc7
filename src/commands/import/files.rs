//! Finds and opens the files to import.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

const PROGRESS_FROM_BYTES: u64 = 20 << 20;

pub fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// The path itself, or all files in and below a folder but hidden ones, in order of their names.
pub fn list(path: &Path) -> io::Result<Vec<PathBuf>> {
    if is_standard_input(path) || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        // A link to a folder is not followed, since it could lead back here.
        if entry.file_type()?.is_dir() {
            files.extend(list(&entry.path())?);
        } else if entry.path().is_file() {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    if is_standard_input(path) {
        return Ok(Box::new(io::stdin().lock()));
    }
    Ok(Box::new(File::open(path)?))
}

/// The bar draws only on a terminal.
pub fn progress(files: &[PathBuf]) -> Result<ProgressBar> {
    let size = |path: &PathBuf| match fs::metadata(path) {
        _ if is_standard_input(path) => None,
        Ok(metadata) => metadata.is_file().then_some(metadata.len()),
        Err(_) => Some(0),
    };
    let (progress, template) = match files.iter().map(size).sum() {
        Some(..PROGRESS_FROM_BYTES) => (ProgressBar::hidden(), ""),
        Some(size) => {
            (ProgressBar::new(size), "importing {wide_bar} {bytes}/{total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "importing {bytes}"),
    };
    Ok(progress.with_style(ProgressStyle::with_template(template)?))
}
