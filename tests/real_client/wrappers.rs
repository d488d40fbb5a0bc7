//! The real client behind scripts, editors and its own wrapper setting.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::rig::*;
use crate::support::*;
use crate::telemetry::view;

/// As VS Code's extension starts a session.
const EDITOR_SESSION: &str = "--output-format stream-json --verbose --input-format stream-json \
    --max-thinking-tokens 31999 --permission-prompt-tool stdio --setting-sources user,project,local \
    --permission-mode default --include-partial-messages --debug --debug-to-stderr \
    --enable-auth-status --no-chrome --replay-user-messages";

#[test]
fn a_collector_behind_a_script_gets_what_it_got() {
    sealed(|| {
        let collector = Server::collector();
        let variables = [
            ("CLAUDE_CODE_ENABLE_TELEMETRY", "1"),
            ("OTEL_LOGS_EXPORTER", "otlp"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url),
        ];
        let exports: String =
            variables.map(|(name, value)| format!("export {name}={value}\n")).concat();
        for (start, program, standing) in [
            (&*exports, "", "none wrapper"),
            ("export CLAUDE_CONFIG_DIR=~/work\n", "", "none wrapper"),
            (". ~/variables\n", "", "none wrapper"),
            ("", "~/infisical run --", "none wrapper"),
            (&*exports, "claude-metered", "complete"),
        ] {
            let rig = Rig::new(NEW);
            rig.write("variables", &exports);
            rig.script("infisical", ". ~/variables; shift 2; exec \"$@\"");
            rig.write(
                "work/settings.json",
                json!({"env": serde_json::Value::from_iter(variables)}).to_string(),
            );
            rig.wrap_client(&format!("{start}exec {program}"), "");
            let before = view(&collector.received()).0;
            assert_eq!(rig.print(&["-p", "hi"]).standing(), standing, "{start}");
            assert_eq!(view(&collector.received()).0 - before, 1, "{start}");
        }
    });
}

#[test]
fn a_plain_script_is_metered_and_one_that_leaves_the_network_gets_no_relay() {
    sealed(|| {
        let rig = Rig::new(NEW);
        rig.wrap_client("exec", "--model opus");
        rig.assert_served(&rig.print(&["-p", "hi"]).json["total"]);

        let mut rig = Rig::new(NEW);
        rig.set("CLAUDE_CODE_ENABLE_TELEMETRY", 1).set("OTEL_LOGS_EXPORTER", "otlp");
        rig.wrap_client("env > ../seen; exec unshare --net", "");
        assert_eq!(rig.print(&["-p", "/cost"]).standing(), "none wrapper");
        assert!(!rig.read("seen").contains("ENDPOINT"));
    });
}

#[test]
fn a_plain_script_and_a_copy_in_any_place_are_metered_beside_a_collector() {
    sealed(|| {
        for (version, is_wrapped) in [(NEW, true), (NEW, false), (OLD, false), (ANCIENT, false)] {
            let (mut rig, collector) = (Rig::new(version), Server::collector());
            let client = rig.path("bin/claude").canonicalize().unwrap();
            rig.copy(client.to_str().unwrap(), "store/bin/.claude-wrapped");
            std::fs::remove_file(rig.path("bin/claude")).unwrap();
            let copy = rig.path("store/bin/.claude-wrapped");
            if is_wrapped {
                rig.script(
                    "bin/claude",
                    &format!("export A='1'\nexec \"{}\" \"$@\"", copy.display()),
                );
            } else {
                std::os::unix::fs::symlink(copy, rig.path("bin/claude")).unwrap();
            }
            rig.set("CLAUDE_CODE_ENABLE_TELEMETRY", 1).set("OTEL_LOGS_EXPORTER", "otlp");
            rig.set("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
            rig.set("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url);
            assert_eq!(rig.print(&["-p", "hi"]).standing(), "complete", "{version}");
            assert_eq!(view(&collector.received()).0, 1);
        }
    });
}

#[test]
fn an_editors_calls_work_and_its_session_is_metered() {
    sealed(|| {
        let rig = Rig::new(NEW);
        let client = rig.path("bin/claude").canonicalize().unwrap();
        for words in [&["mcp", "list"][..], &["auth", "status", "--json"], &["--version"]] {
            let bare = rig.command(&client).args(words).run();
            let ours = rig.metered(&[]).arg(&client).args(words).run();
            assert_eq!(
                (ours.status, ours.stdout, ours.stderr),
                (bare.status, bare.stdout, bare.stderr)
            );
        }
        assert_eq!(rig.api.served().len(), 0);

        let mut session = rig.metered(&[]);
        session
            .arg(&client)
            .args(EDITOR_SESSION.split(' '))
            .env("CLAUDE_CODE_ENTRYPOINT", "claude-vscode");
        let mut session = session
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (mut input, output) = (session.stdin.take().unwrap(), session.stdout.take().unwrap());
        let prompt = json!({"type": "user", "message": {"role": "user", "content": "hi"}});
        let reader = std::thread::spawn(|| {
            BufReader::new(output).lines().map(Result::unwrap).collect::<Vec<_>>()
        });
        for turn in 1..=2 {
            writeln!(input, "{prompt}").unwrap();
            eventually("the answer", || (rig.api.count("main") == turn).then_some(()));
        }
        drop(input);
        assert!(eventually("the exit", || session.try_wait().unwrap()).success());
        let messages = reader
            .join()
            .unwrap()
            .into_iter()
            .map(|line| serde_json::from_str::<serde_json::Value>(&line).unwrap());
        assert_eq!(messages.filter(|message| message["type"] == "result").count(), 2);
        let last = rig.meter("last --format json");
        rig.assert_served(&last.json["total"]);
        assert_eq!(last.standing(), "complete");
    });
}

#[test]
fn the_service_starts_with_us_as_its_process_wrapper() {
    sealed(|| {
        let mut rig = Rig::new(NEW);
        rig.set("CLAUDE_CODE_PROCESS_WRAPPER", BINARY);
        assert_eq!(rig.print(&["--bg", "some work"]).standing(), "partial background");
        settle(&rig, |rig| rig.api.count("main") == 1);
        let report = rig.meter("report --format json").json;
        rig.assert_served(&report["total"]);
        assert_eq!(report["launches"]["total"], 2);
    });
}

#[test]
fn tmux_sees_claude_in_the_pane_after_the_shell_set_up() {
    sealed(|| {
        ["bash", "zsh"].into_iter().for_each(launch_in_tmux);
    });
}

fn launch_in_tmux(shell: &str) {
    let rig = Rig::new(NEW);
    rig.write(&format!(".{shell}rc"), format!("eval \"$(claude-metered meter init {shell})\""));
    let tmux = |words: &[&str]| rig.command("tmux").args(words).run().stdout;
    tmux(&["new-session", "-d", shell]);
    tmux(&["send-keys", "claude", "Enter"]);
    eventually("the prompt", || {
        tmux(&["capture-pane", "-p"]).contains("for shortcuts").then_some(())
    });
    assert_eq!(tmux(&["display", "-p", "#{pane_current_command}"]), "claude\n");
    let launches = || rig.meter("report --format json").json["launches"]["total"].as_u64();
    eventually("its row", || (launches() == Some(1)).then_some(()));
}
