//! Finding the real client.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

#[test]
fn the_variable_then_path_then_the_installers_places() {
    let sandbox = Sandbox::new();
    let places = ["chosen", "bin/claude", ".local/bin/claude", ".claude/local/claude"];
    fs::remove_file(sandbox.path("bin/claude")).unwrap();
    let paths = places.map(|place| sandbox.script(place, &format!("echo {place}")));
    let chosen = sandbox.metered(&["--version"]).env("CLAUDE_METERED_CLAUDE", &paths[0]).run();
    assert_eq!(chosen.stdout, "chosen\n");
    for place in &places[1..] {
        assert_eq!(sandbox.metered(&["--version"]).run().stdout.trim(), *place);
        fs::remove_file(sandbox.path(place)).unwrap();
    }
    let run = sandbox.metered(&[]).run();
    assert_eq!(run.code(), 127);
    assert_holds(&run.stderr, &["npm install -g @anthropic-ai/claude-code"]);
}

#[test]
fn a_client_that_cannot_run_gets_a_shells_status() {
    let sandbox = Sandbox::new();
    for (path, status) in [(sandbox.write("plain", ""), 126), ("/no/such".to_owned(), 127)] {
        for words in [&["-p"][..], &["--version"]] {
            let run = sandbox.metered(words).env("CLAUDE_METERED_CLAUDE", &path).run();
            assert_eq!(run.code(), status);
            assert_holds(&run.stderr, &["could not run", &path, "CLAUDE_METERED_CLAUDE"]);
        }
    }
}

#[test]
fn links_and_copies_of_ourselves_are_skipped() {
    let mut sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("link")).unwrap();
    symlink(BINARY, sandbox.path("link/claude")).unwrap();
    let copy = sandbox.copy(BINARY, "copy/claude");
    let home = sandbox.home.display().to_string();
    sandbox.set("PATH", format!("{home}/link:{home}/copy:{home}/bin"));
    for program in [&format!("{home}/link/claude"), &copy, BINARY] {
        let run = sandbox.command(program).arg("-p").run();
        assert_eq!(run.json["env"]["CLAUDE_METERED_DEPTH"], "1", "{program}");
    }
}

#[test]
fn shims_that_call_each_other_end_with_one_clear_error() {
    let sandbox = Sandbox::new();
    fs::remove_file(sandbox.path("bin/claude")).unwrap();
    sandbox.script("bin/claude", "exec other \"$@\"");
    sandbox.script("bin/other", "exec claude-metered \"$@\"");
    for word in ["-p", "--version", "--help"] {
        let run = sandbox.metered(&[word]).run();
        assert_eq!((run.code(), run.stderr.lines().count()), (126, 1), "{run:?}");
        assert_holds(&run.stderr, &["in a loop", "CLAUDE_METERED_CLAUDE"]);
    }
}
