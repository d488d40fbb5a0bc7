//! OTLP over HTTP: an export's body, and its answer, in either encoding.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};
use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsServiceRequest as Export, ExportLogsServiceResponse as Success,
};
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Builder, MAX_BODY_BYTES, protobuf};

/// Why an export does not count. It never quotes the body.
pub type Refusal = &'static str;
pub type Answer = Response<Full<Bytes>>;

pub const CUT_OFF: Refusal = "a body was cut off";
const TOO_LARGE: Refusal = "a body was larger than 64 MiB";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    Json,
    Protobuf,
}

impl Encoding {
    pub fn of(headers: &HeaderMap) -> Self {
        if mentions(headers, CONTENT_TYPE, "json") { Self::Json } else { Self::Protobuf }
    }

    pub fn verdict(self, refusal: Option<Refusal>) -> Answer {
        match refusal {
            None => self.answer(StatusCode::OK, ""),
            Some(TOO_LARGE) => self.answer(StatusCode::PAYLOAD_TOO_LARGE, TOO_LARGE),
            Some(cause) => self.answer(StatusCode::BAD_REQUEST, cause),
        }
    }

    /// OTLP wants a `google.rpc.Status` with an error. An empty one reads as a plain success.
    pub fn answer(self, status: StatusCode, message: &str) -> Answer {
        let mut answer = Answer::new(match self {
            Self::Json if message.is_empty() => "{}".into(),
            Self::Json => json!({"message": message}).to_string().into(),
            Self::Protobuf => Status { message: message.to_owned() }.encode_to_vec().into(),
        });
        *answer.status_mut() = status;
        answer.headers_mut().insert(CONTENT_TYPE, self.content_type());
        answer
    }

    /// Whether a collector's success says that it left some records out.
    pub fn is_partial(self, success: &[u8]) -> bool {
        if self == Self::Protobuf {
            let partial = Success::decode(success).unwrap_or_default().partial_success;
            return partial.is_some_and(|partial| partial.rejected_log_records > 0);
        }
        let success: Value = serde_json::from_slice(success).unwrap_or_default();
        let count = &success["partialSuccess"]["rejectedLogRecords"];
        count.as_u64().or_else(|| count.as_str()?.parse().ok()) > Some(0)
    }

    fn content_type(self) -> HeaderValue {
        match self {
            Self::Json => HeaderValue::from_static("application/json"),
            Self::Protobuf => HeaderValue::from_static("application/x-protobuf"),
        }
    }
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
    match Encoding::of(headers) {
        Encoding::Json => super::json::decode::<B>(&body).or(Err("a body was not valid OTLP JSON")),
        _ => protobuf::decode::<B>(body).or(Err("a body was not valid OTLP protobuf")),
    }
}

/// The body without its content encoding.
pub fn plain(headers: &HeaderMap, body: Bytes) -> Result<Bytes, Refusal> {
    if is_gzipped(headers) { unpack(&body) } else { Ok(body) }
}

pub fn header(name: &str, value: impl AsRef<[u8]>) -> Option<(HeaderName, HeaderValue)> {
    Some((name.parse().ok()?, HeaderValue::from_bytes(value.as_ref()).ok()?))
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
    let broken = |_| "a body was not valid gzip";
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
    if Encoding::of(headers) == wanted {
        return None;
    }
    let body = plain(headers, body.clone()).ok()?;
    let export = match wanted {
        Encoding::Protobuf => serde_json::from_slice::<Export>(&body).ok()?.encode_to_vec(),
        Encoding::Json => serde_json::to_vec(&Export::decode(body).ok()?).ok()?,
    };
    let mut headers = headers.clone();
    headers.remove(CONTENT_ENCODING);
    headers.insert(CONTENT_TYPE, wanted.content_type());
    Some((headers, export.into()))
}

#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}
