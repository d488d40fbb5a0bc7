//! What the receiver counts, and what it refuses.

use std::net::TcpStream;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::events::{self, envelope, event, gzip};
use crate::support::http::{Connection, GZIPPED_JSON, JSON, PROTOBUF};
use crate::support::*;

const LIMIT: usize = 64 << 20;

fn one() -> String {
    export("2.1.358", &[request("sdk", 0.25)])
}

#[test]
fn recordings_of_the_real_client_add_up() {
    let cases = [
        (events::OLD_CLIENT, 26, 0.026497, "transcript"),
        (events::NEW_CLIENT, 27, 0.000559, "short"),
        (events::PINNED_HAIKU, 27, 0.026653, "transcript"),
    ];
    for (path, requests, cost, form) in cases {
        let run = Sandbox::new().launch(&[], &events::recording(path));
        let summaries = &run.json["agent_summary"];
        assert_eq!((run.requests(), &*run.standing()), (requests, "complete"));
        assert!((summaries["cost_usd"].as_f64().unwrap() - cost).abs() < 1e-6);
        assert_eq!((&summaries["requests"], &summaries["form"]), (&json!(3), &json!(form)));
    }
}

#[test]
fn every_framing_works_on_one_connection() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    let mut connection = launch.connect();
    assert_eq!(connection.post(PROTOBUF, include_bytes!("../fixtures/errors-2.1.358.pb")), 200);
    assert_eq!(
        connection.post(GZIPPED_JSON, gzip(include_bytes!("../fixtures/errors-2.1.227.json"))),
        200
    );
    assert_eq!(connection.post_chunked(one().as_bytes(), 100), 200);
    let run = launch.finish();
    assert_eq!((run.requests(), &*run.standing()), (13, "complete"));
}

#[test]
fn numbers_count_in_every_form() {
    let records = [
        request("a", 0.5).with("input_tokens", 100),
        request("a", 0.0).with("cost_usd", 2).with("input_tokens", 100.0),
        request("a", 0.0).with("cost_usd", "0.25").with("input_tokens", "100"),
        request("a", 0.125).with("input_tokens", json!({"intValue": "100"})),
        request("a", 0.0).without("cost_usd").with("cost_usd_micros", 1).with("input_tokens", 100),
    ];
    let records = records.map(|record| record.with("cache_creation_5m_tokens", 100));
    let run = Sandbox::new().launch(&[], &export("2.1.358", &records));
    let expected = json!({"requests": 5, "cost_usd": 2.875001, "input_tokens": 500, "output_tokens": 50,
        "cache_read_tokens": 5000, "cache_creation_tokens": 500});
    assert_eq!((&run.json["total"], &*run.standing()), (&expected, "complete"));
}

#[test]
fn an_odd_record_costs_only_itself() {
    let odd = [
        json!(null),
        json!({"attributes": "no"}),
        request("odd", 0.0).with("cost_usd", "NaN").to_json(),
        request("odd", -1.0).to_json(),
        request("odd", 0.0).with("input_tokens", json!({"arrayValue": {}})).to_json(),
        request("odd", 0.0).with("input_tokens", json!([[1]])).to_json(),
    ];
    for odd in odd {
        let body = envelope(
            "2.1.358",
            vec![request("a", 1.0).to_json(), odd.clone(), request("b", 2.0).to_json()],
        );
        let run = Sandbox::new().launch(&[], &body);
        assert_eq!(
            (&run.json["total"]["cost_usd"], &*run.standing()),
            (&json!(3.0), "partial bad_record"),
            "{odd}"
        );
    }
}

#[test]
fn oddities_that_touch_no_figure_cost_nothing() {
    let records = [
        event("user_prompt")
            .with("prompt", "HALF")
            .with("deep", json!({"kvlistValue": {"values": [[[]]]}})),
        // `OTEL_RESOURCE_ATTRIBUTES` puts any attribute on any event.
        event("tool_result").with("cost_usd", 99).with("query_source", "agent_summary"),
        request("a", 1.0).with("extra", json!(true)),
    ];
    let run = Sandbox::new().launch(&[], &export("2.1.358", &records).replace("HALF", "\\ud83d"));
    assert_eq!((run.requests(), &*run.standing()), (1, "complete"));
}

#[test]
fn a_resent_batch_counts_once_and_lookalikes_twice() {
    let shared = request("a", 1.0).with("request_id", "same");
    let numbered =
        export("2.1.358", &[shared.clone(), shared, request("a", 1.0), request("a", 1.0)]);
    let unnumbered = envelope("2.1.358", vec![request("b", 1.0).to_json(); 2]);
    let run =
        Sandbox::new().launch(&[], &[&*numbered, &unnumbered, &numbered, &unnumbered].join("\n"));
    assert_eq!((run.requests(), &*run.standing()), (6, "complete"));
}

#[test]
fn a_missing_source_has_its_own_row() {
    let records = [request("", 1.0), request("", 1.0).without("query_source"), request("sdk", 1.0)];
    let run = Sandbox::new().launch(&["--meter-summary=full"], &export("2.1.358", &records));
    assert_eq!(
        (&run.json["rows"][0]["query_source"], &run.json["rows"][0]["requests"]),
        (&json!(null), &json!(2))
    );
    assert_holds(&run.stderr, &["(no source)"]);
}

#[test]
fn a_broken_body_gets_400_and_makes_coverage_partial() {
    let nested = format!("{{\"x\":{}", "[".repeat(200_000));
    let groups = vec![0x13; 200_000];
    let bodies = [
        (JSON, &b"{\"resourceLogs\":["[..]),
        (JSON, b"[]"),
        (JSON, b""),
        (JSON, b"{}{}"),
        (JSON, nested.as_bytes()),
        (PROTOBUF, b"\x0a\xff"),
        (PROTOBUF, &groups),
        (GZIPPED_JSON, b"{}"),
    ];
    for (headers, body) in bodies {
        let sandbox = Sandbox::new();
        let launch = sandbox.hold(&[]);
        let mut connection = launch.connect();
        assert_eq!((connection.post(headers, body), connection.post(JSON, one())), (400, 200));
        let run = launch.finish();
        assert_eq!((run.requests(), &*run.standing()), (1, "partial bad_export"));
    }
}

#[test]
fn an_error_carries_a_status_in_the_encoding_of_the_request() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    let mut connection = launch.connect();
    connection.post(JSON, "[");
    assert!(connection.answer.ends_with(r#"{"message":"a body was not valid OTLP JSON"}"#));
    connection.post(PROTOBUF, b"\x0a\xff");
    assert!(connection.answer.ends_with("\r\n\x12\x22a body was not valid OTLP protobuf"));
    launch.finish();
}

#[test]
fn a_request_without_the_token_counts_for_nothing() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    for path in ["/v1/logs", "/claude-metered/0/v1/logs"] {
        let mut connection = launch.connect();
        connection.path = path.to_owned();
        assert_eq!(connection.post(JSON, one()), 404);
    }
    assert_eq!(launch.finish().standing(), "none no_events");
}

#[test]
fn a_body_past_the_limit_is_refused() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    let mut declared = launch.connect();
    declared.send_head(&format!("{JSON}content-length: {}\r\n", LIMIT + 1));
    assert_eq!(declared.status(), 413);
    let bomb = gzip(&vec![b' '; 1 << 20]).repeat(1000);
    assert_eq!(launch.connect().post(GZIPPED_JSON, bomb), 413);
    let padded = |size: usize| one() + &" ".repeat(size - one().len());
    assert_eq!(launch.connect().post_chunked(padded(LIMIT + 1).as_bytes(), 1 << 20), 413);
    assert_eq!(launch.connect().post_chunked(padded(9 << 20).as_bytes(), 1 << 20), 200);
    let run = launch.finish();
    assert_eq!((run.requests(), &*run.standing()), (1, "partial bad_export"));
    assert_holds(&run.stderr, &["3 exports", "64 MiB"]);
}

#[test]
fn idle_and_stalled_connections_block_neither_exports_nor_exit() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    let address = launch.seen.endpoint().unwrap().split('/').nth(2).unwrap().to_owned();
    let _idle: Vec<TcpStream> = (0..50).map(|_| TcpStream::connect(&address).unwrap()).collect();
    let mut stalled = launch.connect();
    stalled.send_head(&format!("{JSON}content-length: 100\r\n"));
    assert_eq!(launch.post(&one()), 200);
    let run = launch.finish();
    assert_eq!((run.requests(), &*run.standing()), (1, "partial bad_export"));
}

#[test]
fn an_export_counts_even_if_its_sender_was_killed_at_once() {
    let sandbox = Sandbox::new();
    let launch = sandbox.hold(&[]);
    // Stopped, the launcher learns of the export and of the death at the same moment.
    signal(launch.launcher.id(), Signal::SIGSTOP);
    let mut connection = Connection::to(&launch.seen.endpoint().unwrap());
    connection.send_head(&format!("{JSON}content-length: {}\r\n", one().len()));
    connection.send(one().as_bytes());
    drop(connection);
    signal(launch.seen.pid, Signal::SIGKILL);
    signal(launch.launcher.id(), Signal::SIGCONT);
    let run = launch.finish();
    assert_eq!((run.requests(), &*run.standing()), (1, "partial killed"));
}

#[test]
fn a_gap_shows_but_a_restart_or_a_late_batch_is_none() {
    let standing = |runs: &[&[u64]]| {
        let bodies = runs.iter().enumerate().map(|(process, numbers)| {
            let record = |n: &u64| {
                request("a", 1.0).with("event.sequence", *n).with("request_id", process.to_string())
            };
            export("2.1.358", &numbers.iter().map(record).collect::<Vec<_>>())
        });
        Sandbox::new().launch(&[], &bodies.collect::<Vec<_>>().join("\n")).standing()
    };
    assert_eq!(standing(&[&[0, 1, 2], &[0, 1]]), "complete");
    assert_eq!(standing(&[&[2, 3], &[0, 1]]), "complete");
    assert_eq!(standing(&[&[0, 1, 3]]), "partial gap");
    assert_eq!(standing(&[&[1, 2]]), "partial gap");
    assert_eq!(standing(&[&[0, 1, 2], &[0, 2]]), "partial gap");
}
