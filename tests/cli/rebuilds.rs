//! Finding cache rebuilds, and pricing them.

use serde_json::{Value, json};

use crate::support::events::{self, recording};
use crate::support::*;

/// What a token of Opus costs more to write for five minutes than to read.
const OPUS: f64 = 6.25e-6 - 0.5e-6;

const CAUSE: &str = "cache_miss_cause";

/// "cause thread count tokens" for each kind.
fn kinds(json: &Value) -> String {
    let kind = |r: &Value| format!("{} {} {} {}", r["cause"], r["thread"], r["count"], r["tokens"]);
    let kinds: Vec<String> = json["rebuilds"].as_array().unwrap().iter().map(kind).collect();
    kinds.join(", ").replace('"', "")
}

/// With 52,000 tokens in the cache.
fn begun() -> Conversation {
    Conversation::new("s").hit(50_000).hits(2, 1_000).clone()
}

fn rewind(conversation: &mut Conversation) -> &mut Conversation {
    conversation.request("repl_main_thread", [3, 15_000, 30_000]).with(CAUSE, "messages_rewritten")
}

fn compact(conversation: &mut Conversation) -> &mut Conversation {
    conversation.event("compaction").request("repl_main_thread", [3, 0, 20_000])
}

/// Two calls in one request, a write for five minutes and a fee.
fn ask_the_advisor(conversation: &mut Conversation) -> &mut Conversation {
    let read = 2 * conversation.context;
    conversation
        .request("repl_main_thread", [6, read, 200])
        .with("cache_creation_5m_tokens", 200)
        .with("cache_creation_1h_tokens", 0)
        .with("cost_usd", 0.2)
}

/// A `/btw` that finds nothing in the cache.
fn ask_aside(conversation: &mut Conversation) -> &mut Conversation {
    conversation.request("side_question", [9, 0, 52_000])
}

#[test]
fn each_cause_live_in_history_and_imported() {
    type Story = fn(&mut Conversation) -> &mut Conversation;
    let cases: [(Story, &str); 28] = [
        (|c| c.pause(6).miss(500), "expired main 1 52000"),
        (|c| c.pause(4).miss(500), "changed main 1 52000"),
        (|c| c.pause(6).hit(500), ""),
        (|c| c.switch_to("claude-sonnet-5-6").miss(500).hit(9), "model main 1 52000"),
        (|c| c.pause(6).switch_to("claude-sonnet-5-6").miss(500).hit(9), "expired main 1 52000"),
        (|c| c.pause(6).miss(5).with(CAUSE, "effort_changed"), "expired main 1 52000"),
        (|c| c.miss(5).with(CAUSE, "model_changed,fast_mode_changed"), "fast_mode main 1 52000"),
        (|c| c.miss(5).with("speed", "fast"), "fast_mode main 1 52000"),
        (|c| rewind(c), ""),
        (|c| rewind(c.pause(6)), "expired main 1 30000"),
        (|c| ask_aside(c.pause(6)).hit(5), "expired main 1 52000"),
        (|c| compact(c.pause(6).request("compact", [9, 0, 52_000])), "expired main 1 52000"),
        (|c| compact(c.aside("compact")), ""),
        (|c| compact(c.request("compact", [9, 0, 52_000])), "changed main 1 52000"),
        (|c| ask_aside(c).with("effort", "low").hit(5), "effort main 1 52000"),
        (|c| ask_aside(c.switch_to("claude-sonnet-5-6")).hits(2, 5), "model main 1 52000"),
        (|c| c.pause(3).aside("side_question").pause(3).miss(5), "changed main 1 52000"),
        (|c| ask_the_advisor(c).hit(3_000), ""),
        (|c| c.miss(500).with("effort", "high"), "effort main 1 52000"),
        (|c| c.miss(500).with(CAUSE, "ttl_expired_5m"), "expired main 1 52000"),
        (|c| c.miss(500).with(CAUSE, "tools_changed"), "tools_changed main 1 52000"),
        (|c| c.pause(3).aside("prompt_suggestion").pause(3).miss(500), "changed main 1 52000"),
        (
            |c| c.pause(3).request("generate_session_title", [900, 0, 0]).pause(3).miss(5),
            "expired main 1 52000",
        ),
        (|c| c.event("compaction").miss(500), ""),
        (|c| c.event("compaction").with("success", "false").miss(500), "changed main 1 52000"),
        (|c| c.miss(500).with("cache_outcome", "expected"), ""),
        (|c| c.request("repl_main_thread", [3, 51_001, 5_000]), ""),
        (|c| c.request("repl_main_thread", [3, 10_000, 2_000]), "changed main 1 2000"),
    ];
    for (index, (story, expected)) in cases.into_iter().enumerate() {
        let (live, imported, body) = (Sandbox::new(), Sandbox::new(), story(&mut begun()).export());
        let run = live.launch(&[], &body);
        assert_eq!(kinds(&run.json), expected, "case {index}");
        assert_eq!(live.meter("last --format json").json, run.json, "case {index}");
        imported.import(&body);
        for report in [live.whole_report().json, imported.whole_report().json] {
            assert_eq!(
                (&report["rebuilds"], &report["hidden"]),
                (&run.json["rebuilds"], &run.json["hidden"])
            );
        }
    }
}

#[test]
fn the_price_is_the_write_less_the_read_at_each_lifetime() {
    let short = Sandbox::new().launch(&[], &begun().pause(6).miss(500).export());
    assert_dollars(&short.json["rebuilds"][0]["cost_usd"], 52_000.0 * OPUS);
    assert_dollars(&short.json["hidden"]["cost_usd"], 52_000.0 * OPUS);

    let mut long = Conversation { writes_for_an_hour: true, ..Conversation::new("s") };
    let body = long.hit(50_000).hits(2, 1_000).pause(30).miss(0).pause(61).miss(0).export();
    let run = Sandbox::new().launch(&[], &body);
    assert_eq!(kinds(&run.json), "expired main 1 52000, changed main 1 52000");
    assert_dollars(&run.json["hidden"]["cost_usd"], 104_000.0 * (10e-6 - 0.5e-6));
}

#[test]
fn each_agent_is_a_thread_and_without_ids_none_is_examined() {
    let agent = |id: &str| Conversation::new("s").of_agent(id, "agent:custom");
    let records =
        [begun(), agent("a").hit(9_000).hit(10).miss(10).clone(), agent("b").hit(20_000).clone()];
    let records = records.map(|conversation| conversation.records).concat();
    let run = Sandbox::new().launch(&[], &export("2.1.358", &records));
    assert_eq!(kinds(&run.json), "changed subagent 1 9010");

    let nameless: Vec<Record> =
        records.into_iter().map(|record| record.without("agent_id")).collect();
    let run = Sandbox::new().launch(&[], &export("2.1.300", &nameless));
    assert_eq!(
        (&run.json["rebuilds"], &run.json["hidden"]["unknown_requests"]),
        (&json!(null), &json!(4))
    );
    assert_holds(&run.stderr, &["Hidden cost may be higher"]);
}

#[test]
fn a_resumed_session_goes_on_from_history_taken_in_or_not() {
    for is_taken_in in [false, true] {
        let (sandbox, mut session) = (Sandbox::new(), begun());
        sandbox.launch(&[], &session.export());
        if is_taken_in {
            sandbox.whole_report();
        }
        let resumed = sandbox.launch(&[], &session.pause(90).miss(100).export());
        assert_eq!(kinds(&resumed.json), "expired main 1 52000");
        assert_dollars(&resumed.json["hidden"]["cost_usd"], 52_000.0 * OPUS);
        assert_eq!(sandbox.meter("last --format json").json, resumed.json);
        let fresh =
            sandbox.launch(&[], &Conversation::new("other").pause(99).miss(60_000).export());
        assert_eq!(kinds(&fresh.json), "");
    }
}

#[test]
fn a_recording_of_the_real_client_in_any_order_and_in_pieces() {
    let whole = recording(events::CACHE);
    let sandbox = Sandbox::new();
    sandbox.import(&whole);
    let expected = sandbox.whole_report().json;
    let rebuilds =
        "effort main 2 56208, changed main 2 56192, expired main 1 35503, model main 1 35154";
    assert_eq!(kinds(&expected), rebuilds);

    let pieces = Sandbox::new();
    let lines: Vec<&str> = whole.lines().collect();
    for offset in [2, 0, 1] {
        for line in lines.iter().rev().skip(offset).step_by(3) {
            pieces.meter(&format!("import {}", pieces.write("piece", line)));
        }
    }
    assert_eq!(pieces.whole_report().json, expected);
}

#[test]
fn a_recording_played_twice_is_no_rebuild() {
    let (sandbox, body) = (Sandbox::new(), begun().export());
    sandbox.launch(&[], &body);
    assert_eq!(kinds(&sandbox.launch(&[], &body).json), "");
    assert_eq!((sandbox.whole_report().requests(), &*kinds(&sandbox.whole_report().json)), (6, ""));
}

#[test]
fn costs_that_fit_no_rates_give_tokens_alone() {
    let flat = begun().pause(6).miss(500).hits(5, 700).records.clone();
    let flat: Vec<Record> = flat.into_iter().map(|record| record.with("cost_usd", 1.0)).collect();
    let sandbox = Sandbox::new();
    let run = sandbox.launch(&[], &export("2.1.358", &flat));
    assert_eq!(kinds(&run.json), "expired main 1 52000");
    assert!(
        run.json["rebuilds"][0]["cost_usd"].is_null() && run.json["hidden"]["cost_usd"].is_null()
    );
    assert_holds(
        &run.stderr,
        &["agent_summary 0.0% of an est. $9.00.", "52.0k", "unknown for 1 request"],
    );
}

#[test]
fn one_odd_cost_or_a_second_price_spoils_no_other() {
    let mut conversation = begun();
    conversation.hit(100).with("cost_usd", 7.0).hits(3, 100).pause(6).miss(0);
    conversation.switch_to("claude-sonnet-5-6");
    for _ in 0..4 {
        conversation.hit(100).with("model", "claude-opus-5-5");
    }
    conversation.pause(6).miss(0).with("model", "claude-opus-5-5");
    let run = Sandbox::new().launch(&[], &conversation.export());
    assert_dollars(&run.json["hidden"]["cost_usd"], 52_400.0 * OPUS + 52_800.0 * 2.4e-6);
}

#[test]
fn a_session_that_never_read_the_cache_is_priced_by_another_in_either_order() {
    let cold = Conversation::new("cold").hit(30_000).pause(6).miss(0).export();
    let warm = begun().export();
    for files in [[&cold, &warm], [&warm, &cold]] {
        let sandbox = Sandbox::new();
        files.into_iter().for_each(|file| sandbox.import(file));
        assert_dollars(&sandbox.whole_report().json["hidden"]["cost_usd"], 30_000.0 * OPUS);
    }
    assert!(Sandbox::new().launch(&[], &cold).json["rebuilds"][0]["cost_usd"].is_null());
}

#[test]
fn a_gateway_that_drops_the_cache_is_flagged_for_claude_models_only() {
    for (model, expected) in [("claude-opus-5-5", "uncached main 2 41000"), ("local-coder:30b", "")]
    {
        let mut conversation = Conversation::new("s");
        for input in [20_000, 21_000, 22_000] {
            conversation.switch_to(model).request("sdk", [input, 0, 0]);
        }
        let run = Sandbox::new().launch(&[], &conversation.export());
        assert_eq!(kinds(&run.json), expected);
        assert_eq!(run.stderr.contains("gateway"), !expected.is_empty());
    }
}

#[test]
fn a_gateway_that_caches_only_the_system_prompt_is_flagged() {
    let mut conversation = Conversation::new("s");
    conversation.request("sdk", [30_000, 0, 10_000]);
    for input in [31_000, 33_000, 36_000] {
        conversation.request("sdk", [input, 10_000, 0]);
    }
    let run = Sandbox::new().launch(&["--meter-summary=full"], &conversation.export());
    assert_eq!(kinds(&run.json), "uncached main 3 94000");
    assert_dollars(&run.json["hidden"]["cost_usd"], 94_000.0 * 4.5e-6);
    assert_holds(&run.stderr, &["gateway"]);
}

#[test]
fn a_compaction_after_a_pause_pays_for_one_rebuild() {
    let body = compact(begun().pause(6).request("compact", [9, 0, 52_000])).export();
    let run = Sandbox::new().launch(&[], &body);
    assert_dollars(&run.json["hidden"]["cost_usd"], 52_000.0 * OPUS);
    assert_dollars(&run.json["advice"][0]["saves_usd"], 52_000.0 * OPUS);
}

#[test]
fn only_a_cause_that_we_know_gets_advice() {
    for (cause, advice) in [
        ("model_changed,fast_mode_changed", Some("set `/fast` before you start")),
        ("tools_changed", Some("set up MCP servers")),
        ("something_new", None),
        ("", None),
    ] {
        let run = Sandbox::new().launch(&[], &begun().miss(5).with(CAUSE, cause).export());
        assert_dollars(&run.json["hidden"]["cost_usd"], 52_000.0 * OPUS);
        let text = run.json["advice"][0]["text"].as_str();
        assert_eq!(text.is_some(), advice.is_some(), "{cause}");
        assert_holds(text.unwrap_or_default(), advice.as_slice());
    }
}

#[test]
fn the_advisor_is_no_rebuild_no_failure_and_no_saving() {
    let sandbox = Sandbox::new();
    let mut work = Conversation { writes_for_an_hour: true, ..Conversation::recent("s", 60) };
    // Requests so varied that the fee could pass for the price of the one short write.
    for input in [10, 700, 90, 2_000] {
        work.hit(5_000).request("other", [input, 0, 0]);
    }
    ask_the_advisor(&mut work).hit(3_000).pause(10).hit(1_000);
    let run = sandbox.launch(&["--mitigate=cache"], &work.export());
    assert_eq!((&*kinds(&run.json), &*run.standing()), ("", "complete"));
    assert_eq!(run.json["mitigations"][0]["verdict"], "held");
    assert_dollars(&run.json["parts"]["unsplit"], 0.2);
    assert_holds(&sandbox.meter("last").stdout, &["Peak context: 24.0k"]);

    let advice = sandbox.meter("advice --format json").json["advice"].take();
    let cache = advice.as_array().unwrap().iter().find(|rating| rating["mitigation"] == "cache");
    assert_dollars(&cache.unwrap()["has_saved_usd"], 23_000.0 * OPUS - 24_000.0 * 3.75e-6);
}
