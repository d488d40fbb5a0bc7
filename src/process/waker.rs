//! Continues us when the child is continued or killed behind our back.
//!
//! We stop when the child stops, so that a shell sees it. But `cpulimit` or `kill -CONT` may then
//! continue the child alone, and a stopped process can't notice. So a small copy of us keeps watch.

use std::thread::sleep;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::{SigSet, SigmaskHow, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid};

use super::platform;

/// Most pauses are short, but one by Ctrl-Z can last for days.
const FIRST_INTERVAL: Duration = Duration::from_millis(2);
const LONGEST_INTERVAL: Duration = Duration::from_millis(200);

/// It ends when dropped.
pub(super) struct Waker(Pid);

impl Waker {
    pub(super) fn start(child: Pid) -> Option<Self> {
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
