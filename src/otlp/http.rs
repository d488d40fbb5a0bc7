//! OTLP over HTTP: an export's body, and its answer, in either encoding.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName};
use hyper::{HeaderMap, Response, StatusCode};
use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsServiceRequest as Export, ExportLogsServiceResponse as Success,
};
use prost::Message;
use serde_json::{Value, json};

use super::{Builder, Encoding, MAX_BODY_BYTES, protobuf};

/// Why an export does not count. The cause never quotes the body.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub status: StatusCode,
    pub cause: &'static str,
}

pub const CUT_OFF: Refusal = bad("a body was cut off");
const TOO_LARGE: Refusal =
    Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, cause: "a body was larger than 64 MiB" };

const fn bad(cause: &'static str) -> Refusal {
    Refusal { status: StatusCode::BAD_REQUEST, cause }
}

/// The body as it was sent.
pub async fn read(mut body: Incoming) -> Result<Bytes, Refusal> {
    if body.size_hint().lower() <= MAX_BODY_BYTES as u64 {
        match Limited::new(&mut body, MAX_BODY_BYTES).collect().await {
            Ok(whole) => return Ok(whole.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {}
            Err(_) => return Err(CUT_OFF),
        }
    }
    // Closing on a client that is still sending would reset it before it reads our answer.
    tokio::spawn(async move { while let Some(Ok(_)) = body.frame().await {} });
    Err(TOO_LARGE)
}

pub fn decode<B: Builder>(headers: &HeaderMap, body: Bytes) -> Result<Vec<B::Batch>, Refusal> {
    let body = plain(headers, body)?;
    if is_json(headers) {
        super::json::decode::<B>(&body).map_err(|_| bad("a body was not valid OTLP JSON"))
    } else {
        protobuf::decode::<B>(body).map_err(|_| bad("a body was not valid OTLP protobuf"))
    }
}

/// The body without its content encoding.
pub fn plain(headers: &HeaderMap, body: Bytes) -> Result<Bytes, Refusal> {
    if is_gzipped(headers) { unpack(&body) } else { Ok(body) }
}

pub fn is_json(headers: &HeaderMap) -> bool {
    mentions(headers, CONTENT_TYPE, "json")
}

pub fn is_gzipped(headers: &HeaderMap) -> bool {
    mentions(headers, CONTENT_ENCODING, "gzip")
}

fn mentions(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.is_some_and(|value| value.to_ascii_lowercase().contains(word))
}

/// Measures first and keeps nothing, so that a gzip bomb is never in memory.
pub fn unpack(packed: &[u8]) -> Result<Bytes, Refusal> {
    let broken = |_| bad("a body was not valid gzip");
    let decoder = || MultiGzDecoder::new(packed).take(MAX_BODY_BYTES as u64 + 1);
    let size = io::copy(&mut decoder(), &mut io::sink()).map_err(broken)? as usize;
    if size > MAX_BODY_BYTES {
        return Err(TOO_LARGE);
    }
    let mut unpacked = Vec::with_capacity(size);
    decoder().read_to_end(&mut unpacked).map_err(broken)?;
    Ok(unpacked.into())
}

/// `None` if the export is in that encoding already, or can't be read.
pub fn recode(headers: &HeaderMap, body: &Bytes, wanted: Encoding) -> Option<(HeaderMap, Bytes)> {
    let plain = || self::plain(headers, body.clone()).ok();
    let recoded = match (is_json(headers), wanted) {
        (true, Encoding::Protobuf) => {
            serde_json::from_slice::<Export>(&plain()?).ok()?.encode_to_vec()
        }
        (false, Encoding::Json) => serde_json::to_vec(&Export::decode(plain()?).ok()?).ok()?,
        _ => return None,
    };
    let mut headers = headers.clone();
    headers.remove(CONTENT_ENCODING);
    headers.insert(CONTENT_TYPE, wanted.content_type());
    Some((headers, recoded.into()))
}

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
    let (encoding, body) = if is_json(request) {
        (Encoding::Json, json.to_string().into_bytes())
    } else {
        (Encoding::Protobuf, protobuf)
    };
    let mut answer = Answer::new(body.into());
    *answer.status_mut() = status;
    answer.headers_mut().insert(CONTENT_TYPE, encoding.content_type());
    answer
}

/// Whether a collector's success says that it left some records out.
pub fn is_partial(request: &HeaderMap, answer: &[u8]) -> bool {
    if !is_json(request) {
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
