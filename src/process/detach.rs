//! Starts a copy of ourselves that outlives us, holding some sockets and nothing else of ours.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::sys::signal::SigSet;
use nix::unistd::{dup2_stdin, dup2_stdout, setsid};

use super::platform;

/// Hands `message` and `sockets` to the copy, and returns its id once it has taken over.
pub fn spawn(arguments: &[&str], message: &[u8], sockets: &[OwnedFd]) -> io::Result<u32> {
    for socket in sockets {
        fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
    }
    let mut command = Command::new(platform::own_executable()?);
    command.arg0(env!("CARGO_PKG_NAME")).args(arguments).current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let leave_terminal = || Ok(setsid().and(SigSet::empty().thread_set_mask())?);
    // SAFETY: both calls are async-signal-safe, and nothing allocates.
    let mut child = unsafe { command.pre_exec(leave_terminal) }.spawn()?;
    child.stdin.take().expect("stdin is piped").write_all(message)?;
    child.stdout.take().expect("stdout is piped").read_exact(&mut [0])?;
    Ok(child.id())
}

/// In the copy, before it opens anything: owns the descriptors in `keep`, and closes every other
/// inherited one, since somebody may be waiting for a pipe among them to close.
pub fn adopt(keep: &[RawFd]) -> io::Result<Vec<OwnedFd>> {
    let names = fs::read_dir("/dev/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    let mut inherited = BTreeMap::new();
    for number in open.into_iter().filter(|number| *number > libc::STDERR_FILENO) {
        // SAFETY: this takes no pointer. It fails for the listing's own descriptor, now closed.
        if unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) } == 0 {
            // SAFETY: the descriptor is open and inherited, so nothing in this process owns it.
            inherited.insert(number, unsafe { OwnedFd::from_raw_fd(number) });
        }
    }
    let mut kept = Vec::new();
    for number in keep {
        kept.push(inherited.remove(number).ok_or(io::ErrorKind::NotFound)?);
    }
    Ok(kept)
}

/// In the copy: tells the original that it has taken over, and lets go of it.
pub fn confirm() -> io::Result<()> {
    io::stdout().write_all(b"\n")?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    Ok(dup2_stdin(&null).and(dup2_stdout(&null))?)
}
