//! A seeded mix of launches, kills, locks, `forget` and `import`, all at once.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use rusqlite::Connection;

use crate::support::*;

/// `STRESS_ROUNDS=500 cargo test stress` runs it for longer.
fn rounds() -> u64 {
    std::env::var("STRESS_ROUNDS").map_or(15, |rounds| rounds.parse().unwrap())
}

/// Two requests, of which `forget` takes the first.
fn pair(session: &str, number: u64) -> String {
    let records = [request("sdk", 1.0).at("2020-01-01T00:00:00Z"), request("sdk", 1.0)];
    let numbered = records.into_iter().zip(2 * number..).map(|(record, sequence)| {
        record.with("session.id", session).with("event.sequence", sequence)
    });
    export("2.1.358", &numbered.collect::<Vec<_>>())
}

/// The exports that were acknowledged.
type Sent = Mutex<BTreeSet<(String, u64)>>;

fn launch(sandbox: &Sandbox, random: &mut Random, session: String, sent: &Sent) {
    let launch = sandbox.hold(&[]);
    for number in 0..random.below(6) {
        assert_eq!(launch.post(&pair(&session, number)), 200);
        sent.lock().unwrap().insert((session.clone(), number));
        thread::sleep(Duration::from_millis(random.below(20)));
    }
    if random.below(3) == 0 {
        signal(launch.launcher.id(), Signal::SIGKILL);
    }
    launch.finish();
}

fn disturb(sandbox: &Sandbox, random: &mut Random, name: String, sent: &Sent) {
    let words = match random.below(5) {
        0 => {
            let database = Connection::open(sandbox.path("data/history.db")).unwrap();
            let _ = database.execute_batch("BEGIN IMMEDIATE");
            return thread::sleep(Duration::from_millis(random.below(400)));
        }
        1 => "forget --before 2021-01-01".to_owned(),
        2 => {
            let mut sent = sent.lock().unwrap();
            sent.insert((name.clone(), 0));
            let exports: Vec<String> = sent.iter().map(|(session, n)| pair(session, *n)).collect();
            format!("import {}", sandbox.write(&name, exports.join("\n")))
        }
        3 => {
            let mut report = sandbox.metered(&["meter", "report"]);
            let mut report = report.stdout(std::process::Stdio::null()).spawn().unwrap();
            thread::sleep(Duration::from_micros(random.below(20_000)));
            return drop((report.kill(), report.wait()));
        }
        _ => "list".to_owned(),
    };
    let run = sandbox.meter(&words);
    assert_eq!(run.code(), 0, "{words}: {run:?}");
}

#[test]
fn each_acknowledged_request_is_stored_once_unless_it_was_forgotten() {
    let (sandbox, sent) = (Sandbox::new(), Sent::new([("first".to_owned(), 0)].into()));
    sandbox.import(&pair("first", 0));
    thread::scope(|scope| {
        for (seed, act) in [launch, launch, launch, disturb, disturb].into_iter().enumerate() {
            let (sandbox, sent, mut random) = (&sandbox, &sent, Random((seed as u64) << 32));
            scope.spawn(move || {
                (0..rounds())
                    .for_each(|round| act(sandbox, &mut random, format!("{seed}-{round}"), sent));
            });
        }
    });
    assert_eq!(sandbox.meter("forget --before 2021-01-01").code(), 0);

    let sent: Vec<(String, i64)> = sent
        .into_inner()
        .unwrap()
        .into_iter()
        .map(|(session, n)| (session, 2 * n as i64 + 1))
        .collect();
    let database = Connection::open(sandbox.path("data/history.db")).unwrap();
    let mut select =
        database.prepare("SELECT session, sequence FROM requests ORDER BY 1, 2").unwrap();
    let stored = select.query_map([], |row| row.try_into()).unwrap();
    assert_eq!(stored.collect::<Result<Vec<(String, i64)>, _>>().unwrap(), sent);
    let report = sandbox.whole_report();
    assert_eq!(
        (report.requests(), &report.json["launches"]["running"]),
        (sent.len() as u64, &0.into())
    );
    assert_eq!(
        database.query_row("PRAGMA integrity_check", [], |row| row.get(0)),
        Ok("ok".to_owned())
    );
}
