//! A collector in trouble gets through the relay what it gets from the bare client.

use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use crate::rig::*;
use crate::support::server::{Identity, Proxy, Version1};
use crate::support::*;

/// The main request, and the one after its tool has run.
const BOTH: usize = 2;

/// Runs a scenario with each program at once, and returns what both made of it.
#[track_caller]
fn twice<T: PartialEq + std::fmt::Debug + Send>(scenario: impl Fn(&str) -> T + Sync) -> T {
    let (bare, metered) = thread::scope(|scope| {
        let bare = scope.spawn(|| scenario("claude"));
        let metered = scenario("claude-metered");
        (bare.join().unwrap(), metered)
    });
    assert_eq!(bare, metered);
    bare
}

fn exporting_to(url: &str, protocol: &str) -> Rig {
    let mut rig = Rig::new(NEW);
    rig.set("CLAUDE_CODE_ENABLE_TELEMETRY", 1).set("OTEL_LOGS_EXPORTER", "otlp");
    rig.set("OTEL_EXPORTER_OTLP_ENDPOINT", url).set("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
    rig.set("OTEL_LOGS_EXPORT_INTERVAL", 250);
    rig
}

/// Runs a shell command as a tool. Through us, the launch must be metered in full.
fn work(rig: &Rig, program: &str, tool: &str) -> Finished {
    let run = rig.command(program).args(["-p", &format!("RUN<<{tool}>>")]).run();
    assert_eq!(run.code(), 0, "{run:?}");
    if program != "claude" {
        rig.assert_served(&rig.meter("last --format json").json["total"]);
    }
    run
}

fn requests_at(collector: &Server) -> usize {
    let count =
        |body: &[u8]| String::from_utf8_lossy(body).matches("claude_code.api_request").count();
    collector.received().iter().map(|export| count(&export.body)).sum()
}

#[test]
fn a_collector_that_is_down_for_three_seconds_misses_nothing() {
    sealed(|| {
        let requests = twice(|program| {
            let port = Server::free_port();
            let rig = exporting_to(&format!("http://127.0.0.1:{port}"), "http/json");
            let tool = "sleep 3; touch ../down; until test -e ../up; do sleep 0.1; done; sleep 2";
            thread::scope(|scope| {
                let run = scope.spawn(|| work(&rig, program, tool));
                eventually("the tool", || rig.path("down").exists().then_some(()));
                let collector = Server::collector_on(port);
                rig.write("up", "");
                assert!(!run.join().unwrap().stderr.contains("collector"));
                requests_at(&collector)
            })
        });
        assert_eq!(requests, BOTH);
    });
}

#[test]
fn a_raised_timeout_outlasts_a_slow_refusal() {
    sealed(|| {
        // The default timeout would give up on such a pause. With this one, the exit cuts it short.
        let requests = twice(|program| {
            let attempts = AtomicUsize::new(0);
            let collector = Server::start(move |_| match attempts.fetch_add(1, Relaxed) {
                0 => Reply::status(503).header("retry-after", "25").after(0.7),
                _ => Reply::status(200),
            });
            let mut rig = exporting_to(&collector.url, "http/json");
            rig.set("OTEL_EXPORTER_OTLP_TIMEOUT", 30_000);
            work(&rig, program, "sleep 2");
            let received = collector.received();
            received.iter().filter(|export| export.body == received[0].body).count()
        });
        assert_eq!(requests, 2);
    });
}

#[test]
fn a_slow_refusal_with_a_long_pause_is_not_retried() {
    sealed(|| {
        let repeats = twice(|program| {
            let collector =
                Server::start(|_| Reply::status(429).header("retry-after", "60").after(0.7));
            work(&exporting_to(&collector.url, "http/json"), program, "sleep 3");
            let received = collector.received();
            received.iter().filter(|export| export.body == received[0].body).count()
        });
        assert_eq!(repeats, 1);
    });
}

#[test]
fn a_client_that_is_paused_by_its_pid_runs_on() {
    sealed(|| {
        let requests = twice(|program| {
            let collector = Server::collector();
            let rig = exporting_to(&collector.url, "http/json");
            let tool = "RUN<<echo $PPID > ../pid; until test -e ../go; do sleep 0.1; done>>";
            let mut job =
                rig.command(program).args(["-p", tool]).stdout(Stdio::null()).spawn().unwrap();
            let client = eventually("the tool", || rig.read("pid").trim().parse().ok());
            signal(client, SIGSTOP);
            let state = || std::fs::read_to_string(format!("/proc/{}/stat", job.id())).unwrap();
            eventually("the stop", || state().contains(") T ").then_some(()));
            signal(client, SIGCONT);
            rig.write("go", "");
            assert!(eventually("the end", || job.try_wait().unwrap()).success());
            requests_at(&collector)
        });
        assert_eq!(requests, BOTH);
    });
}

#[test]
fn both_lists_of_exceptions_keep_logs_off_a_proxy() {
    sealed(|| {
        let seen = twice(|program| {
            let collector = Server::collector();
            let proxy = Proxy::to(collector.port);
            let mut rig = exporting_to(&format!("http://0.0.0.0:{}", collector.port), "http/json");
            rig.set("https_proxy", format!("http://127.0.0.1:{}", proxy.port));
            rig.set("no_proxy", "127.0.0.1").set("NO_PROXY", "0.0.0.0");
            work(&rig, program, "true");
            (requests_at(&collector), proxy.heads.lock().unwrap().len())
        });
        assert_eq!(seen, (BOTH, 0));
    });
}

#[test]
fn grpc_options_are_read_as_the_client_reads_them() {
    sealed(|| {
        let (requests, headers) = twice(|program| {
            let collector = Server::collector();
            let mut rig = exporting_to(&format!("127.0.0.1:{}", collector.port), "grpc");
            rig.set("OTEL_EXPORTER_OTLP_INSECURE", "True");
            rig.set("OTEL_EXPORTER_OTLP_HEADERS", "a=b;c=d,e=,f,g=h=i, J = k%20l ,m=%zz");
            work(&rig, program, "true");
            let got = &collector.received()[0].headers;
            let headers = ["a", "c", "e", "f", "g", "j", "m"].map(|name| got.get(name).cloned());
            (requests_at(&collector), headers)
        });
        assert_eq!((requests, headers.iter().flatten().count()), (BOTH, 3));
    });
}

#[test]
fn a_certificate_with_only_a_common_name_is_trusted() {
    sealed(|| {
        let identity = Identity::self_signed(|params| {
            params.distinguished_name.push(rcgen::DnType::CommonName, "localhost");
            params.subject_alt_names.clear();
        });
        let requests = twice(|program| {
            let collector = Server::secure_collector(&identity);
            let mut rig =
                exporting_to(&format!("https://localhost:{}", collector.port), "http/json");
            let file = rig.write("ca.pem", &identity.authority_pem);
            rig.set("NODE_EXTRA_CA_CERTS", file);
            work(&rig, program, "true");
            requests_at(&collector)
        });
        assert_eq!(requests, BOTH);
    });
}

#[test]
fn a_version_1_certificate_is_judged_as_the_client_judges_it() {
    sealed(|| {
        for (case, is_accepted) in Version1::CASES {
            for tls in rustls::ALL_VERSIONS {
                let identity = Identity::version_1(case, tls);
                for protocol in ["http/json", "grpc"] {
                    let requests = ["claude", "claude-metered"].map(|program| {
                        let collector = Server::secure_collector(&identity);
                        let url = format!("https://localhost:{}", collector.port);
                        let mut rig = exporting_to(&url, protocol);
                        let file = rig.write("ca.pem", &identity.authority_pem);
                        rig.set("NODE_EXTRA_CA_CERTS", file);
                        work(&rig, program, "true");
                        requests_at(&collector)
                    });
                    let expected = if is_accepted { BOTH } else { 0 };
                    assert_eq!(requests, [expected; 2], "{case:?}, {tls:?}, {protocol}");
                }
            }
        }
    });
}
