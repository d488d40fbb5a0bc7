//! Choosing mitigations, and their verdicts.

use crate::support::events::{self, event, recording};
use crate::support::*;

fn switches(arguments: &[&str], variable: &str) -> String {
    let run = Sandbox::new().metered(arguments).env("CLAUDE_METERED_MITIGATE", variable).run();
    let set = run.json["env"].as_object().unwrap().iter().filter_map(|(name, value)| {
        let name = name.strip_prefix("CLAUDE_CODE_").filter(|name| *name != "ENABLE_TELEMETRY")?;
        Some(format!("{name}={}", value.as_str()?))
    });
    set.collect::<Vec<_>>().join(" ")
}

#[test]
fn each_name_sets_its_official_variable() {
    let overhead = "DISABLE_AGENT_PROGRESS_SUMMARIES=1 DISABLE_TERMINAL_TITLE=1 \
                    ENABLE_AWAY_SUMMARY=0 ENABLE_PROMPT_SUGGESTION=false";
    assert_eq!(switches(&[], ""), "");
    assert_eq!(
        switches(&[], "cache,agent-cache"),
        "PROMPT_CACHE_TTL=1h SUBAGENT_PROMPT_CACHE_TTL=1h"
    );
    assert_eq!(switches(&[], "compact"), "AUTO_COMPACT_WINDOW=300000");
    assert_eq!(switches(&["--mitigate", "overhead"], ""), overhead);
    assert_eq!(
        switches(&["--mitigate=fork", "--mitigate", "background"], ""),
        "DISABLE_BACKGROUND_TASKS=1 FORK_SUBAGENT=0"
    );
    assert_eq!(switches(&["--mitigate", "overhead,none,fork"], ""), "FORK_SUBAGENT=0");
    assert_eq!(switches(&[], "fork, recaps,"), "ENABLE_AWAY_SUMMARY=0 FORK_SUBAGENT=0");
    assert_eq!(switches(&["--mitigate", "none"], "overhead"), "");
}

#[test]
fn a_misspelt_name_stops_the_launch_with_a_suggestion() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.metered(&["--version"]).env("CLAUDE_METERED_MITIGATE", "x").run().code(), 0);
    let by_flag = sandbox.metered(&["--mitigate", "fork,sumaries"]).run();
    let by_variable = sandbox.metered(&[]).env("CLAUDE_METERED_MITIGATE", "sumaries").run();
    for (run, origin) in [(by_flag, "--mitigate"), (by_variable, "CLAUDE_METERED_MITIGATE")] {
        assert_eq!((run.code(), &*run.stdout), (2, ""));
        assert_holds(&run.stderr, &[origin, "a similar value exists: 'summaries'"]);
    }
}

#[test]
fn summaries_on_an_old_client_fails_and_offers_the_update_and_then_fork() {
    let run = Sandbox::new().launch(&["--mitigate=summaries"], &recording(events::OLD_CLIENT));
    assert_eq!(
        run.json["mitigations"],
        serde_json::json!([{"name": "summaries", "verdict": "failed"}])
    );
    let place = |text: &str| run.stderr.find(text).unwrap();
    assert!(place("claude update") < place("--mitigate fork"));
}

#[test]
fn a_verdict_needs_cause() {
    let agent = |ms: u64| event("subagent_completed").with("duration_ms", ms);
    let main = || request("repl_main_thread:outputStyle:x", 1.0);
    let recap = || request("away_summary", 0.1);
    let typed = || event("user_prompt").with("command_name", "recap");
    let sized = |tokens: u64| main().with("cache_read_tokens", tokens);
    let compacted = |trigger: &str, tokens: u64| {
        event("compaction").with("trigger", trigger).with("pre_tokens", tokens)
    };
    let cases = [
        ("compact", "2.1.358", vec![sized(260_000), compacted("auto", 270_000)], "held"),
        ("compact", "2.1.358", vec![sized(260_000), compacted("manual", 270_000)], "untested"),
        ("compact", "2.1.358", vec![sized(160_000), compacted("auto", 168_000)], "untested"),
        ("compact", "2.1.358", vec![sized(200_000), sized(400_000), sized(200_000)], "untested"),
        ("compact", "2.1.358", vec![sized(310_000), sized(320_000)], "failed"),
        ("summaries", "2.1.358", vec![main(), agent(35_000)], "held"),
        ("fork", "2.1.312", vec![main(), agent(35_000)], "held"),
        ("summaries", "2.1.317", vec![main(), agent(35_000)], "untested"),
        ("summaries", "2.1.358", vec![main(), agent(29_000)], "untested"),
        ("summaries", "2.1.358", vec![request("sdk", 1.0), agent(35_000)], "untested"),
        ("summaries", "2.1.358", vec![main(), agent(35_000).with("event.sequence", 7)], "untested"),
        ("background", "2.1.358", vec![main(), request("agent_summary", 0.001)], "failed"),
        ("suggestions", "2.1.358", vec![main(), request("prompt_suggestion", 0.001)], "failed"),
        ("titles", "2.1.358", vec![main(), agent(35_000)], "untested"),
        ("recaps", "2.1.358", vec![main(), typed(), recap()], "untested"),
        ("recaps", "2.1.358", vec![main(), typed(), recap(), recap()], "failed"),
    ];
    for (name, version, records, verdict) in cases {
        let run = Sandbox::new()
            .launch(&["--mitigate", name, "--meter-summary=full"], &export(version, &records));
        assert_eq!(run.json["mitigations"][0]["verdict"], verdict, "{name} on {version}");
        let said = ["worked", "failed"].map(|word| run.stderr.contains(word));
        assert_eq!(said, [verdict == "held", verdict == "failed"]);
    }
}

#[test]
fn a_setting_that_cancels_a_mitigation_is_a_failure() {
    let settings = r#"{"env":{"CLAUDE_CODE_FORK_SUBAGENT":"1"}}"#;
    let records =
        [request("repl_main_thread", 1.0), event("subagent_completed").with("duration_ms", 35_000)];
    let run = Sandbox::new()
        .launch(&["--mitigate=fork", "--settings", settings], &export("2.1.358", &records));
    assert_eq!(run.json["mitigations"][0]["verdict"], "failed");
    assert_holds(
        run.json["notes"][0]["text"].as_str().unwrap(),
        &["--settings overrides CLAUDE_CODE_FORK_SUBAGENT"],
    );
}

#[test]
fn a_cache_verdict_comes_from_the_writes_that_were_made() {
    for (name, source, has_an_hour, verdict) in [
        ("cache", "sdk", true, "held"),
        ("cache", "sdk", false, "failed"),
        ("cache", "agent:custom", false, "untested"),
        ("agent-cache", "agent:custom", true, "held"),
        ("agent-cache", "agent:custom", false, "failed"),
    ] {
        let mut work = Conversation { writes_for_an_hour: has_an_hour, ..Conversation::new("s") };
        let run = Sandbox::new()
            .launch(&["--mitigate", name], &work.request(source, [3, 0, 9_000]).export());
        assert_eq!(run.json["mitigations"][0]["verdict"], verdict, "{name} on {source}");
    }
    let settings = r#"{"env":{"CLAUDE_CODE_PROMPT_CACHE_TTL":"5m"}}"#;
    let overridden = Sandbox::new().launch(&["--mitigate=cache", "--settings", settings], "");
    assert_eq!(overridden.json["mitigations"][0]["verdict"], "failed");
}
