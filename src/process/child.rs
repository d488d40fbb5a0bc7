//! Starts the child in our process group, mirrors its stops and ends as it did.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, getpid, getppid};

use super::waker::Waker;
use super::{Signals, platform, signals};

pub struct Child {
    pid: Pid,
    signals: Signals,
}

impl Child {
    pub fn spawn(mut command: Command, signals: Signals) -> io::Result<Self> {
        let parent = getpid();
        let prepare = move || {
            // A sandbox may refuse this, which is no reason not to run.
            let _ = platform::terminate_with_parent();
            // We may have been killed before that request took effect.
            if getppid() != parent {
                return Err(Errno::ESRCH.into());
            }
            Ok(signals.restore()?)
        };
        // SAFETY: `prepare` makes only async-signal-safe calls, and does not allocate.
        let child = unsafe { command.pre_exec(prepare) }.spawn()?;
        Ok(Self { pid: Pid::from_raw(child.id().cast_signed()), signals })
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw().cast_unsigned()
    }

    /// Each time that the child stops, we call `on_stop` and then stop too.
    pub fn wait(&self, mut on_stop: impl FnMut()) -> io::Result<ExitStatus> {
        let mut is_stopped = false;
        loop {
            let change = match self.next_change()? {
                // Linux reports nothing if the child stops again just as we look, so look twice.
                None if is_stopped => self.next_change()?,
                change => change,
            };
            match change {
                Some(status) if status.continued() => is_stopped = false,
                Some(status) => {
                    let Some(stop) = status.stopped_signal() else { return Ok(status) };
                    on_stop();
                    let _waker = Waker::start(self.pid);
                    signals::stop_by(Signal::try_from(stop).unwrap_or(Signal::SIGSTOP));
                    is_stopped = true;
                }
                // `fg` continues the whole group, but `kill -CONT` only us.
                None if is_stopped => {
                    let _ = kill(self.pid, Signal::SIGCONT);
                    is_stopped = false;
                }
                None => {
                    if let Some(signal) = self.signals.next_for_child() {
                        let _ = kill(self.pid, signal);
                    }
                }
            }
        }
    }

    /// nix's `waitpid` would lose a death by a real-time signal.
    fn next_change(&self) -> io::Result<Option<ExitStatus>> {
        let mut status = 0;
        let flags = libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED;
        // SAFETY: the pointer is to a live integer.
        let pid = Errno::result(unsafe { libc::waitpid(self.pid.as_raw(), &mut status, flags) })?;
        Ok((pid != 0).then(|| ExitStatus::from_raw(status)))
    }
}

/// Exits with the same code, or dies by the same signal: only that stops a shell's loop on Ctrl-C.
pub fn exit_like(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    // The core that matters is the child's, and ours would overwrite it.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    if let Ok(known) = Signal::try_from(signal) {
        let _ = SigSet::from(known).thread_unblock();
    }
    // SAFETY: restoring a default action installs no handler, and `raise` takes no pointer.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    process::exit(128 + signal)
}
