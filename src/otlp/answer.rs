//! The answers that we give to an export ourselves.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Response, StatusCode};

use super::body;

pub type Answer = Response<Full<Bytes>>;

pub fn plain(status: StatusCode) -> Answer {
    let mut answer = Answer::default();
    *answer.status_mut() = status;
    answer
}

/// An empty `ExportLogsServiceResponse`, in the encoding of the request.
pub fn accepted(request_headers: &HeaderMap) -> Answer {
    let (content_type, body) = match body::is_json(request_headers) {
        true => ("application/json", "{}"),
        false => ("application/x-protobuf", ""),
    };
    let mut answer = Answer::new(body.into());
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    answer
}
