//! History on file systems that a test needs namespaces of its own to make. No client runs here.

use std::fs;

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
        for (words, left) in [("forget --before 5d", 1_005), ("forget --all", 0)] {
            fill();
            let forget = sandbox.meter(words);
            assert_eq!((forget.code(), sandbox.whole_report().requests()), (0, left), "{forget:?}");
        }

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
