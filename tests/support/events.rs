//! Exports in the shape that the real client sends.

use std::io::{Read, Write};

use serde_json::{Value, json};

/// 2027-01-02T12:00:00Z.
pub const NOON_MS: i64 = 1_798_891_200_000;

#[derive(Clone, Debug)]
pub struct Record {
    pub time_ms: i64,
    pub attributes: Vec<(String, Value)>,
}

pub fn event(name: &str) -> Record {
    Record { time_ms: NOON_MS, attributes: Vec::new() }
        .with("session.id", "s1")
        .with("event.name", name)
}

/// A request of 1,111 tokens.
pub fn request(source: &str, cost: f64) -> Record {
    event("api_request")
        .with("query_source", source)
        .with("model", "claude-opus-5-5")
        .with("cost_usd", cost)
        .with("input_tokens", 1)
        .with("output_tokens", 10)
        .with("cache_creation_tokens", 100)
        .with("cache_read_tokens", 1000)
}

impl Record {
    pub fn with(self, key: &str, value: impl Into<Value>) -> Self {
        let mut record = self.without(key);
        record.attributes.push((key.to_owned(), value.into()));
        record
    }

    pub fn without(mut self, key: &str) -> Self {
        self.attributes.retain(|(other, _)| other != key);
        self
    }

    pub fn at(self, time: &str) -> Self {
        Self { time_ms: time.parse::<jiff::Timestamp>().unwrap().as_millisecond(), ..self }
    }

    pub fn to_json(&self) -> Value {
        let attributes = self.attributes.iter().map(|(key, value)| {
            let kind = match value {
                Value::String(_) => "stringValue",
                Value::Number(number) if number.is_f64() => "doubleValue",
                Value::Number(_) => "intValue",
                _ => return json!({"key": key, "value": value}),
            };
            json!({"key": key, "value": {kind: value}})
        });
        json!({
            "timeUnixNano": format!("{}000000", self.time_ms),
            "attributes": attributes.collect::<Vec<_>>(),
        })
    }
}

/// Numbers the records from 0, except those that have a number.
pub fn export(version: &str, records: &[Record]) -> String {
    let numbered = records.iter().enumerate().map(|(index, record)| {
        let has_number = record.attributes.iter().any(|(key, _)| key == "event.sequence");
        if has_number {
            record.to_json()
        } else {
            record.clone().with("event.sequence", index).to_json()
        }
    });
    envelope(version, numbered.collect())
}

pub fn envelope(version: &str, records: Vec<Value>) -> String {
    let resource =
        json!({"attributes": [{"key": "service.version", "value": {"stringValue": version}}]});
    json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]})
        .to_string()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn gunzip(packed: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
    bytes
}

/// A gzipped recording of the real client, by its path in the repository.
pub fn recording(path: &str) -> String {
    let packed = std::fs::read(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    String::from_utf8(gunzip(&packed)).unwrap()
}

pub const PAUSE_AND_MODEL: &str = "tests/fixtures/pause-and-model-2.1.358.jsonl.gz";
pub const CACHE: &str = "tests/fixtures/cache-2.1.358.jsonl.gz";
pub const OLD_CLIENT: &str = "tests/fixtures/agents-2.1.312.jsonl.gz";
pub const NEW_CLIENT: &str = "tests/fixtures/agents-2.1.358.jsonl.gz";
pub const PINNED_HAIKU: &str = "tests/fixtures/agents-2.1.358-pinned-haiku.jsonl.gz";
