//! Scripts, shims and editors between the user and the client.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::stand_in::Seen;
use crate::support::*;

/// Moves the client to `~/real/claude`, and puts a script in its place that runs `line` first.
fn wrapped(line: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("real")).unwrap();
    fs::rename(sandbox.path("bin/claude"), sandbox.path("real/claude")).unwrap();
    sandbox.script("bin/claude", &format!("{line}\nexec ~/real/claude \"$@\""));
    sandbox
}

fn with_collector(sandbox: &mut Sandbox) {
    sandbox.set("CLAUDE_CODE_ENABLE_TELEMETRY", 1).set("OTEL_LOGS_EXPORTER", "otlp");
}

fn seen(run: &Finished) -> Seen {
    serde_json::from_value(run.json.clone()).unwrap_or_else(|_| panic!("{run:?}"))
}

fn launches(sandbox: &Sandbox) -> u64 {
    sandbox.meter("report --since all --format json").json["launches"]["total"].as_u64().unwrap()
}

/// What the script does, as the reason for leaving it alone has it.
fn sign_of(sandbox: &Sandbox) -> String {
    let doctor = sandbox.meter("doctor --format json");
    let text = doctor.json["reason"]["text"].as_str().unwrap_or("is a wrapper that . Make");
    text.split_once("is a wrapper that ").unwrap().1.split_once(". Make").unwrap().0.to_owned()
}

#[test]
fn a_script_is_metered_unless_it_sets_up_telemetry() {
    let rows = [
        ("", ""),
        ("export DISABLE_AUTOUPDATER=1 JAVA_HOME=/x NOT_OTEL_X=1", ""),
        ("# export OTEL_LOGS_EXPORTER=otlp; claude-metered --settings x", ""),
        ("echo \"OTEL_LOGS_EXPORTER=$OTEL_LOGS_EXPORTER\" >&2; printenv OTEL_X", ""),
        ("[ \"$OTEL_LOGS_EXPORTER\" = otlp ] && url=${OTEL_X:-none}", ""),
        ("env | grep ^OTEL_X= > $HOME/seen", ""),
        ("case $1 in --settings) ;; esac; [ \"$1\" = --settings ]", ""),
        ("cat <<-'END' >&2\nOTEL_X=${OTEL_X:-unset}\n\tEND", ""),
        ("env | sed -n 's/^OTEL_X=//p'; /bin/echo \"a; OTEL_X=$OTEL_X b\"", ""),
        ("case $1 in\n--model|--settings|-n) shift ;;\nesac; OTEL_X=\"${OTEL_X:-}\"", ""),
        ("claude-metered meter status", ""),
        ("export OTEL_EXPORTER_OTLP_ENDPOINT=http://c", "sets OTEL_EXPORTER_OTLP_ENDPOINT"),
        ("echo hi; A=1 CLAUDE_CODE_ENABLE_TELEMETRY=1 true", "sets CLAUDE_CODE_ENABLE_TELEMETRY"),
        (": \"${CLAUDE_CONFIG_DIR:=$HOME/work}\"", "sets CLAUDE_CONFIG_DIR"),
        ("export OTEL_X=\"${OTEL_X:-a}\"", "sets OTEL_X"),
        ("export HOME=/srv/work", "sets HOME"),
        ("unset OTEL_X", "sets OTEL_X"),
        ("set -gx OTEL_X 1", "sets OTEL_X"),
        ("cat <<END\nit's\nEND\nenv -u OTEL_X true", "sets OTEL_X"),
        ("x --settings a.json --append-system-prompt 'Answer in French'", "passes --settings"),
        ("FLAGS='--model opus --settings a.json'", "passes --settings"),
        ("(\\. /etc/corp.env; x)", "loads variables with `.`"),
        ("env A=1 /usr/bin/direnv exec . x", "loads variables with `direnv exec`"),
        ("exec /usr/bin/env -i x", "loads variables with `env -i`"),
        ("while read -r l; do export \"$l\"; done <a", "loads variables with `export $(…)`"),
        ("set -- --settings team.json \"$@\"", "passes --settings"),
        ("flags=\"--settings team.json\"", "passes --settings"),
        ("[ -f ~/.env ] && . ~/.env", "loads variables with `.`"),
        ("if true; then source ~/.env; fi", "loads variables with `source`"),
        ("eval \"$(vault env)\"", "loads variables with `eval`"),
        ("exec direnv exec . x", "loads variables with `direnv exec`"),
        ("export $(cat .env)", "loads variables with `export $(…)`"),
    ];
    for (line, sign) in rows {
        assert_eq!(sign_of(&wrapped(&format!("exit\n{line}"))), sign, "{line}");
    }
}

#[test]
fn only_a_harmless_runner_may_be_given_the_client() {
    const UNSEEN: &str = "may cut us off from your collector";
    let through = |program: &str| format!("runs Claude Code through `{program}`");
    for (script, sign) in [
        ("exec infisical run -- ~/real/claude \"$@\"", &*through("infisical")),
        ("exec env A=1 nice -n 5 /opt/aws-vault exec work claude $*", &through("aws-vault")),
        ("BIN=$(find-it); exec chamber exec app -- \"$BIN\" \"$@\"", &through("chamber")),
        ("RUN='teller run'; exec $RUN \"$REAL_CLAUDE\" \"${args[@]}\"", &through("teller")),
        ("set -- sops exec-env f claude \"$@\"; exec \"$@\"", &through("sops")),
        ("exec sh -c 'vault run claude \"$@\"' sh \"$@\"", &through("vault")),
        ("exec node --env-file=.env ~/real/claude \"$@\"", "loads variables with `--env-file`"),
        ("exec infisical run --command=\"claude $*\"", &through("infisical")),
        ("exec berglas exec ~/real/claude -c", &through("berglas")),
        ("infisical run -- claude \"$1\"", &through("infisical")),
        ("exec infisical run -- ~/inner \"$@\"", &through("infisical")),
        ("exec with-secrets \"$@\"", "sets OTEL_X"),
        ("exec bash -l ~/inner \"$@\"", "loads variables with `bash -l`"),
        ("export DISABLE_AUTOUPDATER='1'\nexec -a \"$0\" ~/real/claude  \"$@\" ", ""),
        ("exec nix run nixpkgs#claude-code -- \"$@\"", ""),
        ("exec env -u DEV nice -n 5 npx -y @anthropic-ai/claude-code@latest \"$@\"", ""),
        ("command -v claude; echo claude \"$@\"; ~/real/claude --add-dir ~/claude \"$@\"", ""),
        ("exec python3 ~/stub.py \"$@\"", UNSEEN),
        ("jq -n '$ARGS' --args \"$@\" >> \"$CLAUDE_LOG\"; rm -- \"$LOG\"", UNSEEN),
        ("exec curl -d '{\"stringValue\": \"claude-code\"}' \"$URL\"", UNSEEN),
        ("exec /usr/bin/python3.11 ~/stub/claude \"$@\"", UNSEEN),
        ("record \"$LOG\" \"$@\"; curl -d @body \"$URL\"", UNSEEN),
    ] {
        let mut sandbox = wrapped("");
        sandbox.script("inner", "exec ~/real/claude \"$@\"");
        sandbox.script("bin/with-secrets", "OTEL_X=1 ~/real/claude \"$@\"");
        sandbox.write("stub/claude", "#!/usr/bin/env python3");
        sandbox.write("stub.py", "source = event['query_source']\nprint(eval('1'))");
        sandbox.script("bin/claude", &format!("exit\n{script}"));
        assert_eq!(sign_of(&sandbox), if sign == UNSEEN { "" } else { sign }, "{script}");
        with_collector(&mut sandbox);
        assert_eq!(sign_of(&sandbox), sign, "{script}");
    }
}

#[test]
fn a_large_program_is_not_the_client() {
    let mut sandbox = wrapped("");
    with_collector(&mut sandbox);
    let file = fs::File::options().write(true).open(sandbox.path("bin/claude")).unwrap();
    file.set_len(60 << 20).unwrap();
    drop(file);
    assert_eq!(sign_of(&sandbox), "may cut us off from your collector");
}

#[test]
fn a_script_in_another_language_is_read_by_its_own_rules() {
    let rows = [
        ("python3", "source = 'x'; HOME = os.environ['HOME']; OTEL_URL = os.getenv('OTEL_X')", ""),
        ("python3", "if not os.environ['OTEL_X']: sys.exit('need OTEL_X=1')", ""),
        ("python3", "seen = {'OTEL_X': os.environ['OTEL_X']}; p.add_argument('--settings')", ""),
        ("node", "const { OTEL_X: url } = process.env; log(`OTEL_X=${process.env.OTEL_X}`)", ""),
        ("python3", "os.environ['OTEL_X'] = '1'", "sets OTEL_X"),
        ("python3", "env = {\n**os.environ,\n'A': '1',\n'OTEL_X': '1'}", "sets OTEL_X"),
        ("python3", "os.environ.update(load(path))", "loads variables with `environ.update`"),
        ("python3", "os.execv(real, [real, '--settings', 'a.json'])", "passes --settings"),
        ("node", "Object.assign(process.env, {OTEL_X: '1'})", "sets OTEL_X"),
        ("node", "process.env.OTEL_X ??= '1'", "sets OTEL_X"),
        ("node", "require(\"dotenv\").config()", "loads variables with `dotenv`"),
        (
            "python3",
            "os.execvp('vault', ['vault', 'run', 'claude', *sys.argv])",
            "runs Claude Code through `vault`",
        ),
        (
            "node",
            "spawn(\n'vault',\n['run', 'claude', ...args],\n)",
            "runs Claude Code through `vault`",
        ),
        (
            "python3",
            "line = ['sops', '--', 'claude']\nrun(line)",
            "runs Claude Code through `sops`",
        ),
        ("python3", "post({\n'tool_execution': args.n,\n'service.name': 'claude-code',\n})", ""),
        ("node", "if (args.includes('--settings')) {\nexecSync('date')\n}", ""),
        ("python3", "env.pop('OTEL_X', None)", "sets OTEL_X"),
        ("ruby", "require 'dotenv/load'", "loads variables with `dotenv`"),
        ("-S OTEL_X=1 sh", "", "sets OTEL_X"),
    ];
    for (interpreter, line, sign) in rows {
        let sandbox = wrapped("");
        // With this `env`, asking for the version runs nothing.
        let env = sandbox.script("env", "exit");
        fs::write(sandbox.path("bin/claude"), format!("#!{env} {interpreter}\n{line}\n")).unwrap();
        assert_eq!(sign_of(&sandbox), sign, "{line}");
    }
}

#[test]
fn a_script_is_followed_to_the_script_that_it_runs() {
    for call in ["~/inner", "\"$HOME/inner\"", "\"$NEXT\"", "\"$(dirname \"$0\")/../inner\""] {
        let sandbox = wrapped("");
        sandbox.script("bin/claude", &format!("NEXT=~/inner\nexec {call} \"$@\""));
        sandbox.script("inner", "export OTEL_X=1\nexec ~/real/claude \"$@\"");
        assert_eq!(sign_of(&sandbox), "sets OTEL_X", "{call}");
        sandbox.script("inner", "export OTEL_X=1\nexec nice claude-metered ~/real/claude \"$@\"");
        let run = sandbox.launch(&["-p"], &export("2.1.358", &[request("sdk", 1.0)]));
        assert_eq!((&*run.standing(), launches(&sandbox)), ("complete", 1));
    }
}

#[test]
fn our_switch_differs_from_the_usual_one_where_only_the_client_reads_it() {
    for (script, value) in [
        ("exec ~/real/claude \"$@\"", "On"),
        ("exec npx -y @anthropic-ai/claude-code@latest \"$@\"", "On"),
        ("exec \"$TOOLS/claude\" \"$@\"", "On"),
        ("[ $CLAUDE_CODE_ENABLE_TELEMETRY = 1 ] && ~/real/claude \"$@\"", "1"),
        ("exec ~/stub/claude \"$@\"", "1"),
        ("env > seen", "1"),
    ] {
        let sandbox = wrapped("");
        sandbox.script("stub/claude", "env > seen");
        sandbox.script("bin/claude", &format!("exit\n{script}"));
        let environment = &sandbox.meter("doctor --format json").json["environment"];
        assert_eq!(environment["CLAUDE_CODE_ENABLE_TELEMETRY"], value, "{script}");
    }
}

#[test]
fn our_flags_do_not_reach_the_client_where_a_script_does_without_us() {
    let sandbox = wrapped("[ -n \"$METER\" ] && exec claude-metered ~/real/claude \"$@\"");
    let run = sandbox.metered(&["--model=opus", "--meter-alias-end", "--meter-off", "-p"]).run();
    assert_eq!(seen(&run).words(), ["--model=opus", "-p"]);
}

#[test]
fn our_commands_work_behind_the_flags_of_an_alias() {
    let sandbox = Sandbox::new();
    let run = |words: &[&str]| sandbox.metered(&["--model", "opus"]).args(words).run();
    assert_holds(&run(&["meter", "list"]).stdout, &["History is empty"]);
    assert_eq!(seen(&run(&["meter", "this"])).words(), ["--model", "opus", "meter", "this"]);
}

#[test]
fn only_the_client_gets_settings_and_only_a_known_way_to_it_a_relay() {
    let mut sandbox = wrapped("");
    let seen = sandbox.hold(&["--mitigate=fork", "--bg"]).seen.clone();
    assert!(seen.words() == ["--bg"] && seen.env["CLAUDE_CODE_ENABLE_TELEMETRY"] == "On");
    assert!(seen.endpoint().is_some());
    with_collector(&mut sandbox);
    assert!(sandbox.meter("doctor --format json").json["relay"].is_object());
    let script = sandbox.script("bin/claude", "client=$(cat ~/which); exec $client \"$@\"");
    sandbox.write("which", sandbox.path("real/claude").to_str().unwrap());
    assert_eq!(
        sandbox.launch(&["-p"], "").json["notes"],
        json!([{"code": "wrapper", "text": format!(
            "{script} is a wrapper that may cut us off from your collector. Make it run \
             `claude-metered /path/to/claude`, or, if it leaves telemetry alone, set \
             CLAUDE_METERED_CLAUDE to its path."
        )}])
    );
    let is_relayed = |name: &str| {
        let mut doctor = sandbox.metered(&["meter", "doctor", "--format=json"]);
        doctor.env(name, &script).run().json["relay"].is_object()
    };
    assert_eq!(["CLAUDE_METERED_CLAUDE", "CLAUDE_METERED_ALIAS"].map(is_relayed), [true, false]);
}

#[test]
fn a_package_managers_shim_is_the_client_and_mise_is_asked() {
    let mut sandbox = wrapped("# asdf-plugin: nodejs 22.0.0");
    with_collector(&mut sandbox);
    assert_eq!(sign_of(&sandbox), "");

    fs::remove_file(sandbox.path("bin/claude")).unwrap();
    symlink(sandbox.script("mise", "cat ~/variables"), sandbox.path("bin/claude")).unwrap();
    for (variables, sign) in [
        (r#"{"PATH": "/x", "OTEL_LOGS_EXPORTER": "otlp"}"#, ""),
        (r#"{"CLAUDE_CONFIG_DIR": "/x"}"#, "sets CLAUDE_CONFIG_DIR"),
        ("an error", "may set variables, and `mise env` did not list them"),
    ] {
        sandbox.write("variables", variables);
        assert_eq!(sign_of(&sandbox), sign);
    }
}

#[test]
fn a_leading_path_is_the_client_but_that_of_another_program_is_a_prompt() {
    let sandbox = wrapped("exit 9");
    let client = sandbox.path("real/claude").display().to_string();
    let session = seen(&sandbox.metered(&["--mitigate=fork", &client, "-p", "hi"]).run());
    assert!(session.words() == ["-p", "hi"] && session.endpoint().is_some());
    let subcommand = seen(&sandbox.metered(&[&client, "mcp", "list"]).run());
    assert_eq!((subcommand.endpoint(), subcommand.parent), (None, std::process::id()));
    assert_eq!(
        sandbox.metered(&[&client, "meter", "doctor", "--format=json"]).run().json["claude_path"],
        client
    );

    for name in ["claude-cleanup.sh", "reset-claude"] {
        let other = sandbox.script(name, "exit 7");
        assert_eq!(sandbox.metered(&[&other, "is this safe?"]).run().code(), 9);
    }
}

#[test]
fn as_the_clients_process_wrapper_we_change_nothing() {
    let mut sandbox = Sandbox::new();
    let client = sandbox.path("bin/claude").display().to_string();
    let script = sandbox.script("wrapper", "exec claude-metered \"$@\"");
    for wrapper in [BINARY.to_owned(), json!([BINARY, "--meter-off"]).to_string(), script] {
        sandbox.set("CLAUDE_CODE_PROCESS_WRAPPER", wrapper).set("CLAUDE_METERED_LAUNCH", "outer");
        let words = ["--session-id", "1", "--meter-off"];
        let bare = seen(&sandbox.command(&client).args(words).run());
        let ours = seen(&sandbox.metered(&[&client]).args(words).run());
        assert_eq!(
            (ours.arguments, ours.env, ours.parent),
            (bare.arguments, bare.env, bare.parent)
        );
    }
}

#[test]
fn a_script_that_runs_us_is_metered_once() {
    for call in ["claude-metered ~/real/claude", "env PATH=$HOME/bin:$HOME/real claude-metered"] {
        let sandbox = wrapped(&format!("export OTEL_X=1\nexec {call} \"$@\""));
        let run =
            sandbox.launch(&["-p", "--mitigate=fork"], &export("2.1.358", &[request("sdk", 1.0)]));
        assert_eq!((&*run.standing(), launches(&sandbox)), ("complete", 1));
        assert_eq!(run.json["mitigations"][0]["name"], "fork");
        assert!(run.stderr.starts_with("claude-metered: "), "{run:?}");
    }
}

/// Makes `~/link/claude`.
fn link_to_us(sandbox: &Sandbox) {
    fs::create_dir(sandbox.path("link")).unwrap();
    symlink(BINARY, sandbox.path("link/claude")).unwrap();
}

#[test]
fn what_hands_back_to_path_is_passed_over_and_the_call_is_metered_once() {
    let mut sandbox = Sandbox::new();
    let home = sandbox.home.display().to_string();
    link_to_us(&sandbox);
    sandbox.script("shim/claude", "exec claude \"$@\"");
    // Another release: its bytes and its size differ.
    let older = sandbox.copy(BINARY, "older/claude");
    assert_eq!(sandbox.command("sh").args(["-c", &format!("echo >> {older}")]).run().code(), 0);
    sandbox.set("PATH", format!("{home}/link:{home}/older:{home}/shim:{home}/bin:/bin"));

    let run = sandbox.launch(&["-p"], &export("2.1.358", &[request("sdk", 1.0)]));
    assert_eq!((run.code(), &*run.standing(), launches(&sandbox)), (0, "complete", 1));
    for words in [&["mcp", "list"][..], &["--meter-off", "-p"]] {
        assert_eq!(seen(&sandbox.metered(words).run()).endpoint(), None);
    }
}

#[test]
fn a_wrapper_that_reaches_us_through_our_link_runs_once() {
    let mut sandbox = Sandbox::new();
    let home = sandbox.home.display().to_string();
    link_to_us(&sandbox);
    let wrapper = sandbox.script("app/claude", "echo ran >> ~/runs; exec ~/link/claude -c \"$@\"");
    sandbox.set("PATH", format!("{home}/app:{home}/link:{home}/bin:/bin"));
    let seen = seen(&sandbox.command(wrapper).arg("-p").run());
    assert!(seen.words() == ["-c", "-p"] && seen.endpoint().is_some());
    assert_eq!(sandbox.read("runs"), "ran\n");
}

#[test]
fn ps_shows_us_as_claude() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&["-p"]);
    let pid = launch.launcher.id().to_string();
    let shown = sandbox.command("ps").args(["-o", "comm=", "-o", "args=", "-p", &pid]).run().stdout;
    assert_eq!(shown.split_whitespace().take(3).collect::<Vec<_>>(), ["claude", "claude", "-p"]);
    launch.finish();
}

#[test]
fn nothing_of_ours_lands_inside_json_unasked() {
    let sandbox = Sandbox::new();
    let lines = |words: &str| {
        let mut shell = sandbox.command("sh");
        let run = shell
            .args(["-c", &format!("claude-metered -p {words}")])
            .env("STAND_IN", "say {}")
            .run();
        [run.stdout, run.stderr].map(|text| text.contains("claude-metered"))
    };
    assert_eq!(lines("--output-format json 2>&1"), [false, false]);
    assert_eq!(lines("--output-format=stream-json 2>&1"), [false, false]);
    assert_eq!(lines("--output-format json"), [false, true]);
    assert_eq!(lines("--output-format text 2>&1"), [true, false]);
    assert_eq!(lines("--output-format json --meter-summary=line 2>&1"), [true, false]);
}
