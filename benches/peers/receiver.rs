//! The receiver beside rotel's, which discards what it gets.

use std::cell::RefCell;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::common::*;
use crate::support::http::{Connection, JSON};
use crate::support::{Sandbox, install};

const RECORDS: u64 = 200_000;

#[derive(Clone, Copy, PartialEq)]
enum Who {
    Ours,
    Rotel,
}

struct Running {
    child: Child,
    connection: Connection,
    started: Instant,
}

impl Running {
    fn start(who: Who, sandbox: &Sandbox) -> Self {
        if who == Who::Rotel {
            let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            let [http, grpc] = ports.map(|listener| listener.local_addr().unwrap().port());
            let mut command = install::rotel(http, grpc);
            let started = Instant::now();
            let child = command.arg("--exporter=blackhole").spawn().unwrap();
            let connection = loop {
                match Connection::try_to(&format!("http://127.0.0.1:{http}/v1/logs")) {
                    Ok(connection) => break connection,
                    Err(_) => sleep(Duration::from_micros(50)),
                }
            };
            return Self { child, connection, started };
        }
        let mut command = sandbox.metered(&["--meter-json", "../summary"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let started = Instant::now();
        let mut child = command.spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, connection: Connection::to(&url), started }
    }

    fn post(&mut self, body: &str) {
        assert_eq!(self.connection.post(JSON, body), 200);
    }

    fn stop(mut self) {
        // As when the client exits.
        drop(self.connection);
        if self.child.stdin.is_none() {
            self.child.kill().unwrap();
        }
        self.child.wait().unwrap();
    }
}

fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    let client = sandbox.script("client", "echo $OTEL_EXPORTER_OTLP_LOGS_ENDPOINT; read line");
    sandbox.set("CLAUDE_METERED_CLAUDE", client);
    sandbox
}

/// The median of each contestant, taken in turns.
fn medians<const N: usize>(
    rounds: usize,
    field: [Who; N],
    measure: impl Fn(Who) -> f64,
) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| field.map(&measure)).collect();
    std::array::from_fn(|index| median(rounds.iter().map(|round| round[index]).collect()))
}

fn compare(measure: &str, unit: &str, ours: f64, theirs: f64) {
    let decimals = usize::from(theirs < 100.0);
    let figure = |value: f64| format!("{value:.decimals$}{unit}");
    row(&[measure, &figure(ours), &figure(theirs), &format!("{:.2}x", ours / theirs)]);
}

pub fn run() {
    let (shared, first) = (sandbox(), exports(1).next().unwrap());
    let [ours, theirs] = medians(101, [Who::Ours, Who::Rotel], |who| {
        let mut running = Running::start(who, &shared);
        running.post(&first);
        let elapsed = running.started.elapsed();
        running.stop();
        elapsed.as_secs_f64() * 1e3
    });
    compare("From start to the first accepted export", " ms", ours, theirs);

    let [ours, theirs] = [Who::Ours, Who::Rotel].map(|who| {
        let mut running = Running::start(who, &shared);
        running.post(&first);
        // By then it has seen to what earlier launches left.
        sleep(Duration::from_secs(2));
        let (pid, before) = (running.child.id(), wake_ups(running.child.id()));
        sleep(Duration::from_secs(10));
        let figures = (resident_mib(pid), wake_ups(pid) - before, private_mib(pid));
        running.stop();
        figures
    });
    compare("Resident memory while waiting", " MiB", ours.0, theirs.0);
    compare("Of that, its own and not shared code", " MiB", ours.2, theirs.2);
    row(&["Wake-ups in 10 idle seconds", &ours.1.to_string(), &theirs.1.to_string(), ""]);

    let bodies: Vec<String> = exports(RECORDS).collect();
    let filing = RefCell::new(Vec::new());
    let [ours, theirs] = medians(7, [Who::Ours, Who::Rotel], |who| {
        let sandbox = sandbox();
        let mut running = Running::start(who, &sandbox);
        let elapsed = milliseconds(|| {
            bodies.iter().for_each(|body| running.post(body));
            running.stop();
        });
        if who == Who::Ours {
            assert_eq!(sandbox.json("summary")["hidden"]["unknown_requests"], 0);
            let filed = milliseconds(|| assert_eq!(sandbox.whole_report().requests(), RECORDS));
            filing.borrow_mut().push(filed);
        }
        RECORDS as f64 / elapsed
    });
    compare("Ingest, stored and analysed", "k records/s", ours, theirs);
    row(&[
        "Then from the journal into SQLite",
        &format!("{:.0} ms", median(filing.take())),
        "",
        "",
    ]);

    println!();
    for bodies in [&exports(20).collect(), &bodies] {
        let runs = [(); 5].map(|()| {
            let sandbox = sandbox();
            let mut running = Running::start(Who::Ours, &sandbox);
            bodies.iter().for_each(|body| running.post(body));
            // The client's last export comes an interval after the one before.
            sleep(Duration::from_millis(250));
            let peak = peak_mib(running.child.id()).unwrap();
            (milliseconds(|| running.stop()), peak)
        });
        let requests = if bodies.len() == 1 { "20" } else { "200,000" };
        let exit = format!("{:.1} ms", median(runs.map(|run| run.0).into()));
        row(&[requests, &exit, &format!("{:.1} MiB", median(runs.map(|run| run.1).into()))]);
    }
}
