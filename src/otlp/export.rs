//! Answers one HTTP request: check the token, count, then relay.

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{HeaderMap, Method, Request, StatusCode};
use tokio::sync::watch;

use super::answer::{Answer, accepted, refused};
use super::recode::recode;
use super::relays::Relays;
use super::{Builder, Target, body};

/// What an export came to: its events, or why it could not be read.
pub type Delivery<Batch> = Result<Vec<Batch>, &'static str>;

/// Counts an export, and says where it goes from here.
type Deliver<Batch> = dyn Fn(Delivery<Batch>, &HeaderMap) -> Option<Target> + Send + Sync;

pub struct Endpoint<B: Builder> {
    pub path: String,
    pub deliver: Box<Deliver<B::Batch>>,
    pub relays: Relays,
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
        let receipt = Receipt::new(self);
        let bytes = body::read(body).await;
        let decoded = bytes.clone().and_then(|bytes| body::decode::<B>(&head.headers, bytes));
        let own_answer = match &decoded {
            Ok(_) => accepted(&head.headers),
            Err(refusal) => refused(&head.headers, refusal.status, refusal.cause),
        };
        let target = receipt.deliver(decoded.map_err(|refusal| refusal.cause), &head.headers);

        // The collector may be able to read what we can't.
        match (target, bytes) {
            (Some(target), Ok(bytes)) => self.pass_on(target, head.headers, bytes).await,
            _ => own_answer,
        }
    }

    async fn pass_on(&self, target: Target, headers: HeaderMap, body: Bytes) -> Answer {
        let relay = self.relays.to(target.collector);
        let recoded = target.encoding.and_then(|wanted| recode(&headers, &body, wanted));
        let Some((new_headers, new_body)) = recoded else {
            return relay.pass_on(headers, body).await;
        };
        // The client reads the body of a success, and expects its own encoding there.
        let answer = relay.pass_on(new_headers, new_body).await;
        if answer.status().is_success() { accepted(&headers) } else { answer }
    }
}

/// Sees to it that an export which a hang-up, our exit or a panic cuts short is reported too.
struct Receipt<'a, B: Builder> {
    endpoint: &'a Endpoint<B>,
    is_delivered: bool,
    _reading: watch::Receiver<()>,
}

impl<'a, B: Builder> Receipt<'a, B> {
    fn new(endpoint: &'a Endpoint<B>) -> Self {
        Self { endpoint, is_delivered: false, _reading: endpoint.reading.subscribe() }
    }

    fn deliver(mut self, delivery: Delivery<B::Batch>, headers: &HeaderMap) -> Option<Target> {
        self.is_delivered = true;
        (self.endpoint.deliver)(delivery, headers)
    }
}

impl<B: Builder> Drop for Receipt<'_, B> {
    fn drop(&mut self) {
        if !self.is_delivered {
            (self.endpoint.deliver)(Err(body::CUT_OFF.cause), &HeaderMap::new());
        }
    }
}
