//! Work that moves to the background service or to tmux, with and without a service beforehand.

use serde_json::Value;

use crate::rig::*;
use crate::support::sandbox::standing;
use crate::support::*;

/// It shows the switch of `--mitigate fork`, or nothing.
const SHOW_SWITCH: &str =
    "printenv CLAUDE_CODE_FORK_SUBAGENT > ../switch.part; mv ../switch.part ../switch";

fn rig(with_service: bool) -> (Rig, usize) {
    let rig = Rig::new(NEW);
    if with_service {
        assert_eq!(rig.command("claude").args(["--bg", "unwrapped work"]).run().code(), 0);
        settle(&rig, |rig| rig.api.count("main") == 1);
    }
    let unmetered = rig.api.served().len();
    (rig, unmetered)
}

/// Waits for the work, and then until the client's own follow-up requests have ceased.
fn settle(rig: &Rig, is_done: impl Fn(&Rig) -> bool) {
    eventually("the work", || is_done(rig).then_some(()));
    let mut before = usize::MAX;
    while std::mem::replace(&mut before, rig.api.served().len()) != before {
        std::thread::sleep(std::time::Duration::from_secs(4));
    }
}

/// Stops the service, sees our processes go, and checks history against the API.
fn wind_up(rig: &Rig, unmetered: usize) -> Value {
    let keepers = rig.keepers();
    assert!(!keepers.is_empty());
    rig.command("claude").args(["daemon", "stop", "--any"]).run();
    rig.command("tmux").arg("kill-server").run();
    keepers.iter().for_each(|keeper| await_exit(keeper["pid"].as_u64().unwrap() as u32));
    let report = rig.meter("report --by launch --format json").json;
    assert_eq!(report["total"]["requests"], rig.api.served().len() - unmetered, "{report:#}");
    assert_eq!(report["launches"]["partial"], 0);
    report
}

fn switch_in_background(rig: &Rig, launcher: &mut std::process::Command) -> String {
    let _ = std::fs::remove_file(rig.path("switch"));
    launcher.args(["--bg", &format!("RUN<<{SHOW_SWITCH}>>")]).run();
    settle(rig, |rig| rig.path("switch").exists());
    rig.read("switch")
}

fn two_bg_launches(with_service: bool) {
    sealed(|| {
        let (rig, unmetered) = rig(with_service);
        let mut expected = Vec::new();
        for (mitigation, switch) in [("fork", "0\n"), ("none", "")] {
            let before = rig.api.served().len();
            assert_eq!(
                switch_in_background(&rig, &mut rig.launcher(&["--mitigate", mitigation])),
                switch
            );
            assert_eq!(standing(&rig.json("summary")), "partial background");
            expected.push((rig.json("summary")["launch"].clone(), rig.api.served().len() - before));
        }
        // The service stayed clean, so this one is neither mitigated nor metered.
        let before = rig.api.served().len();
        assert_eq!(switch_in_background(&rig, &mut rig.command("claude")), "");
        wind_up(&rig, unmetered + rig.api.served().len() - before);
        for (launch, requests) in expected {
            let last =
                rig.meter(&format!("last --format json --launch {}", launch.as_str().unwrap()));
            assert_eq!((last.requests(), &*last.standing()), (requests as u64, "complete"));
        }
    });
}

#[test]
fn two_bg_launches_start_the_service() {
    two_bg_launches(false);
}

#[test]
fn two_bg_launches_find_the_service() {
    two_bg_launches(true);
}

fn quit_agent_view(terminal: &mut Terminal) {
    while terminal.child.try_wait().unwrap().is_none() {
        terminal.send("\x03");
        terminal.idle(0.3);
        terminal.send("\x03");
        terminal.idle(3.0);
    }
}

fn press_left(terminal: &mut Terminal) {
    while !terminal.screen().contains("describe a task") {
        terminal.send("\x1b[D");
        terminal.idle(1.5);
    }
    quit_agent_view(terminal);
}

fn type_background(terminal: &mut Terminal) {
    submit(terminal, "/background");
    while terminal.child.try_wait().unwrap().is_none() {
        terminal.idle(1.0);
        if terminal.screen().contains("Background this session?") {
            terminal.send("\r");
        }
    }
}

/// Moves a session with a running agent, and then starts an unwrapped one beside it.
fn moved(with_service: bool, arguments: &[&str], leave: fn(&mut Terminal)) {
    sealed(|| {
        let (rig, mut unmetered) = rig(with_service);
        let mut terminal = rig.interactive(arguments);
        converse(&rig, &mut terminal, "AGENTS 1 STEPS 3");
        leave(&mut terminal);
        assert_eq!(standing(&rig.json("summary")), "partial background");
        settle(&rig, |rig| rig.api.finished_agents() == 1);
        let own = rig.api.served().len() - unmetered;

        assert_eq!(switch_in_background(&rig, &mut rig.command("claude")), "");
        if with_service {
            unmetered = rig.api.served().len() - own;
        }
        let report = wind_up(&rig, unmetered);
        assert_eq!(report["groups"].as_array().unwrap().len(), if with_service { 1 } else { 2 });
        let last = rig.meter("last --format json");
        assert_eq!((last.requests(), &*last.standing()), (own as u64, "complete"));
    });
}

#[test]
fn left_starts_the_service() {
    moved(false, &[], press_left);
}

#[test]
fn left_starts_the_service_and_no_mitigation_sticks() {
    moved(false, &["--mitigate=fork,summaries"], press_left);
}

#[test]
fn left_finds_the_service() {
    moved(true, &[], press_left);
}

#[test]
fn slash_background_starts_the_service() {
    moved(false, &[], type_background);
}

#[test]
fn slash_background_finds_the_service() {
    moved(true, &[], type_background);
}

#[test]
fn a_dispatch_from_agent_view() {
    sealed(|| {
        let (rig, unmetered) = rig(true);
        let mut terminal = rig.interactive(&["agents"]);
        converse(&rig, &mut terminal, "a new task");
        quit_agent_view(&mut terminal);
        assert_eq!(standing(&rig.json("summary")), "partial background");
        settle(&rig, |_| true);
        wind_up(&rig, unmetered);
    });
}

#[test]
fn a_foreground_launch_beside_the_service_is_complete_and_leaves_nothing() {
    sealed(|| {
        let (rig, _) = rig(true);
        let mut terminal = rig.interactive(&[]);
        converse(&rig, &mut terminal, "hello there");
        rig.command("claude").args(["--bg", "more unwrapped work"]).run();
        exit(&mut terminal);
        assert_eq!((&*standing(&rig.json("summary")), rig.keepers()), ("complete", vec![]));
    });
}

/// The second launch finds the tmux server that the first one started.
fn two_worktrees_in_tmux(with_service: bool) {
    sealed(|| {
        let (rig, unmetered) = rig(with_service);
        let commit = "git init -q && git -c user.name=test -c user.email=test@localhost commit -q --allow-empty -m start";
        assert_eq!(rig.command("sh").args(["-c", commit]).run().code(), 0);
        for (done, name) in ["one", "two"].into_iter().enumerate() {
            let mut terminal = rig.interactive(&["--worktree", name, "--tmux"]);
            converse(&rig, &mut terminal, "RUN<<sleep 6>>");
            rig.command("tmux").arg("detach-client").run();
            terminal.finish();
            assert_says(&terminal.screen(), &["Still running: tmux session", name]);
            settle(&rig, |rig| rig.api.count("main") == usize::from(with_service) + 2 * done + 2);
        }
        assert_eq!(wind_up(&rig, unmetered)["groups"].as_array().unwrap().len(), 2);
    });
}

#[test]
fn tmux_without_the_service() {
    two_worktrees_in_tmux(false);
}

#[test]
fn tmux_beside_the_service() {
    two_worktrees_in_tmux(true);
}
