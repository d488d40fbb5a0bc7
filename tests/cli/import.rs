//! `meter import`.

use claude_metered::claude::events::BatchBuilder;
use claude_metered::otlp::file::Documents;

use crate::support::events::{self, event, gzip, recording};
use crate::support::*;

/// The import, and how many requests history then holds.
fn import(content: impl AsRef<[u8]>) -> (Finished, u64) {
    let sandbox = Sandbox::new();
    let run = sandbox.meter(&format!("import {}", sandbox.write("file", content)));
    (run, sandbox.meter("report --since all --format json").requests())
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = recording(events::OLD_CLIENT);
    let pretty =
        |line: &str| format!("{:#}\n", serde_json::from_str::<serde_json::Value>(line).unwrap());
    let pretty: String = clean.lines().map(pretty).collect();
    let forms = [
        clean.clone().into_bytes(),
        format!("\u{feff}\r\n{}", clean.replace('\n', "\r\n\r\n")).into_bytes(),
        format!("\n{pretty}").into_bytes(),
        format!("\0\0\0\0\0\n{clean}").into_bytes(),
        format!("\0\0\0\0\0{pretty}").into_bytes(),
        clean.replace('\n', "").into_bytes(),
        format!("[{}]", clean.trim().replace('\n', ",\n")).into_bytes(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        clean.lines().flat_map(|line| gzip(format!("{line}\n").as_bytes())).collect(),
        // Long enough for exports to straddle the reader's chunks.
        pretty.repeat(5).into_bytes(),
    ];
    for (index, form) in forms.iter().enumerate() {
        let (run, stored) = import(form);
        assert_eq!((run.code(), stored), (0, 26), "form {index}: {run:?}");
    }
}

#[test]
fn it_is_idempotent_also_against_a_launch_and_a_collectors_spelling() {
    let sandbox = Sandbox::new();
    let old = recording(events::OLD_CLIENT);
    sandbox.launch(&[], &old);
    let respelt = old.replace(r#"{"intValue":58}"#, r#"{"intValue":"58"}"#);
    assert_ne!(respelt, old);
    let file = sandbox.write("file", respelt + &recording(events::NEW_CLIENT));
    assert_holds(
        &sandbox.meter(&format!("import {file}")).stdout,
        &["added 27 requests, 26 already"],
    );
    let piped =
        sandbox.metered(&["meter", "import", "-"]).stdin(std::fs::File::open(file).unwrap()).run();
    assert_holds(&piped.stdout, &["standard input: added 0 requests, 53 already"]);
    assert_eq!(sandbox.meter("report --since all --format json").requests(), 53);
}

#[test]
fn json_goes_on_at_the_line_after_damage() {
    let line =
        |session: &str| export("2.1.358", &[request("sdk", 1.0).with("session.id", session)]);
    let (a, b, c) = (line("a"), line("b"), line("c"));
    for cut in [1, 17, 30, b.len() - 1] {
        let (torn, stored) = import(format!("{a}\n\n{}", &b[..cut]));
        assert_eq!((torn.code(), stored), (1, 1));
        assert_holds(&torn.stderr, &["line 3: the file ends in the middle"]);
        let (middle, stored) = import(format!("{a}\n{}\n{c}\n", &b[..cut]));
        assert_eq!(stored, 2, "cut at {cut}");
        assert_holds(&middle.stderr, &["line 2:"]);
    }
    let pretty = |line: &str| format!("{:#}", line.parse::<serde_json::Value>().unwrap());
    let array = format!("[\n{},\n{}\n{}\n]", pretty(&a), &pretty(&b)[..400], pretty(&c));
    let (run, stored) = import(array.replace('\n', "\n  "));
    assert_eq!((run.code(), stored, run.stderr.lines().count()), (1, 2, 1), "{run:?}");

    let (run, stored) = import(format!("{}\n{}{a}\n{c}\n", &a[9..], &b[..30]));
    assert_eq!((run.code(), stored), (1, 1));
    assert_holds(&run.stderr, &["line 1: not a valid export", "line 2: not a valid export"]);

    let packed = gzip(recording(events::OLD_CLIENT).as_bytes());
    let (run, stored) = import(&packed[..packed.len() - 4]);
    assert_eq!((run.code(), stored), (1, 26));
}

#[test]
fn a_file_without_requests_says_what_it_held() {
    let timeless = export("2.1.358", &[Record { time_ms: 0, ..request("sdk", 1.0) }]);
    let cases = [
        ("", "it is empty"),
        (r#"{"resourceMetrics":[]}"#, "OTLP metrics"),
        (r#"{"resourceSpans":[]}"#, "metrics or traces"),
        (r#"{"name":"x"}"#, "not an OTLP export"),
        ("date,cost\n2027-01-02,1\n", "can't be read as OTLP (line 1"),
        (&export("2.1.358", &[event("a"), event("b")]), "2 log events"),
        (&timeless, "left out 1 record"),
        (
            r#"{"type":"user","sessionId":"s","message":{}}"#,
            "Claude Code transcript. The client writes only",
        ),
    ];
    for (content, phrase) in cases {
        let (run, stored) = import(content);
        assert_eq!((run.code(), stored), (1, 0));
        assert_holds(&run.stderr, &[phrase]);
    }
}

#[test]
fn a_bad_file_does_not_stop_the_others() {
    let sandbox = Sandbox::new();
    let good = sandbox.write("good", recording(events::OLD_CLIENT));
    let run = sandbox.meter(&format!("import missing . {good}"));
    assert_eq!(run.code(), 1);
    assert_holds(
        &(run.stderr + &run.stdout),
        &["missing: No such file", ".: it is empty", "added 26"],
    );
}

#[test]
fn an_export_cut_anywhere_reads_as_unfinished() {
    let odd = serde_json::json!({"boolValue": true, "x": [null, -1.5e-7, 1e30, "é\n\u{1}"]});
    let body = export("2.1.358", &[request("sdk", 0.25).with("odd", odd).with("cut", "PAIRS")]);
    let body = body.replace("PAIRS", r"\ud83d\ude00\ud83d \\ud83d");
    assert!(
        Documents::<BatchBuilder>::new(body.as_bytes()).unwrap().all(|document| document.is_ok())
    );
    for cut in 1..body.len() {
        let mut documents = Documents::<BatchBuilder>::new(&body.as_bytes()[..cut]).unwrap();
        let damage = documents.next().unwrap().unwrap_err();
        assert_eq!(damage, "line 1: the file ends in the middle of an export", "cut at {cut}");
    }
}

#[test]
fn an_impossible_time_or_number_costs_only_its_record() {
    let written =
        |time: &str| Record { time_ms: 0, ..request("sdk", 1.0).with("event.timestamp", time) };
    let records =
        [written("2027-01-02T10:00:00Z"), written("9999-12-30T22:00:00Z"), request("sdk", 0.125)];
    let (run, stored) = import(export("2.1.358", &records).replace("0.125", "NaN"));
    assert_eq!(stored, 1);
    assert_holds(&run.stderr, &["left out 2 records"]);
}
