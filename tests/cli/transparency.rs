//! One suite, run twice: against the stand-in bare, and through claude-metered.

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::support::stand_in::Seen;
use crate::support::terminal::PROMPT;
use crate::support::*;

/// Runs a scenario with each program, and returns what both made of it.
#[track_caller]
fn twice<T: PartialEq + Debug>(scenario: impl Fn(&Sandbox, &str) -> T) -> T {
    let [bare, metered] = ["claude", "claude-metered"].map(|name| scenario(&Sandbox::new(), name));
    assert_eq!(bare, metered);
    bare
}

/// Without what differs by design.
fn comparable(mut seen: Seen) -> Seen {
    let ours = ["OTEL_", "CLAUDE_", "HOME", "PATH", "PWD", "_"];
    seen.env.retain(|name, _| !ours.iter().any(|prefix| name.starts_with(prefix)));
    Seen { pid: 0, parent: 0, ..seen }
}

/// Waits for the client to have logged the signal, and returns all that it has logged.
fn logged(sandbox: &Sandbox, last: Signal) -> Vec<Signal> {
    eventually("the signal", || {
        let log = fs::read(sandbox.path("log")).ok()?;
        let log: Vec<Signal> =
            log.iter().map(|byte| i32::from(*byte).try_into().unwrap()).collect();
        log.contains(&last).then_some(log)
    })
}

#[test]
fn the_child_sees_the_same_with_and_without_a_terminal() {
    let words = [&b"-x"[..], b"", b"\xff\xfe", b"two words", b"--", b"--mitigate", b"\n"];
    for on_terminal in [false, true] {
        let seen = twice(|sandbox, program| {
            let mut command = sandbox.command("sh");
            command.args([
                "-c",
                "trap '' HUP INT; exec \"$@\" 7</dev/null 9>/dev/null",
                "sh",
                program,
            ]);
            command.args(words.map(OsStr::from_bytes)).env("STAND_IN", "save ../seen");
            match on_terminal {
                true => assert!(Terminal::start(command, 80).finish().success()),
                false => assert!(command.run().status.success()),
            }
            let mut seen = comparable(sandbox.started());
            // Descriptors of other tests can slip into a child that has no terminal.
            seen.descriptors.retain(|fd| on_terminal || [7, 9].contains(fd));
            seen
        });
        assert_eq!(seen.arguments[1..], words);
        assert!(seen.descriptors.ends_with(&[7, 9]) && seen.ignored.starts_with(&[1, 2]));
        assert_eq!((seen.terminals.len() == 3, seen.is_foreground), (on_terminal, on_terminal));
    }
}

#[test]
#[allow(unsafe_code)]
fn a_blocked_or_ignored_sigchld_is_passed_on_and_harms_nothing() {
    let (seen, code) = twice(|sandbox, program| {
        let mut command = sandbox.command(program);
        // SAFETY: both calls are async-signal-safe.
        unsafe {
            command.pre_exec(|| {
                nix::sys::signal::signal(SIGCHLD, SigHandler::SigIgn)?;
                Ok((SigSet::from(SIGCHLD) | SIGUSR1).thread_block()?)
            });
        }
        let code = command.env("STAND_IN", "save ../seen; exit 3").run().code();
        let seen = sandbox.started();
        ((seen.ignored, seen.blocked), code)
    });
    assert!(seen.1.contains(&(SIGUSR1 as i32)) && code == 3);
}

#[test]
fn standard_input_and_output_pass_untouched() {
    let bytes: Vec<u8> = (0..300_000u32).map(|n| (n % 251) as u8).collect();
    let output = twice(|sandbox, program| {
        let input = File::open(sandbox.write("input", &bytes)).unwrap();
        sandbox.command(program).env("STAND_IN", "cat").stdin(input).output().unwrap().stdout
    });
    assert!(output == bytes);
}

#[test]
fn exit_codes_and_deaths_carry_over() {
    let signals =
        [SIGINT, SIGTERM, SIGKILL, SIGHUP, SIGPIPE, SIGUSR1].map(|s| format!("raise {}", s as i32));
    let real_time = cfg!(target_os = "linux").then(|| "raise 40".to_owned());
    for step in [0, 1, 42, 130, 255]
        .map(|code| format!("exit {code}"))
        .into_iter()
        .chain(signals)
        .chain(real_time)
    {
        let status =
            twice(|sandbox, program| sandbox.command(program).env("STAND_IN", &step).run().status);
        let ending = status
            .code()
            .map(|c| format!("exit {c}"))
            .or(status.signal().map(|s| format!("raise {s}")));
        assert_eq!(ending.unwrap(), step);
    }
}

#[test]
fn a_signal_to_our_pid_reaches_the_child_once() {
    let signals = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM];
    let log = twice(|sandbox, program| {
        let mut command = sandbox.command(program);
        command.env("STAND_IN", "trap ../log; save ../seen; wait").process_group(0);
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        sandbox.started();
        for sent in signals {
            signal(child.id(), sent);
            logged(sandbox, sent);
        }
        assert!(child.wait().unwrap().success());
        logged(sandbox, SIGALRM)
    });
    assert_eq!(log, signals);
}

#[test]
fn keys_and_resizing_signal_once() {
    let log = twice(|sandbox, program| {
        let mut command = sandbox.command(program);
        command.env("STAND_IN", "trap ../log; save ../seen; wait");
        let mut terminal = Terminal::start(command, 80);
        sandbox.started();
        for (key, expected) in [("\x03", SIGINT), ("\x1c", SIGQUIT), ("", SIGWINCH)] {
            if key.is_empty() {
                terminal.resize(60)
            } else {
                terminal.send(key)
            }
            logged(sandbox, expected);
        }
        // This one is forwarded, and so arrives after any copy of the others.
        terminal.idle(0.1);
        signal(terminal.child.id(), SIGUSR1);
        logged(sandbox, SIGUSR1)
    });
    assert_eq!(log, [SIGINT, SIGQUIT, SIGWINCH, SIGUSR1]);
}

#[test]
fn ctrl_c_ends_a_shell_loop() {
    let ran_on = twice(|sandbox, program| {
        let mut command = sandbox.command("bash");
        command.args(["-c", &format!("{program}; touch ../ran-on")]);
        command.env("STAND_IN", "save ../seen; pause");
        let mut terminal = Terminal::start(command, 80);
        sandbox.started();
        terminal.send("\x03");
        terminal.finish();
        sandbox.path("ran-on").exists()
    });
    assert!(!ran_on);
}

#[test]
fn hundreds_of_stops_and_resumes() {
    for scope in ["group", "self"] {
        twice(|sandbox, program| {
            let mut shell = Terminal::bash(sandbox);
            shell.enter(&format!("STAND_IN='save ../seen; suspend {scope}; exit 5' {program}"));
            sandbox.started();
            for cycle in 0..200 {
                shell.enter("stop");
                shell.expect("Stopped");
                shell.expect(PROMPT);
                if cycle % 10 == 9 {
                    // In the background it reads the terminal, and so stops again.
                    shell.enter("bg; until jobs -s | grep -q .; do :; done; fg");
                    shell.expect(&format!("resumed {cycle}."));
                    shell.until("fg", |shell| !shell.is_shell_in_front());
                } else {
                    shell.enter("fg");
                    shell.expect(&format!("resumed {cycle}."));
                }
            }
            shell.enter("quit");
            shell.until("the end", |shell| shell.is_shell_in_front());
            shell.enter("echo status $?");
            shell.expect("status 5");
        });
    }
}

#[test]
fn ctrl_z_stops_the_job_and_fg_continues_the_child_once() {
    let log = twice(|sandbox, program| {
        let mut shell = Terminal::bash(sandbox);
        shell.enter(&format!("STAND_IN='trap ../log; save ../seen; wait' {program}"));
        sandbox.started();
        shell.send("\x1a");
        shell.expect("Stopped");
        shell.enter("echo status $?; fg");
        shell.expect(&format!("status {}", 128 + SIGTSTP as i32));
        logged(sandbox, SIGCONT);
        shell.enter("");
        shell.expect(PROMPT);
        logged(sandbox, SIGCONT)
    });
    assert_eq!(log, [SIGCONT]);
}

/// Starts a job that runs `steps` when its input is closed.
fn job(sandbox: &Sandbox, program: &str, steps: &str) -> (Child, Seen) {
    let mut command = sandbox.command(program);
    command.env("STAND_IN", format!("save ../seen; wait; {steps}")).process_group(0);
    let child = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    (child, sandbox.started())
}

fn await_stop(child: &Child) -> Signal {
    let flags = WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG;
    eventually("a stop", || match waitpid(Pid::from_raw(child.id() as i32), Some(flags)) {
        Ok(WaitStatus::Stopped(_, signal)) => Some(signal),
        _ => None,
    })
}

fn await_end(mut child: Child) -> ExitStatus {
    drop(child.stdin.take());
    eventually("the end", || child.try_wait().unwrap())
}

#[test]
fn a_stop_and_a_cont_work_by_either_pid() {
    const JOB: usize = 0;
    const CLIENT: usize = 1;
    let cases = [
        (SIGSTOP, CLIENT, CLIENT),
        (SIGSTOP, CLIENT, JOB),
        (SIGTSTP, CLIENT, CLIENT),
        (SIGTSTP, JOB, JOB),
        (SIGTSTP, JOB, CLIENT),
    ];
    for (stop, stopped, continued) in cases {
        let outcome = twice(|sandbox, program| {
            let body = sandbox.write("body", export("2.1.358", &[request("sdk", 0.5)]));
            let (child, client) = job(sandbox, program, &format!("post {body}; exit 9"));
            let pids = [child.id(), client.pid];
            signal(pids[stopped], stop);
            let seen = await_stop(&child);
            signal(pids[continued], SIGCONT);
            (seen, await_end(child).code())
        });
        assert_eq!(outcome, (stop, Some(9)));
    }
}

#[test]
fn a_client_that_is_killed_while_stopped_ends_the_job() {
    let status = twice(|sandbox, program| {
        let (child, client) = job(sandbox, program, "exit 9");
        signal(client.pid, SIGSTOP);
        await_stop(&child);
        signal(client.pid, SIGKILL);
        await_end(child)
    });
    assert_eq!(status.signal(), Some(SIGKILL as i32));
}

#[test]
fn a_closed_terminal_hangs_up_the_child_and_loses_nothing() {
    let status = twice(|sandbox, program| {
        let body = sandbox.write("body", export("2.1.358", &[request("sdk", 0.5)]));
        let mut command = sandbox.command(program);
        command.env("STAND_IN", format!("post {body}; save ../seen; pause"));
        let mut terminal = Terminal::start(command, 80);
        sandbox.started();
        terminal.hang_up();
        let status = terminal.child.wait().unwrap();
        assert!(program == "claude" || sandbox.meter("last --format json").requests() == 1);
        status
    });
    assert_eq!(status.signal(), Some(SIGHUP as i32));
}

#[test]
fn a_closed_or_full_stderr_changes_nothing() {
    let codes = twice(|sandbox, program| {
        let run = |stderr: Stdio| {
            sandbox
                .command(program)
                .env("STAND_IN", "exit 3")
                .stderr(stderr)
                .status()
                .unwrap()
                .code()
        };
        let closed =
            sandbox.command("sh").args(["-c", &format!("STAND_IN='exit 3' {program} 2>&-")]).run();
        let broken = run(std::io::pipe().unwrap().1.into());

        let (_unread, full) = std::os::unix::net::UnixStream::pair().unwrap();
        full.set_nonblocking(true).unwrap();
        while (&full).write(&[0; 1024]).is_ok() {}
        full.set_nonblocking(false).unwrap();
        [closed.status.code(), broken, run(std::os::fd::OwnedFd::from(full).into())]
    });
    assert_eq!(codes, [Some(3); 3]);
}

#[test]
#[cfg(target_os = "linux")]
fn our_own_sigkill_leaves_no_orphan() {
    let sandbox = Sandbox::new();
    let mut launcher = sandbox.metered(&[]).env("STAND_IN", "save ../seen; pause").spawn().unwrap();
    let client = sandbox.started().pid;
    launcher.kill().unwrap();
    assert_eq!(launcher.wait().unwrap().signal(), Some(SIGKILL as i32));
    await_exit(client);
}

#[test]
fn a_killed_full_screen_client_leaves_a_usable_terminal() {
    let sandbox = Sandbox::new();
    let body = sandbox.write("body", events::recording(events::OLD_CLIENT));
    let mut command = sandbox.command("sh");
    command.args(["-c", "claude-metered; echo over; read line"]);
    command.env("STAND_IN", format!("post {body}; full-screen; raise 9"));
    let mut terminal = Terminal::start(command, 80);
    terminal.expect("over");
    let screen = terminal.parser.screen();
    assert!(!screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste());
    assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
    assert!(terminal.is_cooked());
    assert!(terminal.screen().contains("\n  hidden cost   "), "{}", terminal.screen());
    assert_holds(&terminal.screen(), &["partial", "killed by SIGKILL"]);
}

#[test]
fn a_clean_exit_gets_no_reset_sequences() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.metered(&[]);
    command.env("STAND_IN", "exit 3").env("NO_COLOR", "1");
    let mut terminal = Terminal::start(command, 80);
    terminal.finish();
    assert_holds(&terminal.screen(), &["not measured"]);
    assert!(!terminal.raw.contains(&0x1b));
}
