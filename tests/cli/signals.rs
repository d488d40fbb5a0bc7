//! Which signals go on to the client. Only this can test the rules for macOS on Linux.

use claude_metered::process::platform::Sender;
use claude_metered::process::should_forward;
use claude_metered::process::terminal::Keyboard;
use nix::sys::signal::Signal::*;

#[test]
fn a_known_sender_decides_about_keyboard_signals() {
    for signal in [SIGINT, SIGQUIT, SIGTSTP, SIGWINCH] {
        assert!(should_forward(signal, Sender::Process, || Keyboard::SendsSignals));
        assert!(!should_forward(signal, Sender::Kernel, || Keyboard::Elsewhere));
    }
}

#[test]
fn macos_drops_only_what_the_terminal_could_have_sent() {
    let forwards = |signal, keyboard| should_forward(signal, Sender::Unknown, || keyboard);
    for signal in [SIGINT, SIGQUIT, SIGTSTP] {
        assert!(!forwards(signal, Keyboard::SendsSignals));
        assert!(forwards(signal, Keyboard::Raw));
        assert!(forwards(signal, Keyboard::Elsewhere));
    }
    assert!(!forwards(SIGWINCH, Keyboard::Raw));
    assert!(forwards(SIGWINCH, Keyboard::Elsewhere));
}

#[test]
fn the_sender_is_irrelevant_to_other_signals() {
    for sender in [Sender::Process, Sender::Kernel, Sender::Unknown] {
        assert!([SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM].iter().all(|&s| should_forward(
            s,
            sender,
            || Keyboard::Raw
        )));
        assert!(
            ![SIGCHLD, SIGTTIN, SIGTTOU]
                .iter()
                .any(|&s| should_forward(s, sender, || Keyboard::Raw))
        );
    }
}
