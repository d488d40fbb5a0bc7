//! A command line does the same through us as bare, whatever we add to it.

use std::collections::BTreeSet;
use std::process::Command;

use claude_metered::claude::arguments::{OTHER_FLAGS, SAFE_FLAGS, Takes};
use serde_json::json;

use crate::rig::*;
use crate::support::*;

/// Between them, these use every flag that we may add `--settings` beside.
const ALLOWED: &[&str] = &[
    "-p hi",
    "-cp hi",
    "--continue --fork-session --print hi -n one --name=two --model opus --effort low",
    "-p hi --verbose --brief --ide --no-chrome --disable-slash-commands --strict-mcp-config",
    "-p hi --bare --no-session-persistence --exclude-dynamic-system-prompt-sections",
    "-p hi --dangerously-skip-permissions",
    "-p hi --allow-dangerously-skip-permissions --permission-mode plan --permission-prompts none",
    "-p hi --agents {\"a\":{\"description\":\"d\",\"prompt\":\"p\"}} --agent a --autocompact auto",
    "-p hi --append-system-prompt -v --system-prompt x --fallback-model sonnet --max-turns 3",
    "-p hi --append-system-prompt-file ../text --system-prompt-file ../text --max-budget-usd 9",
    "-p hi --max-thinking-tokens 2000 --plugin-dir . --setting-sources user --debug-file ../debug",
    "-p hi --add-dir . .. --allowedTools Read --allowed-tools Edit --betas x --tools Read Bash",
    "-p hi --disallowedTools Read --disallowed-tools Edit --mcp-config {\"mcpServers\":{}} -d --debug",
    "-p hi --json-schema {\"type\":\"object\"} --max-turns 1 --session-id UUID",
    "-p --verbose --input-format stream-json --output-format stream-json --replay-user-messages \
     --forward-subagent-text --include-hook-events --include-partial-messages \
     --permission-prompt-tool stdio",
    "-p hi -r UUID",
    "-p hi --resume UUID",
    "-p hi -w",
    "--worktree --tmux",
    "--bg Work",
    "--model opus --background Work",
];

/// Each of these breaks, or is paid for, with `--settings` in front.
const FRAGILE: &[&str] = &[
    "--bg --exec true",
    "-V",
    "--desktop",
    "--allow-dangerously-skip-permissions daemon status",
    "--model opus mcp list",
    "--model opus agents",
    "--verbose logs none",
    "logs none",
    "attach none",
    "respawn none",
    "remote-control",
];

#[test]
fn the_table_of_flags_agrees_with_the_help() {
    sealed(|| {
        for version in [OLD, NEW] {
            let help = Rig::new(version).command("claude").arg("--help").run().stdout;
            let lines = help.lines().filter(|line| line.starts_with("  -"));
            for usage in lines.map(|line| line.trim().split("  ").next().unwrap()) {
                let takes = match usage.chars().last() {
                    _ if usage.ends_with("...>") => Takes::Many,
                    Some('>') => Takes::One,
                    Some(']') => Takes::Optional,
                    _ => Takes::Nothing,
                };
                for name in usage.split([' ', ',']).filter(|word| word.starts_with('-')) {
                    assert_eq!(Takes::of(name), Some(takes), "{name}");
                }
            }
        }
        // The help leaves some out.
        let rig = Rig::new(NEW);
        let help = rig.command("claude").arg("--help").run().stdout;
        let with_value = SAFE_FLAGS
            .iter()
            .chain(&OTHER_FLAGS)
            .filter(|row| row.0 == Takes::One)
            .flat_map(|row| row.1.split(' '));
        for name in with_value
            .filter(|name| !help.contains(&format!("{name} <")) && !["-n", "--exec"].contains(name))
        {
            assert!(
                rig.command("claude").arg(name).run().stderr.contains("argument missing"),
                "{name}"
            );
        }
    });
}

#[test]
fn every_allowed_flag_is_in_a_compared_command_line() {
    let words = ALLOWED.iter().flat_map(|line| line.split([' ', '=']));
    let compared: BTreeSet<&str> = words.chain(["-c"]).collect();
    let allowed = SAFE_FLAGS.iter().flat_map(|row| row.1.split(' '));
    let missing = allowed.filter(|name| !compared.contains(name));
    assert_eq!(missing.collect::<Vec<_>>(), [""; 0]);
}

/// Its status, its output without ids and figures, and the prompts that the API answered.
fn observe(rig: &Rig, mut command: Command, line: &str, uuid: usize) -> (i32, String, usize) {
    let before = rig.api.count("main");
    let line = line.replace("UUID", &format!("00000000-0000-4000-8000-{uuid:012}"));
    let run = command.args(line.split(' ')).run();
    if line.ends_with("Work") {
        eventually("the session", || (rig.api.count("main") > before).then_some(()));
    }
    let text = (run.stdout + &run.stderr).replace("Starting background service…\n", "");
    let words = text.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
    // An id can be all letters.
    let words =
        words.filter(|word| word.len() != 8 || !word.chars().all(|c| c.is_ascii_hexdigit()));
    (
        run.status.code().unwrap(),
        words.collect::<Vec<_>>().join(" "),
        rig.api.count("main") - before,
    )
}

/// With the settings, both a mitigation and our variables need `--settings`, also under `-p`.
fn compare(with_service: bool, mitigation: &str, with_settings: bool) {
    let rig = Rig::new(NEW);
    rig.write("text", "Be brief.");
    if with_settings {
        rig.settings(
            json!({"env": {"OTEL_LOGS_EXPORTER": "none", "CLAUDE_CODE_FORK_SUBAGENT": "1"}}),
        );
    }
    for line in ALLOWED.iter().chain(FRAGILE) {
        let mut ours = rig.metered(&["--meter-summary=off", "--mitigate", mitigation]);
        ours.arg("--meter-json").arg(rig.path("summary"));
        let [bare, metered] = [(rig.command("claude"), 1), (ours, 2)].map(|(command, uuid)| {
            match (with_service, rig.path(".claude/daemon.lock").exists()) {
                (true, false) => rig.start_service(),
                (false, true) => rig.stop_service(),
                _ => {}
            }
            observe(&rig, command, line, uuid)
        });
        assert_eq!(bare, metered, "{line}");
        let is_blocked = with_service && (line.contains(" -r ") || line.contains("--resume"));
        if ALLOWED.contains(line) && !is_blocked {
            assert_ne!(rig.json("summary")["notes"][0]["code"], "needs_settings", "{line}");
        }
    }
}

#[test]
fn the_same_with_nothing_added() {
    sealed(|| [false, true].into_iter().for_each(|service| compare(service, "none", false)));
}

#[test]
fn the_same_with_a_mitigation() {
    sealed(|| [false, true].into_iter().for_each(|service| compare(service, "fork", false)));
}

#[test]
fn the_same_with_our_settings_file() {
    sealed(|| [false, true].into_iter().for_each(|service| compare(service, "fork", true)));
}

#[test]
fn the_deny_rules_of_a_wrapper_script_hold() {
    sealed(|| {
        let rig = Rig::new(NEW);
        let team = rig.write("team.json", r#"{"permissions": {"deny": ["Bash(touch:*)"]}}"#);
        rig.wrap_client("exec", &format!("--settings {team}"));
        let prompt = "RUN<<touch ../ran>>";
        for vouched in ["", "claude"] {
            for words in
                [&["--bg", prompt][..], &["--mitigate=fork", "--bg", prompt], &["-p", prompt]]
            {
                let before = rig.api.count("main");
                rig.launcher(words).env("CLAUDE_METERED_CLAUDE", vouched).run();
                eventually("the refusal", || (rig.api.count("main") == before + 2).then_some(()));
            }
        }
        let mut terminal = rig.interactive(&["--mitigate=fork"]);
        converse(&rig, &mut terminal, prompt);
        assert!(!rig.path("ran").exists());
    });
}

/// Runs `check` on the bare client and through us, with and without a mitigation.
fn on_each_screen(rig: &Rig, words: &[&str], check: impl Fn(&mut Terminal)) {
    for mut command in [rig.command("claude"), rig.metered(&[]), rig.metered(&["--mitigate=fork"])]
    {
        command.args(words);
        check(&mut Terminal::start(command, 200));
    }
}

#[test]
fn the_same_screens_open_beside_a_running_service() {
    sealed(|| {
        let rig = Rig::new(NEW);
        rig.print(&["-p", "An earlier prompt"]);
        rig.command("claude").args(["--bg", "A live prompt"]).run();
        settle(&rig, |rig| rig.api.count("main") == 2);
        let listed = rig.command("claude").args(["agents", "--json"]).run().json;
        let live = listed[0]["sessionId"].as_str().unwrap();
        on_each_screen(&rig, &["--resume", live], |terminal| terminal.see("A live prompt"));

        on_each_screen(&rig, &["agents"], |terminal| {
            terminal.see("New sessions:");
            // The view may have kept what was last typed into it.
            terminal.idle(1.0);
            terminal.send("\x15");
            submit(terminal, "/resume");
            terminal.see("esc to close");
        });

        let mut state = rig.json(".claude.json");
        state["defaultToAgentsView"] = true.into();
        rig.write(".claude.json", state.to_string());
        on_each_screen(&rig, &[], |terminal| terminal.see("New sessions:"));
    });
}

#[test]
fn the_hint_on_how_to_resume_keeps_the_users_flags() {
    sealed(|| {
        let rig = Rig::new(NEW);
        on_each_screen(&rig, &["--model", "opus"], |terminal| {
            await_prompt(terminal);
            converse(&rig, terminal, "hello there");
            exit(terminal);
            assert!(terminal.screen().contains("--model opus --resume"), "{}", terminal.screen());
        });
    });
}
