//! `meter report`.

use std::process::Stdio;

use serde_json::json;

use crate::support::events::event;
use crate::support::*;

/// "key=cost" for each group.
fn groups(sandbox: &Sandbox, options: &str) -> String {
    let run = sandbox.meter(&format!("report --format json {options}"));
    let groups = run.json["groups"].as_array().unwrap_or_else(|| panic!("{run:?}")).iter();
    let groups = groups
        .map(|group| format!("{}={}", group["key"].as_str().unwrap(), group["total"]["cost_usd"]));
    groups.collect::<Vec<_>>().join(" ").replace(".0", "")
}

fn before_and_after() -> Sandbox {
    let sandbox = Sandbox::new();
    let summary = request("agent_summary", 2.0).with("agent_id", "a1").with("model", "haiku");
    let before = [request("sdk", 6.0), summary].map(|record| record.at("2025-12-28T12:00:00Z"));
    sandbox.launch(&[], &export("2.1.99", &before));

    let mut command = sandbox.metered(&["--mitigate=summaries"]);
    command.current_dir(sandbox.path("bin"));
    let launch = sandbox.hold_command(command);
    launch.post(&export(
        "2.1.358",
        &[request("sdk", 12.0).with("session.id", "s2").at("2026-01-01T12:00:00Z")],
    ));
    launch.finish();
    sandbox
}

#[test]
fn every_grouping() {
    let sandbox = before_and_after();
    let home = sandbox.home.display();
    let expected = [
        ("source", "sdk=18 agent_summary=2"),
        ("model", "claude-opus-5-5=18 haiku=2"),
        ("day", "2025-12-28=8 2026-01-01=12"),
        ("week", "2025-W52=8 2026-W01=12"),
        ("month", "2025-12=8 2026-01=12"),
        ("project", &format!("{home}/bin=12 {home}/project=8")),
        ("session", "s2=12 s1=8"),
        ("agent", "(none)=18 a1=2"),
        ("version", "2.1.99=8 2.1.358=12"),
        ("mitigation", "summaries=12 none=8"),
    ];
    for (by, expected) in expected {
        assert_eq!(groups(&sandbox, &format!("--since all --by {by}")), expected);
    }
    let newest = sandbox.meter("last --format json").json["launch"].as_str().unwrap().to_owned();
    assert!(groups(&sandbox, "--since all --by launch").starts_with(&format!("{newest}=12 ")));
    let report = sandbox.meter("report --since all --by version --format json").json;
    assert_eq!(
        report["groups"][0]["agent_summary"]["share"],
        json!({"cost": 0.25, "tokens": 0.5, "requests": 0.5})
    );
}

#[test]
fn ranges_and_projects() {
    let sandbox = before_and_after();
    for (options, expected) in [
        ("--since 2026-01-01", "sdk=12"),
        ("--until 2025-12-28", "sdk=6 agent_summary=2"),
        ("--since all --project .", "sdk=6 agent_summary=2"),
        ("--since all --project bin", "sdk=12"),
        (
            &format!("--since all --project {}", sandbox.home.file_name().unwrap().display()),
            "sdk=18 agent_summary=2",
        ),
        ("--since all --project ..", "sdk=18 agent_summary=2"),
        ("--since all --project ../proj", ""),
    ] {
        assert_eq!(groups(&sandbox, options), expected, "{options}");
    }
    for wrong in [
        "--since tomorrow",
        "--since 2026-02-30",
        "--since 0d",
        "--since 9999w",
        "--json --format csv",
        "--top 0",
        "--fail-over x",
        "--since 2026-01-02 --until 2026-01-01",
    ] {
        assert_eq!(sandbox.meter(&format!("report {wrong}")).code(), 2, "{wrong}");
    }
}

#[test]
fn the_default_is_seven_days_with_the_gaps_in_coverage() {
    let sandbox = Sandbox::new();
    let ago = |days: i64| Record {
        time_ms: jiff::Timestamp::now().as_millisecond() - days * 86_400_000,
        ..request("sdk", 1.0)
    };
    sandbox.launch(&[], &export("2.1.358", &[ago(0), ago(5), ago(7)]));
    sandbox.launch(&[], "");
    sandbox.launch(&[], &export("2.1.358", &[event("x").with("event.sequence", 3)]));
    assert_eq!(
        (&*groups(&sandbox, "--by source"), &*groups(&sandbox, "--until 7d")),
        ("sdk=2", "sdk=1")
    );
    assert_holds(
        &sandbox.meter("report").stdout,
        &["3 launches: 1 partial, 1 not measured", "(UTC)", "█"],
    );
}

#[test]
fn days_are_local_through_daylight_saving() {
    let mut sandbox = Sandbox::new();
    let times = [
        "2026-11-01T03:59:59Z",
        "2026-11-01T04:00:00Z",
        "2026-11-02T04:59:59Z",
        "2026-11-02T05:00:00Z",
        "2026-11-02T18:15:00Z",
    ];
    sandbox.launch(&[], &export("2.1.358", &times.map(|time| request("sdk", 1.0).at(time))));
    let days = "--since all --by day";
    assert_eq!(
        groups(sandbox.set("TZ", "EST5EDT,M3.2.0,M11.1.0"), days),
        "2026-10-31=1 2026-11-01=2 2026-11-02=2"
    );
    assert_eq!(groups(&sandbox, "--since 2026-11-01 --until 2026-11-01"), "sdk=2");
    assert_eq!(
        groups(sandbox.set("TZ", "<+0545>-5:45"), days),
        "2026-11-01=2 2026-11-02=2 2026-11-03=1"
    );
}

#[test]
fn fail_over_is_a_gate() {
    let sandbox = before_and_after();
    let code =
        |limit: &str| sandbox.meter(&format!("report --since all --fail-over {limit}")).code();
    assert_eq!(["5", "9.9%", "10", "50"].map(code), [1, 1, 0, 0]);
    assert_eq!(Sandbox::new().meter("report --fail-over 0").code(), 0);
}

#[test]
fn an_empty_history_or_range_says_what_to_do() {
    let empty = Sandbox::new();
    assert_holds(&empty.meter("report").stdout, &["History is empty. Run Claude Code through"]);
    assert_eq!(empty.meter("report --format json").json["groups"], json!([]));
    assert_holds(
        &before_and_after().meter("report --since 2026-01-02").stdout,
        &["No requests", "--since all"],
    );
}

#[test]
fn outside_names_stay_text_in_every_format() {
    let sandbox = Sandbox::new();
    let names = ["=cmd|' /C calc'!A0", "<script>alert(1)</script>", "\x1b[2Ja,\"b\"\n"];
    sandbox.launch(&[], &export("2.1.358", &names.map(|name| request(name, 1.0))));
    let print =
        |format: &str| sandbox.meter(&format!("report --since all --format {format}")).stdout;
    assert!(
        ["table", "json", "csv", "html", "markdown"]
            .iter()
            .all(|format| !print(format).contains('\x1b'))
    );

    let csv = print("csv");
    let rows: Vec<csv::StringRecord> =
        csv::Reader::from_reader(csv.as_bytes()).records().flatten().collect();
    assert_eq!((rows.len(), &rows[2][0], &rows[2][2]), (3, "'=cmd|' /C calc'!A0", "1.0"));
    let page = print("html");
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script") && !page.contains("://"));
    assert_eq!(page.matches("<svg").count(), 1);
    assert_holds(&print("markdown"), &[r"| =cmd\|' /C", r"| \<script\>alert"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let sandbox = Sandbox::new();
    let records: Vec<Record> = (0..2000).map(|n| request(&format!("source-{n}"), 1.0)).collect();
    sandbox.launch(&[], &export("2.1.358", &records));
    for format in ["table", "json", "csv", "html", "markdown"] {
        let closed = Stdio::from(std::io::pipe().unwrap().1);
        let run = sandbox
            .metered(&["meter", "report", "--since=all", "--format", format])
            .stdout(closed)
            .run();
        assert_eq!((run.code(), &*run.stderr), (0, ""), "{format}");
    }
}

#[test]
fn the_table_fits_a_narrow_terminal() {
    let sandbox = before_and_after();
    let mut command = sandbox.metered(&["meter", "report", "--since=all", "--by=project"]);
    command.env("NO_COLOR", "1");
    let mut terminal = Terminal::start(command, 50);
    terminal.finish();
    let output = String::from_utf8_lossy(&terminal.raw);
    assert!(
        output.contains("25.0%") && output.lines().all(|line| line.chars().count() <= 50),
        "{output}"
    );
}

#[test]
fn hours_today_and_yesterday() {
    let mut sandbox = Sandbox::new();
    // A zone in which it is now just past noon.
    let hour = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).hour();
    sandbox.set("TZ", format!("UTC{:+}", hour - 12));
    let ago = |hours: i64, cost: f64| Record {
        time_ms: jiff::Timestamp::now().as_millisecond() - hours * 3_600_000,
        ..request("sdk", cost)
    };
    sandbox.import(&export("2.1.358", &[ago(1, 1.0), ago(7, 2.0), ago(24, 4.0), ago(48, 8.0)]));
    for (options, expected) in [
        ("--since 5h", "sdk=1"),
        ("--since today", "sdk=3"),
        ("--since yesterday", "sdk=7"),
        ("--since yesterday --until yesterday", "sdk=4"),
        ("--until 5h", "sdk=14"),
    ] {
        assert_eq!(groups(&sandbox, options), expected, "{options}");
    }
    let hours = groups(&sandbox, "--by hour --top 2");
    assert_eq!(
        hours
            .split(' ')
            .filter_map(|part| part.split_once(":00="))
            .map(|p| p.1)
            .collect::<Vec<_>>(),
        ["8", "4"]
    );
}

#[test]
fn a_posix_zone_is_named_by_its_offset() {
    let mut sandbox = Sandbox::new();
    assert_eq!(sandbox.set("TZ", "UTC+3").whole_report().json["time_zone"], "UTC-03:00");
}

#[test]
fn agent_types_take_their_summaries_and_a_label_changes_no_figure() {
    let sandbox = Sandbox::new();
    let of = |agent: &str, source: &str, cost: f64| request(source, cost).with("agent_id", agent);
    let records = [
        of("a1", "agent_summary", 1.0),
        of("a1", "agent:custom", 2.0),
        of("a2", "agent:custom", 4.0),
        of("a3", "agent:builtin:Explore", 8.0),
        of("", "agent:builtin:Explore", 16.0),
        request("sdk", 32.0),
    ];
    sandbox.launch(&[], &export("2.1.358", &records));
    assert_eq!(groups(&sandbox, "--since all --by agent-type"), "(none)=32 Explore=24 custom=7");
    sandbox.write(
        ".claude/projects/-p/s1/subagents/agent-a1.meta.json",
        r#"{"agentType":"reviewer"}"#,
    );
    sandbox.write(".claude/projects/-p/s1/subagents/agent-a2.meta.json", "{");
    assert_eq!(
        groups(&sandbox, "--since all --by agent-type"),
        "(none)=32 Explore=24 custom=4 reviewer=3"
    );
}

#[test]
fn a_wrong_clock_and_guessed_prices_are_pointed_out() {
    let sandbox = Sandbox::new();
    let mut conversation = Conversation::recent("s", -400 * 24 * 60);
    sandbox.launch(&[], &conversation.switch_to("local-coder:30b").hits(3, 100).export());
    assert_holds(
        &sandbox.meter("report").stdout,
        &["all hidden cost 0.0% of 909 tokens", "a wrong clock"],
    );
    assert_holds(&sandbox.meter("list").stdout, &["? Claude Code may have guessed"]);
}

#[test]
fn the_parts_are_the_same_at_exit_and_in_every_form() {
    let (sandbox, mut conversation) = (Sandbox::new(), Conversation::recent("s", 60));
    conversation.hit(10_000).hit(30_000).hit(0).aside("prompt_suggestion").aside("side_question");
    conversation.pause(6).miss(0).request("web_search_tool", [9, 0, 0]).with("cost_usd", 0.5);
    let run = sandbox.launch(&[], &conversation.export());
    let expected = [
        ("conversation", 3.0 * 29_997.0 * 0.5e-6),
        ("prefix", (10_000.0 + 3.0 * 10_003.0) * 0.5e-6),
        ("new_input", 40_000.0 * 6.25e-6 + 412.0 * 5e-6),
        ("output", 500.0 * 25e-6),
        ("rebuilds", 40_000.0 * 5.75e-6),
        ("own_requests", 40_000.0 * 0.5e-6 + 900.0 * 5e-6),
        ("unsplit", 0.5),
    ];
    expected.iter().for_each(|(part, cost)| assert_dollars(&run.json["parts"][part], *cost));
    assert_dollars(&run.json["total"]["cost_usd"], expected.iter().map(|part| part.1).sum());

    let report = sandbox.meter("report --by model --json").json;
    assert_eq!([&report["parts"], &report["groups"][0]["parts"]], [&run.json["parts"]; 2]);
    assert_eq!(sandbox.meter("last --json").json, run.json);
    assert!(report["previous"].is_null());
    let csv = sandbox.meter("report --by model --format csv").stdout;
    assert!(csv.ends_with(",0.23,0.0449955,0.0200045,0.25206,0.0125,0.0245,0.5\n"), "{csv}");
    for words in
        ["last", "report", "report --by day", "report --format markdown", "report --format html"]
    {
        assert_holds(&sandbox.meter(words).stdout, &["re-reading the conversation", "$0.25"]);
    }
}

#[test]
fn it_leads_with_the_change_from_the_period_before() {
    let sandbox = Sandbox::new();
    let days_ago = |days: i64| Conversation::recent(&days.to_string(), days * 1440);
    sandbox.import(&days_ago(30).hits(3, 1_000).export());
    sandbox.import(&days_ago(9).switch_to("claude-sonnet-5-6").hits(3, 100_000).export());
    let mut resumed = days_ago(3);
    sandbox.import(&resumed.hit(0).export_as("2.1.312"));
    sandbox.import(&resumed.hits(2, 0).export());
    sandbox.launch(&[], &days_ago(1).hits(3, 100_000).export());

    let text = sandbox.meter("report").stdout;
    assert!(
        text.starts_with("An est. $2.04 in the last 7 days, $1.26 more than in the 7 before.\n"),
        "{text}"
    );
    assert_holds(
        &text,
        &["+$1.13", "changes: opus-5-5 +$2.04, ~/project +$2.03.", "1 imported session. 1 launch."],
    );
    assert!(!text.contains("rebuilds") && !text.contains("  hidden"), "{text}");
    assert_dollars(&sandbox.meter("report --json").json["previous"]["parts"]["prefix"], 0.02);
    assert_eq!(sandbox.meter("report --since 2w --json").requests(), 9);
}
