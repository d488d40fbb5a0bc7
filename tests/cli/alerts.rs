//! `--meter-alert`: the bell, the user's command and the status line.

use std::fs;

use crate::service::*;
use crate::status::{at_noon, status};
use crate::support::http::{Connection, JSON};
use crate::support::*;

const COMMAND: &str = "CLAUDE_METERED_ALERT_COMMAND";
const NOTIFY: &str = r#"printf '%s\n' "$1" >> ~/told"#;

/// A request that ended so many seconds after noon.
fn spend(agent: &str, second: i64, cost: f64) -> Record {
    let source = if agent.is_empty() { "repl_main_thread" } else { "agent:custom" };
    let record = request(source, cost).with("agent_id", agent).with("duration_ms", 10_000);
    Record {
        time_ms: events::NOON_MS + second * 1000,
        ..record.with("event.sequence", second / 60)
    }
}

fn send(launch: &Held, records: &[Record]) {
    assert_eq!(launch.post(&export("2.1.358", records)), 200);
}

fn told(sandbox: &Sandbox, count: usize) -> String {
    let whole = || Some(sandbox.read("told")).filter(|text| text.lines().count() >= count);
    eventually("the alert", whole).lines().nth(count - 1).unwrap().to_owned()
}

#[test]
fn each_step_is_told_with_its_pace_and_its_top_spender() {
    let mut sandbox = at_noon();
    sandbox.set(COMMAND, NOTIFY).set("CLAUDE_METERED_ALERT", "$5");
    let meta = r#"{"description":"fix $(touch x) SECRET\u001b[2J\ntest"}"#;
    sandbox.write(".claude/projects/-p/s1/subagents/agent-a1.meta.json", meta);
    let launch = sandbox.hold(&[]);

    send(&launch, &[spend("", 10, 1.0), spend("a1", 60, 3.0)]);
    assert!(!status(&sandbox, &launch).contains('!'));
    send(&launch, &[spend("a1", 120, 1.0)]);
    let first = "Est. $5.00 spent in project, all of it in 2 minutes ($150.00/h), 80.0% of that by \
        agent \"fix $(touch x) SECRET\u{fffd}[2J\u{fffd}test\".";
    assert_eq!(told(&sandbox, 1), first);
    assert!(status(&sandbox, &launch).ends_with(&format!(" · ! {first}\n")));

    // One export that passes two steps is one alert.
    send(&launch, &[spend("", 180, 11.0), spend("a2", 240, 1.0)]);
    let second = "Est. $17.00 spent in project, $12.00 of it in 70 seconds ($617.14/h), 91.7% of \
        that by the main conversation.";
    assert_eq!(told(&sandbox, 2), second);
    let later = Record { time_ms: events::NOON_MS + 900_000, ..spend("", 300, 1.0) };
    send(&launch, &[later]);
    assert!(!status(&sandbox, &launch).contains('!'));

    send(&launch, &[spend("a2", 360, 2.0)]);
    assert_eq!(launch.finish().standing(), "complete");
    assert_holds(&told(&sandbox, 3), &["$20.00", "by agent a2."]);
    assert_eq!(sandbox.read("told").lines().count(), 3);
    sandbox.whole_report();
    for file in fs::read_dir(sandbox.path("data")).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("SECRET"));
    }
}

#[test]
fn the_terminal_gets_a_bell_and_nothing_else() {
    let mut sandbox = Sandbox::new();
    sandbox.set(COMMAND, "echo noise; echo noise >&2; echo noise > /dev/tty; echo >> ~/told");
    for (arguments, heard) in [(&["--meter-alert", "0.5"][..], "\x07"), (&[], "")] {
        let (mut terminal, _) = interactive(&sandbox, arguments);
        told(&sandbox, 1);
        terminal.idle(0.2);
        assert_eq!(String::from_utf8_lossy(&terminal.raw), heard);
        leave(&sandbox, terminal);
    }
    let offers = fs::read_dir(sandbox.path(".local/state/claude-metered/alerts")).unwrap();
    assert_eq!(offers.count(), 0);
}

#[test]
fn a_command_that_fails_or_hangs_costs_no_event_and_is_mentioned() {
    let hang = "while [ -d ~ ]; do sleep 0.2; done";
    for (command, words) in [("exit 3", "failed"), (hang, "did not finish")] {
        let mut sandbox = Sandbox::new();
        sandbox.set(COMMAND, command);
        let launch = sandbox.hold(&["--meter-alert=1"]);
        (0..3).for_each(|minute| send(&launch, &[spend("", minute * 60, 1.0)]));
        let run = launch.finish();
        assert_eq!(
            (run.code(), run.requests(), &*run.standing()),
            (0, 3, "complete alert_command")
        );
        assert_holds(&run.stderr, &[COMMAND, words]);
    }
}

#[test]
fn a_background_session_has_the_alert_of_the_launch_that_sent_it() {
    let mut sandbox = Sandbox::new();
    let (_, seen) = dispatch(&sandbox, "plain");
    post(&seen, "plain", 0);
    sandbox.set(COMMAND, NOTIFY).set("CLAUDE_METERED_ALERT", 2);
    dispatch(&sandbox, "watched");
    let mut connection = Connection::to(&seen.endpoint().unwrap());
    for (session, number) in [("plain", 1), ("plain", 2), ("watched", 0), ("watched", 1)] {
        connection.post(JSON, work(session, number));
    }
    assert_holds(&told(&sandbox, 1), &["Est. $2.00 spent"]);
    stop_service(&sandbox);
    assert_eq!(
        (sandbox.read("told").lines().count(), &*row(&sandbox, "watched")),
        (1, "2 complete")
    );
}

#[test]
fn a_relayed_client_exports_sooner_only_for_an_alert() {
    let collector = Server::collector();
    let sandbox = Sandbox::exporting_to(&collector.url, "http/json");
    for (step, interval) in [("5", Some("1000")), ("0", None)] {
        let launch = sandbox.hold(&["--meter-alert", step]);
        assert_eq!(launch.seen.env.get("OTEL_LOGS_EXPORT_INTERVAL").map(|ms| &**ms), interval);
        launch.finish();
    }
}

#[test]
fn a_step_that_is_no_amount_is_refused_by_name() {
    for wrong in ["1,50", "-1", "NaN", "inf", "five"] {
        let run = Sandbox::new().set("CLAUDE_METERED_ALERT", wrong).metered(&[]).run();
        assert_eq!(run.code(), 2);
        assert_holds(&run.stderr, &["CLAUDE_METERED_ALERT", "a number of dollars"]);
    }
}
