//! An entry as a line of a journal. This is a stored format: every later release must read it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::history::Entry;
use crate::model::{Compaction, Launch, Request, Tags, Totals, Usd, Work};

#[derive(Serialize, Deserialize)]
struct Line<'a> {
    time_ms: i64,
    launch: Cow<'a, Launch>,
    tags: Vec<Cow<'a, Tags>>,
    requests: Vec<Numbers>,
    compactions: Cow<'a, [Compaction]>,
}

/// A request, as an array because there are many.
#[derive(Serialize, Deserialize)]
struct Numbers(
    /// The index of its tags.
    usize,
    /// Time, sequence number and fingerprint.
    (i64, Option<u64>, u64),
    /// Tokens of input, output, cache reads and cache writes.
    [u64; 4],
    /// Picodollars.
    u64,
    /// Tokens written for an hour, duration and turn.
    (Option<u64>, Option<u64>, Option<u32>),
);

pub fn encode(Entry { launch, work }: &Entry, time_ms: i64) -> Vec<u8> {
    let (mut tags, mut indices, mut requests) = (Vec::new(), HashMap::new(), Vec::new());
    for request in &work.requests {
        let index = *indices.entry(Arc::as_ptr(&request.tags)).or_insert(tags.len());
        if index == tags.len() {
            tags.push(Cow::Borrowed(&*request.tags));
        }
        let Request { totals: t, hour_tokens, duration_ms, turn, .. } = *request;
        let tokens =
            [t.input_tokens, t.output_tokens, t.cache_read_tokens, t.cache_creation_tokens];
        let extras = (hour_tokens, duration_ms, turn);
        requests.push(Numbers(index, request.key(), tokens, t.cost.0 as u64, extras));
    }
    let (launch, compactions) = (Cow::Borrowed(launch), Cow::Borrowed(&work.compactions[..]));
    let line = Line { time_ms, launch, tags, requests, compactions };
    let mut bytes = serde_json::to_vec(&line).expect("a line is plain data");
    bytes.push(b'\n');
    bytes
}

/// `None` for a damaged line. The count in any later one shows the hole.
pub fn decode(text: &str) -> Option<Entry> {
    let line: Line = serde_json::from_str(text).ok()?;
    let tags: Vec<Arc<Tags>> =
        line.tags.into_iter().map(|tags| Arc::new(tags.into_owned())).collect();
    let request = |Numbers(index, key, tokens, cost, extras)| {
        let [input_tokens, output_tokens, cache_read_tokens, cache_creation_tokens] = tokens;
        let totals = Totals {
            input_tokens,
            output_tokens,
            cache_read_tokens,
            cache_creation_tokens,
            cost: Usd(cost.into()),
            ..Totals::default()
        };
        let ((time_ms, sequence, fingerprint), (hour_tokens, duration_ms, turn)) = (key, extras);
        let (tags, totals) = (tags.get(index)?.clone(), totals.as_one_request());
        Some(Request {
            time_ms,
            sequence,
            fingerprint,
            tags,
            totals,
            hour_tokens,
            duration_ms,
            turn,
        })
    };
    let requests = line.requests.into_iter().map(request).collect::<Option<_>>()?;
    let launch = Launch { heard_ms: Some(line.time_ms), ..line.launch.into_owned() };
    Some(Entry { launch, work: Work { requests, compactions: line.compactions.into_owned() } })
}
