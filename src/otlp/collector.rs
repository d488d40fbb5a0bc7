//! The user's own collector, and one attempt to send it an export as the client would have: over
//! HTTP or gRPC, direct or through a proxy.
//!
//! Claude Code tunnels even plain HTTP and gRPC with CONNECT, which higher-level clients such as
//! reqwest do only for HTTPS.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::time::Duration;
use std::{fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Collected, Full, Limited};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER, TE, USER_AGENT};
use hyper::{HeaderMap, Request, Response, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::{self, Client, ResponseFuture};
use hyper_util::rt::TokioExecutor;
use jiff::Timestamp;
use jiff::fmt::rfc2822;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::http::{self, Answer, Encoding};
use super::tls;

/// Headers that describe one connection, and so are not passed on.
const HOP_BY_HOP: [&str; 6] =
    ["connection", "content-length", "expect", "host", "keep-alive", "transfer-encoding"];
const MAX_ANSWER_BYTES: usize = 1 << 20;

type AnyError = Box<dyn Error + Send + Sync>;
type Whole = Response<Collected<Bytes>>;

/// It holds secrets, so only `Display` may be shown.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collector {
    pub url: String,
    /// Over HTTP, the client's own headers pass through. It reads those for gRPC differently.
    pub grpc_headers: Option<BTreeMap<String, String>>,
    /// With `None`, an export goes on as it came.
    pub encoding: Option<Encoding>,
    /// How long the client would keep at one export.
    pub timeout: Duration,
    /// An HTTP proxy to tunnel through.
    pub proxy: Option<String>,
    /// PEM files of authorities to trust.
    pub authorities: Vec<OsString>,
    /// Whether the system's and the bundled authorities are left out.
    pub distrusts_public: bool,
}

impl Collector {
    pub fn protocol(&self) -> &'static str {
        if self.grpc_headers.is_some() { "grpc" } else { "http" }
    }
}

/// Without user name, password, path or query, any of which can be a credential.
impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uri: Uri = self.url.parse().unwrap_or_default();
        let address = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        write!(f, "{}://{}", uri.scheme_str().unwrap_or_default(), address.unwrap_or_default())
    }
}

pub struct Connection {
    uri: Uri,
    is_grpc: bool,
    /// What each request gets, unless it has its own.
    headers: HeaderMap,
    pool: Box<dyn Fn(Request<Full<Bytes>>) -> ResponseFuture + Send + Sync>,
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

impl Connection {
    pub fn to(collector: &Collector) -> Result<Self, AnyError> {
        let Collector { url, grpc_headers, proxy, authorities, distrusts_public, .. } = collector;
        let is_grpc = grpc_headers.is_some();
        let has_tls = proxy.iter().chain([url]).any(|url| url.starts_with("https:"));
        let to_proxy = tls::client_config(authorities, has_tls && !distrusts_public)?;
        let mut to_collector = to_proxy.clone();
        to_collector.alpn_protocols = vec![if is_grpc { "h2" } else { "http/1.1" }.into()];

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut builder = Client::builder(TokioExecutor::new());
        builder.http2_only(is_grpc);
        let pool: Box<dyn Fn(_) -> _ + Send + Sync> = if let Some(proxy) = proxy {
            let (proxy, credentials) = split_credentials(proxy)?;
            let mut tunnel = Tunnel::new(proxy, HttpsConnector::from((tcp, to_proxy)));
            if let Some(credentials) = credentials {
                tunnel = tunnel.with_auth(credentials);
            }
            let client = builder.build(HttpsConnector::from((tunnel, to_collector)));
            Box::new(move |request| client.request(request))
        } else {
            let client = builder.build(HttpsConnector::from((tcp, to_collector)));
            Box::new(move |request| client.request(request))
        };

        let (uri, credentials) = split_credentials(url)?;
        let headers = match grpc_headers {
            Some(all) => all.iter().filter_map(|(name, value)| http::header(name, value)).collect(),
            None => credentials.into_iter().map(|value| (AUTHORIZATION, value)).collect(),
        };
        Ok(Self { uri, is_grpc, headers, pool })
    }

    /// The error is a failure that the client would not retry, and that has no answer in HTTP.
    pub async fn send(&self, export: HeaderMap, body: Bytes) -> Result<Attempt, String> {
        let encoding = Encoding::of(&export);
        let (head, body) = match self.post(export, body).await {
            Ok(response) => response.into_parts(),
            Err(error) => return unanswered(&*error),
        };
        let rejection = |success: Result<Bytes, _>| {
            let is_partial = success.is_ok_and(|success| encoding.is_partial(&success));
            is_partial.then(|| "it rejected some of their records".to_owned())
        };
        let cause = format!("it answered {}", head.status);
        if self.is_grpc {
            let status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
            let failure = match status.and_then(|code| code.to_str().ok()?.parse::<u8>().ok()) {
                Some(0) => rejection(grpc_message(body.to_bytes())),
                Some(code) => return Err(format!("it answered gRPC status {code}")),
                None => return Err(cause + ", and not in gRPC"),
            };
            return Ok(Attempt { failure, ..Attempt::default() });
        }
        let (body, is_taken) = (body.to_bytes(), head.status.is_success());
        let plain = http::plain(&head.headers, body.clone());
        let failure = if is_taken { rejection(plain) } else { Some(cause) };
        let is_busy = matches!(head.status.as_u16(), 429 | 502 | 503 | 504);
        let retry_after = is_busy.then(|| retry_after(&head.headers).unwrap_or_default());
        let mut answer = Answer::new(body.into());
        (*answer.status_mut(), *answer.headers_mut()) = (head.status, end_to_end(head.headers));
        Ok(Attempt { answer: Some(answer), failure, retry_after })
    }

    async fn post(&self, export: HeaderMap, body: Bytes) -> Result<Whole, AnyError> {
        let (own, body) = if self.is_grpc { grpc_call(&export, &body) } else { (export, body) };
        let mut request = Request::post(&self.uri).body(body.into())?;
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().extend(end_to_end(own));
        let (head, body) = (self.pool)(request).await?.into_parts();
        Ok(Response::from_parts(head, Limited::new(body, MAX_ANSWER_BYTES).collect().await?))
    }
}

fn unanswered(error: &(dyn Error + 'static)) -> Result<Attempt, String> {
    let root = root_cause(error);
    // A failed TLS handshake is `Other`, and won't mend by itself.
    let may_mend = |root: &io::Error| root.kind() != io::ErrorKind::Other;
    let is_connecting = error.downcast_ref().is_some_and(legacy::Error::is_connect);
    if !is_connecting || !root.downcast_ref().is_some_and(may_mend) {
        return Err(root.to_string());
    }
    // A 503 would make the client retry too, but also hold up its exit, which it does not bare.
    Ok(Attempt { answer: None, failure: Some(root.to_string()), retry_after: Some(Duration::ZERO) })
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
fn grpc_call(export: &HeaderMap, message: &[u8]) -> (HeaderMap, Bytes) {
    let is_gzipped = http::is_gzipped(export);
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(TE, HeaderValue::from_static("trailers"));
    headers.extend(export.get(USER_AGENT).map(|agent| (USER_AGENT, agent.clone())));
    if is_gzipped {
        headers.insert("grpc-encoding", HeaderValue::from_static("gzip"));
    }
    let length = (message.len() as u32).to_be_bytes();
    (headers, [&[u8::from(is_gzipped)], &length[..], message].concat().into())
}

fn grpc_message(frame: Bytes) -> Result<Bytes, http::Refusal> {
    let message = frame.slice(frame.len().min(5)..);
    if frame.starts_with(&[0]) { Ok(message) } else { http::unpack(&message) }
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
