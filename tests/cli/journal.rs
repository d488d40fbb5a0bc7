//! History loses nothing, and never makes a launch wait.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use claude_metered::history::History;
use nix::sys::signal::Signal;
use rusqlite::Connection;
use serde_json::json;

use crate::service;
use crate::status::status;
use crate::support::stand_in::Seen;
use crate::support::*;

const FILE: &str = "data/history.db";
/// What 52,000 tokens of Opus cost more to write than to read.
const REBUILD_USD: f64 = 52_000.0 * 5.75e-6;

fn numbered(number: u64) -> String {
    export("2.1.358", &[request("sdk", 1.0).with("event.sequence", number)])
}

fn post(launch: &Held, numbers: std::ops::Range<u64>) {
    numbers.for_each(|number| assert_eq!(launch.post(&numbered(number)), 200));
}

fn journals(sandbox: &Sandbox) -> Vec<PathBuf> {
    let files = fs::read_dir(sandbox.path("data")).unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|ending| ending == "journal")).collect()
}

fn with_database() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], &export("2.1.358", &[request("sdk", 1.0).with("session.id", "first")]));
    assert_eq!(sandbox.whole_report().requests(), 1);
    sandbox
}

#[track_caller]
fn assert_partial_everywhere(sandbox: &Sandbox, held: u64) {
    let last = sandbox.meter("last --format json");
    assert_eq!((last.requests(), &*last.standing()), (held, "partial forgotten"));
    assert_eq!(sandbox.whole_report().json["launches"]["partial"], 1);
    assert_eq!(sandbox.meter("list --format json").json["launches"][0]["coverage"], "partial");
}

#[test]
fn beside_a_held_write_lock_a_launch_ends_and_every_command_has_it() {
    let sandbox = with_database();
    let other = Connection::open(sandbox.path(FILE)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    let launch = sandbox.hold(&[]);
    post(&launch, 0..50);
    assert_eq!(launch.finish().standing(), "complete");
    assert_eq!(
        (sandbox.meter("last --format json").requests(), sandbox.whole_report().requests()),
        (50, 51)
    );

    other.execute_batch("COMMIT").unwrap();
    assert_eq!((sandbox.whole_report().requests(), journals(&sandbox)), (51, vec![]));
    assert_eq!(other.query_row("SELECT count(*) FROM requests", [], |row| row.get(0)), Ok(51));
}

#[test]
fn a_resume_beside_its_open_launch_reads_the_same_everywhere() {
    for (is_taken_in, is_locked) in [(false, false), (true, false), (false, true)] {
        let (sandbox, mut session) = (with_database(), Conversation::recent("s", 100));
        let earlier = sandbox.hold(&[]);
        earlier.post(&session.hit(50_000).hits(2, 1_000).export());
        if is_taken_in {
            sandbox.whole_report();
        }
        let other = Connection::open(sandbox.path(FILE)).unwrap();
        other.execute_batch(if is_locked { "BEGIN IMMEDIATE" } else { "" }).unwrap();
        let resumed = sandbox.hold(&["-c"]);
        resumed.post(&session.pause(90).miss(100).export());
        assert_holds(&status(&sandbox, &resumed), &["est. $0.33 · ", " · hidden 91.1%\n"]);

        let exit = resumed.finish().json;
        assert_dollars(&exit["hidden"]["cost_usd"], REBUILD_USD);
        assert_eq!(sandbox.meter("last --format json").json, exit);
        assert_eq!(
            sandbox.meter("list --format json").json["launches"][1]["hidden"],
            exit["hidden"]
        );
        assert_eq!(sandbox.whole_report().json["rebuilds"], exit["rebuilds"]);
        earlier.finish();
    }
}

#[test]
fn a_locked_file_reads_as_it_will_once_the_journals_are_in() {
    let (sandbox, mut cold) = (Sandbox::new(), Conversation::recent("cold", 60));
    sandbox.launch(&[], &cold.hit(30_000).pause(6).miss(0).export());
    let (running, killed) = (sandbox.hold(&[]), sandbox.hold(&[]));
    post(&killed, 0..2);
    assert_eq!(sandbox.whole_report().json["hidden"]["unknown_requests"], 1);

    let other = Connection::open(sandbox.path(FILE)).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    signal(killed.launcher.id(), Signal::SIGKILL);
    killed.finish();
    // This shows the rates that the first launch could not.
    running.post(&Conversation::recent("warm", 5).hits(4, 9_000).export());
    sandbox.launch(&[], &export("2.1.358", &[request("sdk", 1.0).with("session.id", "")]));
    let commands = [
        "report --since all --by launch",
        "list --since all",
        "advice",
        "last",
        "last --launch wa",
    ];
    let read = || commands.map(|words| sandbox.meter(&format!("{words} --format json")).json);
    let locked = read();
    assert_dollars(&locked[0]["hidden"]["cost_usd"], 30_000.0 * 5.75e-6);
    assert_eq!(
        locked[0]["launches"],
        json!({"total": 4, "partial": 1, "unmeasured": 0, "running": 1, "imported": 0})
    );
    drop(other);
    assert_eq!(read(), locked);
    assert_eq!(journals(&sandbox).len(), 1);
    running.finish();
}

#[test]
#[cfg(target_os = "linux")]
fn beside_a_held_write_lock_history_is_not_copied_into_memory() {
    let sandbox = with_database();
    let other = Connection::open(sandbox.path(FILE)).unwrap();
    other.execute_batch("CREATE TABLE ballast AS SELECT zeroblob(64e6); BEGIN IMMEDIATE").unwrap();
    sandbox.launch(&[], &numbered(0));
    let script = "ulimit -d 32000; exec claude-metered meter report --since all --format json";
    assert_eq!(sandbox.command("sh").args(["-c", script]).run().requests(), 2);
}

#[test]
fn catching_up_leaves_the_file_alone_until_a_journal_has_ended() {
    let sandbox = Sandbox::new();
    let (path, launch) = (sandbox.path(FILE), sandbox.hold(&[]));
    post(&launch, 0..2);
    History::catch_up(&path).unwrap();
    assert!(!path.exists());
    launch.finish();
    History::catch_up(&path).unwrap();
    let stored =
        Connection::open(path)
            .unwrap()
            .query_row("SELECT sum(requests) FROM usage", [], |row| row.get(0));
    assert_eq!((stored, journals(&sandbox)), (Ok(2), vec![]));
}

#[test]
fn when_history_does_not_answer_a_first_request_may_be_a_rebuild() {
    for is_hung in [false, true] {
        let (sandbox, mut session) = (Sandbox::new(), Conversation::recent("s", 100));
        sandbox.import(&session.hit(50_000).hits(2, 1_000).export());
        let resumed = sandbox.hold(&["-c"]);
        resumed.post(&session.pause(90).miss(100).export());
        let other = Connection::open(sandbox.path(FILE)).unwrap();
        // SQLite looks into a leftover journal, and opening a pipe blocks.
        let pipe = sandbox.path("data/history.db-journal");
        if is_hung {
            nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        } else {
            other.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE").unwrap();
            assert_holds(&status(&sandbox, &resumed), &["est. $0.33 · ", "/h · hidden n/a"]);
        }
        let exit = resumed.finish();
        assert_eq!(
            exit.json["hidden"],
            json!({"cost_usd": null, "share": null, "unknown_requests": 1})
        );
        assert_holds(&exit.stderr, &["Hidden cost may be higher"]);
        assert!(!exit.stderr.contains("Nothing to fix"));

        drop(other);
        if is_hung {
            let _writer = fs::File::options().read(true).write(true).open(&pipe).unwrap();
            fs::remove_file(&pipe).unwrap();
        }
        assert_dollars(
            &sandbox.meter("last --format json").json["hidden"]["cost_usd"],
            REBUILD_USD,
        );
    }
}

#[test]
fn a_launch_does_not_write_to_the_database() {
    let sandbox = with_database();
    let before = fs::read(sandbox.path(FILE)).unwrap();
    sandbox.launch(&[], &numbered(0));
    assert!(fs::read(sandbox.path(FILE)).unwrap() == before);
    assert!(!sandbox.path("data/history.db-wal").exists());
}

#[test]
fn journals_reach_the_database_without_any_command() {
    let sandbox = Sandbox::new();
    (0..32).for_each(|_| drop(sandbox.launch(&[], &numbered(0))));
    let next = sandbox.hold(&[]);
    eventually("the catching up", || (journals(&sandbox).len() <= 1).then_some(()));
    let database = Connection::open(sandbox.path(FILE)).unwrap();
    assert_eq!(database.query_row("SELECT count(*) FROM requests", [], |row| row.get(0)), Ok(32));
    next.finish();
}

#[test]
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn a_disk_that_is_full_for_a_while_costs_nothing_and_one_that_stays_so_shows() {
    use nix::libc::{RLIM_INFINITY, RLIMIT_FSIZE, prlimit, rlimit};
    for stays_full in [false, true] {
        let sandbox = Sandbox::new();
        let launch = sandbox.hold(&[]);
        let allow = |bytes| {
            let limit = rlimit { rlim_cur: bytes, rlim_max: RLIM_INFINITY };
            let pid = launch.launcher.id() as i32;
            // SAFETY: the pointers are to a live value, and null.
            assert_eq!(unsafe { prlimit(pid, RLIMIT_FSIZE, &limit, std::ptr::null_mut()) }, 0);
        };
        post(&launch, 0..1);
        allow(journals(&sandbox)[0].metadata().unwrap().len() + 100);
        post(&launch, 1..50);
        if stays_full {
            assert_holds(&launch.finish().stderr, &["Could not add this launch to history"]);
            assert_eq!(sandbox.meter("last --format json").standing(), "partial launcher_killed");
            continue;
        }
        allow(RLIM_INFINITY);
        eventually("the retry", || status(&sandbox, &launch).contains("$50.00").then_some(()));
        assert_eq!(launch.finish().standing(), "complete");
        let last = sandbox.meter("last --format json");
        assert_eq!((last.requests(), &*last.standing()), (50, "complete"));
    }
}

#[test]
fn later_requests_reach_a_new_history() {
    let changes: [fn(&Sandbox); 2] = [
        |sandbox| fs::remove_dir_all(sandbox.path("data")).unwrap(),
        |sandbox| fs::rename(sandbox.path("data"), sandbox.path("moved")).unwrap(),
    ];
    for change in changes {
        let sandbox = with_database();
        let launch = sandbox.hold(&[]);
        post(&launch, 0..2);
        change(&sandbox);
        post(&launch, 2..5);
        assert!(status(&sandbox, &launch).starts_with("est. $3.00 (partial)"));
        assert_eq!(launch.finish().requests(), 5);
        assert_partial_everywhere(&sandbox, 3);
    }
}

#[test]
fn a_new_file_gets_all_of_a_running_launch() {
    let sandbox = with_database();
    let launch = sandbox.hold(&[]);
    post(&launch, 0..2);
    assert_eq!(sandbox.whole_report().requests(), 3);
    fs::rename(sandbox.path(FILE), sandbox.path("moved.db")).unwrap();
    post(&launch, 2..5);
    launch.finish();
    assert_eq!(
        (sandbox.whole_report().requests(), &*sandbox.meter("last --format json").standing()),
        (5, "complete")
    );
}

#[test]
fn forget_succeeds_beside_a_launch_and_a_reader_and_leaves_a_hole_that_shows() {
    let sandbox = with_database();
    let launch = sandbox.hold(&[]);
    launch.post(&export("2.1.358", &[request("OLD-SOURCE", 1.0)]));
    let reader = Connection::open(sandbox.path(FILE)).unwrap();
    reader.execute_batch("BEGIN; SELECT * FROM requests").unwrap();
    let forget = sandbox.meter("forget --all");
    assert_eq!((forget.code(), &*forget.stdout), (0, "Deleted 2 requests and 2 launches.\n"));
    drop(reader);

    post(&launch, 1..4);
    assert!(status(&sandbox, &launch).starts_with("est. $3.00 (partial)"));
    assert!(!crate::history::bytes_of_history(&sandbox).contains("OLD-SOURCE"));
    launch.finish();
    assert_partial_everywhere(&sandbox, 3);
}

#[test]
fn forget_with_nothing_to_delete_rewrites_nothing() {
    let sandbox = with_database();
    let rewrites = || {
        let database = Connection::open(sandbox.path(FILE)).unwrap();
        database.pragma_query_value(None, "schema_version", |row| row.get::<_, i64>(0)).unwrap()
    };
    let before = rewrites();
    assert_eq!((sandbox.meter("forget --before 2001-01-01").code(), rewrites()), (0, before));
    sandbox.meter("forget --all");
    assert_ne!(rewrites(), before);
}

#[test]
fn the_lock_and_not_the_process_id_says_whether_it_runs() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    post(&launch, 0..2);
    let claim_pid = |pid: u32| {
        sandbox.whole_report();
        let database = Connection::open(sandbox.path(FILE)).unwrap();
        database.execute("UPDATE launches SET receiver_pid = ?", [pid]).unwrap();
    };
    claim_pid(4_000_000);
    assert_eq!(sandbox.meter("last --format json").standing(), "partial running");
    assert!(sandbox.meter("last").stdout.starts_with("claude-metered: running: "));
    assert_eq!(
        sandbox.whole_report().json["launches"],
        json!({"total": 1, "partial": 0, "unmeasured": 0, "running": 1, "imported": 0})
    );

    claim_pid(std::process::id());
    signal(launch.launcher.id(), Signal::SIGKILL);
    launch.finish();
    let last = sandbox.meter("last --format json");
    assert_eq!((last.requests(), &*last.standing()), (2, "partial launcher_killed"));
}

#[test]
fn a_launch_under_a_fast_clock_does_not_stay_the_last() {
    for is_taken_in in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.launch(&[], &numbered(0));
        let [journal] = &journals(&sandbox)[..] else { panic!("expected one journal") };
        let text = fs::read_to_string(journal).unwrap();
        fs::write(journal, text.replace("_ms\":1", "_ms\":2")).unwrap();
        let next_year = SystemTime::now() + Duration::from_secs(365 * 86_400);
        fs::File::open(journal).unwrap().set_modified(next_year).unwrap();
        if is_taken_in {
            sandbox.whole_report();
        }
        let later = sandbox.launch(&[], &numbered(0)).json["launch"].take();
        assert_eq!(sandbox.meter("last --format json").json["launch"], later);
        assert_eq!(sandbox.meter("list --format json").json["launches"][0]["launch"], later);
    }
}

#[test]
fn a_damaged_line_costs_only_itself_and_a_journal_is_taken_in_once() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    post(&launch, 0..3);
    launch.finish();
    let journal = journals(&sandbox).remove(0);
    let text = fs::read_to_string(&journal).unwrap().replacen("\"requests\":[[", "\0\0", 1);
    for _ in 0..2 {
        fs::write(&journal, &text).unwrap();
        assert_partial_everywhere(&sandbox, 2);
    }
}

#[test]
fn a_later_releases_note_is_kept_and_shown_with_its_coverage() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], &numbered(0));
    let journal = journals(&sandbox).remove(0);
    let later = r#""coverage":"partial","notes":[{"code":"from_later","text":"It rained."}]"#;
    let text = fs::read_to_string(&journal).unwrap();
    fs::write(&journal, text.replace(r#""coverage":"complete","notes":[]"#, later)).unwrap();
    for place in ["in the journal", "in the file"] {
        let last = sandbox.meter("last --format json");
        assert_eq!((last.requests(), &*last.standing()), (1, "partial from_later"), "{place}");
        assert_holds(&sandbox.meter("last").stdout, &["partial:", "! It rained."]);
        assert_eq!(sandbox.whole_report().json["launches"]["partial"], 1);
    }

    let running = sandbox.hold(&[]);
    running.post(&export("2.1.358", &[request("sdk", 1.0).at("2027-01-03T00:00:00Z")]));
    assert_eq!(
        sandbox.meter("last --format json --launch s1").standing(),
        "partial running from_later"
    );
    let update = r#"UPDATE launches SET notes = '[{"code":"from_later"}]'"#;
    Connection::open(sandbox.path(FILE)).unwrap().execute_batch(update).unwrap();
    assert_holds(&status(&sandbox, &running), &["(partial)"]);
    running.finish();
}

#[test]
fn a_journal_with_a_line_that_cannot_be_read_is_kept_and_taken_in_once() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    launch.post(&export("2.1.358", &[request("OLD-SOURCE", 1.0).at("2020-01-01T00:00:00Z")]));
    let journal = journals(&sandbox).remove(0);
    let mut file = fs::File::options().append(true).open(&journal).unwrap();
    file.write_all(b"{\"format\":\"LATER\"}\n").unwrap();
    // Taken in while it is open, so that history must remember the line.
    sandbox.whole_report();
    post(&launch, 1..3);
    launch.finish();
    let report = sandbox.whole_report();
    assert_eq!(report.requests(), 3);
    assert_holds(&report.stderr, &[journal.to_str().unwrap(), "requests may be missing"]);

    let before = fs::read(sandbox.path(FILE)).unwrap();
    History::catch_up(&sandbox.path(FILE)).unwrap();
    assert_eq!(sandbox.whole_report().json, report.json);
    assert!(fs::read(sandbox.path(FILE)).unwrap() == before);

    assert_holds(&sandbox.meter("forget --before 2021-01-01").stdout, &["Deleted 1 request"]);
    let left = crate::history::bytes_of_history(&sandbox);
    assert!(left.contains("LATER") && !left.contains("OLD-SOURCE"));
    assert_eq!((sandbox.meter("forget --all").code(), journals(&sandbox)), (0, vec![]));
}

#[test]
fn a_rebuild_whose_past_is_forgotten_is_unknown_in_every_command() {
    let sandbox = Sandbox::new();
    let mut conversation = Conversation::recent("s", 4 * 24 * 60);
    sandbox.launch(&[], &conversation.hit(50_000).hits(3, 100).export());
    sandbox.launch(&[], &conversation.pause(3 * 24 * 60).miss(100).hits(3, 100).export());
    sandbox.meter("forget --before 3d");
    for command in ["last", "report"] {
        assert_holds(&sandbox.meter(command).stdout, &["unknown for 1 request"]);
    }
}

#[test]
fn a_journal_that_cannot_be_read_is_not_passed_over_in_silence() {
    let sandbox = Sandbox::new();
    sandbox.launch(&[], &Conversation::recent("s", 5).hit(100).export());
    let folder = sandbox.meter("doctor --format json").json["history"]["path"].take();
    let journal = std::path::Path::new(folder.as_str().unwrap()).with_file_name("launch-x.journal");
    std::os::unix::fs::symlink(&journal, &journal).unwrap();
    assert_holds(&sandbox.meter("report").stderr, &["launch-x.journal", "requests may be missing"]);
    assert_eq!(sandbox.meter("forget --all").code(), 1);
}

#[test]
fn the_status_line_outlasts_the_forgetting_of_other_launches() {
    let mut sandbox = Sandbox::new();
    sandbox.import(&Conversation::recent("old", 9 * 24 * 60).hit(100).export());
    let launch = sandbox.hold(&[]);
    launch.post(&Conversation::recent("new", 5).hit(50_000).export());
    sandbox.set("CLAUDE_METERED_LAUNCH", &launch.seen.env["CLAUDE_METERED_LAUNCH"]);
    let before = sandbox.meter("status").stdout;
    assert_holds(&sandbox.meter("forget --before 3d").stdout, &["Deleted 1 request"]);
    assert_holds(&before, &["$0.32"]);
    assert_eq!(sandbox.meter("status").stdout, before);
    launch.finish();
}

/// The requests of one process of the background session `job`, which starts at this hour.
fn post_as_job(seen: &Seen, hour: u32, numbers: &[u64]) {
    for number in numbers {
        let record = request("repl_main_thread", 1.0).at(&format!("2027-01-02T{hour}:00:00Z"));
        let record = record.with("session.id", "job").with("event.sequence", *number);
        let mut connection = http::Connection::to(&seen.endpoint().unwrap());
        assert_eq!(connection.post(http::JSON, export("2.1.358", &[record])), 200);
    }
}

#[test]
fn a_respawn_does_not_fill_the_gap_of_a_background_session() {
    let sandbox = Sandbox::new();
    let (_, seen) = service::dispatch(&sandbox, "job");
    post_as_job(&seen, 10, &[0, 3]);
    post_as_job(&seen, 11, &[0, 1, 2]);
    assert_eq!(service::row(&sandbox, "job"), "5 partial running gap");
    service::stop_service(&sandbox);
}

#[test]
fn a_background_session_that_a_new_keeper_hears_stays_partial() {
    for (is_killed, is_taken_in) in [(false, false), (true, false), (true, true)] {
        let sandbox = Sandbox::new();
        let (_, mut seen) = service::dispatch(&sandbox, "job");
        post_as_job(&seen, 10, if is_killed { &[0, 1] } else { &[0, 3] });
        // Until the lock goes, no journal is taken in.
        let other = Connection::open(sandbox.path(FILE)).unwrap();
        let keeper = service::the_keeper(&sandbox);
        other.execute_batch(if is_taken_in { "" } else { "BEGIN IMMEDIATE" }).unwrap();
        if is_killed {
            signal(keeper, Signal::SIGKILL);
            await_exit(keeper);
            eventually("the lock", || sandbox.keepers().is_empty().then_some(()));
            sandbox.launch(&["-p"], "");
        } else {
            service::stop_service(&sandbox);
            seen = service::dispatch(&sandbox, "another").1;
        }
        post_as_job(&seen, 11, &[0, 1]);
        let loss = if is_killed { "launcher_killed" } else { "gap" };
        assert_eq!(service::row(&sandbox, "job"), format!("4 partial running {loss}"));
        drop(other);
        service::stop_service(&sandbox);
        assert_eq!(service::row(&sandbox, "job"), format!("4 partial {loss}"));
    }
}
