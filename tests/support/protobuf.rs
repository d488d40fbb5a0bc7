//! Exports in protobuf.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use super::Record;

/// The same records, written by the reference implementation.
pub fn as_protobuf(records: &[Record]) -> Vec<u8> {
    let attribute = |(key, value): &(String, serde_json::Value)| {
        let value = match (value.as_str(), value.as_i64()) {
            (Some(text), _) => any_value::Value::StringValue(text.into()),
            (_, Some(int)) => any_value::Value::IntValue(int),
            _ => any_value::Value::DoubleValue(value.as_f64().unwrap()),
        };
        KeyValue {
            key: key.clone(),
            value: Some(AnyValue { value: Some(value) }),
            ..Default::default()
        }
    };
    let record = |record: &Record| LogRecord {
        time_unix_nano: record.time_ms as u64 * 1_000_000,
        attributes: record.attributes.iter().map(attribute).collect(),
        ..Default::default()
    };
    let scope =
        ScopeLogs { log_records: records.iter().map(record).collect(), ..Default::default() };
    let attributes = vec![attribute(&("service.version".into(), "2.1.358".into()))];
    let resource = Some(Resource { attributes, ..Default::default() });
    let resource = ResourceLogs { resource, scope_logs: vec![scope], ..Default::default() };
    ExportLogsServiceRequest { resource_logs: vec![resource] }.encode_to_vec()
}

/// An export of any signal as the OpenTelemetry Collector writes it: with a schema, and with each
/// message's fields from last to first. Repeated fields keep their order.
pub fn as_the_collector_writes(export: &[u8]) -> Vec<u8> {
    reverse(export, &[])
}

/// `path` holds the numbers of the fields that lead to the message.
fn reverse(mut message: &[u8], path: &[u32]) -> Vec<u8> {
    let field = |number: u32, kind: WireType, content: &[u8]| {
        let mut bytes = Vec::new();
        encode_key(number, kind, &mut bytes);
        if kind == WireType::LengthDelimited {
            encode_varint(content.len() as u64, &mut bytes);
        }
        bytes.extend(content);
        (number, bytes)
    };
    let mut fields = Vec::new();
    while !message.is_empty() {
        let (number, kind) = decode_key(&mut message).unwrap();
        let length = match kind {
            WireType::LengthDelimited => decode_varint(&mut message).unwrap() as usize,
            WireType::Varint => message.iter().position(|byte| *byte < 0x80).unwrap() + 1,
            WireType::SixtyFourBit => 8,
            _ => 4,
        };
        let content = message.split_off(..length).unwrap();
        let path = [path, &[number]].concat();
        // A resource's part, the resource and its attributes; a scope, a record and its attributes.
        if let [1] | [1, 1] | [1, 1, 1] | [1, 2] | [1, 2, 2] | [1, 2, 2, 6] = path[..] {
            fields.push(field(number, kind, &reverse(content, &path)));
        } else {
            fields.push(field(number, kind, content));
        }
    }
    if path == [1] {
        let schema = b"https://opentelemetry.io/schemas/1.40.0";
        fields.push(field(3, WireType::LengthDelimited, schema));
    }
    fields.sort_by_key(|(number, _)| std::cmp::Reverse(*number));
    fields.into_iter().flat_map(|(_, bytes)| bytes).collect()
}
