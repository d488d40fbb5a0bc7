//! `meter status`: the segment for Claude Code's status line.

use crate::support::*;

pub fn status(sandbox: &Sandbox, launch: &Held) -> String {
    let id = &launch.seen.env["CLAUDE_METERED_LAUNCH"];
    sandbox.metered(&["meter", "status"]).env("CLAUDE_METERED_LAUNCH", id).run().stdout
}

/// In a time zone where it is now about noon.
pub fn at_noon() -> Sandbox {
    let hour = jiff::Timestamp::now().as_second() / 3600 % 24;
    let mut sandbox = Sandbox::new();
    sandbox.set("TZ", format!("XXX{}", hour - 12));
    sandbox
}

fn costing(session: &str, minutes_ago: i64, source: &str, cost: f64) -> String {
    let time_ms = jiff::Timestamp::now().as_millisecond() - minutes_ago * 60_000;
    export("2.1.358", &[Record { time_ms, ..request(source, cost).with("session.id", session) }])
}

#[test]
fn it_says_nothing_outside_a_launch_or_before_its_first_request() {
    let sandbox = at_noon();
    let outside = sandbox.meter("status");
    assert_eq!((outside.code(), &*outside.stdout, &*outside.stderr), (0, "", ""));
    let launch = sandbox.hold(&[]);
    assert_eq!(status(&sandbox, &launch), "");
    launch.post(&costing("s", 0, "sdk", 0.5));
    assert_eq!(status(&sandbox, &launch), "est. $0.50 · $30.00/h · today $0.50\n");
    let id = launch.finish().json["launch"].as_str().unwrap().to_owned();
    let after = sandbox.metered(&["meter", "status"]).env("CLAUDE_METERED_LAUNCH", id).run();
    assert_eq!(after.stdout, "");
}

#[test]
fn the_pace_is_of_the_last_ten_minutes_and_summaries_show_when_they_matter() {
    let sandbox = at_noon();
    let launch = sandbox.hold(&[]);
    launch.post(&costing("s", 30, "sdk", 3.0));
    assert_eq!(status(&sandbox, &launch), "est. $3.00 · $0.00/h · today $3.00\n");
    launch.post(&costing("s", 9, "agent_summary", 1.0));
    let expected = "est. $4.00 · $6.00/h · today $4.00 · hidden 25.0% · summaries 25.0%\n";
    assert_eq!(status(&sandbox, &launch), expected);
    launch.finish();
}

#[test]
fn today_is_every_session_wherever_history_has_it() {
    let sandbox = at_noon();
    sandbox.import(&costing("imported", 60, "sdk", 1.0));
    let (launch, other) = (sandbox.hold(&[]), sandbox.hold(&[]));
    other.post(&costing("other", 24 * 60, "sdk", 100.0));
    other.post(&costing("other", 50, "sdk", 2.0));
    sandbox.whole_report();
    other.post(&costing("other", 23 * 60, "sdk", 100.0));
    other.post(&costing("other", 40, "sdk", 4.0));
    sandbox.launch(&[], &costing("ended", 30, "sdk", 8.0));
    launch.post(&costing("own", 20, "sdk", 16.0));

    let expected = "est. $16.00 · $0.00/h · today $31.00\n";
    assert_eq!(status(&sandbox, &launch), expected);
    let report = sandbox.meter("report --since today --format json");
    assert_dollars(&report.json["total"]["cost_usd"], 31.0);
    assert_eq!(status(&sandbox, &launch), expected);
    launch.finish();
    other.finish();
}
