//! Turns the client's log records into events.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::AFTER_COMPACTION;
use crate::model::{Batch, Event, Kind, Request, Tags, Totals, Usd};
use crate::otlp::{Attributes, Builder, Value};

/// Bounds far above real use, which keep every sum and every name in proportion.
const MAX_TOKENS: f64 = 1e12;
const MAX_DOLLARS: f64 = 1e6;
const MAX_NAME_BYTES: usize = 256;

/// Defines `Field` from a table of the attributes that we read. No other is copied out of an export.
macro_rules! fields {
    ($($field:ident => $name:literal;)*) => {
        #[derive(Clone, Copy)]
        enum Field { $($field,)* }

        fn field_named(name: &[u8]) -> Option<Field> {
            match name {
                $($name => Some(Field::$field),)*
                _ => None,
            }
        }
    };
}

fields! {
    Name => b"event.name";
    Timestamp => b"event.timestamp";
    Sequence => b"event.sequence";
    Session => b"session.id";
    RequestId => b"request_id";
    Source => b"query_source";
    Model => b"model";
    Agent => b"agent_id";
    Cost => b"cost_usd";
    CostMicros => b"cost_usd_micros";
    InputTokens => b"input_tokens";
    OutputTokens => b"output_tokens";
    CacheReadTokens => b"cache_read_tokens";
    CacheCreationTokens => b"cache_creation_tokens";
    Duration => b"duration_ms";
    Command => b"command_name";
    ShortTokens => b"cache_creation_5m_tokens";
    HourTokens => b"cache_creation_1h_tokens";
    Effort => b"effort";
    Speed => b"speed";
    CacheOutcome => b"cache_outcome";
    MissCause => b"cache_miss_cause";
    Prompt => b"prompt.id";
    Success => b"success";
    Trigger => b"trigger";
    TokensBefore => b"pre_tokens";
    Status => b"request_status";
    Verdict => b"classifier_verdict";
    Version => b"service.version";
}

/// Attributes, by the keys above.
struct Fields<'a>(&'a Attributes<'a>);

impl Fields<'_> {
    fn get(&self, key: Field) -> Option<&Value<'_>> {
        self.0.values[key as usize].as_ref()
    }

    fn text(&self, key: Field) -> &str {
        clipped(self.get(key).and_then(Value::text).unwrap_or_default())
    }

    fn count(&self, key: Field) -> Option<u64> {
        self.get(key)?.number(MAX_TOKENS).map(|number| number.round() as u64)
    }

    fn cost(&self) -> Option<Usd> {
        // The micros are rounded, so they serve only when the exact figure is missing.
        let exact = self.get(Field::Cost).and_then(|cost| cost.number(MAX_DOLLARS));
        let micros = || self.count(Field::CostMicros).map(|micros| micros as f64 / 1e6);
        exact.or_else(micros).map(Usd::from_dollars)
    }

    /// The figures of a request, and whether any of them is missing or unreadable.
    fn totals(&self) -> (Totals, bool) {
        let keys = [
            Field::InputTokens,
            Field::OutputTokens,
            Field::CacheReadTokens,
            Field::CacheCreationTokens,
        ];
        let (counts, cost) = (keys.map(|key| self.count(key)), self.cost());
        let is_lost = |(key, count): (Field, Option<u64>)| {
            count.is_none() && (self.get(key).is_some() || self.0.is_damaged)
        };
        let is_flawed = cost.is_none() || keys.into_iter().zip(counts).any(is_lost);
        let counts = counts.map(Option::unwrap_or_default);
        (Totals::of_request(counts, cost.unwrap_or_default()), is_flawed)
    }

    /// Where the API does not split its writes by lifetime, the client says 0 for both.
    fn hour_tokens(&self, written: u64) -> Option<u64> {
        let [short, hour] =
            [Field::ShortTokens, Field::HourTokens].map(|k| self.count(k).unwrap_or(0));
        (short + hour == written).then_some(hour)
    }

    fn miss_cause(&self) -> &str {
        match self.text(Field::CacheOutcome) {
            AFTER_COMPACTION => AFTER_COMPACTION,
            _ => self.text(Field::MissCause),
        }
    }

    /// Of any event but a request.
    fn kind(&self, name: &str) -> Kind {
        match name {
            "api_error" if self.text(Field::Status) != "cancelled" => Kind::RequestFailed,
            "compaction" if self.text(Field::Success) != "false" => {
                let is_automatic = self.text(Field::Trigger) == "auto";
                let automatic_at =
                    if is_automatic { self.count(Field::TokensBefore) } else { None };
                Kind::Compacted { agent: self.text(Field::Agent).to_owned(), automatic_at }
            }
            "tool_decision" if !["", "unavailable"].contains(&self.text(Field::Verdict)) => {
                Kind::Classified
            }
            "subagent_completed" => {
                Kind::AgentFinished { duration_ms: self.count(Field::Duration).unwrap_or(0) }
            }
            "user_prompt" => Kind::SlashCommand(self.text(Field::Command).to_owned()),
            _ => Kind::Other,
        }
    }
}

/// Collects records into a batch.
#[derive(Default)]
pub struct BatchBuilder {
    batch: Batch,
    /// How often each fingerprint without a sequence number has occurred.
    twins: HashMap<u64, u64>,
    /// By their hash, so that requests share them.
    tags: HashMap<u64, Arc<Tags>>,
    scratch: Vec<u8>,
}

impl Builder for BatchBuilder {
    type Batch = Batch;

    /// It is on each line of a transcript.
    const LOOKALIKE_KEY: &[u8] = b"sessionId";

    fn slot(name: &[u8]) -> Option<usize> {
        field_named(name).map(|key| key as usize)
    }

    fn add(&mut self, attributes: &Attributes, own_name: &str, time_nanos: u64) {
        let attributes = &Fields(attributes);
        let name = match attributes.text(Field::Name) {
            "" => own_name,
            name => name,
        };
        let sequence = attributes.count(Field::Sequence);
        if name.is_empty() && sequence.is_none() {
            // Figures without a name may be a request that lost it.
            self.batch.unreadable +=
                u64::from(attributes.cost().is_some() || attributes.0.is_damaged);
            return;
        }
        let written = || attributes.text(Field::Timestamp).parse::<Timestamp>().ok();
        let nanos = match time_nanos {
            // Only what OTLP's own field could hold, so that every stored time has a calendar day.
            0 => written().and_then(|time| u64::try_from(time.as_nanosecond()).ok()),
            nanos => Some(nanos),
        };
        let time_ms = nanos.map(|nanos| (nanos / 1_000_000).cast_signed());
        let name = name.strip_prefix("claude_code.").unwrap_or(name);
        let figures = (name == "api_request").then(|| attributes.totals());
        let tokens = figures.map(|(totals, _)| totals.tokens());
        let fingerprint = self.fingerprint(attributes, time_ms, sequence, tokens);
        let kind = match figures {
            None => attributes.kind(name),
            Some((totals, _)) => Kind::Request(Request {
                time_ms: time_ms.unwrap_or_default(),
                sequence,
                fingerprint,
                tags: self.tags(attributes),
                totals,
                hour_tokens: attributes.hour_tokens(totals.cache_creation_tokens),
                duration_ms: attributes.count(Field::Duration),
                turn: match attributes.text(Field::Prompt) {
                    "" => None,
                    prompt => Some(xxh3_64(prompt.as_bytes()) as u32),
                },
            }),
        };
        let session = attributes.text(Field::Session).to_owned();
        let is_flawed = figures.is_some_and(|(_, is_flawed)| is_flawed);
        self.batch.events.push(Event { session, time_ms, sequence, fingerprint, is_flawed, kind });
    }

    fn finish(self, resource: &Attributes) -> Option<Batch> {
        let is_empty = self.batch.events.is_empty() && self.batch.unreadable == 0;
        (!is_empty)
            .then(|| Batch { version: Fields(resource).text(Field::Version).into(), ..self.batch })
    }
}

impl BatchBuilder {
    fn tags(&mut self, attributes: &Fields) -> Arc<Tags> {
        let keys = [
            Field::Session,
            Field::Agent,
            Field::Source,
            Field::Model,
            Field::Effort,
            Field::Speed,
        ];
        let (texts, miss_cause) = (keys.map(|key| attributes.text(key)), attributes.miss_cause());
        join_into(&mut self.scratch, &texts);
        self.scratch.extend(miss_cause.as_bytes());
        let tags = self.tags.entry(xxh3_64(&self.scratch)).or_insert_with(|| {
            let [session, agent, source, model, effort, speed] = texts.map(str::to_owned);
            let miss_cause = Some(miss_cause.to_owned());
            Arc::new(Tags { session, agent, source, model, effort, speed, miss_cause })
        });
        tags.clone()
    }

    /// History stores fingerprints, so what goes into one must never change.
    fn fingerprint(
        &mut self,
        attributes: &Fields,
        time_ms: Option<i64>,
        sequence: Option<u64>,
        tokens: Option<u64>,
    ) -> u64 {
        let bytes = &mut self.scratch;
        let keys =
            [Field::Session, Field::Timestamp, Field::RequestId, Field::Source, Field::Model];
        join_into(bytes, &keys.map(|key| attributes.text(key)));
        bytes.extend(time_ms.unwrap_or(-1).to_le_bytes());
        bytes.extend(sequence.unwrap_or(u64::MAX).to_le_bytes());
        if let Some(tokens) = tokens {
            bytes.extend(tokens.to_le_bytes());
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

pub(super) fn clipped(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// Ends each text with a byte that no text holds.
fn join_into(bytes: &mut Vec<u8>, texts: &[&str]) {
    bytes.clear();
    for text in texts {
        bytes.extend(text.as_bytes());
        bytes.push(0xff);
    }
}
