//! Work that outlives the launcher, with files in place of the client's service.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::http::{Connection, JSON};
use crate::support::sandbox::standing;
use crate::support::stand_in::Seen;
use crate::support::*;

/// An interactive launch that waits for Enter.
fn interactive(sandbox: &Sandbox, arguments: &[&str]) -> (Terminal, Seen) {
    let mut command = sandbox.metered(arguments);
    command.args(["--meter-json", "../summary"]).env("STAND_IN", "save ../seen; wait");
    let terminal = Terminal::start(command, 80);
    (terminal, sandbox.started())
}

fn leave(sandbox: &Sandbox, mut terminal: Terminal) -> (String, Value) {
    terminal.enter("");
    assert!(terminal.finish().success());
    (terminal.screen(), sandbox.json("summary"))
}

/// A service with these sessions, each with what the roster says of its start.
fn serve(sandbox: &Sandbox, sessions: &[(&str, Value)]) {
    let now = jiff::Timestamp::now().as_millisecond();
    let entry = |(id, dispatch): &(&str, Value)| json!({"id": id, "sessionId": id, "kind": "background", "startedAt": now, "dispatch": dispatch});
    let workers: serde_json::Map<_, _> =
        sessions.iter().map(|s| (s.0.to_owned(), entry(s))).collect();
    sandbox.write("agents.json", Value::from_iter(workers.values().cloned()).to_string());
    sandbox.write(".claude/daemon/roster.json", json!({"workers": workers}).to_string());
    sandbox.write(".claude/daemon.lock", "{}");
}

fn keepers(sandbox: &Sandbox, launch: &Value) -> Vec<u32> {
    let all = sandbox.keepers();
    all.iter()
        .filter(|keeper| keeper["launch"] == *launch)
        .map(|k| k["pid"].as_u64().unwrap() as u32)
        .collect()
}

fn stop_service(sandbox: &Sandbox, launch: &Value) {
    let [keeper] = keepers(sandbox, launch)[..] else { panic!("expected one keeper") };
    serve(sandbox, &[]);
    fs::remove_file(sandbox.path(".claude/daemon.lock")).unwrap();
    await_exit(keeper);
}

fn work(session: &str, number: u64) -> String {
    export(
        "2.1.358",
        &[request("repl_main_thread", 1.0)
            .with("session.id", session)
            .with("event.sequence", number)],
    )
}

fn moved_from(parent: &str) -> Value {
    json!({"source": "slash", "launch": {"sessionId": format!("/projects/{parent}.jsonl")}})
}

fn from_shell() -> Value {
    json!({"source": "shell", "launch": {}})
}

#[test]
fn moved_work_is_followed_to_its_end_and_guests_are_kept_apart() {
    let sandbox = Sandbox::new();
    let (terminal, seen) = interactive(&sandbox, &[]);
    let mut connection = Connection::to(&seen.endpoint().unwrap());
    connection.post(JSON, work("front", 0));
    serve(&sandbox, &[("moved", moved_from("front")), ("guest", from_shell())]);
    connection.post(JSON, work("guest", 0));
    let (screen, summary) = leave(&sandbox, terminal);
    assert_eq!(
        (&*standing(&summary), &summary["total"]["requests"]),
        ("partial background", &json!(1))
    );
    assert_says(
        &screen,
        &["Still running: background session moved.", "claude meter last --launch"],
    );

    // The very connection that the launcher had now leads to the keeper.
    for body in [work("moved", 0), work("moved", 0), work("cleared", 1), work("later", 0)] {
        assert_eq!(connection.post(JSON, body), 200);
    }
    stop_service(&sandbox, &summary["launch"]);
    let last = sandbox.meter("last --format json");
    assert_eq!((last.requests(), &*last.standing()), (3, "complete"));
    let report = sandbox.meter("report --since all --by launch --format json");
    assert_eq!(
        (report.requests(), &report.json["launches"]),
        (5, &json!({"total": 3, "partial": 0, "unmeasured": 0}))
    );
}

#[test]
fn a_keeper_holds_no_pipe_and_goes_on_relaying_without_any_roster() {
    let (mut sandbox, collector) = (Sandbox::new(), Server::collector());
    sandbox.set("CLAUDE_CODE_ENABLE_TELEMETRY", 1).set("OTEL_LOGS_EXPORTER", "otlp");
    sandbox.set("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
    let mut command = sandbox.command("sh");
    command.args(["-c", "exec claude-metered --bg task \"$@\" 5>&1", "sh"]);
    let launch = sandbox.hold_command(command);
    let endpoint = launch.seen.endpoint().unwrap();
    assert!(!launch.seen.env.contains_key("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"));
    serve(&sandbox, &[("job", json!(null))]);
    launch.post(&work("job", 0));
    let run = launch.finish();
    assert_eq!(run.standing(), "partial background");

    assert_eq!(Connection::to(&endpoint).post(JSON, work("job", 1)), 200);
    stop_service(&sandbox, &run.json["launch"]);
    assert_eq!(
        (sandbox.meter("last --format json").requests(), collector.received().len()),
        (2, 2)
    );
}

#[test]
fn other_launches_sessions_change_nothing() {
    let sandbox = Sandbox::new();
    serve(&sandbox, &[]);
    let (terminal, seen) = interactive(&sandbox, &[]);
    assert_eq!(seen.settings().get("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"), seen.endpoint().as_ref());
    Connection::to(&seen.endpoint().unwrap()).post(JSON, work("front", 0));
    serve(&sandbox, &[("theirs", from_shell()), ("also", moved_from("another"))]);
    let (_, summary) = leave(&sandbox, terminal);
    assert_eq!((&*standing(&summary), keepers(&sandbox, &summary["launch"])), ("complete", vec![]));
}

#[test]
fn work_that_moves_out_of_reach_makes_the_launch_partial() {
    let sandbox = Sandbox::new();
    serve(&sandbox, &[]);
    let (terminal, seen) = interactive(&sandbox, &["hello"]);
    Connection::to(&seen.endpoint().unwrap()).post(JSON, work("front", 0));
    serve(&sandbox, &[("moved", moved_from("front"))]);
    let (_, summary) = leave(&sandbox, terminal);
    assert_eq!(
        (&*standing(&summary), keepers(&sandbox, &summary["launch"])),
        ("partial unreached", vec![])
    );
}

#[test]
fn a_stuck_mitigation_is_named_and_a_killed_keeper_reads_as_partial() {
    let sandbox = Sandbox::new();
    let (terminal, seen) = interactive(&sandbox, &["--mitigate=summaries,fork", "hello"]);
    Connection::to(&seen.endpoint().unwrap()).post(JSON, work("front", 0));
    serve(&sandbox, &[("moved", moved_from("front"))]);
    let (screen, summary) = leave(&sandbox, terminal);
    assert_says(&screen, &["Mitigation fork stuck", "claude daemon stop --any"]);

    let keeper = keepers(&sandbox, &summary["launch"])[0];
    signal(keeper, Signal::SIGKILL);
    await_exit(keeper);
    assert_eq!(
        sandbox.meter("last --format json").standing(),
        "partial launcher_killed mitigation_stuck"
    );
}

#[test]
fn a_session_that_the_roster_has_not_caught_up_with_is_still_followed() {
    let sandbox = Sandbox::new();
    serve(&sandbox, &[]);
    let launch = sandbox.hold(&["--bg", "a task"]);
    let endpoint = launch.seen.endpoint().unwrap();
    serve(&sandbox, &[("job", from_shell())]);
    sandbox.write(".claude/daemon/roster.json", r#"{"workers": {}}"#);
    let run = launch.finish();
    assert_eq!(run.standing(), "partial background");
    Connection::to(&endpoint).post(JSON, work("job", 0));
    stop_service(&sandbox, &run.json["launch"]);
    assert_eq!(sandbox.meter("last --format json").standing(), "complete");
}

#[test]
fn a_guest_that_exports_before_the_roster_has_it_is_not_billed_to_us() {
    let sandbox = Sandbox::new();
    let (terminal, seen) = interactive(&sandbox, &[]);
    let mut connection = Connection::to(&seen.endpoint().unwrap());
    connection.post(JSON, work("front", 0));
    connection.post(JSON, export("2.1.358", &[events::event("start").with("session.id", "guest")]));
    serve(&sandbox, &[("guest", from_shell())]);
    connection.post(JSON, work("guest", 1));
    let (_, summary) = leave(&sandbox, terminal);
    assert_eq!((&*standing(&summary), &summary["total"]["requests"]), ("complete", &json!(1)));
    stop_service(&sandbox, &summary["launch"]);
}

#[test]
fn a_client_that_does_not_list_its_sessions_leaves_the_launch_partial() {
    let sandbox = Sandbox::new();
    let (terminal, seen) = interactive(&sandbox, &[]);
    Connection::to(&seen.endpoint().unwrap()).post(JSON, work("front", 0));
    serve(&sandbox, &[("moved", moved_from("front"))]);
    sandbox.write("agents.json", "an error");
    let (screen, summary) = leave(&sandbox, terminal);
    assert_says(&screen, &["partial", "Work may still be running"]);
    stop_service(&sandbox, &summary["launch"]);
}

#[test]
fn a_service_that_replaced_the_one_we_found_is_ours_to_follow() {
    let sandbox = Sandbox::new();
    serve(&sandbox, &[]);
    let (terminal, seen) = interactive(&sandbox, &["hello"]);
    Connection::to(&seen.endpoint().unwrap()).post(JSON, work("front", 0));
    serve(&sandbox, &[("moved", moved_from("front"))]);
    let lock = json!({"startedAt": jiff::Timestamp::now().as_millisecond(), "spawnedBy": {"pid": seen.pid}});
    sandbox.write(".claude/daemon.lock", lock.to_string());
    let (_, summary) = leave(&sandbox, terminal);
    assert_eq!(standing(&summary), "partial background");
    stop_service(&sandbox, &summary["launch"]);
}
