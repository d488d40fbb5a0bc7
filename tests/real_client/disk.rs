//! History on file systems that a test needs namespaces of its own to make. No client runs here.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use crate::rig::sealed;
use crate::support::*;

fn on_a_disk(kind: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("data")).unwrap();
    let mount = sandbox.command("mount").args(["-t", kind, "-o", "size=2m", kind, "../data"]).run();
    assert_eq!(mount.code(), 0, "{mount:?}");
    sandbox
}

fn work(session: &str, days_ago: i64) -> String {
    Conversation::recent(session, days_ago * 1440).hits(1_000, 10).export()
}

#[test]
fn on_a_full_disk_history_is_read_and_forgotten_and_a_launch_loses_nothing() {
    sealed(|| {
        let sandbox = on_a_disk("tmpfs");
        let fill = || assert!(fs::write(sandbox.path("data/filler"), vec![1; 3 << 20]).is_err());
        sandbox.import(&format!("{}\n{}", work("old", 9), work("new", 1)));
        sandbox.launch(&[], &Conversation::recent("waiting", 1).hits(5, 10).export());
        fill();
        assert_eq!(sandbox.whole_report().requests(), 2_005);
        let refused = sandbox.meter("forget --before 5d");
        assert_holds(&refused.stderr, &["deleted nothing", "disk is full"]);
        assert_eq!((refused.code(), sandbox.whole_report().requests()), (1, 2_005));
        fill();
        assert_eq!(
            sandbox.meter("forget --all").stdout,
            "Deleted 2,005 requests and 3 launches.\n"
        );
        let mut grep = sandbox.command("grep");
        assert_eq!(grep.args(["-rlE", "waiting|opus", "../data"]).run().stdout, "");
        assert_eq!(sandbox.whole_report().requests(), 0);

        fill();
        let launch = sandbox.hold(&[]);
        assert_eq!(launch.post(&work("late", 0)), 200);
        fs::remove_file(sandbox.path("data/filler")).unwrap();
        assert_eq!(
            (&*launch.finish().standing(), sandbox.whole_report().requests()),
            ("complete", 1_000)
        );
    });
}

/// ramfs stands for any file system that we don't know to be local.
#[test]
fn on_an_unknown_file_system_no_memory_is_shared_through_a_file() {
    sealed(|| {
        let sandbox = on_a_disk("ramfs");
        // SQLite could neither open nor map this.
        fs::create_dir(sandbox.path("data/history.db-shm")).unwrap();
        sandbox.import(&work("imported", 1));
        assert_eq!(sandbox.launch(&[], &work("live", 0)).standing(), "complete");
        assert_eq!(sandbox.whole_report().requests(), 2_000);
        assert_eq!(sandbox.meter("forget --all").code(), 0);
    });
}

#[test]
fn on_an_unknown_file_system_commands_take_turns_and_a_pager_holds_no_lock() {
    sealed(|| {
        let sandbox = on_a_disk("ramfs");
        let at_once = |words: &(dyn Fn(usize) -> String + Sync)| {
            std::thread::scope(|scope| {
                let sandbox = &sandbox;
                let runs =
                    Vec::from_iter((0..8).map(|n| scope.spawn(move || sandbox.meter(&words(n)))));
                Vec::from_iter(runs.into_iter().map(|run| run.join().unwrap()))
            })
        };
        let sources = Vec::from_iter((0..1_000).map(|n| request(&format!("source-{n}"), 1.0)));
        let file = sandbox.write("sources", export("2.1.358", &sources));
        let imports = at_once(&|_| format!("import {file}"));
        assert!(imports.iter().all(|run| run.code() == 0), "{imports:?}");

        // Its output is more than a pipe holds, and nobody reads past the first byte.
        let mut paged = sandbox.metered(&["meter", "report", "--since=all", "--format=json"]);
        let mut paged = paged.stdout(Stdio::piped()).spawn().unwrap();
        paged.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        for round in 1..=5 {
            sandbox.launch(&[], &Conversation::recent(&round.to_string(), 1).hit(10).export());
            for report in at_once(&|_| "report --since all --format json".to_owned()) {
                assert_eq!(report.requests(), 1_000 + round);
            }
        }
        assert!(paged.try_wait().unwrap().is_none());
        assert!(paged.wait_with_output().unwrap().status.success());
    });
}
