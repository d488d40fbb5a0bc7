//! Job control and the ways in which a session ends, under an interactive bash.

use nix::sys::signal::Signal::{self, SIGKILL, SIGTERM};

use crate::rig::*;
use crate::support::*;

/// A session that has had one answer, with the ids of the launcher and the client.
fn session(rig: &Rig) -> (Terminal, u32, u32) {
    let mut shell = Terminal::bash(rig);
    shell.enter("claude-metered");
    await_prompt(&mut shell);
    converse(rig, &mut shell, "hello there");
    let child_of = |pid: u32| {
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        children.trim().parse().unwrap()
    };
    let launcher = child_of(shell.child.id());
    (shell, launcher, child_of(launcher))
}

fn expect_status(shell: &mut Terminal, status: i32) {
    shell.until("the prompt", |shell| shell.is_shell_in_front());
    shell.enter("echo status $?");
    shell.expect(&format!("status {status}"));
}

/// With the client's own interval, the last requests arrive only if it flushes them.
fn unhurried() -> Rig {
    let rig = Rig::new(NEW);
    rig.settings(serde_json::json!({"env": {"OTEL_LOGS_EXPORT_INTERVAL": "600000"}}));
    rig
}

fn assert_nothing_lost(rig: &Rig) {
    let last = rig.meter("last --format json");
    rig.assert_served(&last.json["total"]);
    assert_eq!(last.standing(), "complete");
}

#[test]
fn ctrl_z_and_fg() {
    sealed(|| {
        let rig = unhurried();
        let (mut shell, ..) = session(&rig);
        for _ in 0..5 {
            shell.send("\x1a");
            shell.expect("Stopped");
            shell.enter("fg");
            shell.until("the client", |shell| !shell.is_shell_in_front() && !shell.is_cooked());
            shell.idle(1.0);
        }
        converse(&rig, &mut shell, "still there");
        submit(&mut shell, "/exit");
        expect_status(&mut shell, 0);
        assert_nothing_lost(&rig);
    });
}

#[test]
fn a_closed_terminal() {
    sealed(|| {
        let rig = unhurried();
        let (mut shell, launcher, client) = session(&rig);
        shell.hang_up();
        [launcher, client].into_iter().for_each(await_exit);
        assert_nothing_lost(&rig);
    });
}

fn end_by(rig: &Rig, sent: Signal, hits_client: bool, status: i32) -> Terminal {
    let (mut shell, launcher, client) = session(rig);
    signal(if hits_client { client } else { launcher }, sent);
    shell.until("the end", |_| !claude_metered::process::is_alive(client));
    expect_status(&mut shell, status);
    shell
}

#[test]
fn sigterm() {
    sealed(|| {
        let rig = unhurried();
        end_by(&rig, SIGTERM, false, 143);
        assert_nothing_lost(&rig);
    });
}

#[test]
fn sigkill_of_the_client() {
    sealed(|| {
        let shell = end_by(&Rig::new(NEW), SIGKILL, true, 137);
        let screen = shell.parser.screen();
        assert!(!screen.alternate_screen() && !screen.hide_cursor());
        assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        assert_holds(
            &shell.screen(),
            &["claude-metered: partial: agent_summary", "killed by SIGKILL"],
        );
    });
}

#[test]
fn sigkill_of_the_launcher() {
    sealed(|| {
        let rig = Rig::new(NEW);
        let (mut shell, launcher, client) = session(&rig);
        signal(launcher, SIGKILL);
        shell.until("the end", |_| !claude_metered::process::is_alive(client));
        let last = rig.meter("last --format json");
        rig.assert_served(&last.json["total"]);
        assert_eq!(last.standing(), "partial launcher_killed");
    });
}

#[test]
fn a_nested_launch_is_its_own_and_silent() {
    sealed(|| {
        let rig = Rig::new(NEW);
        let outer =
            rig.print(&["-p", "RUN<<claude-metered -p inner > ../output 2>&1 < /dev/null>>"]);
        assert_eq!((&*rig.read("output"), outer.requests()), ("ok\n", 2));
        let report = rig.meter("report --by launch --format json").json;
        rig.assert_served(&report["total"]);
        assert_eq!(report["groups"].as_array().unwrap().len(), 2);
    });
}

#[test]
fn a_launcher_that_is_held_up_until_the_client_has_gone() {
    sealed(|| {
        let rig = Rig::new(NEW);
        let stall = "RUN<<kill -STOP $(ps -o ppid= -p $CLAUDE_PID) && echo $CLAUDE_PID > ../client; sleep 1>>";
        let mut launcher = rig.launcher(&["-p", stall]).spawn().unwrap();
        await_exit(eventually("the client", || rig.read("client").trim().parse().ok()));
        signal(launcher.id(), Signal::SIGCONT);
        assert!(eventually("the exit", || launcher.try_wait().unwrap()).success());
        assert_eq!(sandbox::standing(&rig.json("summary")), "partial stalled");
    });
}
