//! Where history lives, whether it is on, and its permissions.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use directories::ProjectDirs;
use nix::sys::statfs::statfs;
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

/// Makes an empty file if there is none. SQLite gives its side files the same permissions.
pub(super) fn create(path: &Path) -> io::Result<()> {
    if path.try_exists()? {
        return Ok(());
    }
    create_folder(folder_of(path))?;
    match create_private(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

pub(super) fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // A folder that holds other things is the user's to manage, and so is a read-only one.
    if fs::read_dir(folder)?.next().is_none() && !folder.metadata()?.permissions().readonly() {
        let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    }
    Ok(())
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().expect("the path has a folder")
}

/// Whether the file is surely on a disk of this machine alone.
#[cfg(target_os = "linux")]
pub(super) fn is_local(path: &Path) -> bool {
    const KINDS: [u32; 8] = [
        0xef53,      // ext2, ext3 and ext4
        0x5846_5342, // XFS
        0x9123_683e, // Btrfs
        0x2fc1_2fc1, // ZFS
        0xf2f5_2010, // F2FS
        0xca45_1a4e, // bcachefs
        0x0102_1994, // tmpfs
        0x794c_7630, // overlayfs
    ];
    statfs(path).is_ok_and(|system| KINDS.contains(&(system.filesystem_type().0 as u32)))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_local(path: &Path) -> bool {
    statfs(path).is_ok_and(|system| system.flags().contains(nix::mount::MntFlags::MNT_LOCAL))
}

pub(super) fn create_private(path: &Path) -> io::Result<File> {
    File::options().append(true).create_new(true).mode(0o600).open(path)
}
