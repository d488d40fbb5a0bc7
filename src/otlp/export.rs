//! Answers one HTTP request: check the token, count, then relay.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use tokio::sync::watch;

use super::body::{self, Refusal};
use super::relay::Relay;
use crate::ledger::Batch;

pub type Answer = Response<Full<Bytes>>;

/// What an export came to: its events, or why it could not be read.
pub type Delivery = Result<Vec<Batch>, &'static str>;

pub struct Endpoint {
    pub path: String,
    pub deliver: Box<dyn Fn(Delivery) + Send + Sync>,
    pub relay: Option<Arc<Relay>>,
    /// Each export that is being read holds a subscription.
    pub reading: watch::Sender<()>,
}

impl Endpoint {
    pub fn admits(&self, request: &Request<Incoming>) -> bool {
        request.method() == Method::POST && request.uri().path() == self.path
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Answer {
        if !self.admits(&request) {
            let mut answer = plain(StatusCode::NOT_FOUND);
            answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            return answer;
        }
        let (head, body) = request.into_parts();
        let mut receipt = Receipt::new(self);
        let bytes = body::read(body).await;
        let decoded = bytes.clone().and_then(|bytes| body::decode(&head.headers, bytes));
        let refusal = decoded.as_ref().err().copied();
        receipt.delivery = Some(decoded.map_err(|refusal| refusal.cause));
        drop(receipt);

        match (&self.relay, bytes, refusal) {
            (Some(relay), Ok(bytes), _) => relay.pass_on(head.headers, bytes).await,
            (.., Some(Refusal { status, .. })) => plain(status),
            _ => accepted(&head.headers),
        }
    }
}

/// Delivers when dropped, so that an export that a hang-up, our exit or a panic cuts short is
/// reported too.
struct Receipt<'a> {
    endpoint: &'a Endpoint,
    delivery: Option<Delivery>,
    _reading: watch::Receiver<()>,
}

impl<'a> Receipt<'a> {
    fn new(endpoint: &'a Endpoint) -> Self {
        Self { endpoint, delivery: None, _reading: endpoint.reading.subscribe() }
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        (self.endpoint.deliver)(self.delivery.take().unwrap_or(Err(body::CUT_OFF.cause)));
    }
}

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
