//! Makes one attempt to send an export to the user's collector, as the client would have.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{Collected, Full};
use hyper::header::{AUTHORIZATION, HeaderValue, RETRY_AFTER};
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use hyper_util::client::legacy;
use jiff::Timestamp;
use jiff::fmt::rfc2822;

use super::answer::{self, Answer};
use super::client::{AnyError, HttpClient, split_credentials};
use super::{Collector, Transport, body, grpc};

/// Headers that describe one connection, and so are not passed on.
const HOP_BY_HOP: [&str; 6] =
    ["connection", "content-length", "expect", "host", "keep-alive", "transfer-encoding"];

const PARTIAL: &str = "it rejected some of their records";

pub struct Route {
    uri: Uri,
    /// From a user name and password in the URL.
    credentials: Option<HeaderValue>,
    transport: Transport,
    client: HttpClient,
}

pub struct Attempt {
    /// What to tell the client. With `None`, there is nothing that it should act on.
    pub answer: Option<Answer>,
    pub outcome: Fate,
}

/// A cause names no URL and quotes nothing that the collector said.
pub enum Fate {
    Taken,
    /// Another attempt may succeed, after at least this pause.
    Later {
        cause: String,
        pause: Duration,
    },
    Lost {
        cause: String,
    },
}

impl Attempt {
    /// The client retries neither a broken connection nor a gRPC error. Nor does it a 500.
    pub fn lost(export: &HeaderMap, cause: String) -> Self {
        let answer = answer::refused(export, StatusCode::INTERNAL_SERVER_ERROR, &cause);
        Self { answer: Some(answer), outcome: Fate::Lost { cause } }
    }
}

impl Route {
    pub fn to(collector: &Collector) -> Result<Self, String> {
        let describe = |error: AnyError| root_cause(&*error).to_string();
        let (uri, credentials) = split_credentials(&collector.url).map_err(describe)?;
        let client = HttpClient::new(collector).map_err(describe)?;
        Ok(Self { uri, credentials, transport: collector.transport.clone(), client })
    }

    pub async fn send(&self, export: &HeaderMap, body: Bytes) -> Attempt {
        let mut request = match &self.transport {
            Transport::Http => self.http_request(export, body),
            Transport::Grpc { metadata } => grpc::request(metadata, export, &body),
        };
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();

        match (self.client.send(request).await, &self.transport) {
            (Err(error), _) => unanswered(export, &*error),
            (Ok(response), Transport::Http) => answered(export, response),
            (Ok(response), Transport::Grpc { .. }) => match grpc::result(response) {
                Ok(message) => Attempt { answer: None, outcome: success(export, &message) },
                Err(cause) => Attempt::lost(export, cause),
            },
        }
    }

    fn http_request(&self, export: &HeaderMap, body: Bytes) -> Request<Full<Bytes>> {
        let mut request = Request::new(body.into());
        *request.headers_mut() = end_to_end(export.clone());
        if let Some(credentials) = &self.credentials {
            request.headers_mut().entry(AUTHORIZATION).or_insert(credentials.clone());
        }
        request
    }
}

fn answered(export: &HeaderMap, response: Response<Collected<Bytes>>) -> Attempt {
    let (head, body) = response.into_parts();
    let body = body.to_bytes();
    let cause = format!("it answered {}", head.status);
    let outcome = match head.status.as_u16() {
        200..300 => success(export, &body::plain(&head.headers, body.clone()).unwrap_or_default()),
        429 | 502 | 503 | 504 => {
            Fate::Later { cause, pause: retry_after(&head.headers).unwrap_or_default() }
        }
        _ => Fate::Lost { cause },
    };
    let mut answer = Answer::new(body.into());
    *answer.status_mut() = head.status;
    *answer.headers_mut() = end_to_end(head.headers);
    Attempt { answer: Some(answer), outcome }
}

fn success(export: &HeaderMap, answer: &[u8]) -> Fate {
    match answer::is_partial(export, answer) {
        true => Fate::Lost { cause: PARTIAL.to_owned() },
        false => Fate::Taken,
    }
}

fn unanswered(export: &HeaderMap, error: &(dyn Error + 'static)) -> Attempt {
    let root = root_cause(error);
    let cause = root.to_string();
    // A failed TLS handshake is `Other`, and won't mend by itself.
    let is_unreachable = error.downcast_ref().is_some_and(legacy::Error::is_connect)
        && root.downcast_ref().is_some_and(|root: &io::Error| root.kind() != ErrorKind::Other);
    if !is_unreachable {
        return Attempt::lost(export, cause);
    }
    // A 503 would make the client retry too, but also hold up its exit, which it does not bare.
    Attempt { answer: None, outcome: Fate::Later { cause, pause: Duration::ZERO } }
}

/// The header holds seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
    Timestamp::now().duration_until(date).try_into().ok()
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
    headers
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
