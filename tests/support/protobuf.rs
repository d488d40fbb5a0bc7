//! Exports in protobuf.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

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
