//! Bounded abuse on loopback. It panics at the first miscount, and prints the table of
//! `docs/performance.md`.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::fs;
use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::thread::{scope, sleep};
use std::time::Duration;

use common::*;
use nix::sys::signal::Signal::*;
use support::events::gzip;
use support::http::{GZIPPED_JSON, JSON, PROTOBUF};
use support::*;

fn main() {
    random_endings();
    killed_launchers();
    killed_importers();
    killed_migrations();
    idle_connections();
    bombs();
}

fn stored(sandbox: &Sandbox) -> u64 {
    sandbox.meter("report --since all --format json").requests()
}

fn assert_intact(sandbox: &Sandbox) {
    let sums = stored(sandbox);
    let Ok(database) = rusqlite::Connection::open(sandbox.path("data/history.db")) else { return };
    let ask = |sql: &str| database.query_row(sql, [], |row| row.get::<_, String>(0));
    assert_eq!(ask("PRAGMA integrity_check").unwrap(), "ok");
    assert_eq!(ask("SELECT count(*) || '' FROM requests").unwrap_or("0".into()), sums.to_string());
}

fn random_endings() {
    let sandbox = Sandbox::new();
    let worker = |seed: u64| -> u64 {
        let mut random = Random(seed << 32);
        let launch = |_| {
            let (launch, count) = (sandbox.hold(&[]), 1 + random.below(40));
            let body = export("2.1.358", &vec![request("sdk", 0.01); count as usize]);
            (0..=random.below(2)).for_each(|_| assert_eq!(launch.post(&body), 200));
            let ending = [None, Some(SIGTERM), Some(SIGHUP), Some(SIGINT), Some(SIGKILL)]
                [random.below(5) as usize];
            let client = launch.seen.pid;
            if let Some(sent) = ending {
                let at_client = sent == SIGKILL || random.below(2) == 0;
                signal(if at_client { client } else { launch.launcher.id() }, sent);
                await_exit(client);
            }
            let run = launch.finish();
            let standing = if ending.is_some() { "partial killed" } else { "complete" };
            assert_eq!((run.requests(), &*run.standing()), (count, standing));
            assert_eq!(run.status.signal(), ending.map(|sent| sent as i32));
            count
        };
        (0..250).map(launch).sum()
    };
    let sent: u64 = scope(|scope| {
        [1, 2, 3, 4]
            .map(|seed| scope.spawn(move || worker(seed)))
            .map(|w| w.join().unwrap())
            .iter()
            .sum()
    });
    assert_eq!(stored(&sandbox), sent);
    let places =
        fs::read_dir("/proc").unwrap().flat_map(|entry| fs::read_link(entry?.path().join("cwd")));
    assert_eq!(places.filter(|place| place.starts_with(&sandbox.home)).count(), 0);
    assert!(sandbox.keepers().is_empty());
    let result =
        format!("all {sent} requests counted and stored once, every status right, no process left");
    row(&["1,000 launches, four at a time, ended by exit or by TERM, HUP, INT or KILL", &result]);
}

fn killed_launchers() {
    let (sandbox, mut random) = (Sandbox::new(), Random(5));
    let bodies: Vec<String> = exports(2_000).collect();
    for _ in 0..100 {
        let (before, launch) = (stored(&sandbox), sandbox.hold(&[]));
        let count = random.below(20);
        bodies[..count as usize].iter().for_each(|body| assert_eq!(launch.post(body), 200));
        signal(launch.launcher.id(), SIGKILL);
        launch.finish();
        assert_intact(&sandbox);
        assert_eq!(stored(&sandbox), before + 100 * count);
    }
    row(&[
        "100 launchers killed right after an answer",
        "file intact each time; no acknowledged request lost",
    ]);
}

fn killed_importers() {
    let (sandbox, mut random) = (Sandbox::new(), Random(6));
    let file = sandbox.write("exports", exports(200_000).collect::<Vec<_>>().join("\n"));
    for round in 0..40 {
        let mut import =
            sandbox.metered(&["meter", "import", &file]).stdout(Stdio::null()).spawn().unwrap();
        sleep(Duration::from_micros(random.below(2_000 + 20_000 * round)));
        import.kill().unwrap();
        import.wait().unwrap();
        assert_intact(&sandbox);
    }
    assert_eq!((sandbox.meter(&format!("import {file}")).code(), stored(&sandbox)), (0, 200_000));
    row(&[
        "40 importers of one file killed at random",
        "file intact each time; a last run ends at exactly 200,000",
    ]);
}

/// The requests of the format 1 fixture, a million of them.
fn killed_migrations() {
    let (sandbox, mut random) = (Sandbox::new(), Random(7));
    let path =
        sandbox.write("data/history.db", include_bytes!("../../tests/fixtures/history-1.db"));
    let multiply = "WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < 18867)
        INSERT INTO requests SELECT time_ms - n * 900000, sequence, fingerprint, launch, n || session,
            agent, source, model, input_tokens, output_tokens, cache_read_tokens,
            cache_creation_tokens, cost_picousd FROM requests, copies;
        DELETE FROM usage;
        INSERT INTO usage SELECT launch, time_ms / 900000 * 900000, session, agent, source, model,
            count(*), 0, sum(input_tokens), sum(output_tokens), sum(cache_read_tokens),
            sum(cache_creation_tokens), sum(cost_picousd) FROM requests GROUP BY 1, 2, 3, 4, 5, 6";
    rusqlite::Connection::open(path).unwrap().execute_batch(multiply).unwrap();
    for _ in 0..10 {
        let mut report =
            sandbox.metered(&["meter", "report"]).stdout(Stdio::null()).spawn().unwrap();
        sleep(Duration::from_millis(random.below(1_000)));
        report.kill().unwrap();
        report.wait().unwrap();
    }
    let time = milliseconds(|| assert_eq!(stored(&sandbox), 1_000_004));
    assert!(sandbox.whole_report().json["parts"]["prefix"].as_f64().unwrap() > 0.0);
    assert_intact(&sandbox);
    let result = format!("the next command finishes it in {:.1} s, with every request", time / 1e3);
    row(&["The migration of 1,000,000 requests from format 1 to 3, killed ten times", &result]);
}

fn idle_connections() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    let address = launch.seen.endpoint().unwrap().split('/').nth(2).unwrap().to_owned();
    let _idle: Vec<TcpStream> = (0..500).map(|_| TcpStream::connect(&address).unwrap()).collect();
    let trickle = |_| {
        let mut connection = launch.connect();
        connection.send_head(&format!("{JSON}content-length: 1000000\r\n"));
        connection
    };
    let mut trickling: Vec<_> = (0..400).map(trickle).collect();
    let times = exports(2_000).map(|body| {
        trickling.iter_mut().for_each(|connection| connection.send(b" "));
        milliseconds(|| assert_eq!(launch.post(&body), 200))
    });
    let slowest = times.fold(0.0, f64::max);
    let peak = peak_mib(launch.launcher.id()).unwrap();
    let exit = milliseconds(|| assert_eq!(launch.finish().requests(), 2_000));
    let result = format!("slowest export {slowest:.0} ms, exit {exit:.0} ms, peak {peak:.0} MiB");
    row(&["500 idle and 400 trickling connections", &result]);
}

fn bombs() {
    const DEPTH: usize = 4_000_000;
    let in_record = |value: &str| {
        format!(r#"{{"resourceLogs":[{{"scopeLogs":[{{"logRecords":[{value}]}}]}}]}}"#)
    };
    let nested = format!("{}{}", "[".repeat(DEPTH), "]".repeat(DEPTH));
    let cases = [
        ("A gzip bomb of 4 GiB", GZIPPED_JSON, gzip(&vec![0; 1 << 20]).repeat(4096)),
        ("A chunked body of 200 MiB", "", vec![b' '; 200 << 20]),
        ("JSON nested 4 million deep", JSON, in_record(&nested).into_bytes()),
        ("Protobuf nested 4 million deep", PROTOBUF, vec![0x13; DEPTH]),
    ];
    for (name, headers, body) in cases {
        let sandbox = Sandbox::new();
        let mut capped = sandbox.command("sh");
        capped.args(["-c", "ulimit -d 131072; exec claude-metered \"$@\"", "sh"]);
        let launch = sandbox.hold_command(capped);
        let mut status = 0;
        let time = milliseconds(|| {
            status = match headers {
                "" => launch.connect().post_chunked(&body, 1 << 16),
                _ => launch.connect().post(headers, &body),
            }
        });
        let peak = peak_mib(launch.launcher.id()).unwrap();
        assert_eq!(launch.post(&export("2.1.358", &[request("sdk", 1.0)])), 200);
        let run = launch.finish();
        assert_eq!((run.requests(), &run.json["coverage"]), (1, &"partial".into()));
        let result =
            format!("status {status} in {time:.0} ms, peak {peak:.0} MiB; the launch is partial");
        row(&[&format!("{name}, under a 128 MiB cap"), &result]);
    }
}
