//! Starts a copy of ourselves that can outlive us, and holds nothing of ours but a link to us.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::libc;
use nix::sys::signal::SigSet;
use nix::unistd::{dup2_stdin, setsid};

use super::{Link, platform};

/// The copy leaves the current folder, so that this can be deleted or unmounted.
pub fn command(arguments: &[&str]) -> io::Result<Command> {
    let mut command = Command::new(platform::own_executable()?);
    command.arg0(env!("CARGO_PKG_NAME")).args(arguments).current_dir("/");
    Ok(command)
}

pub fn spawn(mut command: Command) -> io::Result<(Child, Link)> {
    let (ours, theirs) = UnixStream::pair()?;
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok((off_the_terminal(&mut command).spawn()?, Link(ours)))
}

/// Gives the process a session of its own, and none of our blocked signals.
pub(super) fn off_the_terminal(command: &mut Command) -> &mut Command {
    let leave = || Ok(setsid().and(SigSet::empty().thread_set_mask())?);
    // SAFETY: both calls are async-signal-safe, and nothing allocates.
    unsafe { command.pre_exec(leave) }
}

/// In the copy, before it opens anything: closes every inherited descriptor, since somebody may be
/// waiting for a pipe among them to close, and returns the link.
pub fn attach() -> io::Result<Link> {
    let names = fs::read_dir("/dev/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for number in open.into_iter().filter(|number| *number > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns the descriptor. The listing's own is closed by now.
        unsafe { libc::close(number) };
    }
    let link = io::stdin().as_fd().try_clone_to_owned()?;
    dup2_stdin(File::open("/dev/null")?)?;
    Ok(Link(link.into()))
}
