//! Storing launches, `last` and `forget`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rusqlite::Connection;

use crate::support::events::{self, event, recording};
use crate::support::sandbox::BACK_TO_FORMAT_2;
use crate::support::*;

const FILE: &str = "data/history.db";

fn one() -> String {
    export("2.1.358", &[request("sdk", 3.0), request("agent_summary", 1.0)])
}

pub fn bytes_of_history(sandbox: &Sandbox) -> String {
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
    assert_eq!(sandbox.meter("last").stdout.lines().next(), second.stderr.lines().next());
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
    sandbox.whole_report();
    let mode = |path: std::path::PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(sandbox.path("data")), 0o700);
    assert!(
        fs::read_dir(sandbox.path("data")).unwrap().all(|file| mode(file.unwrap().path()) == 0o600)
    );
    assert_holds(&launch.finish().stderr, &[FILE, "CLAUDE_METERED_HISTORY=0"]);
    assert!(!sandbox.launch(&[], &one()).stderr.contains("HISTORY"));
    assert!(!bytes_of_history(&sandbox).contains("SECRET"));
}

#[test]
fn turned_off_it_stores_nothing() {
    let mut sandbox = Sandbox::new();
    assert_eq!(sandbox.set("CLAUDE_METERED_HISTORY", 0).launch(&[], &one()).requests(), 2);
    assert_holds(&sandbox.meter("last").stderr, &["History is empty. Run Claude Code through"]);
    assert!(!sandbox.path("data").exists());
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
        let before = fs::read(sandbox.path(FILE)).unwrap();
        let run = sandbox.launch(&[], &one());
        assert_eq!((run.code(), run.requests(), &*run.standing()), (0, 2, "complete history"));
        assert_holds(run.json["notes"][0]["text"].as_str().unwrap(), &[FILE, cause]);
        for command in ["last", "report", "forget --all"] {
            let run = sandbox.meter(command);
            assert_eq!(run.code(), 1);
            assert_holds(&run.stderr, &[FILE, cause]);
        }
        assert!(fs::read(sandbox.path(FILE)).unwrap() == before);
        fs::remove_file(sandbox.path(FILE)).unwrap();
        assert_eq!(sandbox.whole_report().requests(), 2);
    }
}

#[test]
fn a_full_disk_or_an_impossible_folder_stops_nothing() {
    let mut sandbox = Sandbox::new();
    let body = sandbox.write("body", one());
    let mut limited = sandbox.command("sh");
    limited
        .args(["-c", "ulimit -f 0; exec claude-metered"])
        .env("STAND_IN", format!("post {body}; exit 4"));
    let run = limited.run();
    assert_eq!(run.code(), 4);
    assert_holds(&run.stderr, &["25.0%", "Could not add this launch to history"]);
    assert_eq!(sandbox.launch(&[], &one()).standing(), "complete");

    sandbox.set("CLAUDE_METERED_DATA_DIR", format!("{body}/below"));
    assert_eq!(sandbox.launch(&[], &one()).standing(), "complete history");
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
    assert_holds(
        &sandbox.meter("forget --before 2020-06-01").stdout,
        &["Deleted 1 request and 0 launches"],
    );
    assert!(!bytes_of_history(&sandbox).contains("OLD-SOURCE"));
    let last = sandbox.meter("last --format json");
    assert_eq!((last.requests(), &*last.standing()), (1, "partial forgotten"));
    assert_holds(&sandbox.meter("report --since all --format csv").stderr, &["1 partial"]);

    assert_holds(&sandbox.meter("forget --all").stdout, &["Deleted 1 request and 1 launch"]);
    assert!(!bytes_of_history(&sandbox).contains("NEW-SOURCE"));
    assert!(!bytes_of_history(&sandbox).contains(sandbox.home.to_str().unwrap()));
}

/// Files from each released format stay in `fixtures` for good.
#[test]
fn history_of_format_1_opens_whole_and_what_it_lacks_is_unknown() {
    let sandbox = Sandbox::new();
    let fixture = include_bytes!("../fixtures/history-1.db");
    sandbox.write(FILE, fixture);
    let rows = || {
        let database = Connection::open(sandbox.path(FILE)).unwrap();
        [("launches", 13), ("requests", 13), ("usage", 13)].map(|(table, columns)| {
            let mut select = database.prepare(&format!("SELECT * FROM {table}")).unwrap();
            let cells = |row: &rusqlite::Row| (0..columns).map(|at| row.get(at)).collect();
            let rows = select.query_map([], cells).unwrap();
            rows.collect::<Result<Vec<Vec<rusqlite::types::Value>>, _>>().unwrap()
        })
    };
    let before = rows();
    let last = sandbox.meter("last --format json");
    assert_eq!(rows(), before);
    assert_eq!((last.requests(), &*last.standing()), (26, "complete mitigation_failed"));
    assert_eq!(last.json["agent_summary"]["form"], "transcript");
    assert_eq!(last.json["mitigations"][0]["verdict"], "failed");
    assert!(last.json["rebuilds"].is_null() && last.json["failed_requests"].is_null());
    let report = sandbox.meter("report --since all --by version --format json");
    assert_eq!((report.requests(), &report.json["groups"][1]["key"]), (53, &"2.1.358".into()));
    assert_eq!(report.json["agent_summary"]["requests"], 6);
    assert!(report.json["rebuilds"].is_null() && report.json["hidden"]["unknown_requests"] == 45);
    assert!(report.json["parts"]["prefix"].as_f64().unwrap() > 0.0);
    sandbox.assert_screens("last_of_format_1", "last");

    // Fingerprints are part of the format.
    let file =
        sandbox.write("both", recording(events::OLD_CLIENT) + &recording(events::NEW_CLIENT));
    assert_holds(
        &sandbox.meter(&format!("import {file}")).stdout,
        &["added 0 requests, 53 already"],
    );
}

#[test]
fn a_launch_leaves_the_migration_to_a_command_and_a_locked_file_is_still_read() {
    let sandbox = Sandbox::new();
    let fixture = include_bytes!("../fixtures/history-1.db");
    sandbox.write(FILE, fixture);
    assert_eq!(sandbox.launch(&[], &one()).standing(), "complete");
    assert!(fs::read(sandbox.path(FILE)).unwrap() == fixture);

    let other = Connection::open(sandbox.path(FILE)).unwrap();
    let holes = "UPDATE launches SET counted = 30 WHERE id = 1; \
                 UPDATE launches SET receiver_pid = 1, kind = 'direct' WHERE id = 2; BEGIN IMMEDIATE";
    other.execute_batch(holes).unwrap();
    let locked = sandbox.whole_report();
    assert_eq!((locked.requests(), &locked.json["launches"]["partial"]), (55, &2.into()));
    drop(other);
    assert_eq!(sandbox.whole_report().json, locked.json);
}

/// The file, and a journal that waits beside it.
fn with_fixture(format: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    for (ending, name) in [("db", FILE), ("journal", "data/launch-1.journal")] {
        let folder = env!("CARGO_MANIFEST_DIR");
        let fixture = fs::read(format!("{folder}/tests/fixtures/history-{format}.{ending}"));
        sandbox.write(name, fixture.unwrap());
    }
    sandbox
}

fn format_of(sandbox: &Sandbox) -> u32 {
    let file = Connection::open(sandbox.path(FILE)).unwrap();
    file.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

#[test]
fn history_of_formats_2_and_3_opens_whole_with_the_sums_of_a_new_one() {
    let fresh = Sandbox::new();
    fresh.import(&(recording(events::NEW_CLIENT) + &recording(events::CACHE)));
    for format in [2, 3] {
        let sandbox = with_fixture(format);
        assert_eq!(format_of(&sandbox), format);
        let report = sandbox.whole_report();
        assert_eq!((report.requests(), &report.json["launches"]["partial"]), (49, &0.into()));
        for field in ["parts", "rebuilds"] {
            assert_eq!(report.json[field], fresh.whole_report().json[field]);
        }
        let last = sandbox.meter("last --format json");
        assert_eq!((last.requests(), last.json["rebuilds"].as_array().unwrap().len()), (22, 4));
        assert_eq!(format_of(&sandbox), 3);
        assert!(!sandbox.path("data/launch-1.journal").exists());
    }
}

#[test]
fn the_exit_neither_waits_for_a_migration_nor_is_wrong_before_it() {
    let cut_short = "INSERT INTO stale VALUES ('s', 0); UPDATE usage SET prefix_picousd = NULL";
    for state in [BACK_TO_FORMAT_2, cut_short] {
        let (sandbox, mut session) = (Sandbox::new(), Conversation::new("s"));
        sandbox.import(&session.hit(10_000).hits(2, 20_000).export());
        let other = Connection::open(sandbox.path(FILE)).unwrap();
        // As if a migration were running.
        other.execute_batch(&format!("{state}; BEGIN IMMEDIATE")).unwrap();
        let resumed = sandbox.launch(&[], &session.pause(90).miss(0).hit(0).export());
        assert_eq!(resumed.standing(), "complete");
        assert_dollars(&resumed.json["parts"]["prefix"], 20_006.0 * 0.5e-6);
        let locked = sandbox.whole_report().json;
        drop(other);
        let last = sandbox.meter("last --format json").json;
        for field in ["parts", "hidden", "rebuilds"] {
            assert_eq!(last[field], resumed.json[field]);
        }
        assert_dollars(&locked["parts"]["prefix"], 40_009.0 * 0.5e-6);
        assert_eq!(sandbox.whole_report().json, locked);
    }
}

#[test]
fn beside_format_1_the_exit_does_not_guess_how_a_conversation_began() {
    let sandbox = Sandbox::new();
    sandbox.write(FILE, include_bytes!("../fixtures/history-1.db"));
    let run = sandbox.launch(&[], &Conversation::new("s").hit(90_000).hits(40, 0).export());
    assert_dollars(&run.json["parts"]["unsplit"], 40.0 * 90_000.0 * 0.5e-6);
    assert!(!run.stderr.contains("went on") && run.stderr.contains("may be higher"));
}

#[test]
fn a_hung_disk_holds_up_neither_exports_nor_the_exit() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], "");
    sandbox.whole_report();
    // SQLite looks into a leftover journal, and opening a pipe blocks.
    let pipe = sandbox.path("data/history.db-journal");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let bodies =
        (0..200).map(|n| export("2.1.358", &[request("sdk", 1.0).with("event.sequence", n)]));
    let run = sandbox.launch(&[], &bodies.collect::<Vec<_>>().join("\n"));
    assert_eq!((run.requests(), &*run.standing()), (200, "complete"));

    // Frees the process that takes the journal in.
    let _writer = fs::File::options().read(true).write(true).open(&pipe).unwrap();
    fs::remove_file(&pipe).unwrap();
    assert_eq!(sandbox.whole_report().requests(), 200);
}

#[test]
fn read_only_history_can_be_read_and_is_usable_again_afterwards() {
    for (place, locked, open) in [("data", 0o500, 0o700), (FILE, 0o400, 0o600)] {
        let sandbox = Sandbox::new();
        sandbox.launch(&[], &one());
        sandbox.whole_report();
        sandbox.launch(&[], &export("2.1.358", &[request("sdk", 1.0).with("session.id", "s2")]));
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
        assert_eq!(as_user(&["meter", "last", "--format=json"]).requests(), 1);
        assert_eq!(as_user(&[]).stderr.contains("Could not add this launch"), place == "data");
        assert_holds(&as_user(&["meter", "doctor"]).stdout, &["Not usable: could not write to"]);
        set_mode(open);
        assert!(!as_user(&[]).stderr.contains("Could not"));
    }
}

#[test]
fn another_users_history_is_an_error_that_says_so() {
    // Only root can make files that are not its own.
    if !nix::unistd::geteuid().is_root() {
        return;
    }
    for folder_mode in [0o700, 0o755] {
        let sandbox = Sandbox::new();
        sandbox.import(&one());
        let program = sandbox.copy(BINARY, "copy");
        for (place, mode) in [("", 0o755), ("data", folder_mode)] {
            fs::set_permissions(sandbox.path(place), fs::Permissions::from_mode(mode)).unwrap();
        }
        for words in [&["meter", "forget", "--all"][..], &["meter", "report"]] {
            let run = sandbox.command(&program).uid(12345).args(words).run();
            assert_eq!((run.code(), &*run.stdout), (1, ""));
            assert_holds(&run.stderr, &["/data", "belongs to another user"]);
        }
        assert_eq!(sandbox.whole_report().requests(), 2);
    }
}

#[test]
fn the_last_launch_is_the_one_that_ended_last() {
    let sandbox = Sandbox::new();
    let long = sandbox.hold(&[]);
    long.post(&one());
    let brief = sandbox.launch(&["-p"], &one());
    assert_eq!(sandbox.meter("last --format json").json["launch"], brief.json["launch"]);
    let long = long.finish();
    assert_eq!(sandbox.meter("last --format json").json["launch"], long.json["launch"]);
}

#[test]
fn a_session_id_shows_the_session_across_its_resumes() {
    let (sandbox, id) = (Sandbox::new(), "0a1b2c3d-0000-4000-8000-000000000000");
    let mut session = Conversation::new(id);
    let cleared = Conversation::new("0a1b-other").hit(500).records.clone();
    sandbox.launch(
        &[],
        &export("2.1.358", &[session.hits(3, 9_000).records.clone(), cleared].concat()),
    );
    session.records.clear();
    sandbox.launch(&[], &session.pause(90).miss(10).hit(10).export());
    for start in [id, &id[..8]] {
        let found = sandbox.meter(&format!("last --format json --launch {start}"));
        assert_eq!((found.requests(), &found.json["rebuilds"][0]["tokens"]), (5, &27_000.into()));
    }
    assert_holds(&sandbox.meter(&format!("last --launch {id}")).stdout, &["in 2 launches"]);
    assert_holds(&sandbox.meter("last --launch 0a1b").stderr, &["several"]);
}

#[test]
fn last_ends_with_a_command_that_resumes_the_last_session_in_its_folder() {
    let sandbox = Sandbox::new();
    let folder = sandbox.path("it's $HOME; here");
    std::fs::create_dir(&folder).unwrap();
    let mut command = sandbox.metered(&[]);
    command.current_dir(&folder);
    let launch = sandbox.hold_command(command);
    launch.post(&Conversation::recent("before-clear", 9).hit(10).export());
    launch.post(&Conversation::recent("after `clear`", 5).hit(10).export());
    let id = launch.finish().json["launch"].as_str().unwrap().to_owned();

    let text = sandbox.meter(&format!("last {}", &id[..6])).stdout;
    assert_eq!(text, sandbox.meter("last").stdout);
    let resume = text.lines().last().unwrap().strip_prefix("  To resume: ").unwrap();
    let script = format!("claude() {{ pwd; echo \"$@\"; }}; {resume}");
    let run = sandbox.command("sh").args(["-c", &script]).run();
    assert_eq!(run.stdout, format!("{}\n--resume after `clear`\n", folder.display()));
    assert!(sandbox.meter("last before").stdout.ends_with("--resume before-clear\n"));
}
