//! Sends one export to the user's collector, over HTTP or gRPC, as the client would have.

use std::error::Error;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request, StatusCode, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::{Client, ResponseFuture};
use hyper_util::rt::TokioExecutor;
use percent_encoding::percent_decode_str;

use super::answer::{self, Answer};
use super::{Collector, Transport, body, tls};

type AnyError = Box<dyn Error + Send + Sync>;
type Outgoing = Request<Full<Bytes>>;

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Headers that describe one connection, and so are not passed on.
const HOP_BY_HOP: [&str; 6] =
    ["connection", "content-length", "expect", "host", "keep-alive", "transfer-encoding"];

pub struct Route {
    uri: Uri,
    /// From a user name and password in the URL.
    credentials: Option<HeaderValue>,
    grpc_metadata: Option<HeaderMap>,
    request: Box<dyn Fn(Outgoing) -> ResponseFuture + Send + Sync>,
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
        let (uri, credentials) = without_credentials(&collector.url)?;
        let grpc_metadata = match &collector.transport {
            Transport::Http => None,
            Transport::Grpc { metadata } => {
                let pairs = metadata.iter().filter_map(|(name, value)| {
                    Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?))
                });
                Some(pairs.collect())
            }
        };

        let trust = tls::client_config(collector)?;
        let secure = || HttpsConnectorBuilder::new().with_tls_config(trust.clone()).https_or_http();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut builder = Client::builder(TokioExecutor::new());
        builder.http2_only(collector.is_grpc());
        let mut outer = trust.clone();
        outer.alpn_protocols = vec![if collector.is_grpc() { "h2" } else { "http/1.1" }.into()];

        let request: Box<dyn Fn(Outgoing) -> ResponseFuture + Send + Sync> = match &collector.proxy
        {
            None => {
                let client = builder.build(HttpsConnector::from((tcp, outer)));
                Box::new(move |request| client.request(request))
            }
            Some(proxy) => {
                let (proxy, credentials) = without_credentials(proxy)?;
                let mut tunnel = Tunnel::new(proxy, secure().enable_http1().wrap_connector(tcp));
                if let Some(credentials) = credentials {
                    tunnel = tunnel.with_auth(credentials);
                }
                let client = builder.build(HttpsConnector::from((tunnel, outer)));
                Box::new(move |request| client.request(request))
            }
        };
        Ok(Self { uri, credentials, grpc_metadata, request })
    }

    pub async fn send(&self, headers: &HeaderMap, body: Bytes) -> Result<Answer, Failure> {
        let mut request = match &self.grpc_metadata {
            Some(metadata) => grpc_request(metadata.clone(), headers, &body),
            None => self.http_request(headers, body),
        };
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();

        let exchange = async {
            let (head, body) = (self.request)(request).await?.into_parts();
            Ok::<_, AnyError>((head, Limited::new(body, MAX_ANSWER_BYTES).collect().await?))
        };
        let (mut head, body) = exchange.await.map_err(|e| Failure::unanswered(root_cause(&*e)))?;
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

/// Splits `user:password@` off a URL, as the value of an authorization header.
fn without_credentials(url: &str) -> Result<(Uri, Option<HeaderValue>), AnyError> {
    let uri: Uri = url.parse()?;
    let Some((user, _)) = uri.authority().and_then(|a| a.as_str().rsplit_once('@')) else {
        return Ok((uri, None));
    };
    let mut pair: Vec<u8> = percent_decode_str(user).collect();
    pair.extend((!user.contains(':')).then_some(b':'));
    let header = format!("Basic {}", BASE64_STANDARD.encode(pair)).try_into()?;
    Ok((url.replacen(&format!("{user}@"), "", 1).parse()?, Some(header)))
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
