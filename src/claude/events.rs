//! Turns the client's log records into events.

use std::collections::HashMap;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{Batch, Event, Kind, Request, Totals, Usd};
use crate::otlp::{Attributes, Builder, Value};

/// Bounds far above real use, which keep every sum and every name in proportion.
const MAX_TOKENS: f64 = 1e12;
const MAX_DOLLARS: f64 = 1e6;
const MAX_NAME_BYTES: usize = 256;

/// The attributes that we read. No other is ever copied out of an export.
#[derive(Clone, Copy)]
enum Key {
    Name,
    Timestamp,
    Sequence,
    Session,
    RequestId,
    Source,
    Model,
    Agent,
    Cost,
    CostMicros,
    InputTokens,
    OutputTokens,
    CacheReadTokens,
    CacheCreationTokens,
    Duration,
    Command,
    Version,
}

impl Key {
    fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"event.name" => Self::Name,
            b"event.timestamp" => Self::Timestamp,
            b"event.sequence" => Self::Sequence,
            b"session.id" => Self::Session,
            b"request_id" => Self::RequestId,
            b"query_source" => Self::Source,
            b"model" => Self::Model,
            b"agent_id" => Self::Agent,
            b"cost_usd" => Self::Cost,
            b"cost_usd_micros" => Self::CostMicros,
            b"input_tokens" => Self::InputTokens,
            b"output_tokens" => Self::OutputTokens,
            b"cache_read_tokens" => Self::CacheReadTokens,
            b"cache_creation_tokens" => Self::CacheCreationTokens,
            b"duration_ms" => Self::Duration,
            b"command_name" => Self::Command,
            b"service.version" => Self::Version,
            _ => return None,
        })
    }
}

/// Attributes, by the keys above.
struct Fields<'a>(&'a Attributes<'a>);

impl Fields<'_> {
    fn get(&self, key: Key) -> Option<&Value<'_>> {
        self.0.get(key as usize)
    }

    fn text(&self, key: Key) -> &str {
        let text = self.get(key).and_then(Value::text).unwrap_or_default();
        &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
    }

    fn count(&self, key: Key) -> Option<u64> {
        self.get(key)?.number(MAX_TOKENS).map(|number| number.round() as u64)
    }

    fn cost(&self) -> Option<Usd> {
        // The micros are rounded, so they serve only when the exact figure is missing.
        let exact = self.get(Key::Cost).and_then(|cost| cost.number(MAX_DOLLARS));
        let micros = || self.count(Key::CostMicros).map(|micros| micros as f64 / 1e6);
        exact.or_else(micros).map(Usd::from_dollars)
    }

    fn request(&self, time_ms: Option<i64>) -> Request {
        let cost = self.cost();
        let mut flawed = cost.is_none();
        let mut tokens = |key: Key| {
            let count = self.count(key);
            flawed |= count.is_none() && (self.get(key).is_some() || self.0.is_damaged);
            count.unwrap_or(0)
        };
        let totals = Totals {
            input_tokens: tokens(Key::InputTokens),
            output_tokens: tokens(Key::OutputTokens),
            cache_read_tokens: tokens(Key::CacheReadTokens),
            cache_creation_tokens: tokens(Key::CacheCreationTokens),
            cost: cost.unwrap_or_default(),
            ..Totals::default()
        };
        Request {
            time_ms,
            source: self.text(Key::Source).to_owned(),
            model: self.text(Key::Model).to_owned(),
            agent: self.text(Key::Agent).to_owned(),
            totals: totals.as_one_request(),
            flawed,
        }
    }
}

/// Collects records into a batch.
#[derive(Default)]
pub struct BatchBuilder {
    batch: Batch,
    /// How often each fingerprint without a sequence number has occurred.
    twins: HashMap<u64, u64>,
    scratch: Vec<u8>,
}

impl Builder for BatchBuilder {
    type Batch = Batch;

    /// It is on each line of a transcript.
    const LOOKALIKE_KEY: &[u8] = b"sessionId";

    fn slot(name: &[u8]) -> Option<usize> {
        Key::named(name).map(|key| key as usize)
    }

    fn add(&mut self, attributes: &Attributes, own_name: &str, time_nanos: u64) {
        let attributes = &Fields(attributes);
        let name = match attributes.text(Key::Name) {
            "" => own_name,
            name => name,
        };
        let sequence = attributes.count(Key::Sequence);
        if name.is_empty() && sequence.is_none() {
            // Figures without a name may be a request that lost it.
            self.batch.unreadable +=
                u64::from(attributes.cost().is_some() || attributes.0.is_damaged);
            return;
        }
        let written = || attributes.text(Key::Timestamp).parse::<Timestamp>().ok();
        let nanos = match time_nanos {
            // Only what OTLP's own field could hold, so that every stored time has a calendar day.
            0 => written().and_then(|time| u64::try_from(time.as_nanosecond()).ok()),
            nanos => Some(nanos),
        };
        let time_ms = nanos.map(|nanos| (nanos / 1_000_000).cast_signed());
        let kind = match name.strip_prefix("claude_code.").unwrap_or(name) {
            "api_request" => Kind::Request(attributes.request(time_ms)),
            "subagent_completed" => {
                Kind::AgentFinished { duration_ms: attributes.count(Key::Duration).unwrap_or(0) }
            }
            "user_prompt" => Kind::SlashCommand(attributes.text(Key::Command).to_owned()),
            _ => Kind::Other,
        };
        let fingerprint = self.fingerprint(attributes, time_ms, sequence, &kind);
        let session = attributes.text(Key::Session).to_owned();
        self.batch.events.push(Event { session, sequence, fingerprint, kind });
    }

    fn finish(self, resource: &Attributes) -> Option<Batch> {
        let is_empty = self.batch.events.is_empty() && self.batch.unreadable == 0;
        (!is_empty)
            .then(|| Batch { version: Fields(resource).text(Key::Version).into(), ..self.batch })
    }
}

impl BatchBuilder {
    /// History stores fingerprints, so what goes into one must never change.
    fn fingerprint(
        &mut self,
        attributes: &Fields,
        time_ms: Option<i64>,
        sequence: Option<u64>,
        kind: &Kind,
    ) -> u64 {
        let bytes = &mut self.scratch;
        bytes.clear();
        for key in [Key::Session, Key::Timestamp, Key::RequestId, Key::Source, Key::Model] {
            bytes.extend(attributes.text(key).as_bytes());
            bytes.push(0xff);
        }
        bytes.extend(time_ms.unwrap_or(-1).to_le_bytes());
        bytes.extend(sequence.unwrap_or(u64::MAX).to_le_bytes());
        if let Kind::Request(request) = kind {
            bytes.extend(request.totals.tokens().to_le_bytes());
        }
        // Equal records without a number are separate requests; a resent batch repeats them all.
        if sequence.is_none() {
            let twins = self.twins.entry(xxh3_64(bytes)).or_default();
            *twins += 1;
            bytes.extend(twins.to_le_bytes());
        }
        xxh3_64(bytes)
    }
}
