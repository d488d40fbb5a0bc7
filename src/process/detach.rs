//! Starts a copy of ourselves that can outlive us, and holds nothing of ours but a socket and a link.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::libc;
use nix::sys::signal::SigSet;
use nix::unistd::{dup2_stdin, dup2_stdout, setsid};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The copy leaves the current folder, so that this can be deleted or unmounted.
pub fn spawn(mut command: Command, socket: OwnedFd) -> io::Result<Link> {
    command.arg0(env!("CARGO_PKG_NAME")).current_dir("/");
    let (ours, theirs) = UnixStream::pair()?;
    command.stdin(OwnedFd::from(theirs)).stdout(socket).stderr(Stdio::null());
    off_the_terminal(&mut command).spawn().map(|_| Link(BufReader::new(ours)))
}

/// Gives the process a session of its own, and none of our blocked signals.
pub(super) fn off_the_terminal(command: &mut Command) -> &mut Command {
    let leave = || Ok(setsid().and(SigSet::empty().thread_set_mask())?);
    // SAFETY: both calls are async-signal-safe, and nothing allocates.
    unsafe { command.pre_exec(leave) }
}

/// In the copy, before it opens anything: closes every inherited descriptor, since somebody may be
/// waiting for a pipe among them to close, and returns the socket and the link.
pub fn attach() -> io::Result<(OwnedFd, Link)> {
    let names = fs::read_dir("/dev/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for number in open.into_iter().filter(|number| *number > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns the descriptor. The listing's own is closed by now.
        unsafe { libc::close(number) };
    }
    let link = io::stdin().as_fd().try_clone_to_owned()?;
    let socket = io::stdout().as_fd().try_clone_to_owned()?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&nothing).and(dup2_stdout(&nothing))?;
    Ok((socket, Link(BufReader::new(link.into()))))
}

/// Carries values between two of our processes, as lines of JSON.
pub struct Link(BufReader<UnixStream>);

impl Link {
    pub fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut out = BufWriter::new(self.0.get_ref());
        serde_json::to_writer(&mut out, value)?;
        out.write_all(b"\n").and_then(|()| out.flush())
    }

    /// The error is `WouldBlock` if the other side is silent for longer than `patience`.
    pub fn receive<T: DeserializeOwned>(&mut self, patience: Duration) -> io::Result<T> {
        // macOS refuses this once the other side has gone, and then no read can block.
        let _ = self.0.get_ref().set_read_timeout(Some(patience));
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(serde_json::from_str(&line)?)
    }
}
