//! One attempt to send an export to the user's collector, as the client would have: over HTTP or
//! gRPC, direct or through a proxy.
//!
//! Claude Code tunnels even plain HTTP and gRPC with CONNECT, which higher-level clients such as
//! reqwest do only for HTTPS.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Collected, Full, Limited};
use hyper::header::{
    AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, TE, USER_AGENT,
};
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::TokioExecutor;
use jiff::Timestamp;
use jiff::fmt::rfc2822;
use percent_encoding::percent_decode_str;

use super::http::{self, Answer};
use super::{Collector, Transport, tls};

/// Headers that describe one connection, and so are not passed on.
const HOP_BY_HOP: [&str; 6] =
    ["connection", "content-length", "expect", "host", "keep-alive", "transfer-encoding"];
const MAX_ANSWER_BYTES: usize = 1 << 20;

type AnyError = Box<dyn Error + Send + Sync>;

pub struct Connection {
    uri: Uri,
    /// From a user name and password in the URL.
    credentials: Option<HeaderValue>,
    transport: Transport,
    pool: Pool,
}

enum Pool {
    Direct(Client<HttpsConnector<HttpConnector>, Full<Bytes>>),
    Tunnelled(Client<HttpsConnector<Tunnel<HttpsConnector<HttpConnector>>>, Full<Bytes>>),
}

#[derive(Default)]
pub struct Attempt {
    /// What to tell the client. With `None`, there is nothing that it should act on.
    pub answer: Option<Answer>,
    /// Why the collector lacks the export. It names no URL and quotes nothing that it said.
    pub failure: Option<String>,
    /// Another attempt may succeed, after at least this pause.
    pub retry_after: Option<Duration>,
}

impl Attempt {
    /// The client retries neither a broken connection nor a gRPC error. Nor does it a 500.
    pub fn lost(export: &HeaderMap, cause: String) -> Self {
        let answer = http::refused(export, StatusCode::INTERNAL_SERVER_ERROR, &cause);
        Self { answer: Some(answer), failure: Some(cause), retry_after: None }
    }
}

impl Connection {
    pub fn to(collector: &Collector) -> Result<Self, AnyError> {
        let to_proxy = tls::client_config(collector)?;
        let mut to_collector = to_proxy.clone();
        let protocol = if collector.is_grpc() { "h2" } else { "http/1.1" };
        to_collector.alpn_protocols = vec![protocol.into()];

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut builder = Client::builder(TokioExecutor::new());
        builder.http2_only(collector.is_grpc());
        let pool = match collector.proxy.as_deref().map(split_credentials).transpose()? {
            None => Pool::Direct(builder.build((tcp, to_collector).into())),
            Some((proxy, credentials)) => {
                let mut tunnel = Tunnel::new(proxy, (tcp, to_proxy).into());
                if let Some(credentials) = credentials {
                    tunnel = tunnel.with_auth(credentials);
                }
                Pool::Tunnelled(builder.build((tunnel, to_collector).into()))
            }
        };
        let (uri, credentials) = split_credentials(&collector.url)?;
        Ok(Self { uri, credentials, transport: collector.transport.clone(), pool })
    }

    pub async fn send(&self, export: &HeaderMap, body: Bytes) -> Attempt {
        let request = match &self.transport {
            Transport::Http => self.http_request(export, body),
            Transport::Grpc { metadata } => grpc_request(metadata, export, &body),
        };
        match (self.post(request).await, &self.transport) {
            (Err(error), _) => unanswered(export, &*error),
            (Ok(response), Transport::Http) => answered(export, response),
            (Ok(response), Transport::Grpc { .. }) => match grpc_result(response) {
                Ok(message) => {
                    Attempt { failure: rejection(export, &message), ..Attempt::default() }
                }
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

    async fn post(
        &self,
        mut request: Request<Full<Bytes>>,
    ) -> Result<Response<Collected<Bytes>>, AnyError> {
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        let response = match &self.pool {
            Pool::Direct(client) => client.request(request),
            Pool::Tunnelled(client) => client.request(request),
        };
        let (head, body) = response.await?.into_parts();
        Ok(Response::from_parts(head, Limited::new(body, MAX_ANSWER_BYTES).collect().await?))
    }
}

fn answered(export: &HeaderMap, response: Response<Collected<Bytes>>) -> Attempt {
    let (head, body) = response.into_parts();
    let body = body.to_bytes();
    let failure = if head.status.is_success() {
        rejection(export, &http::plain(&head.headers, body.clone()).unwrap_or_default())
    } else {
        Some(format!("it answered {}", head.status))
    };
    let is_busy = matches!(head.status.as_u16(), 429 | 502 | 503 | 504);
    let retry_after = is_busy.then(|| retry_after(&head.headers).unwrap_or_default());
    let mut answer = Answer::new(body.into());
    *answer.status_mut() = head.status;
    *answer.headers_mut() = end_to_end(head.headers);
    Attempt { answer: Some(answer), failure, retry_after }
}

fn rejection(export: &HeaderMap, success: &[u8]) -> Option<String> {
    http::is_partial(export, success).then(|| "it rejected some of their records".to_owned())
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
    Attempt { answer: None, failure: Some(cause), retry_after: Some(Duration::ZERO) }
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

/// Splits `user:password@` off a URL, as the value of an authorization header.
fn split_credentials(url: &str) -> Result<(Uri, Option<HeaderValue>), AnyError> {
    let uri: Uri = url.parse()?;
    let Some((user, _)) = uri.authority().and_then(|a| a.as_str().rsplit_once('@')) else {
        return Ok((uri, None));
    };
    let mut pair: Vec<u8> = percent_decode_str(user).collect();
    if !user.contains(':') {
        pair.push(b':');
    }
    let header = format!("Basic {}", BASE64_STANDARD.encode(pair)).try_into()?;
    Ok((url.replacen(&format!("{user}@"), "", 1).parse()?, Some(header)))
}

/// A unary gRPC call is a protobuf message behind a flag and a length.
fn grpc_request(
    metadata: &BTreeMap<String, String>,
    export: &HeaderMap,
    message: &[u8],
) -> Request<Full<Bytes>> {
    let is_gzipped = http::is_gzipped(export);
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
fn grpc_result(response: Response<Collected<Bytes>>) -> Result<Bytes, String> {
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
        Some((_, packed)) => http::unpack(packed).unwrap_or_default(),
        None => Bytes::new(),
    })
}

/// Posts exports, one a line, to a receiver of ours, for `meter demo` and `meter doctor`.
pub fn post_json(url: &str, bodies: &str) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
        for body in bodies.lines() {
            let request = Request::post(url).header(CONTENT_TYPE, "application/json");
            let status = client.request(request.body(body.to_owned().into())?).await?.status();
            anyhow::ensure!(status.is_success(), "the receiver answered {status}");
        }
        Ok(())
    })
}
