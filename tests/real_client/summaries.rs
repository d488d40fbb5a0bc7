//! What makes agent summaries and what stops them. Each test prints a row of the table in
//! `docs/agent-summaries.md`.

use std::fs::File;

use claude_metered::model::figures::percent;
use serde_json::{Value, json};

use crate::rig::*;
use crate::support::sandbox::standing;
use crate::support::*;

/// Three agents that work for 35 s, past their first summary.
const WORK: &str = "AGENTS 3 STEPS 5";

fn check(rig: &Rig, setup: &str, summaries: usize) -> Value {
    let summary = rig.json("summary");
    rig.assert_served(&summary["total"]);
    assert_eq!(summary["coverage"], "complete", "{}", standing(&summary));
    assert_eq!((rig.api.finished_agents(), rig.api.count("agent_summary")), (3, summaries));
    let ours = &summary["agent_summary"];
    assert_eq!(ours["requests"], summaries);
    eprintln!(
        "| {} | {setup} | {} | {} | {summaries} | {} | {} | {} |",
        summary["claude_version"].as_str().unwrap(),
        rig.api.served().len(),
        summary["total"]["requests"],
        ours["form"].as_str().unwrap_or(""),
        percent(ours["share"]["cost"].as_f64()),
        summary["mitigations"][0]["verdict"].as_str().unwrap_or(""),
    );
    summary
}

/// Returns the last screen, which must show the share, as one line, and the summary.
fn session(rig: &Rig, setup: &str, arguments: &[&str], summaries: usize) -> (String, Value) {
    let mut terminal = rig.interactive(arguments);
    submit(&mut terminal, WORK);
    terminal.see("ALLDONE");
    terminal.idle(3.0);
    exit(&mut terminal);
    let summary = check(rig, setup, summaries);
    let share = summary["agent_summary"]["share"]["cost"].as_f64().unwrap();
    assert_holds(&terminal.screen(), &["claude-metered: agent_summary", &percent(Some(share))]);
    (terminal.screen().split_whitespace().collect::<Vec<_>>().join(" "), summary)
}

fn holds(version: &str, name: &str) {
    sealed(|| {
        let (_, summary) =
            session(&Rig::new(version), &format!("`--mitigate {name}`"), &["--mitigate", name], 0);
        assert_eq!(summary["mitigations"][0]["verdict"], "held");
    });
}

#[test]
fn old_defaults() {
    sealed(|| {
        assert_holds(
            &session(&Rig::new(OLD), "defaults", &[], 3).0,
            &["whole transcript", "claude update"],
        )
    });
}

#[test]
fn new_defaults() {
    sealed(|| {
        assert_holds(
            &session(&Rig::new(NEW), "defaults", &[], 3).0,
            &["claude-metered: agent_summary", "all hidden cost"],
        )
    });
}

#[test]
fn new_with_a_pinned_haiku() {
    sealed(|| {
        let mut rig = Rig::new(NEW);
        rig.set("ANTHROPIC_DEFAULT_HAIKU_MODEL", "claude-haiku-5-5");
        let (screen, _) = session(&rig, "`ANTHROPIC_DEFAULT_HAIKU_MODEL` set", &[], 3);
        assert_holds(
            &screen,
            &["whole transcript", "ANTHROPIC_DEFAULT_HAIKU_MODEL is set", "--mitigate summaries"],
        );
    });
}

#[test]
fn old_ignores_summaries() {
    sealed(|| {
        let (screen, _) =
            session(&Rig::new(OLD), "`--mitigate summaries`", &["--mitigate", "summaries"], 3);
        assert_holds(&screen, &["failed", "2.1.318", "--mitigate fork"]);
    });
}

#[test]
fn new_summaries() {
    holds(NEW, "summaries");
}

#[test]
fn old_fork() {
    holds(OLD, "fork");
}

#[test]
fn new_fork() {
    holds(NEW, "fork");
}

#[test]
fn old_background() {
    holds(OLD, "background");
}

#[test]
fn new_background() {
    holds(NEW, "background");
}

fn subagent_status_line(version: &str) {
    sealed(|| {
        let rig = Rig::new(version);
        rig.settings(
            json!({"subagentStatusLine": {"type": "command", "command": "touch ~/drawn"}}),
        );
        session(&rig, "a `subagentStatusLine` setting", &[], 3);
        assert!(rig.path("drawn").exists());
    });
}

#[test]
fn old_subagent_status_line() {
    subagent_status_line(OLD);
}

#[test]
fn new_subagent_status_line() {
    subagent_status_line(NEW);
}

/// Standard output must be the client's JSON alone, and its last total must be ours.
fn headless(version: &str, streams: bool) {
    sealed(|| {
        let rig = Rig::new(version);
        let mut command = rig.launcher(&["-p", "--verbose", "--output-format", "stream-json"]);
        let message = json!({"type": "user", "message": {"role": "user", "content": WORK}});
        let input = File::open(
            rig.write("input", if streams { format!("{message}\n") } else { WORK.into() }),
        );
        let run = command
            .args(streams.then_some("--input-format=stream-json"))
            .stdin(input.unwrap())
            .run();
        let summary = check(&rig, if streams { "stream-json input" } else { "`-p`" }, 0);
        let lines: Vec<Value> =
            run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let theirs = lines.iter().rev().find_map(|line| line["total_cost_usd"].as_f64()).unwrap();
        assert!((theirs - summary["total"]["cost_usd"].as_f64().unwrap()).abs() < 1e-6);
    });
}

#[test]
fn old_print() {
    headless(OLD, false);
}

#[test]
fn new_print() {
    headless(NEW, false);
}

#[test]
fn old_stream_json() {
    headless(OLD, true);
}

#[test]
fn new_stream_json() {
    headless(NEW, true);
}

#[test]
fn output_is_that_of_the_bare_client() {
    sealed(|| {
        for rig in [OLD, NEW].map(Rig::new) {
            for words in [&["-p", "doctor"][..], &["--version"], &["mcp", "list"]] {
                let (bare, metered) =
                    (rig.command("claude").args(words).run(), rig.metered(words).run());
                assert_eq!((bare.status, bare.stdout), (metered.status, metered.stdout));
            }
        }
    });
}

#[test]
fn the_status_line_shows_the_launch_so_far() {
    sealed(|| {
        let rig = Rig::new(NEW);
        let command = "echo \"mine $(claude-metered meter status)\"";
        rig.settings(
            json!({"statusLine": {"type": "command", "command": command, "refreshInterval": 1}}),
        );
        let mut terminal = Terminal::start(rig.launcher(&[]), 100);
        terminal.see("mine");
        converse(&rig, &mut terminal, "hello there");
        terminal.see("mine est. $0.0");
    });
}
