//! Any bytes, as a JSON body, a protobuf body and a file, all the way to a printed summary.

#![no_main]

use claude_metered::ledger::{Circumstances, Ledger};
use claude_metered::otlp::{file::Documents, json, protobuf};
use claude_metered::render::{summary, text::Screen};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let bodies = [json::decode(bytes).ok(), protobuf::decode(bytes.to_vec().into()).ok()];
    let documents = Documents::new(bytes).unwrap().flatten().map(|document| document.batches);
    let mut ledger = Ledger::default();
    for batch in bodies.into_iter().flatten().chain(documents).flatten() {
        batch.events.iter().for_each(|event| ledger.record(event, &batch.version));
    }
    let screen = Screen { columns: Some(30 + bytes.len() % 60), has_colour: false };
    let text = summary::full(&ledger.summary(&Circumstances::default()), screen);
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
});
