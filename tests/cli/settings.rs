//! Which settings files a launch reads, and how.

use claude_metered::claude::settings::managed_layer;
use claude_metered::process::platform::{LINUX, MACOS};

use crate::support::*;

/// A launch carries `--settings` exactly when it has taken this in.
const RIVAL: &str = r#"{"env":{"OTEL_BLRP_MAX_QUEUE_SIZE":1}}"#;
const COLLECTOR: &str = r#"{"env":{"CLAUDE_CODE_ENABLE_TELEMETRY":1,"OTEL_LOGS_EXPORTER":"otlp",
    "OTEL_EXPORTER_OTLP_ENDPOINT":"http://127.0.0.1:9"}}"#;

fn heeds(sandbox: &Sandbox, arguments: &[&str]) -> bool {
    let launch = sandbox.hold(arguments);
    let heeded = !launch.seen.settings().is_empty();
    assert_eq!(launch.finish().code(), 0);
    heeded
}

#[test]
fn every_layer_is_read_unless_the_arguments_leave_it_out() {
    let files = [
        (".claude/settings.json", Some("project,local")),
        (".claude.json", None),
        ("project/.claude/settings.json", Some("user, local")),
        ("project/.claude/settings.local.json", Some("user,project")),
    ];
    for (file, other_sources) in files {
        let sandbox = Sandbox::new();
        sandbox.write(file, RIVAL);
        assert!(heeds(&sandbox, &[]), "{file}");
        assert_eq!(
            heeds(&sandbox, &["--setting-sources", other_sources.unwrap_or("")]),
            other_sources.is_none()
        );
    }
}

#[test]
fn the_config_folder_and_the_repository_root_are_followed() {
    let mut sandbox = Sandbox::new();
    sandbox.write(".claude/settings.json", RIVAL);
    let elsewhere = sandbox.path("elsewhere");
    sandbox.set("CLAUDE_CONFIG_DIR", elsewhere.display());
    assert!(!heeds(&sandbox, &[]));
    sandbox.write("elsewhere/settings.json", RIVAL);
    assert!(heeds(&sandbox, &[]));

    let sandbox = Sandbox::new();
    sandbox.write(".claude/settings.local.json", RIVAL);
    assert!(!heeds(&sandbox, &[]));
    sandbox.write(".git/HEAD", "");
    assert!(heeds(&sandbox, &[]));

    let sandbox = Sandbox::new();
    sandbox.write("main/.claude/settings.local.json", RIVAL);
    sandbox.write("project/.git", "gitdir: ../main/.git/worktrees/project\n");
    assert!(!heeds(&sandbox, &[]));
    sandbox.write("main/.git/worktrees/project/commondir", "../..\n");
    assert!(heeds(&sandbox, &[]));
}

#[test]
fn a_file_counts_exactly_when_the_client_would_load_it() {
    let utf16: Vec<u8> =
        format!("\u{feff}{RIVAL}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let contents = [
        (format!("\u{feff}{RIVAL}\r\n").into_bytes(), true),
        (utf16, true),
        ([b"{\"env\":{},\"x\":\"\xe9\\ud83d\",", &RIVAL.as_bytes()[1..]].concat(), true),
        (format!("// comment\n{RIVAL}").into_bytes(), false),
        (RIVAL.replace("}}", "},}").into_bytes(), false),
        (format!("{RIVAL}{}", " ".repeat(2 << 20)).into_bytes(), false),
        (Vec::new(), false),
    ];
    for (index, (content, is_loaded)) in contents.into_iter().enumerate() {
        let sandbox = Sandbox::new();
        sandbox.write(".claude/settings.json", content);
        assert_eq!(heeds(&sandbox, &[]), is_loaded, "case {index}");
    }
    let sandbox = Sandbox::new();
    nix::unistd::mkfifo(&sandbox.path(".claude/settings.json"), nix::sys::stat::Mode::S_IRWXU)
        .unwrap();
    assert!(!heeds(&sandbox, &[]));
}

#[test]
fn in_doubt_the_launch_runs_untouched_and_names_the_file() {
    let voidable = COLLECTOR.replacen('{', r#"{"model":5,"#, 1);
    let cases = [
        (".claude/settings.json", &*voidable, "invalid `model`"),
        (".claude/remote-settings.json", COLLECTOR, "sets OTEL_EXPORTER_OTLP_ENDPOINT"),
        (".claude/remote-settings.json", "{", "can't be read"),
        ("project/.claude/settings.json", COLLECTOR, "did not tell its version"),
    ];
    for (file, content, reason) in cases {
        let sandbox = Sandbox::new();
        let path = sandbox.write(file, content);
        let launch = sandbox.hold(&["--mitigate=fork"]);
        assert!(
            !launch.seen.env.keys().any(|name| name.contains("OTEL") || name.contains("TELEMETRY"))
        );
        assert_eq!(launch.seen.env["CLAUDE_CODE_FORK_SUBAGENT"], "0");
        assert_says(&launch.finish().stderr, &["not measured", &path, reason]);
    }
    let piped = Sandbox::new().hold(&["--settings", "/dev/stdin"]).finish();
    assert_eq!(piped.standing(), "none unclear_settings");
}

#[test]
fn the_version_decides_about_a_projects_collector() {
    for (version, is_relayed) in [("2.1.281 (Claude Code)", true), ("2.1.282 (Claude Code)", false)]
    {
        let sandbox = Sandbox::new();
        sandbox.write("version", version);
        sandbox.write("project/.claude/settings.json", COLLECTOR);
        assert_eq!(sandbox.meter("doctor --format json").json["relay"].is_object(), is_relayed);
    }
}

#[test]
fn macos_configuration_profiles_are_found_and_read() {
    let paths = MACOS.managed_preferences("com.anthropic.claudecode");
    assert_eq!(
        paths[0].to_str(),
        Some("/Library/Managed Preferences/com.anthropic.claudecode.plist")
    );
    assert!(LINUX.managed_preferences("com.anthropic.claudecode").is_empty());

    let sandbox = Sandbox::new();
    let path = sandbox.path("profile.plist");
    plist::to_file_binary(&path, &serde_json::from_str::<serde_json::Value>(COLLECTOR).unwrap())
        .unwrap();
    let layer = managed_layer(&path).unwrap();
    assert_eq!((&*layer.env["CLAUDE_CODE_ENABLE_TELEMETRY"], layer.doubt), ("1", None));
}

#[test]
fn an_exporter_that_every_tools_shell_would_export_again_stays_dormant() {
    let mut sandbox = Sandbox::new();
    sandbox.set("OTEL_METRICS_EXPORTER", "otlp").write(".zshenv", "export EDITOR=vi");
    assert_eq!(sandbox.meter("doctor").code(), 0);
    let file = sandbox.write(".zshenv", "export OTEL_METRICS_EXPORTER=otlp");
    assert_says(&sandbox.launch(&[], "").stderr, &["not measured", &file, "OTEL_METRICS_EXPORTER"]);
}
