//! Answers one HTTP request: check the token, count, then relay.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{Method, Request, StatusCode};
use tokio::sync::watch;

use super::Builder;
use super::answer::{Answer, accepted, refused};
use super::body;
use super::relay::Relay;

/// What an export came to: its events, or why it could not be read.
pub type Delivery<Batch> = Result<Vec<Batch>, &'static str>;

pub struct Endpoint<B: Builder> {
    pub path: String,
    pub deliver: Box<dyn Fn(Delivery<B::Batch>) + Send + Sync>,
    pub relay: Option<Arc<Relay>>,
    /// Each export that is being read holds a subscription.
    pub reading: watch::Sender<()>,
}

impl<B: Builder> Endpoint<B> {
    pub fn admits(&self, request: &Request<Incoming>) -> bool {
        request.method() == Method::POST && request.uri().path() == self.path
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Answer {
        if !self.admits(&request) {
            let mut answer = refused(request.headers(), StatusCode::NOT_FOUND, "no such endpoint");
            answer.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            return answer;
        }
        let (head, body) = request.into_parts();
        let mut receipt = Receipt::new(self);
        let bytes = body::read(body).await;
        let decoded = bytes.clone().and_then(|bytes| body::decode::<B>(&head.headers, bytes));
        let own_answer = match &decoded {
            Ok(_) => accepted(&head.headers),
            Err(refusal) => refused(&head.headers, refusal.status, refusal.cause),
        };
        receipt.delivery = Some(decoded.map_err(|refusal| refusal.cause));
        drop(receipt);

        // The collector may be able to read what we can't.
        match (&self.relay, bytes) {
            (Some(relay), Ok(bytes)) => relay.pass_on(head.headers, bytes).await,
            _ => own_answer,
        }
    }
}

/// Delivers when dropped, so that an export that a hang-up, our exit or a panic cuts short is
/// reported too.
struct Receipt<'a, B: Builder> {
    endpoint: &'a Endpoint<B>,
    delivery: Option<Delivery<B::Batch>>,
    _reading: watch::Receiver<()>,
}

impl<'a, B: Builder> Receipt<'a, B> {
    fn new(endpoint: &'a Endpoint<B>) -> Self {
        Self { endpoint, delivery: None, _reading: endpoint.reading.subscribe() }
    }
}

impl<B: Builder> Drop for Receipt<'_, B> {
    fn drop(&mut self) {
        (self.endpoint.deliver)(self.delivery.take().unwrap_or(Err(body::CUT_OFF.cause)));
    }
}
