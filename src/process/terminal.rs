//! What we need to know about the shared terminal, and its repair after a child dies in it.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use nix::libc::{O_NOCTTY, O_NONBLOCK, SIGHUP, SIGINT, SIGTERM};
use nix::sys::stat::fstat;
use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp, ttyname};

/// A full pipe or a paused terminal must not keep us from exiting.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);

/// Undoes what a full-screen interface turns on.
const RESET: &str = concat!(
    // Saving the cursor first makes leaving the alternate screen harmless when it is not in use.
    "\x1b[?2026l\x1b7\x1b[?1049l",
    // Mouse, focus, paste and colour-scheme reports.
    "\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l\x1b[?2004l\x1b[?2031l",
    // Extended key codes, then colours and the cursor.
    "\x1b[<u\x1b[>4m\x1b[0m\x1b[?25h\r\n",
);

/// What the keyboard of the controlling terminal can do to us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyboard {
    SendsSignals,
    Raw,
    /// There is no terminal, or another group has it.
    Elsewhere,
}

pub(super) fn keyboard() -> Keyboard {
    let terminal = File::open("/dev/tty").ok().filter(|terminal| is_foreground(terminal));
    match terminal.and_then(|terminal| tcgetattr(terminal).ok()) {
        Some(modes) if modes.local_flags.contains(LocalFlags::ISIG) => Keyboard::SendsSignals,
        Some(_) => Keyboard::Raw,
        None => Keyboard::Elsewhere,
    }
}

fn is_foreground(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal) == Ok(getpgrp())
}

/// Those of the terminal on standard output.
pub fn modes() -> Option<Termios> {
    tcgetattr(io::stdout()).ok()
}

/// Restores the modes from before the child ran, if it had no chance to.
pub fn repair(before: &Termios, status: ExitStatus) {
    let left_raw = modes().is_some_and(|now| now.local_flags != before.local_flags);
    let needs_repair = match (status.signal(), status.code()) {
        (Some(SIGINT | SIGTERM | SIGHUP), _) => left_raw,
        (Some(_), _) => true,
        // A wrapper script reports a signal as 128 plus its number.
        (None, code) => left_raw && code > Some(128),
    };
    if needs_repair && is_foreground(io::stdout()) {
        let _ = tcsetattr(io::stdout(), SetArg::TCSANOW, before);
        write_or_give_up(io::stdout(), RESET.to_owned());
    }
}

/// Writes to a stream that may be closed or full, and never fails or hangs.
pub fn write_or_give_up(stream: impl AsFd, text: String) {
    if let Ok(descriptor) = stream.as_fd().try_clone_to_owned() {
        super::within(WRITE_TIMEOUT, move || File::from(descriptor).write_all(text.as_bytes()));
    }
}

/// That of the terminal, for a process that may have left it when it rings.
pub fn path() -> Option<PathBuf> {
    let streams: [&dyn AsFd; 3] = [&io::stderr(), &io::stdout(), &io::stdin()];
    streams.into_iter().find_map(|stream| ttyname(stream).ok())
}

/// Rings the bell of that terminal, or else of ours. It does not wait for one that is paused.
pub fn ring(path: Option<&Path>) {
    let open = |path| File::options().write(true).custom_flags(O_NOCTTY | O_NONBLOCK).open(path);
    if let Some(mut terminal) =
        path.into_iter().chain([Path::new("/dev/tty")]).flat_map(open).next()
    {
        let _ = terminal.write(b"\x07");
    }
}

/// Whether standard output and standard error are one file or pipe, as after `2>&1`.
pub fn errors_go_into_output() -> bool {
    let identity = |stream: BorrowedFd<'_>| fstat(stream).map(|file| (file.st_dev, file.st_ino));
    !io::stdout().is_terminal() && identity(io::stdout().as_fd()) == identity(io::stderr().as_fd())
}
