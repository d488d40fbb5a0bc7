//! Files in place of the client's background service, and launches that use it.

use std::fs;

use serde_json::{Value, json};

use crate::support::http::{Connection, JSON};
use crate::support::stand_in::Seen;
use crate::support::*;

/// An interactive launch that has made one request, and waits for Enter.
pub fn interactive(sandbox: &Sandbox, arguments: &[&str]) -> (Terminal, Seen) {
    let _ = fs::remove_file(sandbox.path("seen"));
    let mut command = sandbox.metered(arguments);
    command.args(["--meter-json", "../summary"]).env("STAND_IN", "save ../seen; wait");
    let terminal = Terminal::start(command, 200);
    let seen = sandbox.started();
    post(&seen, "front", 0);
    (terminal, seen)
}

pub fn leave(sandbox: &Sandbox, mut terminal: Terminal) -> Value {
    terminal.enter("");
    assert!(terminal.finish().success());
    sandbox.json("summary")
}

pub fn start_service(sandbox: &Sandbox, starter: u32) {
    let now = jiff::Timestamp::now().as_millisecond();
    let lock = json!({"startedAt": now, "spawnedBy": {"pid": starter}});
    sandbox.write(".claude/daemon.lock", lock.to_string());
}

/// Lists one more background session. `origin` is the session that it was moved from.
pub fn add_session(sandbox: &Sandbox, id: &str, origin: Option<&str>) {
    let now = jiff::Timestamp::now().as_millisecond();
    let mut listed = sandbox.json("agents.json").as_array().cloned().unwrap_or_default();
    listed.push(json!({"id": id, "sessionId": id, "kind": "background", "startedAt": now}));
    sandbox.write("agents.json", json!(listed).to_string());
    let notes = json!({"intent": "work", "movedFromSessionId": origin, "cwd": sandbox.path("project"), "respawnFlags": []});
    sandbox.write(&format!(".claude/jobs/{id}/state.json"), notes.to_string());
}

/// `--bg`, which starts the service unless that runs.
pub fn dispatch(sandbox: &Sandbox, id: &str) -> (Finished, Seen) {
    let launch = sandbox.hold(&["--bg", "a task"]);
    if !sandbox.path(".claude/daemon.lock").exists() {
        start_service(sandbox, launch.seen.pid);
    }
    add_session(sandbox, id, None);
    let seen = launch.seen.clone();
    (launch.finish(), seen)
}

pub fn the_keeper(sandbox: &Sandbox) -> u32 {
    let [keeper] = &sandbox.keepers()[..] else { panic!("{:?}", sandbox.keepers()) };
    keeper["pid"].as_u64().unwrap() as u32
}

pub fn stop_service(sandbox: &Sandbox) {
    let keeper = the_keeper(sandbox);
    fs::remove_file(sandbox.path(".claude/daemon.lock")).unwrap();
    await_exit(keeper);
}

pub fn work(session: &str, number: u64) -> String {
    let request = request("repl_main_thread", 1.0).with("session.id", session);
    export("2.1.358", &[request.with("event.sequence", number)])
}

pub fn post(seen: &Seen, session: &str, number: u64) {
    assert_eq!(Connection::to(&seen.endpoint().unwrap()).post(JSON, work(session, number)), 200);
}

pub fn row(sandbox: &Sandbox, id: &str) -> String {
    let last = sandbox.meter(&format!("last --format json --launch {id}"));
    format!("{} {}", last.requests(), last.standing())
}

pub fn texts(summary: &Value) -> Vec<&str> {
    summary["notes"].as_array().unwrap().iter().map(|note| note["text"].as_str().unwrap()).collect()
}
