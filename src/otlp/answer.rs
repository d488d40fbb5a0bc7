//! Answers to an export, in the encoding of its request: those that we give, and those that we get.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::CONTENT_TYPE;
use hyper::{HeaderMap, Response, StatusCode};
use prost::Message;
use serde_json::{Value, json};

use super::{Encoding, body};

pub type Answer = Response<Full<Bytes>>;

/// An empty `ExportLogsServiceResponse`.
pub fn accepted(request: &HeaderMap) -> Answer {
    encode(request, StatusCode::OK, json!({}), Vec::new())
}

/// OTLP wants a `google.rpc.Status` with every error.
pub fn refused(request: &HeaderMap, status: StatusCode, message: &str) -> Answer {
    let protobuf = Status { message: message.to_owned() }.encode_to_vec();
    encode(request, status, json!({"message": message}), protobuf)
}

fn encode(request: &HeaderMap, status: StatusCode, json: Value, protobuf: Vec<u8>) -> Answer {
    let (encoding, body) = match body::is_json(request) {
        true => (Encoding::Json, json.to_string().into_bytes()),
        false => (Encoding::Protobuf, protobuf),
    };
    let mut answer = Answer::new(body.into());
    *answer.status_mut() = status;
    answer.headers_mut().insert(CONTENT_TYPE, encoding.content_type());
    answer
}

/// Whether a collector's success says that it left some records out.
pub fn is_partial(request: &HeaderMap, answer: &[u8]) -> bool {
    if !body::is_json(request) {
        let partial = Success::decode(answer).unwrap_or_default().partial_success;
        return partial.is_some_and(|partial| partial.rejected_log_records > 0);
    }
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    match &answer["partialSuccess"]["rejectedLogRecords"] {
        Value::String(count) => count.parse::<u64>().is_ok_and(|count| count > 0),
        count => count.as_u64() > Some(0),
    }
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

#[derive(Message)]
struct Success {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_log_records: i64,
}
