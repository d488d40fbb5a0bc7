//! The connection to the user's collector: direct, or tunnelled through a proxy.
//!
//! Claude Code tunnels even plain HTTP and gRPC with CONNECT, which higher-level clients such as
//! reqwest do only for HTTPS.

use std::error::Error;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Collected, Full, Limited};
use hyper::header::HeaderValue;
use hyper::{Request, Response, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioExecutor;
use percent_encoding::percent_decode_str;

use super::{Collector, tls};

pub type AnyError = Box<dyn Error + Send + Sync>;

const MAX_ANSWER_BYTES: usize = 1 << 20;

type Over<Connector> = legacy::Client<HttpsConnector<Connector>, Full<Bytes>>;

pub enum HttpClient {
    Direct(Over<HttpConnector>),
    Tunnelled(Over<Tunnel<HttpsConnector<HttpConnector>>>),
}

impl HttpClient {
    pub fn new(collector: &Collector) -> Result<Self, AnyError> {
        let to_proxy = tls::client_config(collector)?;
        let mut to_collector = to_proxy.clone();
        let protocol = if collector.is_grpc() { "h2" } else { "http/1.1" };
        to_collector.alpn_protocols = vec![protocol.into()];

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.http2_only(collector.is_grpc());

        let Some(proxy) = &collector.proxy else {
            return Ok(Self::Direct(builder.build((tcp, to_collector).into())));
        };
        let (proxy, credentials) = split_credentials(proxy)?;
        let mut tunnel = Tunnel::new(proxy, (tcp, to_proxy).into());
        if let Some(credentials) = credentials {
            tunnel = tunnel.with_auth(credentials);
        }
        Ok(Self::Tunnelled(builder.build((tunnel, to_collector).into())))
    }

    pub async fn send(
        &self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Collected<Bytes>>, AnyError> {
        let response = match self {
            Self::Direct(client) => client.request(request),
            Self::Tunnelled(client) => client.request(request),
        };
        let (head, body) = response.await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?;
        Ok(Response::from_parts(head, body))
    }
}

/// Splits `user:password@` off a URL, as the value of an authorization header.
pub fn split_credentials(url: &str) -> Result<(Uri, Option<HeaderValue>), AnyError> {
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
