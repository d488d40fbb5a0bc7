//! Runs a child so that neither it nor the calling shell can tell that we stand between them.
//!
//! This module knows nothing of Claude Code, and holds all of the crate's `unsafe`.

#![allow(unsafe_code)]

mod child;
pub mod detach;
mod link;
pub mod platform;
mod signals;
pub mod terminal;
mod waker;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

pub use child::{Child, exit_like};
pub use link::Link;
pub use signals::Signals;

/// How long a helper program may take to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether a process of this user has this id and has not exited.
pub fn is_alive(pid: u32) -> bool {
    i32::try_from(pid).is_ok_and(|id| id > 0 && kill(Pid::from_raw(id), None).is_ok())
        && !platform::is_zombie(pid)
}

/// A descriptor of our own for what an inherited one refers to.
pub fn duplicate(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: this takes no pointer, and fails for a number that is not open.
    let copy = Errno::result(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(copy) })
}

/// The standard output of a command that succeeds in time.
pub fn output_of(command: &mut Command) -> Option<String> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    // A Ctrl-C or Ctrl-Z that is meant for the client must not reach it.
    let child = detach::off_the_terminal(command).spawn().ok()?;
    let pid = Pid::from_raw(child.id().cast_signed());
    let Some(output) = within(ANSWER_TIMEOUT, || child.wait_with_output()) else {
        let _ = killpg(pid, Signal::SIGKILL);
        return None;
    };
    let output = output.ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Does work that could block for ever, and stops waiting for it after `limit`.
pub fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, result) = mpsc::channel();
    thread::Builder::new().spawn(move || sender.send(work())).ok()?;
    result.recv_timeout(limit).ok()
}
