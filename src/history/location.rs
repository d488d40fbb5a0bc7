//! Where history lives, whether it is on, and its permissions.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use directories::ProjectDirs;
use nix::unistd::{AccessFlags, access};

const FILE_NAME: &str = "history.db";

/// Where history lives, whether or not it exists yet.
pub fn path() -> Result<PathBuf> {
    let folder = match env::var_os("CLAUDE_METERED_DATA_DIR").filter(|dir| !dir.is_empty()) {
        Some(chosen) => path::absolute(chosen)?,
        None => ProjectDirs::from("", "", "claude-metered")
            .context("could not find a home folder; set CLAUDE_METERED_DATA_DIR")?
            .data_dir()
            .to_owned(),
    };
    Ok(folder.join(FILE_NAME))
}

/// Whether launches store anything.
pub fn is_on() -> bool {
    let value = env::var("CLAUDE_METERED_HISTORY").unwrap_or_default().to_ascii_lowercase();
    !["0", "false", "no", "off"].contains(&value.trim())
}

/// Checks the file, and the folder that holds it or would.
pub fn check_writable(path: &Path) -> Result<()> {
    let folder = path.ancestors().skip(1).find(|folder| folder.exists());
    for place in folder.into_iter().chain(path.exists().then_some(path)) {
        let result = access(place, AccessFlags::W_OK).map_err(io::Error::from);
        result.with_context(|| format!("could not write to {}", place.display()))?;
    }
    Ok(())
}

/// True for exactly one caller: the one that should tell the user where history lives.
pub fn claim_first_notice(path: &Path) -> bool {
    create_private(&path.with_file_name("announced")).is_ok()
}

/// SQLite gives its side files the permissions of the main one.
pub(super) fn create_empty(path: &Path) -> io::Result<()> {
    let folder = path.parent().expect("the path has a folder");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // A folder that holds other things is the user's to manage, and so is a read-only one.
    if fs::read_dir(folder)?.next().is_none() && !folder.metadata()?.permissions().readonly() {
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    }
    match create_private(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}
