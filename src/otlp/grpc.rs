//! A unary gRPC call, which is a protobuf message behind a flag and a length.

use std::collections::BTreeMap;

use bytes::Bytes;
use http_body_util::{Collected, Full};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue, TE, USER_AGENT};
use hyper::{HeaderMap, Request, Response};

use super::body;

/// Wraps the body of an OTLP/HTTP export that came with these headers.
pub fn request(
    metadata: &BTreeMap<String, String>,
    export: &HeaderMap,
    message: &[u8],
) -> Request<Full<Bytes>> {
    let is_gzipped = body::is_gzipped(export);
    let length = (message.len() as u32).to_be_bytes();
    let mut request = Request::new([&[u8::from(is_gzipped)], &length[..], message].concat().into());
    let headers = request.headers_mut();
    for (name, value) in metadata {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value.try_into()) {
            headers.insert(name, value);
        }
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(TE, HeaderValue::from_static("trailers"));
    if let Some(agent) = export.get(USER_AGENT) {
        headers.insert(USER_AGENT, agent.clone());
    }
    if is_gzipped {
        headers.insert("grpc-encoding", HeaderValue::from_static("gzip"));
    }
    request
}

/// The message that a call returned, or why it failed.
pub fn result(response: Response<Collected<Bytes>>) -> Result<Bytes, String> {
    let (head, body) = response.into_parts();
    let status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
    match status.and_then(|code| code.to_str().ok()?.parse::<u8>().ok()) {
        Some(0) => {}
        Some(code) => return Err(format!("it answered gRPC status {code}")),
        None => return Err(format!("it answered {}, and not in gRPC", head.status)),
    }
    let frame = body.to_bytes();
    Ok(match frame.split_first_chunk::<5>() {
        Some(([0, ..], message)) => frame.slice_ref(message),
        Some((_, packed)) => body::unpack(packed).unwrap_or_default(),
        None => Bytes::new(),
    })
}
