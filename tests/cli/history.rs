//! Storing launches, `last`, `status` and `forget`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal;
use rusqlite::Connection;

use crate::support::events::{self, event, recording};
use crate::support::*;

const FILE: &str = "data/history.db";

fn one() -> String {
    export("2.1.358", &[request("sdk", 3.0), request("agent_summary", 1.0)])
}

fn await_stored(sandbox: &Sandbox, requests: u64) {
    let stored =
        || sandbox.meter("report --since all --format json").json["total"]["requests"] == requests;
    eventually("the requests", || stored().then_some(()));
}

fn bytes_of_history(sandbox: &Sandbox) -> String {
    let files = fs::read_dir(sandbox.path("data"))
        .unwrap()
        .map(|file| fs::read(file.unwrap().path()).unwrap());
    String::from_utf8_lossy(&files.collect::<Vec<_>>().concat()).into_owned()
}

#[test]
fn last_repeats_the_summary_of_the_launch() {
    let mut sandbox = Sandbox::new();
    sandbox.set("ANTHROPIC_DEFAULT_HAIKU_MODEL", "x");
    let first = sandbox.launch(&[], &one());
    let second = sandbox.launch(&["--mitigate=titles,recaps"], &recording(events::PINNED_HAIKU));
    sandbox.launch(&[], &export("2.1.358", &[event("plugin_loaded")]));
    sandbox.env.pop();
    assert_eq!(sandbox.meter("last --format json").json, second.json);
    assert!(sandbox.meter("last").stdout.starts_with(&second.stderr));
    let prefix = &first.json["launch"].as_str().unwrap()[..8];
    assert_eq!(sandbox.meter(&format!("last --format json --launch {prefix}")).json, first.json);
    assert_eq!(sandbox.meter("last --launch nope").code(), 1);
}

#[test]
fn it_is_private_announced_once_and_keeps_no_content() {
    let sandbox = Sandbox::new();
    let personal = request("sdk", 1.0).with("user.email", "SECRET").with("prompt", "SECRET");
    let launch = sandbox.hold(&[]);
    launch.post(&export("2.1.358", &[personal]));
    await_stored(&sandbox, 1);
    let mode = |path: std::path::PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(sandbox.path("data")), 0o700);
    assert!(
        fs::read_dir(sandbox.path("data")).unwrap().all(|file| mode(file.unwrap().path()) == 0o600)
    );
    assert_says(&launch.finish().stderr, &[FILE, "CLAUDE_METERED_HISTORY=0"]);
    assert!(!sandbox.launch(&[], &one()).stderr.contains("HISTORY"));
    assert!(!bytes_of_history(&sandbox).contains("SECRET"));
}

#[test]
fn turned_off_it_stores_nothing() {
    let mut sandbox = Sandbox::new();
    assert_eq!(sandbox.set("CLAUDE_METERED_HISTORY", 0).launch(&[], &one()).requests(), 2);
    assert_says(&sandbox.meter("last").stderr, &["History is empty. Run Claude Code through"]);
    assert!(!sandbox.path("data").exists());
}

#[test]
fn a_killed_launcher_keeps_what_arrived_and_reads_as_partial() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    launch.post(&one());
    await_stored(&sandbox, 2);
    assert_eq!(sandbox.meter("last --format json").standing(), "partial running");
    signal(launch.launcher.id(), Signal::SIGKILL);
    launch.finish();
    let last = sandbox.meter("last --format json");
    assert_eq!((last.requests(), &*last.standing()), (2, "partial launcher_killed"));
}

#[test]
fn twenty_first_launches_at_once_lose_nothing() {
    let sandbox = Sandbox::new();
    let runs: Vec<Finished> = std::thread::scope(|scope| {
        let launches: Vec<_> =
            (0..20).map(|_| scope.spawn(|| sandbox.launch(&[], &one()))).collect();
        launches.into_iter().map(|launch| launch.join().unwrap()).collect()
    });
    assert!(runs.iter().all(|run| run.standing() == "complete"), "{runs:?}");
    assert_eq!(runs.iter().filter(|run| run.stderr.contains("HISTORY=0")).count(), 1);
    assert_eq!(sandbox.meter("report --since all --format json").requests(), 40);
}

#[test]
fn a_lock_that_passes_delays_the_writes_and_loses_none() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], "");
    let other = Connection::open(sandbox.path(FILE)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let launch = sandbox.hold(&[]);
    for number in 0..200 {
        assert_eq!(
            launch.post(&export("2.1.358", &[request("sdk", 1.0).with("event.sequence", number)])),
            200
        );
    }
    drop(other);
    assert_eq!(launch.finish().standing(), "complete");
    assert_eq!(sandbox.meter("last --format json").requests(), 200);
}

#[test]
fn an_unusable_file_is_left_alone_with_one_note() {
    type Damage = fn(&Sandbox);
    let damage: [(Damage, &str); 3] = [
        (
            |sandbox| drop(sandbox.write(FILE, "not a database, ".repeat(999))),
            "not a database; move the file away",
        ),
        (|sandbox| sql(sandbox, "PRAGMA user_version = 999"), "newer"),
        (|sandbox| sql(sandbox, "CREATE TABLE theirs (x)"), "other program"),
    ];
    fn sql(sandbox: &Sandbox, statement: &str) {
        Connection::open(sandbox.write(FILE, "")).unwrap().execute_batch(statement).unwrap();
    }
    for (damage, cause) in damage {
        let sandbox = Sandbox::new();
        damage(&sandbox);
        let before = bytes_of_history(&sandbox);
        let run = sandbox.launch(&[], &one());
        assert_eq!((run.code(), run.requests(), &*run.standing()), (0, 2, "complete history"));
        assert_says(&run.stderr, &["25.0%", "not saved in history", cause]);
        for command in ["last", "report", "forget --all"] {
            let run = sandbox.meter(command);
            assert_eq!(run.code(), 1);
            assert_says(&run.stderr, &[FILE, cause]);
        }
        assert!(bytes_of_history(&sandbox) == before);
    }
}

#[test]
fn a_full_disk_or_an_impossible_folder_stops_nothing() {
    let mut sandbox = Sandbox::new();
    let body = sandbox.write("body", one());
    let mut limited = sandbox.command("sh");
    limited
        .args(["-c", "ulimit -f 1; exec claude-metered"])
        .env("STAND_IN", format!("post {body}; exit 4"));
    let run = limited.run();
    assert_eq!(run.code(), 4);
    assert_says(&run.stderr, &["25.0%", "not saved in history"]);
    assert_eq!(sandbox.launch(&[], &one()).standing(), "complete");

    sandbox.set("CLAUDE_METERED_DATA_DIR", format!("{body}/below"));
    assert_eq!(sandbox.launch(&[], &one()).standing(), "complete history");
}

#[test]
fn status_shows_this_launch_so_far_and_nothing_outside_one() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], &recording(events::OLD_CLIENT));
    let outside = sandbox.meter("status");
    assert_eq!((outside.code(), &*outside.stdout, &*outside.stderr), (0, "", ""));

    let launch = sandbox.hold(&[]);
    let id = launch.seen.env["CLAUDE_METERED_LAUNCH"].clone();
    let status =
        || sandbox.metered(&["meter", "status"]).env("CLAUDE_METERED_LAUNCH", &id).run().stdout;
    assert_eq!(status(), "");
    launch.post(&one());
    await_stored(&sandbox, 28);
    assert_eq!(status(), "est. $4.00 · summaries 25.0%\n");
    launch.finish();
    assert_eq!(status(), "");
}

#[test]
fn forget_removes_the_rows_from_the_file() {
    let sandbox = Sandbox::new();
    let old = request("OLD-SOURCE", 1.0).at("2020-05-31T23:59:59Z");
    sandbox.launch(
        &[],
        &export("2.1.358", &[old, request("NEW-SOURCE", 1.0).at("2020-06-01T00:00:00Z")]),
    );
    assert_eq!(["forget", "forget --before all"].map(|wrong| sandbox.meter(wrong).code()), [2, 2]);
    assert_says(
        &sandbox.meter("forget --before 2020-06-01").stdout,
        &["Deleted 1 request and 0 launches"],
    );
    assert!(!bytes_of_history(&sandbox).contains("OLD-SOURCE"));
    let last = sandbox.meter("last --format json");
    assert_eq!((last.requests(), &*last.standing()), (1, "partial forgotten"));
    assert_says(&sandbox.meter("report --since all --format csv").stderr, &["1 partial"]);

    assert_says(&sandbox.meter("forget --all").stdout, &["Deleted 1 request and 1 launch"]);
    assert!(!bytes_of_history(&sandbox).contains("NEW-SOURCE"));
    assert!(!bytes_of_history(&sandbox).contains(sandbox.home.to_str().unwrap()));
}

/// A file from each released schema version stays here for good.
#[test]
fn history_of_schema_1_opens_whole() {
    let sandbox = Sandbox::new();
    sandbox.write(FILE, include_bytes!("../fixtures/history-1.db"));
    let last = sandbox.meter("last --format json");
    assert_eq!((last.requests(), &*last.standing()), (26, "complete mitigation_failed"));
    assert_eq!(last.json["agent_summary"]["form"], "transcript");
    assert_eq!(last.json["mitigations"][0]["verdict"], "failed");
    let report = sandbox.meter("report --since all --by version --format json");
    assert_eq!((report.requests(), &report.json["groups"][1]["key"]), (53, &"2.1.358".into()));
    assert_eq!(report.json["agent_summary"]["requests"], 6);

    // Fingerprints are part of the format.
    let file =
        sandbox.write("both", recording(events::OLD_CLIENT) + &recording(events::NEW_CLIENT));
    assert_says(
        &sandbox.meter(&format!("import {file}")).stdout,
        &["added 0 requests, 53 already"],
    );
}

#[test]
fn a_hung_disk_holds_up_neither_exports_nor_the_exit() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], "");
    // SQLite looks into a leftover journal, and opening a pipe blocks.
    nix::unistd::mkfifo(&sandbox.path("data/history.db-journal"), nix::sys::stat::Mode::S_IRWXU)
        .unwrap();
    let bodies =
        (0..200).map(|n| export("2.1.358", &[request("sdk", 1.0).with("event.sequence", n)]));
    let run = sandbox.launch(&[], &bodies.collect::<Vec<_>>().join("\n"));
    assert_eq!((run.requests(), &*run.standing()), (200, "complete history"));
}

#[test]
fn read_only_history_can_be_read_and_is_usable_again_afterwards() {
    for (place, locked, open) in [("data", 0o500, 0o700), (FILE, 0o400, 0o600)] {
        let sandbox = Sandbox::new();
        sandbox.launch(&[], &one());
        let program = sandbox.copy(BINARY, "copy");
        let as_user = |words: &[&str]| {
            let mut command = sandbox.command(&program);
            // Root may write anywhere.
            if nix::unistd::geteuid().is_root() {
                sandbox.command("chown").args(["-hR", "12345"]).arg(&sandbox.home).run();
                command.uid(12345);
            }
            command.env("CLAUDE_METERED_CLAUDE", "true").args(words).run()
        };
        let set_mode = |mode| {
            fs::set_permissions(sandbox.path(place), fs::Permissions::from_mode(mode)).unwrap()
        };
        set_mode(locked);
        assert_eq!(as_user(&["meter", "last", "--format=json"]).requests(), 2);
        assert_says(&as_user(&[]).stderr, &["not saved in history: could not write to"]);
        assert_says(&as_user(&["meter", "doctor"]).stdout, &["Not usable: could not write to"]);
        set_mode(open);
        assert!(!as_user(&[]).stderr.contains("not saved"));
    }
}
