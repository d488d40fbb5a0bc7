//! Sends one export to the user's collector, over HTTP or gRPC, as the client would have.

use std::error::Error;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};

use super::answer::{self, Answer};
use super::client::{AnyError, Client, split_credentials};
use super::{Collector, Transport, body};

type Outgoing = Request<Full<Bytes>>;

/// Headers that describe one connection, and so are not passed on.
const HOP_BY_HOP: [&str; 6] =
    ["connection", "content-length", "expect", "host", "keep-alive", "transfer-encoding"];

pub struct Route {
    uri: Uri,
    /// From a user name and password in the URL.
    credentials: Option<HeaderValue>,
    grpc_metadata: Option<HeaderMap>,
    client: Client,
}

pub struct Failure {
    /// It names no URL and quotes nothing that the collector said.
    pub cause: String,
    pub answer: Box<Answer>,
}

impl Failure {
    /// Bare, the client retries neither a failed connection nor a gRPC error. Nor does it a 500.
    pub fn unanswered(cause: String) -> Self {
        Self { cause, answer: Box::new(answer::plain(StatusCode::INTERNAL_SERVER_ERROR)) }
    }
}

impl Route {
    pub fn to(collector: &Collector) -> Result<Self, String> {
        Self::build(collector).map_err(|error| root_cause(&*error))
    }

    fn build(collector: &Collector) -> Result<Self, AnyError> {
        let (uri, credentials) = split_credentials(&collector.url)?;
        let grpc_metadata = match &collector.transport {
            Transport::Http => None,
            Transport::Grpc { metadata } => {
                let pairs = metadata.iter().filter_map(|(name, value)| {
                    Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?))
                });
                Some(pairs.collect())
            }
        };
        Ok(Self { uri, credentials, grpc_metadata, client: Client::new(collector)? })
    }

    pub async fn send(&self, headers: &HeaderMap, body: Bytes) -> Result<Answer, Failure> {
        let mut request = match &self.grpc_metadata {
            Some(metadata) => grpc_request(metadata.clone(), headers, &body),
            None => self.http_request(headers, body),
        };
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();

        let (mut head, body) = match self.client.send(request).await {
            Ok(response) => response.into_parts(),
            Err(error) => return Err(Failure::unanswered(root_cause(&*error))),
        };
        if self.grpc_metadata.is_some() && head.status.is_success() {
            let status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
            return match status.and_then(|code| code.to_str().ok()?.parse::<u8>().ok()) {
                Some(0) => Ok(answer::accepted(headers)),
                Some(code) => Err(Failure::unanswered(format!("it answered gRPC status {code}"))),
                None => Err(Failure::unanswered("its answer was not gRPC".to_owned())),
            };
        }
        strip_hop_by_hop(&mut head.headers);
        let mut answer = Answer::new(body.to_bytes().into());
        (*answer.status_mut(), *answer.headers_mut()) = (head.status, head.headers);
        if head.status.is_success() {
            return Ok(answer);
        }
        Err(Failure { cause: format!("it answered {}", head.status), answer: Box::new(answer) })
    }

    fn http_request(&self, headers: &HeaderMap, body: Bytes) -> Outgoing {
        let mut request = Outgoing::new(body.into());
        *request.headers_mut() = headers.clone();
        strip_hop_by_hop(request.headers_mut());
        if let Some(credentials) = &self.credentials {
            request.headers_mut().entry(header::AUTHORIZATION).or_insert(credentials.clone());
        }
        request
    }
}

/// A unary gRPC call is the same protobuf message behind a flag and a length.
fn grpc_request(mut metadata: HeaderMap, headers: &HeaderMap, message: &[u8]) -> Outgoing {
    let is_gzipped = body::is_gzipped(headers);
    metadata.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    metadata.insert(header::TE, HeaderValue::from_static("trailers"));
    metadata.extend(headers.get(header::USER_AGENT).map(|ua| (header::USER_AGENT, ua.clone())));
    if is_gzipped {
        metadata.insert("grpc-encoding", HeaderValue::from_static("gzip"));
    }
    let length = (message.len() as u32).to_be_bytes();
    let mut request =
        Outgoing::new([&[u8::from(is_gzipped)], &length[..], message].concat().into());
    *request.headers_mut() = metadata;
    request
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
