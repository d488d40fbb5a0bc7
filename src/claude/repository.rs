//! Finds the git repository of a folder, without running git.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Debug, PartialEq, Eq)]
pub struct Repository {
    /// The top of the checkout that holds the folder.
    pub root: PathBuf,
    /// The same as `root`, unless that is a linked worktree.
    pub main_checkout: PathBuf,
}

pub fn find(folder: &Path) -> Option<Repository> {
    let root = folder.ancestors().find(|folder| folder.join(".git").exists())?.to_owned();
    Some(Repository { main_checkout: main_checkout(&root).unwrap_or(root.clone()), root })
}

/// A worktree's `.git` is a file that names its own folder, which names the shared one.
fn main_checkout(worktree: &Path) -> Option<PathBuf> {
    let first_line = |path: PathBuf| {
        let text = path.is_file().then(|| fs::read_to_string(path).ok()).flatten()?;
        text.lines().next().map(str::to_owned)
    };
    let own = worktree.join(first_line(worktree.join(".git"))?.strip_prefix("gitdir: ")?);
    let shared = own.join(first_line(own.join("commondir"))?).canonicalize().ok()?;
    // A bare repository has no checkout.
    shared.parent().filter(|_| shared.ends_with(".git")).map(Path::to_owned)
}
