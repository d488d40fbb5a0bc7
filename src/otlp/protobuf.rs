//! Decodes OTLP/protobuf.
//!
//! The messages declare only the fields that we read. Records and attributes stay bytes until
//! their turn, so that an odd one costs nothing else, and nested values are never entered.

use std::borrow::Cow;

use bytes::Bytes;
use prost::{DecodeError, Message};

use super::{Attributes, Builder, Content, Document, Value};

pub fn decode<B: Builder>(body: Bytes) -> Result<Vec<B::Batch>, DecodeError> {
    let resources = Export::decode(body)?.resource_logs;
    Ok(resources.into_iter().filter_map(batch::<B>).collect())
}

/// Decodes an export in a file, where metrics and traces have the same outer fields as logs.
pub(super) fn decode_document<B: Builder>(body: Bytes) -> Result<Document<B::Batch>, DecodeError> {
    let resources = Export::decode(body)?.resource_logs;
    let mut scopes = resources.iter().flat_map(|resource| &resource.scope_logs);
    let first = scopes.find_map(|scope| scope.log_records.first());
    let content = match first.map(|item| Pair::decode(item.clone())) {
        Some(Ok(item)) if !item.first.is_empty() => Content::MetricsOrTraces,
        _ => Content::Logs,
    };
    let logs = if content == Content::Logs { resources } else { Vec::new() };
    Ok(Document { batches: logs.into_iter().filter_map(batch::<B>).collect(), content })
}

fn batch<B: Builder>(ResourceLogs { resource, scope_logs }: ResourceLogs) -> Option<B::Batch> {
    let mut builder = B::default();
    for record in scope_logs.into_iter().flat_map(|scope| scope.log_records) {
        add_record(&mut builder, record);
    }
    builder.finish(&attributes::<B>(resource.unwrap_or_default().attributes))
}

fn add_record<B: Builder>(builder: &mut B, record: Bytes) {
    let Ok(record) = Record::decode(record) else {
        return builder.add(&Attributes { is_damaged: true, ..Attributes::default() }, "", 0);
    };
    let own_name = record.event_name.or_else(|| record.body?.string_value).unwrap_or_default();
    let own_name = String::from_utf8_lossy(&own_name);
    builder.add(&attributes::<B>(record.attributes), &own_name, record.time_unix_nano);
}

fn attributes<B: Builder>(encoded: Vec<Bytes>) -> Attributes<'static> {
    let mut attributes = Attributes::default();
    for attribute in encoded {
        let read = Pair::decode(attribute).and_then(|Pair { first: key, second: value }| {
            let Some(slot) = B::slot(&key) else { return Ok(()) };
            AnyValue::decode(value).map(|value| attributes.values[slot] = Some(value.into_value()))
        });
        attributes.is_damaged |= read.is_err();
    }
    attributes
}

#[derive(Message)]
struct Export {
    #[prost(message, repeated, tag = "1")]
    resource_logs: Vec<ResourceLogs>,
}

#[derive(Message)]
struct ResourceLogs {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_logs: Vec<ScopeLogs>,
}

#[derive(Message)]
struct Resource {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    attributes: Vec<Bytes>,
}

#[derive(Message)]
struct ScopeLogs {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    log_records: Vec<Bytes>,
}

#[derive(Message)]
struct Record {
    #[prost(fixed64, tag = "1")]
    time_unix_nano: u64,
    #[prost(message, optional, tag = "5")]
    body: Option<AnyValue>,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    attributes: Vec<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "12")]
    event_name: Option<Bytes>,
}

/// An attribute's key and value, a span's two ids, or a metric's name and description. A log
/// record has numbers in their place.
#[derive(Message)]
struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    first: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    second: Bytes,
}

#[derive(Message)]
struct AnyValue {
    #[prost(bytes = "bytes", optional, tag = "1")]
    string_value: Option<Bytes>,
    #[prost(int64, optional, tag = "3")]
    int_value: Option<i64>,
    #[prost(double, optional, tag = "4")]
    double_value: Option<f64>,
}

impl AnyValue {
    fn into_value(self) -> Value<'static> {
        let text = |bytes: Bytes| Value::Text(Cow::Owned(String::from_utf8_lossy(&bytes).into()));
        let number = self.double_value.or(self.int_value.map(|int| int as f64));
        self.string_value.map(text).or(number.map(Value::Number)).unwrap_or(Value::Odd)
    }
}
