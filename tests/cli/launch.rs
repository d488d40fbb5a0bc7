//! What a launch adds to the client, and when it adds nothing.

use crate::support::stand_in::Seen;
use crate::support::*;

fn seen(finished: &Finished) -> Seen {
    serde_json::from_value(finished.json.clone()).unwrap()
}

#[test]
fn sets_the_official_variables_with_a_fresh_token() {
    let sandbox = Sandbox::new();
    let [first, second] = [(); 2].map(|()| seen(&sandbox.metered(&["-p", "hi"]).run()));
    assert_eq!(first.words(), ["-p", "hi"]);
    assert_eq!(first.env["CLAUDE_CODE_ENABLE_TELEMETRY"], "On");
    assert_eq!(first.env["OTEL_LOGS_EXPORTER"], "otlp");
    assert_eq!(first.env["OTEL_EXPORTER_OTLP_LOGS_PROTOCOL"], "http/json");
    assert_eq!(first.env["OTEL_LOGS_EXPORT_INTERVAL"], "250");
    assert!(first.endpoint().unwrap().starts_with("http://127.0.0.1:"));
    let token = |seen: &Seen| seen.endpoint().unwrap().split('/').nth(4).unwrap().to_owned();
    assert_eq!(token(&first).len(), 32);
    assert_ne!(token(&first), token(&second));
}

#[test]
fn subcommands_and_version_are_a_plain_exec() {
    let sandbox = Sandbox::new();
    let skip = "--dangerously-skip-permissions";
    for words in [
        &["mcp", "add", "--transport", "http"][..],
        &["--model", "opus", "mcp", "list"],
        &["--", "mcp"],
        &["--model=opus", "agents", "--json"],
        &["--version"],
        &["-V"],
        &["-pv"],
        &[skip, "logs", "1a"],
        &["--allow-dangerously-skip-permissions", "daemon", "status"],
    ] {
        let run = sandbox.metered(&["--mitigate", "fork"]).args(words).run();
        let mut seen = seen(&run);
        assert_eq!(seen.words(), words);
        assert_eq!(seen.parent, std::process::id());
        seen.env.remove("CLAUDE_METERED_DEPTH");
        seen.env.remove("CLAUDE_METERED_TRAIL");
        seen.env.remove("__CF_USER_TEXT_ENCODING");
        assert_eq!(seen.env, sandbox.env.iter().cloned().collect());
        assert_eq!(run.stderr, "");
    }
    assert!(!sandbox.path("data").exists());
}

#[test]
fn prompts_and_unknown_subcommands_are_metered_untouched() {
    let sandbox = Sandbox::new();
    for words in [
        &["-p", "doctor"][..],
        &["doctor my code"],
        &["doctor", "-p"],
        &["--verbose", "daemon", "status"],
        &["--add-dir", ".", "mcp"],
        &["--append-system-prompt", "-v"],
        &["--append-system-prompt", "--meter-off"],
        &["--brand-new", "mcp"],
        &["remote-control"],
        &["brand-new", "x"],
        &["-p", "meter"],
    ] {
        let seen = seen(&sandbox.metered(words).run());
        assert_eq!(seen.words(), words);
        assert!(seen.endpoint().is_some(), "{words:?}");
    }
}

#[test]
fn our_flags_are_taken_from_anywhere_before_the_separator() {
    let words = ["-p", "--mitigate=fork", "x", "--meter-summary", "off", "--", "--meter-off"];
    let run = Sandbox::new().metered(&words).run();
    assert_eq!(seen(&run).words(), ["-p", "x", "--", "--meter-off"]);
    assert_eq!(run.stderr, "");
}

#[test]
fn a_wrong_call_stops_before_the_client() {
    let sandbox = Sandbox::new();
    for words in
        [&["--meter-json"][..], &["--meter-summary", "loud"], &["meter", "nope"], &["meter"]]
    {
        let run = sandbox.metered(words).run();
        assert_eq!((run.code(), &*run.stdout), (2, ""), "{words:?}");
    }
}

#[test]
fn a_lone_help_prints_the_clients_and_then_ours() {
    let run = Sandbox::new().metered(&["--help"]).env("STAND_IN", "say the client's help").run();
    assert!(run.stdout.starts_with("the client's help\n"));
    assert_holds(
        &run.stdout,
        &["--mitigate <LIST>", "CLAUDE_METERED_HISTORY=0", "  report ", "  advice "],
    );
}

#[test]
fn a_line_that_is_one_of_our_commands_needs_no_meter() {
    let sandbox = Sandbox::new();
    for line in [
        "report --by day",
        "last",
        "advice",
        "init zsh",
        "--mitigate=fork list",
        "init",
        "report --by dya",
    ] {
        let words: Vec<&str> = line.split(' ').collect();
        let (short, long) = (sandbox.metered(&words).run(), sandbox.meter(line));
        assert_eq!((short.status, short.stdout), (long.status, long.stdout), "{line}");
    }
    assert_holds(&sandbox.metered(&["help"]).run().stdout, &["Commands:", "advice"]);
    assert_holds(&sandbox.metered(&["help", "report"]).run().stdout, &["--fail-over"]);

    for line in
        ["-- report", "doctor", "import x", "help me", "list the files", "status -p", "-p last"]
    {
        let words: Vec<&str> = line.split(' ').collect();
        assert_eq!(seen(&sandbox.metered(&words).run()).words(), words);
    }
    let link = sandbox.path("link/claude");
    std::fs::create_dir(sandbox.path("link")).unwrap();
    std::os::unix::fs::symlink(BINARY, &link).unwrap();
    assert_eq!(seen(&sandbox.command(link).arg("report").run()).words(), ["report"]);
}

#[test]
fn meter_off_adds_only_the_mitigations() {
    let sandbox = Sandbox::new();
    let run = sandbox.metered(&["--mitigate", "fork"]).env("CLAUDE_METERED_OFF", "1").run();
    assert_eq!(seen(&run).env["CLAUDE_CODE_FORK_SUBAGENT"], "0");
    assert!(!seen(&run).env.keys().any(|name| name.contains("OTEL") || name.contains("TELEMETRY")));
    assert_eq!(run.stderr, "");
    assert_eq!(sandbox.hold(&["--meter-off"]).finish().standing(), "none off");
    assert!(!sandbox.path("data").exists());
}

#[test]
fn the_client_starts_even_if_the_receiver_cannot() {
    let sandbox = Sandbox::new();
    // Enough descriptors to start a child, but not for a port and a runtime besides.
    let script = "exec 3>&- 4>&- 5>&-; ulimit -n 6; exec claude-metered -p hi";
    let mut command = sandbox.command("sh");
    let run = command.args(["-c", script]).env("CLAUDE_METERED_HISTORY", "0").run();
    assert_eq!((run.code(), seen(&run).endpoint()), (0, None));
    assert_holds(&run.stderr, &["not measured: the receiver could not start"]);
}

#[test]
fn a_call_that_the_client_refuses_gets_no_word_and_no_row_from_us() {
    let sandbox = Sandbox::new();
    let run = sandbox.metered(&["--no-such-flag"]).env("STAND_IN", "exit 1").run();
    assert_eq!((run.code(), &*run.stderr, sandbox.path("data").exists()), (1, "", false));

    let body = sandbox.write("body", export("2.1.358", &[request("sdk", 1.0)]));
    let failed = sandbox.metered(&["-p"]).env("STAND_IN", format!("post {body}; exit 1")).run();
    assert_holds(&failed.stderr, &["agent_summary"]);
    assert_eq!(sandbox.whole_report().requests(), 1);
}

#[test]
fn a_launch_takes_waiting_journals_in_and_clears_up_after_a_killed_one() {
    let sandbox = Sandbox::new();
    sandbox.launch(&["-p"], &export("2.1.358", &[request("sdk", 1.0)]));
    let mut killed = sandbox.hold(&["-p"]);
    killed.launcher.kill().unwrap();
    killed.launcher.wait().unwrap();
    let launch = sandbox.hold(&["-p"]);
    let has_journal = || {
        let names = std::fs::read_dir(sandbox.path("data")).unwrap().flatten().map(|f| f.path());
        names.into_iter().any(|name| name.extension().is_some_and(|ending| ending == "journal"))
    };
    eventually("the journal to go", || (!has_journal()).then_some(()));
    let exists = |held: &Held| std::fs::exists(&held.seen.env["CLAUDE_ENV_FILE"]).unwrap();
    assert_eq!((exists(&killed), exists(&launch)), (false, true));
    launch.finish();
    assert_eq!(sandbox.whole_report().requests(), 1);
}

#[test]
fn an_unwritable_json_file_changes_nothing_else() {
    let sandbox = Sandbox::new();
    let run = sandbox.metered(&["--meter-json", "/no/such/file"]).env("STAND_IN", "exit 7").run();
    assert_eq!(run.code(), 7);
    assert_holds(&run.stderr, &["could not write /no/such/file", "not measured"]);
}

#[test]
fn a_nested_launch_is_its_own_silent_and_wakes_nothing() {
    let sandbox = Sandbox::new();
    let body = sandbox.write("body", export("2.1.358", &[request("sdk", 0.5)]));
    // As in the client's Bash tool: no `OTEL_*` but what the shell exports anew.
    let tool = sandbox.script(
        "tool",
        &format!(
            "unset $(env | grep -o '^OTEL[^=]*'); export CLAUDECODE=1 OTEL_METRICS_EXPORTER=otlp
             STAND_IN='save ../inner; post {body}' claude-metered -p hi > ../output 2>&1"
        ),
    );
    let mut outer = sandbox.metered(&["--meter-json", "../outer"]);
    outer.env("STAND_IN", format!("shell {tool}")).env("CLAUDE_METERED_SUMMARY", "full").run();
    assert_eq!(sandbox.read("output"), "");
    assert_eq!(sandbox.json("inner")["env"]["OTEL_METRICS_EXPORTER"], "none");
    assert_eq!(sandbox.json("outer")["total"]["requests"], 0);
    let report = sandbox.meter("report --since all --format json");
    assert_eq!((report.requests(), &report.json["launches"]["total"]), (1, &2.into()));
    assert_eq!(sandbox.meter("last --format json").json["launch"], sandbox.json("outer")["launch"]);
}

#[test]
fn the_demo_needs_no_client_and_touches_nothing_of_the_users() {
    let sandbox = Sandbox::new();
    let collector = Server::collector();
    let mut demo = sandbox.metered(&["meter", "demo"]);
    demo.env("PATH", "").env("CLAUDE_CODE_ENABLE_TELEMETRY", "1").env("OTEL_LOGS_EXPORTER", "otlp");
    let run = demo.env("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", &collector.url).run();
    assert_eq!(run.code(), 0);
    assert_holds(&run.stderr, &["This is a recording", "hidden cost"]);
    assert!(collector.received().is_empty() && !sandbox.path("data").exists());
}

#[test]
fn json_on_standard_output_follows_the_clients_answer() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.metered(&["--meter-json", "/dev/stdout"]);
    command
        .env("STAND_IN", "say answer")
        .stdout(std::fs::File::create(sandbox.path("out")).unwrap())
        .run();
    assert!(sandbox.read("out").starts_with("answer\n{"));
}

#[test]
fn the_debug_log_tells_the_plan_and_the_exports_and_no_secret() {
    let (mut sandbox, collector) = (Sandbox::new(), Server::collector());
    sandbox.set("CLAUDE_METERED_LOG", "../log").set("OTEL_EXPORTER_OTLP_HEADERS", "a=SECRET");
    sandbox.set("CLAUDE_CODE_ENABLE_TELEMETRY", 1).set("OTEL_LOGS_EXPORTER", "otlp");
    sandbox.set("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{}/SECRET", collector.url));
    let run = sandbox.launch(&["-p", "SECRET"], &export("2.1.358", &[request("sdk", 1.0)]));
    let log = sandbox.read("log");
    let messages: Vec<&str> = log.lines().map(|line| line.split_once("] ").unwrap().1).collect();
    let plan = format!(
        "launch {} runs {} in Print mode; unmetered: None; relay: Some({:?}); environment: \
         [\"CLAUDE_METERED_LAUNCH\", \"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT\"]; settings: []",
        run.json["launch"].as_str().unwrap(),
        sandbox.path("bin/claude").display(),
        collector.url,
    );
    let rest = ["export: 1 events, 0 unreadable", "the client has ended with exit status: 0"];
    assert_eq!(messages, [&plan, rest[0], rest[1]]);
}

#[test]
fn json_goes_to_descriptor_1_itself_and_a_file_under_dev_is_a_file() {
    let sandbox = Sandbox::new();
    let script = "{ STAND_IN='say answer' claude-metered --meter-json -; echo next; } > ../out";
    sandbox.command("sh").args(["-c", script]).run();
    let out = sandbox.read("out");
    assert!(out.starts_with("answer\n{") && out.ends_with("}\nnext\n"), "{out}");

    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let mut command = sandbox.metered(&["--meter-json", "-"]);
    command.env("STAND_IN", "exit 0").stdout(std::os::fd::OwnedFd::from(theirs)).run();
    drop(command);
    assert_eq!(serde_json::from_reader::<_, serde_json::Value>(ours).unwrap()["schema"], 1);

    if let Ok(file) = tempfile::NamedTempFile::new_in("/dev/shm") {
        for _ in 0..2 {
            sandbox.metered(&["--meter-json"]).arg(file.path()).run();
        }
        assert!(serde_json::from_reader::<_, serde_json::Value>(file).is_ok());
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_launcher_that_was_held_up_past_the_clients_exit_is_partial() {
    use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
    use std::io::Write;

    let sandbox = Sandbox::new();
    let mut launch = sandbox.hold(&["-p"]);
    let (pid, url) = (launch.launcher.id(), launch.seen.endpoint().unwrap());
    let (address, path) = url["http://".len()..].split_once('/').unwrap();
    signal(pid, SIGSTOP);
    let state =
        || sandbox.command("ps").args(["-o", "state=", "-p", &pid.to_string()]).run().stdout;
    eventually("the stop", || state().starts_with('T').then_some(()));
    let body = export("2.1.358", &[request("sdk", 1.0)]);
    let head = format!("POST /{path} HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length");
    let mut connection = std::net::TcpStream::connect(address).unwrap();
    write!(connection, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();
    drop(launch.launcher.stdin.take());
    await_exit(launch.seen.pid);
    signal(pid, SIGCONT);
    let run = launch.finish();
    assert_eq!((run.requests(), &*run.standing()), (1, "partial stalled"));
}
