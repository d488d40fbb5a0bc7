//! Takes our signals one at a time, and decides which ones the child has not had.
//!
//! They are blocked and waited for. The child gets back the mask and every action that we were
//! given: under `nohup` it ignores HUP as it would bare.

use nix::libc::c_int;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, raise, sigaction};

use super::platform::{self, Sender};
use super::terminal::{self, Keyboard};

/// The terminal sends these to the whole foreground group, child included.
const FROM_TERMINAL: [Signal; 4] = [SIGINT, SIGQUIT, SIGTSTP, SIGWINCH];
const FORWARDED: [Signal; 5] = [SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM];
/// We stop when the child stops, and not before.
const JOB_CONTROL: [Signal; 3] = [SIGCHLD, SIGTTIN, SIGTTOU];

/// macOS discards a signal whose action is to ignore it, even a blocked one, and that is the
/// default action of CHLD and WINCH. Anywhere, an ignored CHLD discards the child's status.
const HANDLED: [Signal; 9] =
    [SIGCHLD, SIGWINCH, SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM];

#[derive(Clone, Copy)]
pub struct Signals {
    awaited: SigSet,
    inherited_mask: SigSet,
    inherited_actions: [SigAction; HANDLED.len()],
}

impl Signals {
    /// Call this before any thread starts, so that every thread has them blocked.
    pub fn block() -> nix::Result<Self> {
        let awaited: SigSet =
            [&FROM_TERMINAL[..], &FORWARDED, &JOB_CONTROL].concat().into_iter().collect();
        // Under `ulimit -f`, a write of ours must fail instead of killing us.
        let inherited_mask = (awaited | SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;

        // Without `SA_RESTART`, macOS's `sigwait` loses a signal that another follows closely.
        extern "C" fn do_nothing(_: c_int) {}
        let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, awaited);
        let mut inherited_actions = [action; HANDLED.len()];
        for (signal, inherited) in HANDLED.into_iter().zip(&mut inherited_actions) {
            // SAFETY: the handler does nothing, and the old action is only ever passed back.
            *inherited = unsafe { sigaction(signal, &action) }?;
        }
        Ok(Self { awaited, inherited_mask, inherited_actions })
    }

    /// Undoes `block`. Safe to call between `fork` and `exec`.
    pub fn restore(&self) -> nix::Result<()> {
        for (signal, inherited) in HANDLED.into_iter().zip(&self.inherited_actions) {
            // SAFETY: this is the action that the process started with, so it has no handler.
            unsafe { sigaction(signal, inherited) }?;
        }
        self.inherited_mask.thread_set_mask()
    }

    /// Sleeps until a signal arrives, and returns it if the child should get it.
    pub(super) fn next_for_child(&self) -> Option<Signal> {
        let (signal, sender) = platform::next_signal(&self.awaited).ok()?;
        should_forward(signal, sender, terminal::keyboard).then_some(signal)
    }
}

pub fn should_forward(signal: Signal, sender: Sender, keyboard: impl Fn() -> Keyboard) -> bool {
    if !FROM_TERMINAL.contains(&signal) {
        return FORWARDED.contains(&signal);
    }
    match sender {
        Sender::Process => true,
        Sender::Kernel => false,
        Sender::Unknown if signal == SIGWINCH => keyboard() == Keyboard::Elsewhere,
        Sender::Unknown => keyboard() != Keyboard::SendsSignals,
    }
}

/// Stops this process, and returns when it is continued.
pub(super) fn stop_by(signal: Signal) {
    let only = SigSet::from(signal);
    // Raised while blocked, it merges with one from the terminal, so we stop once.
    let _ = raise(signal);
    let _ = only.thread_unblock();
    let _ = only.thread_block();
}
