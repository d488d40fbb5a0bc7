//! Any bytes, as a JSON body, a protobuf body and a file, all the way to a printed summary.

#![no_main]

use claude_metered::analysis::Ledger;
use claude_metered::claude::events::BatchBuilder;
use claude_metered::analysis::summary::without_history;
use claude_metered::model::{Launch, LaunchKind, Progress, Work};
use claude_metered::otlp::{file::Documents, json, protobuf};
use claude_metered::render::{summary, text::Screen};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let bodies = [
        json::decode::<BatchBuilder>(bytes).ok(),
        protobuf::decode::<BatchBuilder>(bytes.to_vec().into()).ok(),
    ];
    let documents = Documents::<BatchBuilder>::new(bytes).into_iter().flatten();
    let from_file = documents.flatten().map(|document| document.batches);
    let mut ledger = Ledger::new(Launch::new(String::new(), LaunchKind::Direct, 0), Vec::new());
    let mut work = Work::default();
    for batch in bodies.into_iter().flatten().chain(from_file).flatten() {
        for event in batch.events {
            ledger.record(&event, &batch.version);
            work.add(event, 0);
        }
    }
    let screen = Screen { columns: Some(30 + bytes.len() % 60), has_colour: false };
    let text = summary::full(&without_history(ledger.standing(Progress::Ended), &work, false), false, screen);
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
});
