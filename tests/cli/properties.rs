//! Seeded properties of the parsers and the totals.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use claude_metered::analysis::summary::without_history;
use claude_metered::analysis::{Ledger, Seen};
use claude_metered::claude::events::BatchBuilder;
use claude_metered::cli::split;
use claude_metered::model::{Batch, Event};
use claude_metered::model::{Coverage, Form, Launch, LaunchKind, Progress, Summary, Work};
use claude_metered::otlp::{json, protobuf};
use memchr::memmem;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::protobuf::as_protobuf;
use crate::support::{Record, export, request};

pub fn summarise(records: &[Record]) -> Summary {
    let mut ledger = Ledger::new(Launch::new(String::new(), LaunchKind::Direct, 0), Vec::new());
    let batches = json::decode::<BatchBuilder>(export("", records).as_bytes()).unwrap();
    let mut work = Work::default();
    for event in batches.into_iter().flat_map(|batch| batch.events) {
        ledger.record(&event, "");
        work.add(event, 0);
    }
    without_history(ledger.standing(Progress::Ended), &work, false)
}

fn records() -> impl Strategy<Value = Vec<Record>> {
    vec((".{0,300}", 0.0..50.0, 0..1u64 << 39), 1..8).prop_map(|rows| {
        let record = |(index, (source, cost, tokens)): (usize, (String, f64, u64))| {
            request(&source, cost).with("input_tokens", tokens).with("event.sequence", index)
        };
        rows.into_iter().enumerate().map(record).collect()
    })
}

type Decode = fn(&[u8]) -> Option<Vec<Event>>;

/// The body in each encoding, with its decoder.
fn encodings(records: &[Record]) -> [(Vec<u8>, Decode); 2] {
    fn events(batches: Vec<Batch>) -> Vec<Event> {
        batches.into_iter().flat_map(|batch| batch.events).collect()
    }
    let from_json: Decode = |body| json::decode::<BatchBuilder>(body).ok().map(events);
    let from_protobuf: Decode =
        |body| protobuf::decode::<BatchBuilder>(body.to_vec().into()).ok().map(events);
    [(export("", records).into_bytes(), from_json), (as_protobuf(records), from_protobuf)]
}

pub fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(2027);
    ProptestConfig { cases: 128, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn both_encodings_give_the_same_events(records in records()) {
        let from_json = json::decode::<BatchBuilder>(export("2.1.358", &records).as_bytes()).unwrap();
        prop_assert_eq!(from_json[0].events.len(), records.len());
        prop_assert_eq!(from_json, protobuf::decode::<BatchBuilder>(as_protobuf(&records).into()).unwrap());
    }

    #[test]
    fn compact_and_spaced_json_give_the_same_events(records in records()) {
        let compact = export("", &records);
        let spaced = compact.replace(r#"{"key":"#, r#"{ "key":"#);
        let [compact, spaced] = [compact, spaced].map(|text| json::decode::<BatchBuilder>(text.as_bytes()).unwrap());
        prop_assert_eq!(compact, spaced);
    }

    #[test]
    fn a_damaged_body_never_gains_events(records in records(), at: prop::sample::Index, byte: u8) {
        for (mut body, decode) in encodings(&records) {
            let whole = decode(&body).unwrap();
            prop_assert_eq!(whole.len(), records.len());

            // Damage to the first record's cost leaves the others as they were.
            let mut costless = body.clone();
            costless[memmem::find(&body, b"cost_usd").unwrap()] = b'?';
            let events = decode(&costless).unwrap();
            prop_assert!(events[0].is_flawed);
            prop_assert_eq!(&events[1..], &whole[1..]);

            *at.get_mut(&mut body) = byte;
            prop_assert!(decode(&body).is_none_or(|events| events.len() <= whole.len()));
        }
    }

    #[test]
    fn money_sums_exactly(picodollars in vec(0..20_000_000_000_000u64, 1..40)) {
        let records: Vec<Record> = picodollars.iter().map(|p| request("a", *p as f64 / 1e12)).collect();
        let expected: u64 = picodollars.iter().sum();
        prop_assert_eq!(summarise(&records).bill.total.cost.0, expected.into());
    }

    #[test]
    fn the_form_is_that_of_the_median(mut sizes in vec(3990..4010u64, 1..12)) {
        let summary = |size: &u64| request("agent_summary", 1.0).with("cache_read_tokens", size - 101);
        let form = summarise(&sizes.iter().map(summary).collect::<Vec<_>>()).bill.form();
        sizes.sort();
        prop_assert_eq!(form == Some(Form::Short), sizes[sizes.len() / 2] < 4000);
    }

    #[test]
    fn a_gap_shows_exactly_when_a_number_outruns_the_one_before(numbers in vec(0..4u64, 1..9)) {
        let records: Vec<Record> = numbers.iter().map(|n| request("a", 1.0).with("event.sequence", *n)).collect();
        let count = |wanted: u64| numbers.iter().filter(|n| **n == wanted).count();
        let has_gap = (1..4).any(|n| count(n) > count(n - 1));
        prop_assert_eq!(summarise(&records).launch.coverage == Coverage::Partial, has_gap);
    }

    #[test]
    fn the_splitter_removes_our_flags_and_nothing_else(
        before in vec((vec(any::<u8>(), 0..6), 0..4usize), 0..6),
        after in vec(prop::sample::select(&["--mitigate", "--meter-off", "--", ""][..]), 0..4),
    ) {
        let flags: [&[&str]; 4] = [&[], &["--meter-off"], &["--mitigate", "fork"], &["--meter-json=a=b"]];
        let (mut line, mut ours, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
        for (word, flag) in before.into_iter().filter(|(word, _)| !word.starts_with(b"-") && word != b"meter") {
            let (word, flag) = (OsString::from_vec(word), flags[flag].iter().map(OsString::from));
            line.extend(flag.clone().chain([word.clone()]));
            ours.extend(flag);
            theirs.push(word);
        }
        let tail = ["--"].iter().chain(&after).map(OsString::from);
        line.extend(tail.clone());
        theirs.extend(tail);
        let found = split(&line);
        prop_assert_eq!((found.ours, found.theirs), (ours, theirs));
    }
}

#[test]
fn recent_fingerprints_are_remembered_across_generations() {
    let mut seen = Seen::default();
    for fingerprint in 0..500_000u64 {
        assert!(seen.insert(fingerprint));
        assert!(fingerprint % 1000 != 0 || !seen.insert(fingerprint.saturating_sub(199_000)));
    }
}
