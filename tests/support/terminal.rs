//! A command on a pseudo-terminal of its own, and the screen that a person would see.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};

use super::Sandbox;

const ROWS: u16 = 50;
pub const PROMPT: &str = "ready$";

pub struct Terminal {
    pub child: Child,
    master: Option<File>,
    pub parser: vt100::Parser,
    pub raw: Vec<u8>,
    /// How much of `raw` earlier calls of `expect` have passed.
    passed: usize,
}

impl Terminal {
    pub fn start(mut command: Command, columns: u16) -> Self {
        let pty = openpty(&size(columns), None).unwrap();
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        let slave = || pty.slave.try_clone().unwrap();
        command.stdin(slave()).stdout(slave()).stderr(slave());
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(|| {
                nix::unistd::setsid()?;
                libc::ioctl(0, libc::TIOCSCTTY as _, 0);
                // Another test's terminal may not have been close-on-exec yet.
                (3..256).for_each(|fd| _ = libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC));
                Ok(())
            });
        }
        Self {
            child: command.spawn().unwrap(),
            master: Some(pty.master.into()),
            parser: vt100::Parser::new(ROWS.try_into().unwrap(), columns.try_into().unwrap(), 0),
            raw: Vec::new(),
            passed: 0,
        }
    }

    /// An interactive bash with job control, at its prompt.
    pub fn bash(sandbox: &Sandbox) -> Self {
        let mut bash = sandbox.command("bash");
        bash.args(["--norc", "--noprofile", "-i"]).env("PS1", format!("{PROMPT} "));
        let mut terminal = Self::start(bash, 100);
        terminal.expect(PROMPT);
        terminal
    }

    fn master(&self) -> &File {
        self.master.as_ref().unwrap()
    }

    pub fn send(&mut self, keys: &str) {
        self.master().write_all(keys.as_bytes()).unwrap();
    }

    pub fn enter(&mut self, line: &str) {
        self.send(&format!("{line}\r"));
    }

    /// Takes in one piece of output. False if there was none.
    fn read(&mut self, milliseconds: u16) -> bool {
        let mut buffer = [0; 65536];
        let mut wanted = [PollFd::new(self.master().as_fd(), PollFlags::POLLIN)];
        if poll(&mut wanted, milliseconds) != Ok(1) {
            return false;
        }
        let length = self.master().read(&mut buffer).unwrap_or(0);
        self.parser.process(&buffer[..length]);
        self.raw.extend(&buffer[..length]);
        if length == 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
        length > 0
    }

    pub fn idle(&mut self, seconds: f64) {
        let end = Instant::now() + Duration::from_secs_f64(seconds);
        while Instant::now() < end {
            self.read(10);
        }
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while !is_done(self) {
            assert!(Instant::now() < deadline, "no {what} on:\n{}", self.screen());
            self.read(10);
        }
    }

    /// Waits for this output, after what was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        self.until(text, |terminal| {
            let mut windows = terminal.raw[terminal.passed..].windows(text.len());
            let found = windows.position(|window| window == text.as_bytes());
            found.map(|start| terminal.passed += start + text.len()).is_some()
        });
    }

    /// Waits until the screen shows this, however it was drawn.
    #[track_caller]
    pub fn see(&mut self, text: &str) {
        self.until(text, |terminal| terminal.screen().contains(text));
    }

    pub fn screen(&self) -> String {
        self.parser.screen().contents()
    }

    pub fn is_cooked(&self) -> bool {
        tcgetattr(self.master())
            .unwrap()
            .local_flags
            .contains(LocalFlags::ICANON | LocalFlags::ECHO)
    }

    pub fn is_shell_in_front(&self) -> bool {
        nix::unistd::tcgetpgrp(self.master())
            .is_ok_and(|group| group.as_raw() as u32 == self.child.id())
    }

    pub fn resize(&mut self, columns: u16) {
        // SAFETY: the pointer is to a live `winsize`.
        unsafe { libc::ioctl(self.master().as_raw_fd(), libc::TIOCSWINSZ, &size(columns)) };
    }

    /// As when the window is closed.
    pub fn hang_up(&mut self) {
        self.master = None;
    }

    #[track_caller]
    pub fn finish(&mut self) -> ExitStatus {
        self.until("exit", |terminal| terminal.child.try_wait().unwrap().is_some());
        while self.read(0) {}
        self.child.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.hang_up();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn size(columns: u16) -> Winsize {
    Winsize { ws_row: ROWS, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
