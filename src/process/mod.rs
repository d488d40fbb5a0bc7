//! Runs a child so that neither it nor the calling shell can tell that we stand between them.
//!
//! This module knows nothing of Claude Code, and holds all of the crate's `unsafe`.

#![allow(unsafe_code)]

mod child;
pub mod detach;
pub mod platform;
mod signals;
pub mod terminal;

use std::io::{self, Read, Seek};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, kill};
use nix::unistd::Pid;

pub use child::{Child, exit_like};
pub use signals::{Signals, should_forward};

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

/// Whether a command succeeded, and its standard output. The error is that of starting it, and
/// `None` says that we have no answer for a reason of our own.
///
/// One that takes too long is left running, with a file and not a pipe to write to. It may be
/// renewing a login, and to end it midway would log the user out.
pub fn ask(command: &mut Command) -> io::Result<Option<(bool, String)>> {
    let file = tempfile::tempfile().or_else(|_| tempfile::tempfile_in("/tmp"));
    let Ok((theirs, mut output)) = file.and_then(|file| Ok((file.try_clone()?, file))) else {
        return Ok(None);
    };
    command.stdin(Stdio::null()).stdout(theirs).stderr(Stdio::null());
    // A Ctrl-C or Ctrl-Z that is meant for the client must not reach it.
    let mut child = detach::off_the_terminal(command).spawn()?;
    let answer = move || -> io::Result<_> {
        let (status, mut bytes) = (child.wait()?, Vec::new());
        output.rewind()?;
        output.read_to_end(&mut bytes)?;
        Ok((status.success(), String::from_utf8_lossy(&bytes).into_owned()))
    };
    Ok(within(ANSWER_TIMEOUT, answer).and_then(Result::ok))
}

/// The standard output of a command that succeeds in time.
pub fn output_of(command: &mut Command) -> Option<String> {
    let (has_succeeded, output) = ask(command).ok()??;
    has_succeeded.then_some(output)
}

/// Does work that could block for ever, and stops waiting for it after `limit`.
pub fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, result) = mpsc::channel();
    // The thread may outlast the wait, and must not take a signal that `Signals` waits for later.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).ok()?;
    let spawned = thread::Builder::new().spawn(move || sender.send(work()));
    mask.thread_set_mask().ok().and(spawned.ok())?;
    result.recv_timeout(limit).ok()
}
