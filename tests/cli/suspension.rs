//! A suspended launch does not hold up the background sessions that report to it.

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};

use crate::service::*;
use crate::support::http::JSON;
use crate::support::stand_in::Seen;
use crate::support::*;

/// Returns the keeper that has the port from then on.
fn suspend(sandbox: &Sandbox, client: &Seen) -> u32 {
    signal(client.pid, SIGSTOP);
    eventually("the stop", || is_stopped(client.parent).then_some(()));
    let keeper = the_keeper(sandbox);
    assert_ne!(keeper, client.parent);
    keeper
}

fn resume(client: &Seen) {
    signal(client.pid, SIGCONT);
    eventually("the launcher to go on", || (!is_stopped(client.parent)).then_some(()));
}

fn is_stopped(pid: u32) -> bool {
    let mut ps = std::process::Command::new("ps");
    ps.args(["-o", "stat=", "-p", &pid.to_string()]).run().stdout.trim().starts_with('T')
}

fn with_a_moved_session(sandbox: &Sandbox) -> (Terminal, Seen) {
    let (terminal, seen) = interactive(sandbox, &[]);
    start_service(sandbox, seen.pid);
    add_session(sandbox, "moved", Some("front"));
    (terminal, seen)
}

#[test]
fn every_export_is_counted_and_relayed_by_one_keeper() {
    let collector = Server::collector();
    let sandbox = Sandbox::exporting_to(&collector.url, "http/json");
    let (terminal, seen) = with_a_moved_session(&sandbox);
    let mut connection = http::Connection::to(&seen.endpoint().unwrap());
    let mut first_keeper = None;
    for round in 0..3 {
        assert_eq!(connection.post(JSON, work("moved", 2 * round)), 200);
        let keeper = suspend(&sandbox, &seen);
        assert_eq!(connection.post(JSON, work("moved", 2 * round + 1)), 200);
        post(&seen, "front", round + 1);
        let running = format!("{} partial running", 2 * round + 2);
        assert_eq!(row(&sandbox, "moved"), running);
        resume(&seen);
        assert_eq!(
            (row(&sandbox, "moved"), the_keeper(&sandbox)),
            (running, *first_keeper.get_or_insert(keeper))
        );
    }
    let summary = leave(&sandbox, terminal);
    assert_eq!(summary["total"]["requests"], 4);
    stop_service(&sandbox);
    let rows = [summary["launch"].as_str().unwrap(), "moved"].map(|id| row(&sandbox, id));
    assert_eq!(rows, ["4 partial background", "6 complete"]);
    assert_eq!(collector.received().len(), 10);
}

#[test]
fn what_a_collector_is_still_owed_goes_along_with_the_port() {
    let port = Server::free_port();
    let sandbox = Sandbox::exporting_to(&format!("http://127.0.0.1:{port}"), "http/json");
    let (terminal, seen) = with_a_moved_session(&sandbox);
    suspend(&sandbox, &seen);
    post(&seen, "moved", 0);
    resume(&seen);
    post(&seen, "moved", 1);
    assert_eq!(sandbox::standing(&leave(&sandbox, terminal)), "partial background");

    let collector = Server::collector_on(port);
    eventually("all three", || (collector.received().len() == 3).then_some(()));
    stop_service(&sandbox);
    assert_eq!((&*row(&sandbox, "moved"), collector.received().len()), ("2 complete", 3));
}

#[test]
fn an_export_that_a_slow_collector_is_working_on_is_neither_lost_nor_sent_again() {
    let collector = Server::start(|_| Reply::status(200).after(1.0));
    let sandbox = Sandbox::exporting_to(&collector.url, "http/json");
    let (terminal, seen) = with_a_moved_session(&sandbox);
    suspend(&sandbox, &seen);
    post(&seen, "moved", 0);
    resume(&seen);
    assert_eq!(sandbox::standing(&leave(&sandbox, terminal)), "partial background");
    stop_service(&sandbox);
    assert_eq!((&*row(&sandbox, "moved"), collector.received().len()), ("1 complete", 2));
}

#[test]
fn the_keeper_stays_if_the_suspended_launcher_is_killed() {
    let sandbox = Sandbox::new();
    let (mut terminal, seen) = with_a_moved_session(&sandbox);
    post(&seen, "moved", 0);
    suspend(&sandbox, &seen);
    signal(seen.pid, SIGKILL);
    signal(seen.parent, SIGKILL);
    terminal.finish();
    post(&seen, "moved", 1);
    stop_service(&sandbox);
    let own = row(&sandbox, &seen.env["CLAUDE_METERED_LAUNCH"]);
    assert_eq!([own, row(&sandbox, "moved")], ["1 partial launcher_killed", "2 complete"]);
}

#[test]
fn the_launch_is_partial_if_its_keeper_is_killed() {
    let sandbox = Sandbox::new();
    let (terminal, seen) = with_a_moved_session(&sandbox);
    post(&seen, "moved", 0);
    let keeper = suspend(&sandbox, &seen);
    signal(keeper, SIGKILL);
    await_exit(keeper);
    resume(&seen);
    let summary = leave(&sandbox, terminal);
    assert!(sandbox::standing(&summary).starts_with("partial receiver_failed"), "{summary}");
    assert_eq!(
        (&summary["total"]["requests"], &*row(&sandbox, "moved")),
        (&1.into(), "1 partial launcher_killed")
    );
}

#[test]
fn the_keeper_waits_for_a_session_that_was_moved_after_the_suspension() {
    let sandbox = Sandbox::new();
    sandbox.write(".claude/settings.json", r#"{"env":{"OTEL_LOGS_EXPORTER":"none"}}"#);
    start_service(&sandbox, 1);
    let (terminal, seen) = interactive(&sandbox, &[]);
    suspend(&sandbox, &seen);
    resume(&seen);
    add_session(&sandbox, "moved", Some("front"));
    let launch = leave(&sandbox, terminal)["launch"].as_str().unwrap().to_owned();

    // The session has sent nothing yet, so only the launcher can have told the keeper of it.
    let file = format!(".local/state/claude-metered/ports/{launch}.json");
    eventually("the keeper's decision", || {
        (sandbox.json(&file)["senders"] != "Client").then_some(())
    });
    post(&seen, "moved", 0);
    stop_service(&sandbox);
    assert_eq!(row(&sandbox, "moved"), "1 complete");
}
