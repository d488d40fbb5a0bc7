//! Reads and decodes a request body within the size limit.

use std::io::{self, Read, Seek, Write};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName};
use hyper::{HeaderMap, StatusCode};
use tempfile::{SpooledData, SpooledTempFile};

use super::{Builder, MAX_BODY_BYTES, json, protobuf};

/// A body of undeclared length may turn out too large, so past the size of any real export it
/// waits in a file that has no name.
const UNDECLARED_IN_MEMORY: usize = 8 << 20;

/// Why an export does not count. The cause never quotes the body.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub status: StatusCode,
    pub cause: &'static str,
}

pub const CUT_OFF: Refusal = bad("a body was cut off");
const TOO_LARGE: Refusal =
    Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, cause: "a body was larger than 64 MiB" };

const NO_ROOM: Refusal =
    Refusal { status: StatusCode::INSUFFICIENT_STORAGE, cause: "there was no room for a body" };

const fn bad(cause: &'static str) -> Refusal {
    Refusal { status: StatusCode::BAD_REQUEST, cause }
}

/// The body as it was sent.
pub async fn read(mut body: Incoming) -> Result<Bytes, Refusal> {
    let declared = body.size_hint().exact();
    let mut spool = SpooledTempFile::new(declared.map_or(UNDECLARED_IN_MEMORY, |_| MAX_BODY_BYTES));
    let mut size = declared.unwrap_or(0);
    while size <= MAX_BODY_BYTES as u64 {
        let Some(frame) = body.frame().await else { return unspool(spool).map_err(|_| NO_ROOM) };
        let data = frame.map_err(|_| CUT_OFF)?.into_data().unwrap_or_default();
        spool.write_all(&data).map_err(|_| NO_ROOM)?;
        size = declared.unwrap_or(size + data.len() as u64);
    }
    // Closing on a client that is still sending would reset it before it reads our answer.
    tokio::spawn(async move { while let Some(Ok(_)) = body.frame().await {} });
    Err(TOO_LARGE)
}

fn unspool(spool: SpooledTempFile) -> io::Result<Bytes> {
    match spool.into_inner() {
        SpooledData::InMemory(bytes) => Ok(bytes.into_inner().into()),
        SpooledData::OnDisk(mut file) => {
            let mut bytes = Vec::new();
            file.rewind()?;
            file.read_to_end(&mut bytes).map(|_| bytes.into())
        }
    }
}

pub fn decode<B: Builder>(headers: &HeaderMap, mut body: Bytes) -> Result<Vec<B::Batch>, Refusal> {
    if is_gzipped(headers) {
        body = unpack(&body)?;
    }
    if is_json(headers) {
        json::decode::<B>(&body).map_err(|_| bad("a body was not valid OTLP JSON"))
    } else {
        protobuf::decode::<B>(body).map_err(|_| bad("a body was not valid OTLP protobuf"))
    }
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
fn unpack(packed: &[u8]) -> Result<Bytes, Refusal> {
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
