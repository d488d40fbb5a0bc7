//! Work that moves to the background service or to tmux: history holds what the API served.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::*;
use crate::support::sandbox::standing;
use crate::support::*;
use crate::telemetry::view;

/// It shows the switch of `--mitigate fork`, or nothing.
const SHOW_SWITCH: &str =
    "printenv CLAUDE_CODE_FORK_SUBAGENT > ../switch.part; mv ../switch.part ../switch";

/// Stops the service, sees the keepers go, and checks history against the API.
fn wind_up(rig: &Rig, keepers: usize) -> Value {
    let running = rig.keepers();
    assert_eq!(running.len(), keepers);
    rig.stop_service();
    rig.command("tmux").arg("kill-server").run();
    running.iter().for_each(|keeper| await_exit(keeper["pid"].as_u64().unwrap() as u32));
    let report = rig.meter("report --by launch --format json").json;
    rig.assert_served(&report["total"]);
    report
}

fn switch_in_background(rig: &Rig, launcher: &mut Command) -> String {
    let _ = std::fs::remove_file(rig.path("switch"));
    launcher.args(["--bg", &format!("RUN<<{SHOW_SWITCH}>>")]).run();
    eventually("the command", || std::fs::read_to_string(rig.path("switch")).ok())
}

/// The one session that the last launch names, by way of the command that it gives.
fn named_session(rig: &Rig) -> String {
    let summary = rig.json("summary");
    assert_eq!(standing(&summary), "partial background");
    let text = summary["notes"][0]["text"].as_str().unwrap();
    let [_, command, ""] = text.split('`').collect::<Vec<_>>()[..] else { panic!("{text}") };
    command.strip_prefix("claude-metered meter last ").unwrap().to_owned()
}

fn row(rig: &Rig, session: &str) -> Finished {
    rig.meter(&format!("last --format json --launch {session}"))
}

fn quit_agent_view(terminal: &mut Terminal) {
    terminal.until("the exit", |terminal| {
        terminal.send("\x03");
        terminal.idle(0.3);
        terminal.send("\x03");
        terminal.idle(1.5);
        terminal.child.try_wait().unwrap().is_some()
    });
}

fn confirm_the_move(terminal: &mut Terminal) {
    if terminal.screen().contains("Background this session?") {
        terminal.send("\r");
        terminal.idle(1.5);
    }
}

fn press_left(terminal: &mut Terminal) {
    terminal.until("the agent view", |terminal| {
        terminal.send("\x1b[D");
        terminal.idle(1.5);
        confirm_the_move(terminal);
        terminal.screen().contains("describe a task")
    });
}

fn type_background(terminal: &mut Terminal) {
    submit(terminal, "/background");
    terminal.until("the exit", |terminal| {
        terminal.idle(1.0);
        confirm_the_move(terminal);
        terminal.child.try_wait().unwrap().is_some()
    });
}

#[test]
fn four_bg_launches_and_two_terminals_share_one_keeper() {
    sealed(|| {
        let rig = Rig::new(NEW);
        let mut sessions = Vec::new();
        for (mitigation, switch) in [("fork", "0\n"), ("none", ""), ("fork", "0\n"), ("none", "")] {
            let mut launcher = rig.launcher(&["--mitigate", mitigation]);
            assert_eq!(switch_in_background(&rig, &mut launcher), switch);
            sessions.push(named_session(&rig));
        }
        let [mut first, mut second] = [(); 2].map(|()| rig.interactive(&[]));
        converse(&rig, &mut second, "hello there");
        type_background(&mut second);
        sessions.push(named_session(&rig));
        converse(&rig, &mut first, "AGENTS 1 STEPS 2");
        press_left(&mut first);
        quit_agent_view(&mut first);
        sessions.push(named_session(&rig));
        assert_eq!(switch_in_background(&rig, &mut rig.command("claude")), "");

        settle(&rig, |rig| rig.api.finished_agents() == 1);
        wind_up(&rig, 1);
        for session in sessions {
            assert_eq!(row(&rig, &session).standing(), "complete");
        }
    });
}

/// Another terminal's session reports to this launch while it is still in the agent view.
#[test]
fn left_starts_the_service_and_no_mitigation_sticks() {
    sealed(|| {
        let rig = Rig::new(NEW);
        let mut terminal = rig.interactive(&["--mitigate=fork,summaries", "--model", "opus"]);
        converse(&rig, &mut terminal, "hello there");
        press_left(&mut terminal);
        settle(&rig, |_| true);
        let own = rig.api.served().len();

        assert_eq!(switch_in_background(&rig, &mut rig.launcher(&[])), "");
        let other = named_session(&rig);
        settle(&rig, |_| true);
        quit_agent_view(&mut terminal);
        let summary = rig.json("summary");
        assert_eq!(standing(&summary), "partial background");
        assert_eq!(summary["total"]["requests"], own);
        wind_up(&rig, 1);
        assert_eq!(row(&rig, &other).requests() as usize, rig.api.served().len() - own);
    });
}

#[test]
fn a_dispatch_from_the_agent_view_and_a_clear_inside_it() {
    sealed(|| {
        let rig = Rig::new(NEW);
        let mut terminal = rig.interactive(&["agents"]);
        converse(&rig, &mut terminal, "a new task");
        quit_agent_view(&mut terminal);
        let session = named_session(&rig);

        let mut terminal = rig.interactive(&["attach", &session]);
        submit(&mut terminal, "/clear");
        terminal.idle(2.0);
        converse(&rig, &mut terminal, "and another");
        settle(&rig, |_| true);
        wind_up(&rig, 1);
        let row = row(&rig, &session);
        rig.assert_served(&row.json["total"]);
        assert_eq!(row.standing(), "complete");
    });
}

#[test]
fn under_an_unmetered_service_only_the_launch_that_moves_is_partial() {
    sealed(|| {
        for version in [OLD, NEW] {
            let rig = Rig::new(version);
            let [mut stays, mut moves] = [(); 2].map(|()| rig.interactive(&[]));
            converse(&rig, &mut stays, "hello there");
            converse(&rig, &mut moves, "hello again");
            rig.command("claude").args(["--bg", "unwrapped work"]).run();
            quit_agent_view(&mut stays);
            assert_eq!(standing(&rig.json("summary")), "complete");
            press_left(&mut moves);
            quit_agent_view(&mut moves);
            assert_eq!(
                (&*standing(&rig.json("summary")), rig.keepers()),
                ("partial unreached", vec![])
            );
        }
    });
}

#[test]
fn after_the_keeper_a_respawned_session_reports_to_the_users_collector() {
    sealed(|| {
        for in_settings in [false, true] {
            let (mut rig, collector) = (Rig::new(NEW), Server::collector());
            let endpoint = format!("{}/v1/logs", collector.url);
            let variables = [
                ("CLAUDE_CODE_ENABLE_TELEMETRY", "1"),
                ("OTEL_LOGS_EXPORTER", "otlp"),
                ("OTEL_LOGS_EXPORT_INTERVAL", "250"),
                ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
                ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", &endpoint),
            ];
            if in_settings {
                rig.settings(json!({"env": Value::from_iter(variables)}));
            } else {
                rig.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
            }
            for _ in 0..2 {
                rig.launcher(&["--bg", "some work"]).run();
            }
            let session = named_session(&rig);
            settle(&rig, |rig| rig.api.count("main") == 2);
            wind_up(&rig, 1);

            let before = collector.received().len();
            assert_eq!(rig.command("claude").args(["respawn", &session]).run().code(), 0);
            eventually("its events", || (collector.received().len() > before).then_some(()));
        }
    });
}

/// The session gives up on an export after a second, and the launch is suspended for longer.
#[test]
fn ctrl_z_on_the_launch_that_started_the_service_costs_no_event() {
    sealed(|| {
        let (mut rig, collector) = (Rig::new(NEW), Server::collector());
        rig.set("CLAUDE_CODE_ENABLE_TELEMETRY", 1).set("OTEL_LOGS_EXPORTER", "otlp");
        rig.set("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
        rig.set("OTEL_EXPORTER_OTLP_TIMEOUT", 1000).set("OTEL_LOGS_EXPORT_INTERVAL", 250);
        let mut shell = Terminal::bash(&rig);
        shell.enter("claude-metered agents");
        await_prompt(&mut shell);
        converse(&rig, &mut shell, "a new task");
        shell.send("\x1a");
        shell.expect("Stopped");

        rig.command("claude").args(["--bg", "RUN<<sleep 3>>"]).run();
        settle(&rig, |rig| rig.api.count("main") == 3);
        assert_eq!(view(&collector.received()).0, rig.api.served().len());
        shell.enter("fg");
        shell.until("the client", |shell| !shell.is_shell_in_front() && !shell.is_cooked());
        rig.command("claude").args(["--bg", "more work"]).run();
        settle(&rig, |rig| rig.api.count("main") == 4);
        assert_eq!(view(&collector.received()).0, rig.api.served().len());
        let report = rig.whole_report().json;
        rig.assert_served(&report["total"]);
        assert_eq!(report["launches"]["partial"], 0);
    });
}

/// The second launch finds the tmux server that the first one started.
#[test]
fn two_worktrees_in_tmux() {
    sealed(|| {
        let rig = Rig::new(NEW);
        rig.make_repository();
        rig.start_service();
        for (done, name) in ["one", "two"].into_iter().enumerate() {
            let mut terminal = rig.interactive(&["--worktree", name, "--tmux"]);
            converse(&rig, &mut terminal, "RUN<<sleep 4>>");
            rig.command("tmux").arg("detach-client").run();
            terminal.finish();
            assert_eq!(standing(&rig.json("summary")), "partial running background");
            settle(&rig, |rig| rig.api.count("main") == 2 * done + 2);
        }
        assert_eq!(
            wind_up(&rig, 2)["launches"],
            json!({"total": 2, "partial": 0, "unmeasured": 0, "running": 0, "imported": 0})
        );
    });
}

#[test]
fn launches_at_once_leave_one_keeper_and_the_next_replaces_it_when_killed() {
    sealed(|| {
        let rig = Rig::new(NEW);
        let launches = [(); 4].map(|()| rig.metered(&["--bg", "some work"]).spawn().unwrap());
        for mut launch in launches {
            assert!(eventually("the exit", || launch.try_wait().unwrap()).success());
        }
        settle(&rig, |rig| rig.api.count("main") == 4);
        let keeper = eventually("one keeper", || match &rig.keepers()[..] {
            [only] => only["pid"].as_u64(),
            _ => None,
        });
        signal(keeper as u32, nix::sys::signal::Signal::SIGKILL);
        eventually("its end", || rig.keepers().is_empty().then_some(()));

        assert_eq!(rig.print(&["--bg", "more work"]).standing(), "partial background");
        settle(&rig, |rig| rig.api.count("main") == 5);
        wind_up(&rig, 1);
    });
}
