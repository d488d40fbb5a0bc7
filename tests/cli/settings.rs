//! Which settings files a launch reads, and how.

use std::os::unix::fs::PermissionsExt;

use claude_metered::claude::settings::{macos_profiles, managed_layer};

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
    let cases = [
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
        assert_holds(&launch.finish().stderr, &["not measured", &path, reason]);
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
    let paths = macos_profiles();
    assert_eq!(
        paths[0].to_str(),
        Some("/Library/Managed Preferences/com.anthropic.claudecode.plist")
    );
    assert_eq!(paths[1].parent().unwrap().parent(), paths[0].parent());

    let sandbox = Sandbox::new();
    let path = sandbox.path("profile.plist");
    plist::to_file_binary(&path, &serde_json::from_str::<serde_json::Value>(COLLECTOR).unwrap())
        .unwrap();
    let layer = managed_layer(&path).unwrap();
    assert_eq!((&*layer.env["CLAUDE_CODE_ENABLE_TELEMETRY"], layer.doubt), ("1", None));
}

#[test]
fn our_env_file_is_private_keeps_the_switch_from_tools_and_goes_with_the_port() {
    let sandbox = Sandbox::new();
    sandbox.write("project/.env", "OTEL_METRICS_EXPORTER=otlp");
    // Reading this would never end.
    nix::unistd::mkfifo(&sandbox.path(".bashrc"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let (launch, other) = (sandbox.hold(&["-p"]), sandbox.hold(&["-p"]));
    let file = launch.seen.env["CLAUDE_ENV_FILE"].clone();
    assert_ne!(file, other.seen.env["CLAUDE_ENV_FILE"]);
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    for (switch, left) in [("On", "\n"), ("1", "1\n")] {
        let mut tool = sandbox.command("sh");
        tool.envs(&launch.seen.env).env("CLAUDE_CODE_ENABLE_TELEMETRY", switch);
        let script = format!(
            "set -eu; . {file}; set +u; echo $CLAUDE_CODE_ENABLE_TELEMETRY$CLAUDE_ENV_FILE"
        );
        assert_eq!(tool.args(["-c", &script]).run().stdout, left);
    }
    let _ = (launch.finish(), other.finish());
    assert!(!std::fs::exists(file).unwrap());
}

#[test]
fn without_a_place_for_the_env_file_only_an_exporter_of_our_own_stops_us() {
    let mut sandbox = Sandbox::new();
    sandbox.write(".local/state", "not a folder");
    let seen = sandbox.hold(&["-p"]).seen.clone();
    assert!(seen.endpoint().is_some() && !seen.env.contains_key("CLAUDE_ENV_FILE"));
    sandbox.set("OTEL_METRICS_EXPORTER", "otlp");
    assert_eq!(sandbox.launch(&["-p"], "").standing(), "none dormant_exporter");
}

#[test]
fn the_variable_for_restricted_mode_leaves_the_files_out() {
    let mut sandbox = Sandbox::new();
    sandbox.set("CLAUDE_CODE_RESTRICTED", 1).write(".claude/settings.json", RIVAL);
    assert!(!heeds(&sandbox, &[]));
}

#[test]
fn a_servers_settings_count_only_with_anthropics_api() {
    for (name, value, code) in [
        ("ANTHROPIC_BASE_URL", "https://api.anthropic.com", 1),
        ("ANTHROPIC_BASE_URL", "https://gateway.test", 0),
        ("CLAUDE_CODE_USE_VERTEX", "1", 0),
    ] {
        let mut sandbox = Sandbox::new();
        sandbox.set(name, value).write(".claude/remote-settings.json", COLLECTOR);
        assert_eq!(sandbox.meter("doctor").code(), code, "{value}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_settings_file_in_shared_memory_is_an_ordinary_file() {
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    std::fs::write(&file, COLLECTOR).unwrap();
    let words = format!("doctor --format json -- --settings {}", file.path().display());
    assert_eq!(Sandbox::new().meter(&words).json["relay"]["target"], "http://127.0.0.1:9");
}

#[test]
fn the_env_block_of_a_large_state_file_is_found_at_any_place() {
    let sandbox = Sandbox::new();
    let server = r#""mcpServers":{"a":{"env":{"KEY":"1"}}}"#;
    for padding in (65_460..65_500).step_by(4).chain([0, 1 << 20]) {
        let start = format!(r#"{{{server},"x":"{}","#, "x".repeat(padding));
        sandbox.write(".claude.json", start + &RIVAL[1..]);
        assert!(heeds(&sandbox, &[]), "{padding}");
    }
    sandbox.write(".claude.json", r#"{"defaultToAgentsView": true}"#);
    let doctor = sandbox.meter("doctor --format json --mitigate fork").json;
    assert_eq!(doctor["environment"]["CLAUDE_CODE_FORK_SUBAGENT"], "0");
}

#[test]
fn a_client_that_would_fetch_its_organisations_settings_needs_their_copy() {
    let plan =
        |name: &str| format!(r#"{{"oauthAccount": {{"organizationType": "claude_{name}"}}}}"#);
    let (key, set_up) = (("ANTHROPIC_API_KEY", "k"), r#"{"hasCompletedOnboarding":true}"#);
    for (variables, state, fetched, standing) in [
        (&[key][..], set_up, Some("{}"), "complete"),
        (&[key], set_up, Some(COLLECTOR), "none managed_settings"),
        (&[key], set_up, None, "none unclear_settings"),
        (&[key, ("ANTHROPIC_BASE_URL", "https://gateway.test")], set_up, None, "complete"),
        (&[], set_up, None, "complete"),
        (&[], &plan("max"), None, "complete"),
        (&[], &plan("team"), None, "none unclear_settings"),
        (&[], r#"{"primaryApiKey":"k"}"#, None, "none unclear_settings"),
    ] {
        let mut sandbox = Sandbox::new();
        variables.iter().for_each(|(name, value)| _ = sandbox.set(name, value));
        sandbox.write(".claude.json", state);
        fetched.map(|settings| sandbox.write("fetched", settings));
        sandbox.write("doctor", "Managed settings (remote): loaded");
        let body = sandbox.write("body", export("2.1.358", &[request("sdk", 1.0)]));
        let mut launch = sandbox.metered(&["-p", "--meter-json=-"]);
        let run = launch.env("STAND_IN", format!("post {body}")).run();
        assert_eq!(run.standing(), standing, "{variables:?} {state}");
    }
}

#[test]
fn a_client_that_fetches_nothing_is_metered_and_not_asked_each_time() {
    let mut sandbox = Sandbox::new();
    sandbox
        .set("ANTHROPIC_API_KEY", "k")
        .write("doctor", "Managed settings (remote): fetch failed");
    assert_eq!(sandbox.meter("doctor").code(), 0);
    sandbox.write("fetched", COLLECTOR);
    assert_eq!(sandbox.meter("doctor").code(), 0);

    let marks = std::fs::read_dir(sandbox.path(".local/state/claude-metered/marks")).unwrap();
    for mark in marks.flatten() {
        std::fs::File::open(mark.path()).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    assert_eq!(sandbox.meter("doctor").code(), 1);
}

#[test]
fn an_answer_in_an_unknown_shape_is_no_all_clear() {
    let mut sandbox = Sandbox::new();
    sandbox.set("ANTHROPIC_API_KEY", "k").write("doctor", "Remote policy: in force");
    for _ in 0..2 {
        assert_eq!(sandbox.launch(&["-p"], "").standing(), "none unclear_settings");
    }
    sandbox.write(".claude/remote-settings.json", "{}");
    assert_eq!(sandbox.meter("doctor").code(), 0);
}

#[test]
fn a_client_that_is_slow_to_answer_is_never_killed() {
    let mut sandbox = Sandbox::new();
    let refresh = "while [ ! -e ~/go ]; do sleep 0.05; done; echo done; touch ~/refreshed; exit";
    let script = format!("[ \"$1\" = mcp ] && {{ {refresh}; }}\nexec ~/bin/claude \"$@\"");
    let wrapper = sandbox.script("wrapper", &script);
    sandbox.set("ANTHROPIC_API_KEY", "k").set("CLAUDE_METERED_CLAUDE", wrapper);
    assert_eq!(sandbox.launch(&["-p"], "").standing(), "none unclear_settings");
    sandbox.write("go", "");
    eventually("the refresh", || sandbox.path("refreshed").exists().then_some(()));
}
