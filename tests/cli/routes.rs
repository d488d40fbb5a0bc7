//! Each session of a metered service reaches the collector that its own settings name.

use bytes::Bytes;
use claude_metered::claude::events::BatchBuilder;
use claude_metered::otlp;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::service::*;
use crate::support::http::{Connection, JSON, PROTOBUF};
use crate::support::stand_in::Seen;
use crate::support::*;

fn variables(collector: &Server) -> [(&str, &str); 4] {
    [
        ("CLAUDE_CODE_ENABLE_TELEMETRY", "1"),
        ("OTEL_LOGS_EXPORTER", "otlp"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url),
    ]
}

fn settings(collector: &Server, more: &[(&str, &str)]) -> String {
    json!({"env": Value::from_iter([&variables(collector), more].concat())}).to_string()
}

/// A launch starts the service, with this collector in its shell.
fn metered_service(collector: Option<&Server>) -> (Sandbox, Seen) {
    let mut sandbox = Sandbox::new();
    for (name, value) in collector.into_iter().flat_map(variables) {
        sandbox.set(name, value);
    }
    sandbox.write("doctor", "Claude Code doctor\n\nNo installation issues found.");
    let seen = dispatch(&sandbox, "first").1;
    (sandbox, seen)
}

/// A session that no launch of ours knows of.
fn start_session(sandbox: &Sandbox, id: &str, flags: &[&str]) {
    add_session(sandbox, id, None);
    let mut roster = sandbox.json(".claude/daemon/roster.json");
    roster["workers"][id]["dispatch"] =
        json!({"cwd": sandbox.path("project"), "respawnFlags": flags});
    sandbox.write(".claude/daemon/roster.json", roster.to_string());
}

fn bodies(collector: &Server) -> Vec<Bytes> {
    collector.received().into_iter().map(|export| export.body).collect()
}

#[test]
fn sessions_with_other_collectors_or_none_stay_apart() {
    let [a, b, c] = [(); 3].map(|()| Server::collector());
    let (sandbox, seen) = metered_service(Some(&a));
    sandbox.write("project/b.json", settings(&b, &[]));
    start_session(&sandbox, "plain", &[]);
    start_session(&sandbox, "file", &["--settings", "b.json"]);
    start_session(&sandbox, "inline", &["--model", "opus", "--settings", &settings(&c, &[])]);
    start_session(&sandbox, "off", &["--settings", r#"{"env":{"OTEL_LOGS_EXPORTER":"none"}}"#]);
    let sessions = ["plain", "file", "inline", "off"];
    for number in 0..2 {
        sessions.iter().for_each(|session| post(&seen, session, number));
    }
    // It could be anybody's.
    assert_eq!(Connection::to(&seen.endpoint().unwrap()).post(JSON, "{}"), 200);

    for (collector, session) in [&a, &b, &c].into_iter().zip(sessions) {
        assert_eq!(bodies(collector), [work(session, 0), work(session, 1)]);
    }
    stop_service(&sandbox);
    assert_eq!(sessions.map(|session| row(&sandbox, session)), ["2 complete"; 4]);
}

#[test]
fn a_process_keeps_the_settings_that_it_started_with() {
    let collector = Server::collector();
    let (sandbox, seen) = metered_service(None);
    start_session(&sandbox, "job", &[]);
    post(&seen, "job", 0);
    sandbox.write(".claude/settings.json", settings(&collector, &[]));
    post(&seen, "job", 1);
    assert!(collector.received().is_empty());

    let respawned = work("job", 0).replace("repl_main_thread", "sdk");
    Connection::to(&seen.endpoint().unwrap()).post(JSON, &respawned);
    assert_eq!(bodies(&collector), [respawned]);

    // A later launch needs nothing added for it.
    assert_eq!(dispatch(&sandbox, "later").1.words(), ["--bg", "a task"]);
    stop_service(&sandbox);
}

#[test]
fn a_collector_gets_the_encoding_that_its_session_asks_for() {
    let collector = Server::collector();
    let (sandbox, seen) = metered_service(None);
    let mut connection = Connection::to(&seen.endpoint().unwrap());
    for (id, protocol) in [("proto", "http/protobuf"), ("grpc", "grpc"), ("json", "http/json")] {
        let settings = settings(&collector, &[("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)]);
        start_session(&sandbox, id, &["--settings", &settings]);
        let records = [request("sdk", 0.25).with("session.id", id).with("event.sequence", 0)];
        let status = match id {
            "json" => connection.post(PROTOBUF, protobuf::as_protobuf(&records)),
            _ => connection.post(JSON, export("2.1.358", &records)),
        };
        assert_eq!(status, 200);

        let got = collector.received().pop().unwrap();
        let sent = otlp::json::decode::<BatchBuilder>(export("2.1.358", &records).as_bytes());
        let expected = sent.unwrap().remove(0).events;
        let content_type = match id {
            "proto" => "application/x-protobuf",
            "grpc" => "application/grpc",
            _ => "application/json",
        };
        assert_eq!((got.header("content-type"), got.events()), (content_type, expected));
    }
    stop_service(&sandbox);
}

#[test]
fn logs_whose_place_is_in_doubt_go_to_no_collector_and_the_row_says_so() {
    let [a, b] = [(); 2].map(|()| Server::collector());
    let (sandbox, seen) = metered_service(Some(&a));
    let faulty = sandbox.write("faulty.json", settings(&b, &[]));
    let sound = sandbox.write("sound.json", settings(&b, &[]));
    let faults = format!("- {faulty} › model: Expected string\n- {sound} › hooks.X: was ignored");
    sandbox.write("doctor", format!("Invalid settings\n{faults}\n\nMore\n- {sound}"));
    let unusual = settings(&b, &[("OTEL_EXPORTER_OTLP_ENDPOINT", "unix:///socket")]);
    let sessions =
        [("faulty", &*faulty), ("gone", "gone.json"), ("unusual", &unusual), ("sound", &sound)];
    for (id, settings) in sessions {
        start_session(&sandbox, id, &["--settings", settings]);
        post(&seen, id, 0);
    }
    assert_eq!((bodies(&a), bodies(&b)), (vec![], vec![work("sound", 0).into()]));
    stop_service(&sandbox);
    let bypassed = "1 complete bypassed";
    assert_eq!(
        sessions.map(|(id, _)| row(&sandbox, id)),
        [bypassed, bypassed, bypassed, "1 complete"]
    );
}

#[test]
fn files_and_phrases_in_an_unknown_shape_send_no_logs_astray() {
    let [a, b] = [(); 2].map(|()| Server::collector());
    let (sandbox, seen) = metered_service(Some(&a));
    let file = sandbox.write("b.json", settings(&b, &[]));
    start_session(&sandbox, "reworded", &["--settings", &file]);
    sandbox.write("doctor", format!("Claude Code doctor\n\nBroken files\n* {file}"));
    post(&seen, "reworded", 0);
    start_session(&sandbox, "renamed", &["--settings", &file]);
    for file in [".claude/daemon/roster.json", ".claude/jobs/renamed/state.json"] {
        sandbox.write(file, sandbox.read(file).replace("respawnFlags", "flags"));
    }
    post(&seen, "renamed", 0);
    stop_service(&sandbox);
    assert_eq!((bodies(&a), bodies(&b)), (vec![], vec![]));
    assert_eq!(["reworded", "renamed"].map(|id| row(&sandbox, id)), ["1 complete bypassed"; 2]);
}

#[test]
fn credentials_do_not_go_to_the_collector_of_a_rewritten_file() {
    let collector = Server::collector();
    let (sandbox, seen) = metered_service(None);
    let settings = settings(&collector, &[("OTEL_EXPORTER_OTLP_HEADERS", "X-Key=new%20one")]);
    let file = sandbox.write("team.json", settings);
    for (id, key) in [("before", "old"), ("after", "new one")] {
        start_session(&sandbox, id, &["--settings", &file]);
        let headers = format!("{JSON}x-key: {key}\r\n");
        assert_eq!(Connection::to(&seen.endpoint().unwrap()).post(&headers, work(id, 0)), 200);
    }
    assert_eq!(bodies(&collector), [work("after", 0)]);
    stop_service(&sandbox);
    assert_eq!(row(&sandbox, "before"), "1 complete bypassed");
}

#[test]
fn a_session_that_hides_its_id_is_found_by_that() {
    let [a, b] = [(); 2].map(|()| Server::collector());
    let (sandbox, seen) = metered_service(Some(&a));
    let hidden = settings(&b, &[("OTEL_METRICS_INCLUDE_SESSION_ID", "false")]);
    start_session(&sandbox, "plain", &[]);
    start_session(&sandbox, "hidden", &["--settings", &hidden]);
    post(&seen, "", 0);
    assert_eq!((a.received().len(), b.received().len()), (0, 1));
    stop_service(&sandbox);
}

#[test]
fn trouble_is_told_to_the_sessions_of_that_collector() {
    let (a, b) = (Server::collector(), Server::start(|_| Reply::status(401)));
    let (sandbox, seen) = metered_service(Some(&a));
    start_session(&sandbox, "plain", &[]);
    start_session(&sandbox, "other", &["--settings", &settings(&b, &[])]);
    post(&seen, "plain", 0);
    assert_eq!(Connection::to(&seen.endpoint().unwrap()).post(JSON, work("other", 0)), 401);
    stop_service(&sandbox);
    assert_eq!(
        [row(&sandbox, "plain"), row(&sandbox, "other")],
        ["1 complete", "1 complete collector"]
    );
}

#[test]
fn a_new_keeper_does_not_bring_the_collector_of_its_own_shell() {
    let collector = Server::collector();
    let (mut sandbox, seen) = metered_service(None);
    let keeper = the_keeper(&sandbox);
    signal(keeper, Signal::SIGKILL);
    eventually("its end", || sandbox.keepers().is_empty().then_some(()));
    for (name, value) in variables(&collector) {
        sandbox.set(name, value);
    }
    sandbox.launch(&["-p"], "");
    start_session(&sandbox, "job", &[]);
    post(&seen, "job", 0);
    stop_service(&sandbox);
    assert_eq!((&*row(&sandbox, "job"), collector.received().len()), ("1 complete", 0));
}

#[test]
fn a_launch_that_cannot_cancel_our_variables_in_the_service_says_so() {
    let (sandbox, _) = metered_service(None);
    sandbox.write(".claude/settings.json", r#"{"env":{"OTEL_METRICS_EXPORTER":"otlp"}}"#);
    assert_eq!(dispatch(&sandbox, "second").0.standing(), "none dormant_exporter");
    assert_eq!(sandbox.hold(&["agents"]).finish().standing(), "none dormant_exporter");
    let view = sandbox.hold(&["agents"]);
    add_session(&sandbox, "third", None);
    let run = view.finish();
    assert_eq!(run.standing(), "none dormant_exporter telemetry_stuck");
    assert_holds(&run.stderr, &["command claude daemon stop --any"]);
    stop_service(&sandbox);
}
