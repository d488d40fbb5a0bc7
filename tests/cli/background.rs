//! Work that outlives the launcher, with files in place of the client's service.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::service::*;
use crate::support::http::{Connection, JSON};
use crate::support::sandbox::standing;
use crate::support::*;

/// A setting that only `--settings` can override.
const RIVAL: &str = r#"{"env":{"OTEL_LOGS_EXPORTER":"none"}}"#;

#[test]
fn each_background_session_is_a_row_of_its_own() {
    let sandbox = Sandbox::new();
    let (terminal, seen) = interactive(&sandbox, &[]);
    assert_eq!(seen.words(), [""; 0]);
    let mut connection = Connection::to(&seen.endpoint().unwrap());
    start_service(&sandbox, seen.pid);
    add_session(&sandbox, "moved", Some("front"));
    connection.post(JSON, work("moved", 0));
    let spare = json!({"dispatch": {"cwd": sandbox.path("project"), "respawnFlags": []}});
    sandbox.write(".claude/daemon/roster.json", json!({"workers": {"spare": spare}}).to_string());
    for spare in ["spare", "unused"] {
        connection
            .post(JSON, export("2.1.358", &[events::event("start").with("session.id", spare)]));
    }
    let summary = leave(&sandbox, terminal);
    assert_eq!(
        texts(&summary),
        ["Work went to background session moved. For the figures: \
          `claude-metered meter last moved`"]
    );
    assert_eq!(row(&sandbox, "moved"), "1 partial running");
    assert!(!sandbox.meter("last").stdout.contains("--resume front"));
    assert!(sandbox.meter("last moved").stdout.contains("Session moved"));

    // The address that the launcher had now leads to the keeper.
    add_session(&sandbox, "spare", None);
    for (session, number) in [("moved", 0), ("moved", 1), ("cleared", 2), ("spare", 1)] {
        assert_eq!(connection.post(JSON, work(session, number)), 200);
    }
    stop_service(&sandbox);
    let rows = [summary["launch"].as_str().unwrap(), "moved", "spare"].map(|id| row(&sandbox, id));
    assert_eq!(rows, ["1 partial background", "3 complete", "1 complete"]);
    assert_eq!(sandbox.meter("report --since all --format json").json["launches"]["total"], 3);
}

#[test]
fn later_launches_leave_no_keeper_and_the_first_goes_on_relaying() {
    let (mut sandbox, collector) = (Sandbox::new(), Server::collector());
    sandbox.set("CLAUDE_CODE_ENABLE_TELEMETRY", 1).set("OTEL_LOGS_EXPORTER", "otlp");
    sandbox.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{}/SECRET", collector.url));
    let launches = ["one", "two", "three"].map(|id| dispatch(&sandbox, id));
    for (run, seen) in &launches {
        assert_eq!((&*run.standing(), seen.words().len()), ("partial background", 2));
    }
    post(&launches[0].1, "three", 0);
    let records = fs::read_dir(sandbox.path(".local/state/claude-metered/ports")).unwrap();
    for record in records.flatten().filter(|file| file.path().extension().is_some()) {
        assert!(!fs::read_to_string(record.path()).unwrap().contains("SECRET"));
    }
    stop_service(&sandbox);
    assert_eq!((&*row(&sandbox, "three"), collector.received().len()), ("1 complete", 1));
}

#[test]
fn a_keeper_holds_no_pipe_and_makes_no_history_that_is_off() {
    let mut sandbox = Sandbox::new();
    sandbox.set("CLAUDE_METERED_HISTORY", 0);
    let mut command = sandbox.command("sh");
    command.args(["-c", "exec claude-metered --bg task \"$@\" 5>&1", "sh"]);
    let launch = sandbox.hold_command(command);
    start_service(&sandbox, launch.seen.pid);
    add_session(&sandbox, "job", None);
    launch.post(&work("job", 0));
    assert_eq!(
        texts(&launch.finish().json),
        ["Work went to background session job. History is off, so the figures are not kept."]
    );
    stop_service(&sandbox);
    assert!(!sandbox.path("data").exists());
}

#[test]
fn other_peoples_service_and_sessions_change_nothing() {
    let sandbox = Sandbox::new();
    let (terminal, seen) = interactive(&sandbox, &[]);
    start_service(&sandbox, std::process::id());
    add_session(&sandbox, "theirs", None);
    add_session(&sandbox, "also", Some("another"));
    post(&seen, "cleared", 1);
    let summary = leave(&sandbox, terminal);
    assert_eq!((&*standing(&summary), sandbox.keepers()), ("complete", vec![]));
    assert_eq!(summary["total"]["requests"], 2);
}

#[test]
fn work_that_goes_to_an_unmetered_service_is_named_with_the_way_out() {
    let sandbox = Sandbox::new();
    start_service(&sandbox, 1);
    let (terminal, _) = interactive(&sandbox, &["--mitigate=fork", "hello"]);
    add_session(&sandbox, "moved", Some("front"));
    let summary = leave(&sandbox, terminal);
    assert_eq!(standing(&summary), "partial unreached mitigation_failed");
    assert_eq!(
        texts(&summary),
        [
            "Work went to background session moved, which is not metered: the background service \
             started without claude-metered. To meter later sessions, end it and all of its \
             sessions: `command claude daemon stop --any`",
            "Switch `fork` failed: the background service overrides CLAUDE_CODE_FORK_SUBAGENT.",
        ]
    );
    assert!(sandbox.keepers().is_empty());
}

#[test]
fn the_next_launch_takes_the_port_of_a_killed_keeper() {
    let sandbox = Sandbox::new();
    let (terminal, seen) = interactive(&sandbox, &["--mitigate=fork", "hello"]);
    start_service(&sandbox, seen.pid);
    add_session(&sandbox, "moved", Some("front"));
    post(&seen, "moved", 0);
    assert_eq!(standing(&leave(&sandbox, terminal)), "partial background mitigation_stuck");

    let keeper = the_keeper(&sandbox);
    signal(keeper, Signal::SIGKILL);
    await_exit(keeper);
    eventually("the lock", || sandbox.keepers().is_empty().then_some(()));
    assert_eq!(row(&sandbox, "moved"), "1 partial launcher_killed");
    sandbox.launch(&["-p"], "");
    add_session(&sandbox, "later", None);
    post(&seen, "moved", 5);
    post(&seen, "later", 0);
    stop_service(&sandbox);
    assert_eq!([row(&sandbox, "moved"), row(&sandbox, "later")], ["2 partial gap", "1 complete"]);
}

#[test]
fn of_the_launches_that_may_have_started_the_service_one_keeper_stays() {
    let mut sandbox = Sandbox::new();
    let client = sandbox.path("bin/claude");
    let wrapper = sandbox.script("wrapper", &format!("{} \"$@\"; exit", client.display()));
    sandbox.set("CLAUDE_METERED_CLAUDE", wrapper);
    let launches = [(); 2].map(|()| sandbox.hold(&["--bg", "a task"]));
    let winner = launches[0].seen.clone();
    start_service(&sandbox, winner.pid);
    add_session(&sandbox, "job", None);
    assert_eq!(launches.map(|launch| launch.finish().standing()), ["partial background"; 2]);
    post(&winner, "job", 0);
    eventually("one keeper", || (sandbox.keepers().len() == 1).then_some(()));
    post(&winner, "job", 1);
    stop_service(&sandbox);
    assert_eq!(row(&sandbox, "job"), "2 complete");
}

#[test]
fn a_settings_file_is_private_shares_a_port_and_loses_the_endpoint_with_it() {
    let sandbox = Sandbox::new();
    sandbox.write(".claude/settings.json", RIVAL);
    let print = sandbox.hold(&["-p"]);
    let file = print.seen.words()[1].clone();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    print.finish();
    assert!(!fs::exists(file).unwrap());

    let launches = ["one", "two"].map(|id| dispatch(&sandbox, id).1);
    assert_eq!(launches[0].endpoint().unwrap(), launches[1].endpoint().unwrap());
    post(&launches[1], "two", 0);
    stop_service(&sandbox);
    assert_eq!(row(&sandbox, "two"), "1 complete");
    for seen in launches {
        assert_eq!(fs::read_to_string(&seen.words()[1]).unwrap(), r#"{"env":{}}"#);
    }
}

#[test]
fn the_clients_hint_on_how_to_resume_works_and_is_metered() {
    let sandbox = Sandbox::new();
    sandbox.write(".claude/settings.json", RIVAL);
    let (terminal, seen) = interactive(&sandbox, &["--mitigate=fork"]);
    leave(&sandbox, terminal);
    let file = &seen.words()[1];
    assert_eq!(fs::read_to_string(file).unwrap(), r#"{"env":{"CLAUDE_CODE_FORK_SUBAGENT":"0"}}"#);
    let (terminal, seen) = interactive(&sandbox, &["--settings", file, "--resume", "front"]);
    assert_eq!(seen.words()[2..], ["--resume", "front"]);
    assert_eq!(standing(&leave(&sandbox, terminal)), "complete");
}

#[test]
fn a_client_that_does_not_list_its_sessions_leaves_the_launch_partial() {
    let sandbox = Sandbox::new();
    let (terminal, seen) = interactive(&sandbox, &[]);
    start_service(&sandbox, seen.pid);
    add_session(&sandbox, "moved", None);
    sandbox.write("agents.json", "an error");
    post(&seen, "moved", 0);
    let summary = leave(&sandbox, terminal);
    assert_eq!(standing(&summary), "partial background");
    stop_service(&sandbox);
    assert_eq!(
        (&summary["total"]["requests"], &*row(&sandbox, "moved")),
        (&json!(1), "1 complete")
    );
}

#[test]
fn looking_at_sessions_prints_and_stores_nothing() {
    let sandbox = Sandbox::new();
    start_service(&sandbox, 1);
    for words in [&["agents"][..], &["attach", "1a"], &["--bg", "--exec", "true"]] {
        let launch = sandbox.hold(words);
        assert!(launch.seen.endpoint().is_some() && launch.seen.words() == words);
        assert_eq!(launch.finish().stderr, "");
    }
    assert!(!sandbox.path("data").exists());
}

/// People leave the client with two presses of Ctrl-C, and often make it three.
#[test]
fn a_late_ctrl_c_does_not_interrupt_our_question_to_the_client() {
    let mut sandbox = Sandbox::new();
    let wait = "touch ~/asked; while [ ! -e ~/pressed ]; do sleep 0.01; done";
    let script = format!("[ \"$1\" = agents ] && {{ {wait}; }}\nexec ~/bin/claude \"$@\"");
    let wrapper = sandbox.script("wrapper", &script);
    sandbox.set("CLAUDE_METERED_CLAUDE", wrapper);
    start_service(&sandbox, 1);
    let (mut terminal, _) = interactive(&sandbox, &[]);
    terminal.enter("");
    terminal.until("the question", |_| sandbox.path("asked").exists());
    terminal.send("\x03");
    terminal.expect("^C");
    sandbox.write("pressed", "");
    assert!(terminal.finish().success());
    assert_eq!(standing(&sandbox.json("summary")), "complete");
}

#[test]
fn a_port_is_kept_for_a_listed_session_even_if_the_service_has_moved_its_lock() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&["--bg", "a task"]);
    add_session(&sandbox, "job", None);
    let seen = launch.seen.clone();
    assert_eq!(launch.finish().standing(), "partial background");
    let keeper = the_keeper(&sandbox);
    post(&seen, "job", 0);
    sandbox.write("agents.json", "[]");
    await_exit(keeper);
    assert_eq!(row(&sandbox, "job"), "1 complete");

    let (terminal, seen) = interactive(&sandbox, &[]);
    add_session(&sandbox, "moved", Some("front"));
    post(&seen, "moved", 0);
    assert_eq!(standing(&leave(&sandbox, terminal)), "partial background");
    post(&seen, "moved", 1);
    let keeper = the_keeper(&sandbox);
    sandbox.write("agents.json", "[]");
    await_exit(keeper);
    assert_eq!(row(&sandbox, "moved"), "2 complete");
}

#[test]
fn a_question_about_one_session_holds_up_no_other() {
    let mut sandbox = Sandbox::new();
    let wait = "touch ~/asked; while [ -e ~/slow ]; do sleep 0.01; done; touch ~/answered";
    let script =
        format!("[ \"$1\" = agents -a -e ~/slow ] && {{ {wait}; }}\nexec ~/bin/claude \"$@\"");
    let wrapper = sandbox.script("wrapper", &script);
    sandbox.set("CLAUDE_METERED_CLAUDE", wrapper);
    let (_, seen) = dispatch(&sandbox, "known");
    post(&seen, "known", 0);
    add_session(&sandbox, "new", None);
    sandbox.write("slow", "");
    std::thread::scope(|scope| {
        let newcomer = scope.spawn(|| post(&seen, "new", 0));
        eventually("the question", || sandbox.path("asked").exists().then_some(()));
        post(&seen, "known", 1);
        assert!(!newcomer.is_finished());
        fs::remove_file(sandbox.path("slow")).unwrap();
    });
    stop_service(&sandbox);
    assert_eq!([row(&sandbox, "known"), row(&sandbox, "new")], ["2 complete", "1 complete"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_config_folder_whose_name_is_not_utf8_is_metered_too() {
    use std::os::unix::ffi::OsStrExt;
    let sandbox = Sandbox::new();
    let folder = sandbox.home.join(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    std::os::unix::fs::symlink(sandbox.path(".claude"), &folder).unwrap();
    sandbox.write(".claude/settings.json", RIVAL);
    sandbox.write(".claude/.claude.json", sandbox.read(".claude.json"));
    let mut command = sandbox.metered(&["--bg", "a task"]);
    command.env("CLAUDE_CONFIG_DIR", &folder).env("CLAUDE_METERED_LOG", folder.join("log"));
    let launch = sandbox.hold_command(command);
    start_service(&sandbox, launch.seen.pid);
    add_session(&sandbox, "job", None);
    let seen = launch.seen.clone();
    assert_eq!(launch.finish().standing(), "partial background");
    post(&seen, "job", 0);
    stop_service(&sandbox);
    assert_eq!(row(&sandbox, "job"), "1 complete");
}

#[test]
fn tmux_is_asked_even_if_the_folder_for_temporary_files_is_gone() {
    let mut sandbox = Sandbox::new();
    sandbox.script("bin/tmux", "cat ~/panes");
    sandbox.set("TMPDIR", "/no/such");
    let launch = sandbox.hold(&["--worktree", "--tmux"]);
    let mut pane = sandbox.command("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    sandbox.write("panes", format!("{}:work:claude {}", pane.id(), launch.seen.words()[1]));
    let (seen, run) = (launch.seen.clone(), launch.finish());
    assert_holds(&texts(&run.json).concat(), &["tmux session work"]);
    let keeper = the_keeper(&sandbox);
    post(&seen, "inside", 0);
    pane.wait().unwrap();
    await_exit(keeper);
    assert_eq!(row(&sandbox, run.json["launch"].as_str().unwrap()), "1 complete");
}

#[test]
fn last_shows_the_work_that_an_empty_launch_has_handed_on() {
    let sandbox = Sandbox::new();
    let (_, seen) = dispatch(&sandbox, "other");
    post(&seen, "other", 0);
    let (launch, _) = dispatch(&sandbox, "wanted");
    let last = || sandbox.meter("last --format json").json["launch"].clone();
    assert_eq!(last(), launch.json["launch"]);
    post(&seen, "wanted", 0);
    assert_eq!(last(), "wanted");
    stop_service(&sandbox);
    assert_eq!(last(), "wanted");
}
