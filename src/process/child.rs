//! Starts the child in our process group, mirrors its stops and ends as it did.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::thread::sleep;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal::{self, SIGCONT, SIGKILL, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::{SigSet, SigmaskHow, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid};

use super::{Signals, platform, signals};

/// Most pauses are short, but one by Ctrl-Z can last for days.
const FIRST_INTERVAL: Duration = Duration::from_millis(2);
const LONGEST_INTERVAL: Duration = Duration::from_millis(200);

pub struct Child {
    pid: Pid,
    signals: Signals,
}

impl Child {
    pub fn spawn(mut command: Command, signals: Signals) -> io::Result<Self> {
        let parent = getpid();
        let prepare = move || {
            platform::terminate_with_parent();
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
                    signals::stop_by(Signal::try_from(stop).unwrap_or(SIGSTOP));
                    is_stopped = true;
                }
                // `fg` continues the whole group, but `kill -CONT` only us.
                None if is_stopped => {
                    let _ = kill(self.pid, SIGCONT);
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

/// Continues us when the child is continued or killed behind our back, until it is dropped.
///
/// We stop when the child stops, so that a shell sees it. But `cpulimit` or `kill -CONT` may then
/// continue the child alone, and a stopped process can't notice. So a small copy of us keeps watch.
struct Waker(Pid);

impl Waker {
    fn start(child: Pid) -> Option<Self> {
        let is_stopped = platform::stop_check(child)?;
        let parent = getpid();
        let mask = SigSet::from(SIGCONT).thread_swap_mask(SigmaskHow::SIG_BLOCK).ok()?;
        // SAFETY: the copy makes only async-signal-safe calls, and does not allocate.
        let waker = match unsafe { fork() } {
            Ok(ForkResult::Child) => watch(parent, is_stopped),
            Ok(ForkResult::Parent { child }) => Some(Self(child)),
            Err(_) => None,
        };
        let _ = mask.thread_set_mask();
        waker
    }
}

impl Drop for Waker {
    fn drop(&mut self) {
        let _ = kill(self.0, SIGKILL);
        let _ = waitpid(self.0, None);
    }
}

fn watch(parent: Pid, is_stopped: impl Fn() -> bool) -> ! {
    let mut interval = FIRST_INTERVAL;
    while getppid() == parent {
        // Once may not be enough, since the parent may not have stopped yet.
        if !is_stopped() && !was_group_signalled() {
            let _ = kill(parent, SIGCONT);
        }
        sleep(interval);
        interval = LONGEST_INTERVAL.min(interval + interval / 4);
    }
    // SAFETY: `_exit` runs none of the parent's clean-up.
    unsafe { libc::_exit(0) }
}

/// `fg` continues the parent too, and a CONT of ours could then undo its next stop. That stop
/// would replace the pending CONT.
fn was_group_signalled() -> bool {
    let mut pending = *SigSet::empty().as_ref();
    // SAFETY: the pointer is to a live set, which the call leaves valid.
    let pending = unsafe {
        libc::sigpending(&mut pending);
        SigSet::from_sigset_t_unchecked(pending)
    };
    [SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU].into_iter().any(|signal| pending.contains(signal))
}
