//! `meter advice`, and what the summary takes from history.

use serde_json::{Value, json};

use crate::support::*;

fn rating(sandbox: &Sandbox, name: &str) -> Value {
    let all = sandbox.meter("advice --format json").json["advice"].take();
    all.as_array().unwrap().iter().find(|rating| rating["mitigation"] == name).unwrap().clone()
}

/// Rounds of ten requests with a pause of ten minutes after each.
fn with_pauses(session: &str, rounds: usize, has_an_hour: bool) -> Conversation {
    let mut conversation = Conversation::recent(session, 600);
    conversation.writes_for_an_hour = has_an_hour;
    conversation.hit(50_000);
    for _ in 0..rounds {
        conversation.hits(9, 100).pause(10);
        if has_an_hour {
            conversation.hit(100)
        } else {
            conversation.miss(100)
        };
    }
    conversation
}

/// Of a dollar each, and a summary for each of `share` of that.
fn with_summaries(session: &str, share: f64) -> Conversation {
    let mut conversation = Conversation::recent(session, 60);
    for _ in 0..10 {
        conversation.hit(100).with("cost_usd", 1.0);
        if share > 0.0 {
            conversation.request("agent_summary", [9_000, 0, 0]).with("cost_usd", share);
        }
    }
    conversation
}

#[test]
fn the_promised_saving_is_the_real_difference_and_shows_afterwards() {
    let (plain, hourly) = (Sandbox::new(), Sandbox::new());
    let before = plain.launch(&[], &with_pauses("s", 12, false).export());
    let after = hourly.launch(&["--mitigate=cache"], &with_pauses("s", 12, true).export());
    let cost = |run: &Finished| run.json["total"]["cost_usd"].as_f64().unwrap();
    let difference = cost(&before) - cost(&after);

    let promised = rating(&plain, "cache");
    assert_dollars(&promised["saves_usd"], difference);
    assert_dollars(&before.json["advice"][0]["saves_usd"], difference);
    assert_eq!((&promised["recommended"], &promised["in_use"]), (&json!(true), &json!(false)));
    assert_holds(
        &before.stderr,
        &["A one-hour cache would have saved $", "in the last 30 days", "claude --mitigate cache"],
    );
    assert!(plain.meter("advice").stdout.ends_with("\nexport CLAUDE_METERED_MITIGATE=cache\n"));

    assert_eq!(after.json["mitigations"][0]["verdict"], "held");
    assert_dollars(&rating(&hourly, "cache")["has_saved_usd"], difference);
    assert_eq!(rating(&hourly, "agent-cache")["recommended"], false);
}

#[test]
fn a_longer_lifetime_needs_a_hundred_requests_from_any_launches() {
    for is_taken_in in [false, true] {
        let sandbox = Sandbox::new();
        let first = sandbox.launch(&[], &with_pauses("a", 9, false).export());
        assert!(!first.stderr.contains("--mitigate"));
        if is_taken_in {
            assert_eq!(rating(&sandbox, "cache")["recommended"], false);
        }
        let second =
            sandbox.launch(&["--meter-summary=full"], &with_pauses("b", 1, false).export());
        assert_holds(&second.stderr, &["claude --mitigate cache"]);
        assert_eq!(second.json["advice"][0]["saves_usd"], rating(&sandbox, "cache")["saves_usd"]);
    }
}

#[test]
fn without_pauses_an_hour_costs_more_and_is_left_or_dropped() {
    let mut sandbox = Sandbox::new();
    sandbox.launch(&[], &Conversation::recent("a", 60).hits(120, 1_000).export());
    assert_dollars(&rating(&sandbox, "cache")["saves_usd"], -120_000.0 * 0.75 * 5e-6);
    assert!(sandbox.meter("advice").stdout.ends_with("Leave the switches as they are.\n"));

    sandbox.set("CLAUDE_METERED_MITIGATE", "cache,titles");
    let mut hourly = Conversation { writes_for_an_hour: true, ..Conversation::recent("b", 30) };
    sandbox.launch(&[], &hourly.hits(50, 1_000).export());
    assert_holds(
        rating(&sandbox, "cache")["text"].as_str().unwrap(),
        &["now costs more than it saves"],
    );
    assert_eq!(
        sandbox.meter("advice --format json").json["export"],
        "export CLAUDE_METERED_MITIGATE=titles"
    );
}

#[test]
fn subagents_are_weighed_apart() {
    let sandbox = Sandbox::new();
    let records = with_pauses("s", 12, false).records.into_iter();
    let records: Vec<Record> =
        records.map(|r| r.with("query_source", "agent:custom").with("agent_id", "a")).collect();
    assert_holds(
        &sandbox.launch(&[], &export("2.1.358", &records)).stderr,
        &["--mitigate agent-cache"],
    );
    assert_eq!(rating(&sandbox, "agent-cache")["recommended"], true);
    assert_eq!(rating(&sandbox, "cache")["saves_usd"], 0.0);
}

#[test]
fn the_mildest_switch_that_the_client_has_is_advised() {
    for (version, expected) in [("2.1.358", "summaries"), ("2.1.312", "fork")] {
        let mut sandbox = Sandbox::new();
        // With this set, an update would not help.
        sandbox.set("ANTHROPIC_DEFAULT_HAIKU_MODEL", "claude-haiku-4-5");
        sandbox.launch(&[], &with_summaries("s", 0.2).export_as(version));
        let advice = sandbox.meter("advice --format json").json;
        assert_eq!(advice["export"], format!("export CLAUDE_METERED_MITIGATE={expected}"));
        assert_eq!(advice["advice"].as_array().unwrap().len(), 9);
        assert_dollars(&rating(&sandbox, expected)["saves_usd"], 2.0);
    }
}

#[test]
fn an_update_or_a_failure_is_not_passed_off_as_a_saving() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], &with_summaries("old", 0.2).export_as("2.1.312"));
    sandbox.launch(&["--mitigate=summaries"], &with_summaries("failed", 0.2).export_as("2.1.312"));
    assert_eq!(rating(&sandbox, "summaries")["recommended"], false);
    sandbox.launch(&[], &with_summaries("updated", 0.001).export());
    assert_eq!(sandbox.meter("advice --format json").json["export"], json!(null));
    sandbox.launch(&["--mitigate=summaries"], &with_summaries("stopped", 0.0).export());
    assert_dollars(&rating(&sandbox, "summaries")["has_saved_usd"], 0.01);
    sandbox.assert_screens("report_by_mitigation", "report --by mitigation --since all");
}

#[test]
fn advice_keeps_what_is_chosen() {
    let mut sandbox = Sandbox::new();
    sandbox.set("CLAUDE_METERED_MITIGATE", "summaries");
    let body = Conversation::new("s")
        .hit(9_000)
        .hits(20, 10)
        .aside("prompt_suggestion")
        .with("cost_usd", 0.1)
        .export();
    assert_holds(&sandbox.launch(&[], &body).stderr, &["claude --mitigate summaries,suggestions"]);
}

#[test]
fn an_empty_history_has_no_advice_to_give() {
    let sandbox = Sandbox::new();
    assert!(sandbox.meter("advice").stdout.starts_with("History is empty."));
    assert_eq!(rating(&sandbox, "cache")["recommended"], false);
}

fn text(sandbox: &Sandbox, name: &str) -> String {
    rating(sandbox, name)["text"].as_str().unwrap().to_owned()
}

#[test]
fn on_an_old_client_the_update_comes_before_any_switch() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], &with_summaries("s", 0.2).export_as("2.1.312"));
    assert_eq!(sandbox.meter("advice --format json").json["export"], json!(null));
    for command in ["advice", "report --format markdown"] {
        assert_holds(
            &sandbox.meter(command).stdout,
            &["An update would shrink summaries:", "`claude update`", "2.1.312 is older"],
        );
    }
}

#[test]
fn requests_that_could_not_be_examined_are_no_evidence() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], &Conversation::recent("", 900).hits(120, 100).export());
    assert_eq!(rating(&sandbox, "cache")["saves_usd"], json!(null));
    assert_holds(&sandbox.meter("advice").stdout, &["unknown for 120 requests"]);
    let launch = sandbox.launch(&[], &with_pauses("s", 3, false).export());
    assert!(!launch.stderr.contains("--mitigate"));
    assert_holds(&text(&sandbox, "cache"), &["it takes 100 requests to tell"]);
}

#[test]
fn a_flag_that_was_tried_once_is_not_kept_for_nothing() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], &with_summaries("a", 0.001).export());
    let mut exports = Vec::new();
    for session in ["b", "c"] {
        sandbox.launch(&["--mitigate=background"], &with_summaries(session, 0.0).export());
        exports.push(sandbox.meter("advice --format json").json["export"].take());
    }
    assert_eq!(exports, [json!(null), json!("export CLAUDE_METERED_MITIGATE=background")]);
}

#[test]
fn a_subscriptions_hour_is_not_put_down_to_the_switch() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], &with_pauses("a", 12, true).export());
    sandbox.launch(&["--mitigate=cache"], &with_pauses("b", 12, true).export());
    assert_eq!(text(&sandbox, "cache"), "Drop it: your cache lasts an hour without it.");
}

#[test]
fn a_run_that_could_not_test_a_switch_does_not_clear_its_failure() {
    let sandbox = Sandbox::new();
    sandbox.launch(&["--mitigate=summaries"], &with_summaries("a", 0.2).export());
    let mut headless = Conversation { source: "sdk".into(), ..Conversation::recent("b", 5) };
    sandbox.launch(&["--mitigate=summaries", "-p"], &headless.hit(100).export());
    assert_holds(&text(&sandbox, "summaries"), &["did not work"]);
}

#[test]
fn cost_that_no_switch_stops_is_named() {
    let sandbox = Sandbox::new();
    let mut conversation = with_summaries("s", 0.0);
    sandbox.launch(&[], &conversation.aside("extract_memories").with("cost_usd", 10.0).export());
    assert_holds(
        &sandbox.meter("advice").stdout,
        &["$10.00 (50.0%) went on extract_memories. No switch"],
    );
}

#[test]
fn a_recap_that_keeps_the_cache_alive_is_worth_keeping() {
    let session = |has_recap: bool, minutes: i64| {
        let mut conversation = Conversation::recent("s", 60);
        conversation.hit(50_000).hits(2, 1_000).pause(3);
        if has_recap {
            conversation.aside("away_summary");
        }
        conversation.pause(minutes - 3);
        let is_alive = has_recap || minutes < 5;
        if is_alive { conversation.hit(100) } else { conversation.miss(100) }.export()
    };
    for (minutes, pays) in [(6, false), (4, true)] {
        let sandbox = Sandbox::new();
        let with = sandbox.launch(&[], &session(true, minutes));
        let without = Sandbox::new().launch(&[], &session(false, minutes));
        let cost = |run: &Finished| run.json["total"]["cost_usd"].as_f64().unwrap();
        let recaps = rating(&sandbox, "recaps");
        assert_dollars(&recaps["saves_usd"], cost(&with) - cost(&without));
        assert_dollars(&with.json["advice"][0]["saves_usd"], cost(&with) - cost(&without));
        assert_eq!(recaps["recommended"], pays);
        assert_eq!(with.stderr.contains("--mitigate recaps"), pays);
    }
}

#[test]
fn an_hour_would_not_have_kept_a_cache_that_a_new_model_emptied() {
    let (sandbox, mut conversation) = (Sandbox::new(), Conversation::recent("s", 60));
    conversation.hits(3, 10_000).pause(10).switch_to("claude-sonnet-5-6").miss(0).hits(2, 0);
    sandbox.launch(&[], &conversation.export());
    assert_dollars(&rating(&sandbox, "cache")["saves_usd"], -30_000.0 * 0.75 * (5e-6 + 2e-6));
}

#[test]
fn advice_on_pauses_has_the_lifetime_and_comes_only_where_it_would_have_paid() {
    for (size, writes_for_an_hour, expected) in [
        (100_000, false, None),
        (240_000, false, Some("Your cache lasts 5 minutes.")),
        (240_000, true, Some("Your cache lasts 60 minutes.")),
    ] {
        let sandbox = Sandbox::new();
        let mut work = Conversation { writes_for_an_hour, ..Conversation::recent("s", 200) };
        work.hit(20_000).hit(size - 20_000).hit(0).pause(90).miss(0);
        let run = sandbox.launch(&["--meter-summary=full"], &work.export());
        for text in [&run.stderr, &sandbox.meter("advice").stdout] {
            assert_eq!(text.contains("`/compact`"), expected.is_some(), "{text}");
            assert_holds(text, expected.as_slice());
        }
        if expected.is_some() && !writes_for_an_hour {
            // Written after the pause: 105k in place of 240k. Before it: a read and a summary.
            let saving = 134_997.0 * 6.25e-6 - 240_000.0 * 0.5e-6 - 15_000.0 * 25e-6;
            assert_dollars(&run.json["advice"][0]["saves_usd"], saving);
        }
    }
}

#[test]
fn compacting_is_weighed_by_a_replay_and_is_no_hidden_cost() {
    let (sandbox, mut conversation) = (Sandbox::new(), Conversation::recent("s", 60));
    conversation.hit(20_000).hit(240_000).hit(20_000).hits(100, 0);
    // After a real compaction nothing is left to save.
    conversation.context = 0;
    let run =
        sandbox.launch(&[], &conversation.event("compaction").miss(50_000).hits(9, 0).export());
    let once = 15_000.0 * 25e-6 + 20_003.0 * 0.5e-6 + 85_000.0 * 6.25e-6;
    let saving = 100.0 * (280_000.0 - 105_000.0) * 0.5e-6 - once;
    assert_dollars(&rating(&sandbox, "compact")["saves_usd"], saving);
    assert_dollars(&run.json["advice"][0]["saves_usd"], saving);
    assert_eq!(run.json["hidden"]["cost_usd"], 0.0);

    let advice = sandbox.meter("advice").stdout;
    assert!(advice.starts_with("Compacting at 300k tokens would have saved about $7.83:"));
    assert_holds(&advice, &["you lose detail", "Little or nothing more to save: summaries, fork,"]);
    for command in ["last", "report", "report --format markdown", "report --format html"] {
        assert_holds(&sandbox.meter(command).stdout, &["--mitigate compact", "you lose detail"]);
    }
}

#[test]
fn a_switch_in_use_has_one_figure() {
    let mut sandbox = Sandbox::new();
    sandbox.launch(&[], &with_summaries("before", 0.3).export());
    sandbox.set("CLAUDE_METERED_MITIGATE", "summaries");
    sandbox.launch(&[], &with_summaries("after", 0.0).export());
    let advice = sandbox.meter("advice").stdout;
    assert_holds(&advice, &["$3.00  Keep it"]);
    assert!(!advice.contains("$6.00") && advice.matches("$3.00").count() == 1, "{advice}");
}
