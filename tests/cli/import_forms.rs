//! Every form that the Collector's file exporter writes, whole and damaged.

use claude_metered::claude::events::BatchBuilder;
use claude_metered::otlp::file::Documents;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::{metrics::v1 as metrics, trace::v1 as trace};
use prost::Message;

use crate::support::events::gzip;
use crate::support::protobuf::{as_protobuf, as_the_collector_writes};
use crate::support::*;

type Form = fn(&[Record]) -> Vec<u8>;

const FORMS: [(&str, Form); 12] = [
    ("json", |records| line(json(records))),
    ("json, prefixed", |records| prefixed(json(records))),
    ("json, each in zstd", |records| prefixed(zstd(json(records)))),
    ("json in zstd frames", |records| zstd(line(json(records)))),
    ("protobuf", as_protobuf),
    ("protobuf, prefixed", |records| prefixed(as_protobuf(records))),
    ("protobuf by an encoding extension", |records| line(as_protobuf(records))),
    ("protobuf, each in zstd", |records| prefixed(zstd(as_protobuf(records)))),
    ("protobuf in zstd frames", |records| zstd(prefixed(as_protobuf(records)))),
    ("protobuf, reversed", reversed),
    ("protobuf, reversed and prefixed", |records| prefixed(reversed(records))),
    ("protobuf, reversed, each in zstd", |records| prefixed(zstd(reversed(records)))),
];

fn reversed(records: &[Record]) -> Vec<u8> {
    as_the_collector_writes(&as_protobuf(records))
}

fn json(records: &[Record]) -> Vec<u8> {
    export("2.1.358", records).into_bytes()
}

fn line(message: Vec<u8>) -> Vec<u8> {
    [message, vec![b'\n']].concat()
}

fn prefixed(message: Vec<u8>) -> Vec<u8> {
    [(message.len() as u32).to_be_bytes().into(), message].concat()
}

/// With a checksum, like the exporter's.
fn zstd(message: Vec<u8>) -> Vec<u8> {
    let mut compressor = zstd::bulk::Compressor::new(3).unwrap();
    compressor.include_checksum(true).unwrap();
    compressor.compress(&message).unwrap()
}

fn session(name: &str) -> Vec<Record> {
    (0..2)
        .map(|n| request("sdk", 0.25).with("session.id", name).with("event.sequence", n))
        .collect()
}

/// The session of each export that was read, and how many places were damaged.
fn read(file: &[u8]) -> (Vec<String>, usize) {
    let (mut sessions, mut damage) = (Vec::new(), 0);
    for document in Documents::<BatchBuilder>::new(file).unwrap() {
        match document {
            Ok(document) => {
                sessions.extend(document.batches.iter().map(|b| b.events[0].session.clone()))
            }
            Err(_) => damage += 1,
        }
    }
    (sessions, damage)
}

#[test]
fn every_form_imports_as_it_is_and_packed_again() {
    for (name, form) in FORMS {
        let file = [form(&session("a")), form(&session("b"))].concat();
        let mut files = vec![gzip(&file), file.clone()];
        if !name.contains("zstd") {
            files.push(zstd(file));
        }
        for file in files {
            let sandbox = Sandbox::new();
            let run = sandbox.meter(&format!("import {}", sandbox.write("file", file)));
            assert_eq!(run.code(), 0, "{name}: {run:?}");
            let total = &sandbox.meter("report --since all --format json").json["total"];
            assert_eq!(total["requests"], 4, "{name}");
            assert_eq!(total["cost_usd"], 1.0, "{name}");
        }
    }
}

#[test]
fn an_export_torn_anywhere_is_reported_and_costs_nothing_before_it() {
    for (name, form) in FORMS {
        let [a, torn, b, c] = ["a", "t", "b", "c"].map(|name| form(&session(name)));
        // A tear within a prefix's length of either end takes nothing from the records.
        for cut in 5..torn.len() - 5 {
            for after in [[&b[..], &c].concat(), Vec::new()] {
                let (mut sessions, damage) = read(&[&a, &torn[..cut], &after].concat());
                // Protobuf has no checksum, so a tear in the last record may show only afterwards.
                let is_bare = name.starts_with("protobuf") && !name.contains("zstd");
                if is_bare && !after.is_empty() && cut > torn.len() / 2 {
                    sessions.retain(|session| session != "t");
                }
                let goes_on = name == "json" && !after.is_empty();
                let expected = if goes_on { &["a", "c"][..] } else { &["a"] };
                assert!(sessions == expected && damage > 0, "{name} at {cut}: {sessions:?}");
            }
        }
    }
}

#[test]
fn a_binary_file_stops_at_damage_and_says_what_is_left() {
    let [a, torn, b] = ["a", "torn", "b"].map(|name| prefixed(as_protobuf(&session(name))));
    let sandbox = Sandbox::new();
    let file = sandbox.write("file", [&a, &torn[..100], &b].concat());
    let run = sandbox.meter(&format!("import {file}"));
    let left = format!("the last {} bytes were left out", 100 + b.len());
    assert_eq!(run.code(), 1);
    assert_holds(&run.stdout, &["added 2 requests"]);
    assert_holds(&run.stderr, &["after export 1: not a valid export", &left]);
}

#[test]
fn a_small_export_that_unpacks_past_the_limit_is_refused() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("file", prefixed(zstd(vec![b' '; 65 << 20])));
    let run = sandbox.meter(&format!("import {file}"));
    assert_eq!(run.code(), 1);
    assert_holds(&run.stderr, &["larger than 64 MiB"]);
}

#[test]
fn runs_of_nuls_are_no_damage() {
    for (name, form) in FORMS {
        for length in (1..9).chain([1021, (1 << 20) - 2]) {
            let nuls = vec![0; length];
            // A stream of zstd frames can have them only at its start.
            let later = if name.contains("frames") { &[][..] } else { &nuls };
            let file = [&nuls, &form(&session("a"))[..], later, &form(&session("b")), later];
            assert_eq!(read(&file.concat()), (vec!["a".into(), "b".into()], 0), "{name} {length}");
        }
    }
}

#[test]
fn no_length_after_nuls_passes_for_another_form() {
    for (name, form) in FORMS {
        // Lengths that end in each byte, and that start with a line feed.
        for padding in (0..256).chain(1800..2600) {
            let export = form(&[request("sdk", 1.0).with("padding", "x".repeat(padding))]);
            let file = [&[0; 7], &export[..], &export].concat();
            assert_eq!(read(&file), (vec!["s1".into(); 2], 0), "{name} {padding}");
        }
    }
}

#[test]
fn a_long_file_reads_across_chunks_and_frames() {
    let names: Vec<String> = (0..1500u64).map(|n| format!("{:x}", n.pow(5)).repeat(12)).collect();
    for (name, form) in [FORMS[0], FORMS[5]] {
        let plain: Vec<u8> = names.iter().flat_map(|name| form(&session(name))).collect();
        let frames = plain.chunks(70_001).flat_map(|chunk| zstd(chunk.into())).collect();
        for file in [zstd(plain.clone()), frames, plain] {
            assert!(read(&file) == (names.clone(), 0), "{name}");
        }
    }
}

#[test]
fn protobuf_metrics_and_traces_are_told_from_logs() {
    let resource = Some(Resource::default());
    let (name, unit) = ("claude_code.cost.usage".into(), "USD".into());
    let data = Some(metrics::metric::Data::Sum(metrics::Sum::default()));
    let metric = metrics::Metric { name, unit, data, ..Default::default() };
    let scope = metrics::ScopeMetrics { metrics: vec![metric], ..Default::default() };
    let part = metrics::ResourceMetrics {
        resource: resource.clone(),
        scope_metrics: vec![scope],
        ..Default::default()
    };
    let metrics = metrics::MetricsData { resource_metrics: vec![part] };
    let span = trace::Span {
        trace_id: vec![1; 16],
        span_id: vec![2; 8],
        name: "claude_code.tool".into(),
        ..Default::default()
    };
    let scope = trace::ScopeSpans { spans: vec![span], ..Default::default() };
    let part = trace::ResourceSpans { resource, scope_spans: vec![scope], ..Default::default() };
    let traces = trace::TracesData { resource_spans: vec![part] };
    let exports = [metrics.encode_to_vec(), traces.encode_to_vec(), as_protobuf(&session("a"))];

    for order in [<[u8]>::to_vec, as_the_collector_writes] {
        let exports = exports.each_ref().map(|export| prefixed(order(export)));
        let sandbox = Sandbox::new();
        let import =
            |file: &[u8]| sandbox.meter(&format!("import {}", sandbox.write("file", file)));
        assert_holds(&import(&exports[0]).stderr, &["it holds OTLP metrics"]);
        assert_holds(&import(&exports[1]).stderr, &["metrics or traces"]);
        let mixed = import(&exports.concat());
        assert_eq!((mixed.code(), &*mixed.stderr), (0, ""));
        assert_holds(&mixed.stdout, &["added 2 requests"]);
    }
}

#[test]
fn a_recording_is_the_same_in_the_collectors_order() {
    let recorded = include_bytes!("../fixtures/errors-2.1.358.pb");
    let sandbox = Sandbox::new();
    sandbox.write("project/collector", prefixed(as_the_collector_writes(recorded)));
    sandbox.write("project/client", recorded);
    let run = sandbox.meter("import collector client");
    assert_eq!(run.code(), 0, "{run:?}");
    assert_holds(&run.stdout, &["collector: added 6 requests", "client: added 0 requests, 6 al"]);
}

#[test]
fn an_archive_gets_a_hint() {
    let tar = [&b"logs.json"[..], &[0; 248], b"ustar\x0000"].concat();
    let starts = [
        ("zip", &b"PK\x03\x04\x14\0"[..]),
        ("xz", b"\xfd7zXZ\0"),
        ("bzip2", b"BZh91AY&SY"),
        ("tar", &gzip(&tar)),
    ];
    for (kind, start) in starts {
        let sandbox = Sandbox::new();
        sandbox.write("project/logs/packed", start);
        for path in ["logs/packed", "logs"] {
            let run = sandbox.meter(&format!("import {path}"));
            assert_eq!(run.code(), 1);
            assert_holds(&run.stderr, &[&format!("packed with {kind}: unpack it first")]);
        }
    }
}

#[test]
fn a_folder_of_rotated_files_is_one_import() {
    let sandbox = Sandbox::new();
    sandbox.write("project/logs/logs.json", "");
    sandbox.write("project/logs/.DS_Store", "junk");
    sandbox.write("project/logs/logs-2027-01-01T00-00-00.000.json", json(&session("a")));
    sandbox.write("project/logs/logs-2027-01-02T00-00-00.000.json", r#"{"resourceMetrics":[]}"#);
    sandbox.write("project/logs/team/logs.zst", zstd(json(&session("b"))));
    std::os::unix::fs::symlink(".", sandbox.path("project/logs/loop")).unwrap();
    let run = sandbox.meter("import logs");
    assert_eq!((run.code(), &*run.stdout), (0, "logs: added 4 requests, 0 already in history\n"));
    assert_eq!(sandbox.meter("import logs/logs.json logs/team").code(), 0);

    let message = prefixed(as_protobuf(&session("c")));
    sandbox.write("project/logs/torn", [&message, &message[..99]].concat());
    let run = sandbox.meter("import logs");
    assert_eq!((run.code(), &*run.stdout), (1, "logs: added 2 requests, 4 already in history\n"));
    assert_holds(&run.stderr, &["logs: torn: after export 1: the file ends in the middle"]);
}
