//! Every output as a whole: text at 80 and 50 columns, JSON, CSV and HTML.

use crate::support::events::{self, recording};
use crate::support::snapshot::on_screens;
use crate::support::*;

/// Two days of imported work, and then a launch whose mitigations failed.
fn with_history() -> Sandbox {
    let sandbox = Sandbox::new();
    let mut earlier = Conversation::new("earlier-session");
    earlier.pause(-24 * 60).hit(80_000).hits(60, 500).pause(20).miss(500).hits(60, 500);
    sandbox.import(
        &(earlier.aside("prompt_suggestion").export() + "\n" + &recording(events::PAUSE_AND_MODEL)),
    );
    sandbox.launch(&["--mitigate=summaries,titles"], &recording(events::OLD_CLIENT));
    sandbox
}

fn suggestions(cost: f64) -> String {
    Conversation::new("s")
        .hits(30, 2_000)
        .aside("prompt_suggestion")
        .with("cost_usd", cost)
        .export()
}

#[test]
fn exit_summaries() {
    let gap = export("2.1.358", &[request("sdk", 1.0).with("event.sequence", 4)]);
    let arn = |end: &str| {
        format!("arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/{end}")
    };
    let mut guessed = Conversation::new("s");
    for model in [arn("abc123"), arn("xyz789"), "local-coder:30b".into()] {
        guessed.switch_to(&model).hits(2, 9_000).aside("agent_summary");
    }
    let mut uncached = Conversation::new("s");
    uncached.request("sdk", [30_000, 0, 0]).request("sdk", [31_000, 0, 0]);
    let cases = [
        ("old_client", "auto", recording(events::OLD_CLIENT)),
        ("old_client_line", "line", recording(events::OLD_CLIENT)),
        ("rebuilds", "full", recording(events::CACHE)),
        ("rebuilds_line", "line", recording(events::CACHE)),
        ("suggestions", "auto", suggestions(0.17)),
        ("little_hidden", "auto", suggestions(0.01)),
        ("little_hidden_full", "full", suggestions(0.01)),
        ("guessed_prices", "full", guessed.export()),
        ("uncached", "auto", uncached.export()),
        ("partial", "auto", gap),
        ("not_measured", "auto", String::new()),
    ];
    for (name, mode, bodies) in cases {
        let mut sandbox = Sandbox::new();
        let steps = format!("post {}", sandbox.write("bodies", bodies));
        sandbox.set("STAND_IN", steps).write("data/announced", "");
        let screens = on_screens(|| sandbox.metered(&["--meter-summary", mode]));
        sandbox.assert_snapshot(&format!("exit_{name}"), &screens);
    }
}

#[test]
fn text_commands() {
    let sandbox = with_history();
    for (name, words) in [
        ("last", "last"),
        ("last_session", "last --launch earlier"),
        ("advice", "advice --since all"),
        ("report_by_source", "report --since all"),
        ("report_with_changes", "report --since 2027-01-02 --until 2027-01-02"),
        ("report_by_version", "report --since all --by version"),
        ("report_by_hour", "report --since all --by hour"),
        ("report_top", "report --since all --by session --top 2"),
        ("report_by_agent_type", "report --since all --by agent-type"),
        ("mitigations", "mitigations"),
        ("demo", "demo"),
    ] {
        sandbox.assert_screens(name, words);
    }
}

#[test]
fn the_list() {
    let sandbox = Sandbox::new();
    for (session, days) in [("a", 700), ("b", 701)] {
        sandbox.import(
            &Conversation::new(session)
                .pause(-days * 1440)
                .hits(3, 9_000)
                .pause(75)
                .miss(9)
                .export(),
        );
    }
    sandbox.assert_snapshot("list_json", &sandbox.meter("list --since all --format json").stdout);
    sandbox.assert_screens("list", "list --since all");
}

#[test]
fn other_formats() {
    let sandbox = with_history();
    for (name, words) in [
        ("last_json", "last --format json"),
        ("advice_json", "advice --since all --format json"),
        ("report_json", "report --since all --by version --format json"),
        ("report_csv", "report --since all --format csv"),
        ("report_html", "report --since 2027-01-01 --until 2027-01-02 --format html"),
        ("report_markdown", "report --since 2027-01-02 --until 2027-01-02 --format markdown"),
    ] {
        sandbox.assert_snapshot(name, &sandbox.meter(words).stdout);
    }
}

#[test]
fn the_readme_shows_the_demo() {
    let demo = Sandbox::new().meter("demo").stderr;
    let (_, summary) = demo.split_once("\n\n").unwrap();
    assert!(include_str!("../../README.md").contains(summary), "{summary}");
}
