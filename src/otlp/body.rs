//! Reads and decodes a request body within the size limit.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName};
use hyper::{HeaderMap, StatusCode};

use super::{Builder, MAX_BODY_BYTES, json, protobuf};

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
        json::decode::<B>(&body).map_err(|_| bad("a body was not valid OTLP JSON"))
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
