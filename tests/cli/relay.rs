//! The relay to the user's own collector.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::support::events::gzip;
use crate::support::http::{GZIPPED_JSON, JSON, PROTOBUF};
use crate::support::server::{Identity, Proxy};
use crate::support::*;

const MESSAGE: &[u8] = include_bytes!("../fixtures/errors-2.1.358.pb");

fn one() -> String {
    export("2.1.358", &[request("sdk", 1.0)])
}

/// Exports the recorded message, and returns the launch's standing.
fn relay_message(sandbox: &Sandbox) -> String {
    let launch = sandbox.hold(&[]);
    launch.connect().post(PROTOBUF, MESSAGE);
    let run = launch.finish();
    assert_eq!(run.requests(), 6);
    run.standing()
}

#[test]
fn bytes_and_headers_go_on_unchanged_and_the_answer_comes_back() {
    let collector = Server::start(|_| Reply { body: "partly".into(), ..Reply::status(202) });
    let sandbox = Sandbox::exporting_to(&collector.url.replace("//", "//me:p%40ss@"), "http/json");
    let launch = sandbox.hold(&[]);
    let (mut connection, body) = (launch.connect(), gzip(one().as_bytes()));
    assert_eq!(connection.post(&format!("{GZIPPED_JSON}x-token: SECRET\r\n"), &body), 202);
    assert!(connection.answer.ends_with("partly"));
    let run = launch.finish();

    let got = &collector.received()[0];
    assert_eq!((&*got.path, &got.body[..]), ("/v1/logs", &body[..]));
    let headers = ["x-token", "content-encoding", "authorization", "host"]
        .map(|name| got.headers[name].to_str().unwrap());
    assert_eq!(headers, ["SECRET", "gzip", "Basic bWU6cEBzcw==", &collector.url[7..]]);
    assert_eq!((run.requests(), &*run.standing()), (1, "complete"));
    assert!(!crate::history::bytes_of_history(&sandbox).contains("SECRET"));
}

#[test]
fn a_refusal_reaches_the_client_whose_retry_counts_once() {
    let attempts = AtomicUsize::new(0);
    let collector = Server::start(move |_| match attempts.fetch_add(1, Relaxed) {
        0 => Reply::status(429).header("retry-after", "3"),
        _ => Reply::status(200),
    });
    let sandbox = Sandbox::exporting_to(&collector.url, "http/json");
    let launch = sandbox.hold(&[]);
    let (mut connection, body) = (launch.connect(), one());
    assert_eq!(connection.post(JSON, &body), 429);
    assert!(connection.answer.contains("retry-after: 3"));
    assert_eq!(connection.post(JSON, &body), 200);
    let run = launch.finish();
    assert_eq!((run.requests(), &*run.standing()), (1, "complete"));
}

#[test]
fn an_export_that_is_refused_each_time_is_lost_once() {
    let collector = Server::start(|_| Reply::status(503));
    let sandbox = Sandbox::exporting_to(&collector.url, "http/json");
    let launch = sandbox.hold(&[]);
    let body = one();
    assert_eq!([launch.post(&body), launch.post(&body)], [503; 2]);
    assert_holds(&launch.finish().stderr, &["did not take 1 of 1 export", "503"]);
}

#[test]
fn a_collector_that_comes_back_gets_what_it_missed() {
    for (protocol, is_at_exit) in
        [("http/protobuf", false), ("http/protobuf", true), ("grpc", true)]
    {
        let port = Server::free_port();
        let sandbox = Sandbox::exporting_to(&format!("http://127.0.0.1:{port}"), protocol);
        let launch = sandbox.hold(&[]);
        assert_eq!(launch.connect().post(PROTOBUF, MESSAGE), 200);
        let collector = Server::collector_on(port);
        eventually("the retry", || (is_at_exit || collector.received().len() == 1).then_some(()));
        assert_eq!((&*launch.finish().standing(), collector.received().len()), ("complete", 1));
    }
}

/// The collector says 429 only once we have answered in its place. Returns the launch's standing,
/// and how many attempts the collector saw.
fn refused_late(pause: &'static str, variables: &[(&str, &str)]) -> (String, usize) {
    let (release, gate) = std::sync::mpsc::channel::<()>();
    let gate = std::sync::Mutex::new(gate);
    let collector = Server::start(move |_| {
        let _ = gate.lock().unwrap().recv();
        Reply::status(429).header("retry-after", pause)
    });
    let mut sandbox = Sandbox::exporting_to(&collector.url, "http/protobuf");
    variables.iter().for_each(|(name, value)| _ = sandbox.set(name, value));
    let launch = sandbox.hold(&[]);
    let message = protobuf::as_protobuf(&[request("sdk", 1.0)]);
    assert_eq!(launch.connect().post(PROTOBUF, message), 200);
    drop(release);
    eventually("the refusal", || (collector.received().len() == 1).then_some(()));
    (launch.finish().standing(), collector.received().len())
}

#[test]
fn a_late_refusal_that_asks_for_a_long_pause_is_not_retried() {
    for pause in ["60", "Fri, 01 Jan 2100 00:00:00 GMT", "18446744073709551615"] {
        assert_eq!(refused_late(pause, &[]), ("complete collector".into(), 1));
    }
}

#[test]
fn the_users_timeout_decides_how_long_a_pause_may_be() {
    let timeouts =
        [("OTEL_EXPORTER_OTLP_TIMEOUT", "9e4"), ("OTEL_EXPORTER_OTLP_LOGS_TIMEOUT", "0")];
    assert_eq!(refused_late("60", &timeouts).1, 2, "the last try at exit");
}

#[test]
fn a_partial_success_is_a_loss_and_a_warning_is_none() {
    let (lost, whole) = ("complete collector", "complete");
    let cases = [
        ("http/json", r#"{"partialSuccess":{"rejectedLogRecords":"2"}}"#, lost),
        ("http/json", r#"{"partialSuccess":{"rejectedLogRecords":2}}"#, lost),
        ("http/json", r#"{"partialSuccess":{"errorMessage":"mind"}}"#, whole),
        ("http/protobuf", "\x0a\x02\x08\x02", lost),
        ("grpc", "\0\0\0\0\x04\x0a\x02\x08\x02", lost),
        ("grpc", "\0\0\0\0\x02\x0a\0", whole),
    ];
    for (protocol, answer, standing) in cases {
        let reply = Reply { body: answer.into(), ..Reply::status(200).header("grpc-status", "0") };
        let collector = Server::start(move |_| reply.clone());
        let sandbox = Sandbox::exporting_to(&collector.url, protocol);
        let seen = match protocol {
            "http/json" => sandbox.launch(&[], &one()).standing(),
            _ => relay_message(&sandbox),
        };
        assert_eq!(seen, standing, "{protocol} {answer:?}");
    }
}

#[test]
fn either_list_of_exceptions_keeps_http_off_the_proxy() {
    for (lower, upper, is_direct) in
        [("x", "0.0.0.0", true), ("0.0.0.0", "x", true), ("x", "*", true), ("x", "y", false)]
    {
        let collector = Server::collector();
        let proxy = Proxy::to(collector.port);
        let mut sandbox =
            Sandbox::exporting_to(&format!("http://0.0.0.0:{}", collector.port), "http/protobuf");
        sandbox.set("https_proxy", format!("http://127.0.0.1:{}", proxy.port));
        assert_eq!(
            relay_message(sandbox.set("no_proxy", lower).set("NO_PROXY", upper)),
            "complete"
        );
        assert_eq!(proxy.heads.lock().unwrap().is_empty(), is_direct, "{lower} {upper}");
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Server::collector();
    let target = elsewhere.url.clone();
    let collector = Server::start(move |_| Reply::status(307).header("location", &target));
    assert_eq!(
        relay_message(&Sandbox::exporting_to(&collector.url, "http/protobuf")),
        "complete collector"
    );
    assert!(elsewhere.received().is_empty());
}

#[test]
fn a_dead_or_hung_collector_costs_no_request() {
    let hung = Server::start(|_| Reply::status(200).after(600.0));
    for url in ["http://127.0.0.1:1", &hung.url] {
        assert_eq!(
            relay_message(&Sandbox::exporting_to(url, "http/protobuf")),
            "complete collector"
        );
    }
}

#[test]
fn a_late_refusal_is_retried_in_the_clients_place() {
    let attempts = AtomicUsize::new(0);
    let collector = Server::start(move |_| match attempts.fetch_add(1, Relaxed) {
        0 => Reply::status(503).after(2.0),
        _ => Reply::status(200),
    });
    let sandbox = Sandbox::exporting_to(&collector.url, "http/json");
    let launch = sandbox.hold(&[]);
    assert_eq!(launch.post(&one()), 200);
    eventually("the retry", || (collector.received().len() == 2).then_some(()));
    assert_eq!(collector.received()[1].body, one());
    assert_eq!(launch.finish().requests(), 1);
}

#[test]
fn a_backlog_is_bounded() {
    let hung = Server::start(|_| Reply::status(200).after(600.0));
    let sandbox = Sandbox::exporting_to(&hung.url, "http/json");
    let launch = sandbox.hold(&[]);
    let mut connections: Vec<_> = (0..70).map(|_| launch.connect()).collect();
    connections.iter_mut().for_each(|c| c.send_head(&format!("{JSON}content-length: 2\r\n")));
    connections.iter_mut().for_each(|c| c.send(b"{}"));
    let refused = connections.iter_mut().map(|c| c.status()).filter(|status| *status == 503);
    assert_eq!(refused.count(), 6);
    launch.finish();
}

#[test]
fn grpc_gets_the_same_message_with_its_own_reading_of_the_headers() {
    let collector = Server::collector();
    let mut sandbox = Sandbox::exporting_to(&collector.url["http://".len()..], "grpc");
    sandbox
        .set("OTEL_EXPORTER_OTLP_INSECURE", "True")
        .set("OTEL_EXPORTER_OTLP_HEADERS", "A=b%20c;d=e,z=1,empty=,broken=%zz")
        .set("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "z=2");
    assert_eq!(relay_message(&sandbox), "complete");
    let got = &collector.received()[0];
    assert_eq!(got.path, "/opentelemetry.proto.collector.logs.v1.LogsService/Export");
    assert_eq!(got.body, [&[0][..], &(MESSAGE.len() as u32).to_be_bytes(), MESSAGE].concat());
    assert_eq!(["a", "z"].map(|name| got.headers[name].to_str().unwrap()), ["b c", "2"]);
    assert!(!["d", "empty", "broken"].iter().any(|name| got.headers.contains_key(*name)));

    let refusing = Server::start(|_| Reply::status(200).header("grpc-status", "16"));
    assert_eq!(relay_message(&Sandbox::exporting_to(&refusing.url, "grpc")), "complete collector");
}

#[test]
fn tls_trusts_what_the_client_would_and_nothing_else() {
    let expired =
        Identity::self_signed(|params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    let (node, otel) = ("NODE_EXTRA_CA_CERTS", "OTEL_EXPORTER_OTLP_CERTIFICATE");
    let (private, self_signed) =
        (Identity::from_private_authority(), Identity::self_signed(|_| {}));
    let by_subject = |common: &'static str, keeps_other_names: bool| {
        Identity::self_signed(move |params| {
            params.distinguished_name.push(rcgen::DnType::CommonName, common);
            params.subject_alt_names.truncate(usize::from(keeps_other_names));
        })
    };
    let cases = [
        (&by_subject("LocalHost", false), "localhost", "http/protobuf", node, true),
        (&by_subject("localhost", false), "localhost", "http/protobuf", "UNRELATED", false),
        (&by_subject("localhost", true), "localhost", "http/protobuf", node, false),
        (&by_subject("elsewhere", false), "localhost", "http/protobuf", node, false),
        (&private, "localhost", "http/protobuf", node, true),
        (&private, "localhost", "grpc", otel, true),
        (&private, "localhost", "http/protobuf", otel, false),
        (&private, "127.0.0.1", "http/protobuf", node, false),
        (&self_signed, "localhost", "http/protobuf", node, true),
        (&self_signed, "127.0.0.1", "http/protobuf", node, false),
        (&self_signed, "localhost", "grpc", "UNRELATED", false),
        (&expired, "localhost", "http/protobuf", node, false),
    ];
    for (index, (identity, host, protocol, variable, is_trusted)) in cases.into_iter().enumerate() {
        let collector = Server::secure_collector(identity);
        let mut sandbox =
            Sandbox::exporting_to(&format!("https://{host}:{}", collector.port), protocol);
        let file = sandbox.write("ca.pem", &identity.authority_pem);
        let standing = relay_message(sandbox.set(variable, file));
        assert_eq!(
            (standing == "complete", collector.received().len() == 1),
            (is_trusted, is_trusted),
            "case {index}"
        );
    }
}

#[test]
fn a_proxy_gets_a_tunnel_and_its_own_credentials_only() {
    let identity = Identity::from_private_authority();
    for (scheme, protocol) in
        [("http", "http/protobuf"), ("https", "http/protobuf"), ("http", "grpc"), ("https", "grpc")]
    {
        let collector = if scheme == "https" {
            Server::secure_collector(&identity)
        } else {
            Server::collector()
        };
        let proxy = Proxy::to(collector.port);
        let mut sandbox = Sandbox::exporting_to(&format!("{scheme}://collector.test:99"), protocol);
        let file = sandbox.write("ca.pem", &identity.authority_pem);
        sandbox
            .set("NODE_EXTRA_CA_CERTS", file)
            .set("https_proxy", format!("http://a:b@127.0.0.1:{}", proxy.port));
        assert_eq!(relay_message(&sandbox), "complete");
        assert_holds(&proxy.heads.lock().unwrap()[0], &["CONNECT collector.test:99", "Basic YTpi"]);
        assert!(!collector.received()[0].headers.contains_key("proxy-authorization"));
    }
}
