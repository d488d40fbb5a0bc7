//! What the summary says, and how it looks.

use claude_metered::model::Usd;
use claude_metered::model::figures::{money, percent, tokens};

use crate::support::events::{self, event, recording};
use crate::support::*;

fn quiet() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.set("CLAUDE_METERED_HISTORY", 0);
    sandbox
}

fn transcript(cost: f64) -> Record {
    request("agent_summary", cost).with("cache_read_tokens", 50_000)
}

#[test]
fn mode_off_prints_nothing() {
    assert_eq!(quiet().launch(&["--meter-summary=off"], &recording(events::OLD_CLIENT)).stderr, "");
}

#[test]
fn auto_mode_makes_it_partial_on_a_client_that_hides_its_classifier() {
    for (version, verdict, expected) in [
        ("2.1.312", "allow", "partial unreported_classifier"),
        ("2.1.312", "unavailable", "complete"),
        ("2.1.358", "allow", "complete"),
    ] {
        let records =
            [request("sdk", 1.0), event("tool_decision").with("classifier_verdict", verdict)];
        assert_eq!(quiet().launch(&[], &export(version, &records)).standing(), expected);
    }
}

#[test]
fn failed_requests_are_counted_but_not_cancelled_ones() {
    let cancelled = event("api_error").with("request_status", "cancelled");
    let records =
        [request("sdk", 1.0), event("api_error"), event("api_retries_exhausted"), cancelled];
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.launch(&[], &export("2.1.358", &records)).json["failed_requests"], 1);
    assert_holds(&sandbox.meter("last").stdout, &["1 request failed."]);
}

#[test]
fn never_a_false_zero() {
    let silent = quiet().launch(&[], "");
    assert_eq!(silent.standing(), "none no_events");
    assert!(silent.json["agent_summary"]["share"]["cost"].is_null());
    assert!(silent.stderr.contains("not measured") && !silent.stderr.contains('%'));

    let idle = quiet().launch(&[], &export("2.1.358", &[event("plugin_loaded")]));
    assert_eq!((&*idle.standing(), &*idle.stderr), ("complete", ""));

    let gap =
        quiet().launch(&[], &export("2.1.358", &[request("sdk", 1.0).with("event.sequence", 4)]));
    assert_holds(&gap.stderr, &["partial", "gap"]);
}

#[test]
fn advice_follows_the_data_and_the_version() {
    let short = request("agent_summary", 1.0);
    let cases: [(&str, &str, Record, &[&str]); 7] = [
        ("2.1.319", "", transcript(1.0), &["2.1.319 is older than 2.1.328", "claude update"]),
        (
            "2.1.358",
            "ANTHROPIC_DEFAULT_HAIKU_MODEL",
            transcript(1.0),
            &["HAIKU_MODEL is set", "--mitigate summaries`", "(you lose the live labels)"],
        ),
        (
            "2.1.312",
            "ANTHROPIC_SMALL_FAST_MODEL",
            transcript(1.0),
            &["FAST_MODEL is set", "--mitigate fork"],
        ),
        (
            "2.1.358",
            "",
            transcript(1.0),
            &[
                "status label.\n  Stopping agent_summary would have saved $1.00:",
                "--mitigate summaries",
            ],
        ),
        ("2.1.358", "", short, &["Each one sent a short", "--mitigate summaries"]),
        ("", "", transcript(1.0), &["--mitigate fork"]),
        (
            "2.1.358",
            "",
            request("prompt_suggestion", 1.0),
            &["all hidden cost 10.0% of an est. $10.00", "--mitigate suggestions"],
        ),
    ];
    for (version, pin, record, phrases) in cases {
        let mut sandbox = quiet();
        sandbox.set(if pin.is_empty() { "UNRELATED" } else { pin }, "haiku");
        let run =
            sandbox.launch(&[], &export(version, &[request("repl_main_thread", 9.0), record]));
        assert_holds(&run.stderr, phrases);
    }
}

#[test]
fn the_table_shows_from_one_and_from_five_percent() {
    let has_table = |source: &str, cost: f64| {
        let body = export("2.1.358", &[request("sdk", 100.0 - cost), request(source, cost)]);
        quiet().launch(&[], &body).stderr.contains("  tokens  ")
    };
    assert!(has_table("agent_summary", 1.0) && !has_table("agent_summary", 0.99));
    for source in [
        "away_summary",
        "model_validation",
        "extract_memories_first_look",
        "subagent_config_classifier",
    ] {
        assert!(has_table(source, 5.0) && !has_table(source, 4.99));
    }
    assert!(!has_table("compact", 50.0));
}

#[test]
fn it_fits_the_terminal_and_heeds_no_color() {
    let hostile =
        request("\x1b]0;owned\x07\u{202e}宽宽宽宽宽宽宽宽宽宽宽宽宽宽宽宽宽宽宽宽", 1234.5);
    let records =
        [hostile.with("model", "us.anthropic.claude-opus-5-5-20270101-v1:0"), transcript(9.99)];
    for (columns, no_color) in [(80, ""), (50, ""), (50, "1"), (200, "1")] {
        let sandbox = Sandbox::new();
        let body = sandbox.write("body", export("2.1.312", &records));
        let mut command = sandbox.metered(&["--mitigate", "overhead", "--meter-summary=full"]);
        command.env("STAND_IN", format!("post {body}")).env("NO_COLOR", no_color);
        let mut terminal = Terminal::start(command, columns);
        terminal.finish();
        let raw = String::from_utf8(terminal.raw.clone()).unwrap();
        let plain = anstream::adapter::strip_str(&raw).to_string();
        let widest = plain.lines().map(unicode_width::UnicodeWidthStr::width).max().unwrap();
        assert!(widest <= columns.min(80).into(), "{plain}");
        assert_eq!(raw.contains('\x1b'), no_color.is_empty());
        assert!(!raw.contains("\x1b]") && !raw.contains(['\x07', '\u{202e}']));
        assert_holds(&plain, &["0.8%", "$1,234.50"]);
    }
}

#[test]
fn rounding_never_hides_or_completes() {
    assert_eq!(
        [0.0, 0.0004, 0.9996, 1.0].map(|s| percent(Some(s))),
        ["0.0%", "<0.1%", ">99.9%", "100.0%"]
    );
    let dollars = [0.0, 0.004, 0.005, 999.995].map(|d| money(Usd::from_dollars(d)));
    assert_eq!(dollars, ["$0.00", "<$0.01", "$0.01", "$1,000.00"]);
    assert_eq!(
        [999, 1000, 9_996, 999_499, 999_500].map(tokens),
        ["999", "1.00k", "10.0k", "999k", "1.00M"]
    );
}

#[test]
fn below_a_dollar_only_what_a_switch_would_stop_gets_a_table() {
    let has_table = |conversation: &mut Conversation| {
        quiet().launch(&[], &conversation.export()).stderr.contains("  tokens  ")
    };
    let begun = |size: u64| Conversation::new("s").hits(3, size / 3).clone();
    assert!(!has_table(begun(170_000).pause(6).miss(0)));
    assert!(has_table(begun(180_000).pause(6).miss(0)));
    assert!(has_table(begun(3_000).aside("prompt_suggestion")));
    assert!(!has_table(begun(3_000).aside("extract_memories")));
}

#[test]
fn from_a_dollar_on_it_says_where_most_went_and_which_agent_took_it() {
    let exit = |turns: usize, agent: &str| {
        let mut main = Conversation::new("s");
        let mut work = Conversation::new("s").of_agent(agent, "agent:builtin:Explore");
        let records =
            [&main.hits(3, 100).records[..], &work.hit(1_000).hit(60_000).hits(turns, 0).records];
        quiet().launch(&[], &export("2.1.358", &records.concat())).stderr
    };
    assert_eq!(exit(3, "a1").lines().count(), 1);
    assert_eq!(
        exit(35, "a1b2c3d4e5"),
        "claude-metered: agent_summary 0.0%, all hidden cost 0.0% of an est. $1.55.\n  \
         Most went on re-reading the conversation (67.7%). One agent, Explore a1b2c3d,\n  \
         took $1.54 in 3 minutes.\n"
    );
    assert!(!exit(35, "\x1b[2J").contains('\x1b'));
}

#[test]
fn the_cause_of_expensive_summaries_is_named_beside_a_larger_rebuild() {
    let mut conversation = Conversation::recent("s", 60);
    conversation.hits(3, 30_000).aside("agent_summary").pause(9).miss(0);
    let pin = "ANTHROPIC_DEFAULT_HAIKU_MODEL";
    for (version, variable, phrases) in [
        ("2.1.358", pin, [pin, "--mitigate summaries"]),
        ("2.1.312", "UNRELATED", ["2.1.312 is older", "claude update"]),
    ] {
        let mut sandbox = Sandbox::new();
        let body = conversation.clone().export_as(version);
        assert_holds(&sandbox.set(variable, "haiku").launch(&[], &body).stderr, &phrases);
        for command in ["last", "advice", "report"] {
            assert_holds(&sandbox.meter(command).stdout, &phrases);
        }
    }
}
