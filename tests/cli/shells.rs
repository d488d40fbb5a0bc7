//! The shell integration, in the real shells. Outside CI, one that is not installed is left out.

use std::path::PathBuf;

use crate::support::stand_in::Seen;
use crate::support::*;

struct Shell {
    name: &'static str,
    path: PathBuf,
}

fn shells() -> Vec<Shell> {
    let found =
        ["bash", "zsh", "fish"].map(|name| which::which(name).map(|path| Shell { name, path }));
    assert!(std::env::var_os("CI").is_none() || found.iter().all(Result::is_ok));
    found.into_iter().flatten().collect()
}

impl Shell {
    fn init(&self) -> String {
        match self.name {
            "fish" => "claude-metered meter init fish | source".to_owned(),
            name => format!("eval \"$(claude-metered meter init {name})\""),
        }
    }

    /// Runs the lines as an rc file would, with `INIT` for the set-up line.
    fn run(&self, sandbox: &Sandbox, lines: &[&str]) -> Finished {
        let options = match self.name {
            "bash" => "shopt -s expand_aliases; set -u",
            "zsh" => "setopt no_unset",
            _ => "",
        };
        let script = format!("{options}\n{}\n", lines.join("\n").replace("INIT", &self.init()));
        sandbox.command(&self.path).arg(sandbox.write("script", script)).run()
    }

    fn seen(&self, sandbox: &Sandbox, lines: &[&str]) -> Seen {
        let run = self.run(sandbox, lines);
        serde_json::from_value(run.json.clone())
            .unwrap_or_else(|_| panic!("{}: {run:?}", self.name))
    }
}

#[test]
fn claude_runs_us_and_command_claude_does_not() {
    for shell in shells() {
        let sandbox = Sandbox::new();
        let metered = shell.seen(&sandbox, &["INIT", "INIT", "claude -p 'a b' ''"]);
        assert_eq!(
            (metered.words(), metered.endpoint().is_some()),
            (["-p", "a b", ""].map(String::from).into(), true)
        );
        assert_eq!(shell.seen(&sandbox, &["INIT", "command claude -p"]).endpoint(), None);
        let quiet = shell.run(&sandbox, &["INIT", "INIT"]);
        assert_eq!((quiet.code(), &*quiet.stdout, &*quiet.stderr), (0, "", ""), "{}", shell.name);
    }
}

#[test]
fn an_alias_keeps_its_flags_and_meter_still_reaches_us() {
    let alias = r#"alias claude='FOO=1 claude --model opus --name "my work"'"#;
    for shell in shells() {
        let sandbox = Sandbox::new();
        for rc in [&[alias, "INIT", "INIT"][..], &[alias, "INIT", alias, "INIT"]] {
            let seen = shell.seen(&sandbox, &[rc, &["claude -p hi"]].concat());
            assert_eq!(
                seen.words(),
                ["--model", "opus", "--name", "my work", "-p", "hi"],
                "{}",
                shell.name
            );
            assert!(seen.endpoint().is_some() && seen.env["FOO"] == "1");
        }
        for call in ["claude meter doctor", "claude --mitigate fork meter doctor"] {
            assert_holds(
                &shell.run(&sandbox, &[alias, "INIT", call]).stdout,
                &["would be metered"],
            );
        }
        assert_eq!(shell.seen(&sandbox, &[alias, "INIT", "claude mcp list"]).endpoint(), None);
    }
}

#[test]
fn an_alias_to_a_path_or_to_us_is_taken_over() {
    for shell in shells() {
        let sandbox = Sandbox::new();
        sandbox.script(".claude/local/claude", "echo \"local $OTEL_LOGS_EXPORTER $*\"");
        let absolute = format!("alias claude=\"{}/.claude/local/claude\"", sandbox.home.display());
        for alias in [&absolute, "alias claude='~/.claude/local/claude'"] {
            assert_eq!(
                shell.run(&sandbox, &[alias, "INIT", "claude -p"]).stdout,
                "local otlp -p\n",
                "{}",
                shell.name
            );
        }
        let seen = shell.seen(
            &sandbox,
            &["alias claude='claude-metered --mitigate fork'", "INIT", "claude -p"],
        );
        assert_eq!(
            (&*seen.env["CLAUDE_CODE_FORK_SUBAGENT"], &*seen.env["CLAUDE_METERED_DEPTH"]),
            ("0", "1")
        );
    }
}

#[test]
fn a_wrapper_of_the_users_own_is_left_alone() {
    for shell in shells() {
        let function = if shell.name == "fish" {
            "function claude; echo mine; end"
        } else {
            "claude() { echo mine; }"
        };
        for wrapper in
            [function, "alias claude='echo mine'", "alias claude='claude -x >/dev/null; echo mine'"]
        {
            let run = shell.run(&Sandbox::new(), &[wrapper, "INIT", "claude"]);
            assert_eq!(run.stdout, "mine\n", "{}", shell.name);
            assert_holds(&run.stderr, &["your own `claude` function or alias runs unmetered"]);
        }
    }
}

#[test]
fn tab_completes_flags_names_commands_and_files() {
    for shell in shells() {
        let sandbox = Sandbox::new();
        sandbox.write("project/notes.txt", "");
        let prompt = if shell.name == "fish" {
            "function fish_prompt; echo 'go> '; end"
        } else {
            "PS1='go> '"
        };
        let compinit = if shell.name == "zsh" { "autoload -U compinit; compinit -u" } else { "" };
        let rc = [".bashrc", ".zshrc", ".config/fish/config.fish"]
            .into_iter()
            .find(|rc| rc.contains(shell.name));
        sandbox.write(
            rc.unwrap(),
            format!("{compinit}\nalias claude='claude --model opus'\n{}\n{prompt}\n", shell.init()),
        );
        // Otherwise fish starts a long job that indexes the manual pages.
        sandbox.write(".local/share/fish/generated_completions/none", "");
        sandbox.write(".cache/fish/generated_completions/none", "");
        let mut command = sandbox.command(&shell.path);
        command.env("TERM", if shell.name == "fish" { "dumb" } else { "xterm" });
        let mut terminal = Terminal::start(command, 100);
        terminal.see("go>");
        for (typed, completed) in [
            ("claude --miti", "claude --mitigate"),
            ("claude --mitigate sugg", "claude --mitigate suggestions"),
            ("claude meter doc", "claude meter doctor"),
            ("claude meter report --by mon", "claude meter report --by month"),
            ("claude --add-dir x -p note", "claude --add-dir x -p notes.txt"),
        ] {
            terminal.send(&format!("\x15{typed}\t"));
            terminal.see(completed);
        }
    }
}

#[test]
fn a_function_below_our_line_runs_as_it_would_bare() {
    for shell in shells().iter().filter(|shell| shell.name != "fish") {
        for (function, is_metered) in [
            ("claude() { WHO=me command claude \"$@\"; }", false),
            ("function claude { WHO=me command claude \"$@\"; }", false),
            ("claude() { WHO=me claude-metered \"$@\"; }", true),
        ] {
            let sandbox = Sandbox::new();
            let source =
                format!(". {}", sandbox.write("rc", format!("{}\n{function}", shell.init())));
            // One answer means that the set-up line never became a prompt.
            let seen = shell.seen(&sandbox, &[&source, &source, &source, "claude -p hi"]);
            assert_eq!((seen.words(), &*seen.env["WHO"]), (vec!["-p".into(), "hi".into()], "me"));
            assert_eq!(seen.endpoint().is_some(), is_metered, "{} {function}", shell.name);
        }
        let aliases = shell.run(&Sandbox::new(), &["alias claude='claude -c'", "INIT", "alias"]);
        assert!(!aliases.stdout.contains("claude"), "{aliases:?}");
    }
}

#[test]
fn the_line_that_we_offer_meters_an_apps_function_once() {
    for shell in shells() {
        let sandbox = Sandbox::new();
        sandbox.script("app/wrapper", "echo ran >> ~/runs; WHO=app exec claude \"$@\"");
        let function = match shell.name {
            "fish" => "function claude; ~/app/wrapper $argv; end",
            _ => "claude() { ~/app/wrapper \"$@\"; }",
        };
        let doctor = shell.run(&sandbox, &[function, "INIT", "claude-metered meter doctor"]);
        let line = doctor.stderr.lines().last().unwrap();
        assert_eq!(doctor.code(), 1);
        assert_holds(&doctor.stdout, &["would not be metered: your own `claude` function", line]);

        let run = shell.run(&sandbox, &[function, line, "INIT", "claude report"]);
        let seen: Seen = serde_json::from_value(run.json.clone()).unwrap();
        assert!(
            seen.endpoint().is_some() && seen.env["WHO"] == "app" && seen.words() == ["report"]
        );
        assert!(!run.stderr.contains("your own") && sandbox.read("runs") == "ran\n", "{run:?}");
        let doctor = shell.run(&sandbox, &[function, line, "INIT", "claude-metered meter doctor"]);
        assert_holds(&doctor.stdout, &["would be metered", "function or alias runs first"]);
    }
}

#[test]
fn through_our_function_the_name_of_a_command_is_a_prompt() {
    for shell in shells() {
        let seen = shell.seen(&Sandbox::new(), &["INIT", "claude report"]);
        assert_eq!(seen.words(), ["report"], "{}", shell.name);
    }
}

#[test]
fn an_alias_means_what_it_meant_bare() {
    for shell in shells().iter().filter(|shell| shell.name != "fish") {
        for (alias, is_metered) in [
            (r#"claude -c "$@""#, true),
            ("claude $* -c", true),
            (r#"claude -n "a  b;" --add-dir ${HOME}"#, true),
            ("claude -c ${1-}", false),
            ("claude -c # resume", false),
            (r#"claude -n "a"; echo"#, false),
            ("claude -c\necho", false),
        ] {
            let (sandbox, alias) = (Sandbox::new(), format!("alias claude='{alias}'"));
            let [bare, ours] = ["", "INIT"].map(|line| {
                let run = shell.run(&sandbox, &[&alias, line, "claude -p hi"]);
                let (seen, rest) = run.stdout.split_once('\n').unwrap_or_default();
                let seen: Seen = serde_json::from_str(seen).expect(&alias);
                (seen.words(), rest.to_owned(), seen.endpoint().is_some())
            });
            assert_eq!(ours, (bare.0, bare.1, is_metered), "{} {alias}", shell.name);
        }
    }
}
