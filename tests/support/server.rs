//! A scripted server on loopback that speaks HTTP/1 and HTTP/2, plain or over TLS.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use claude_metered::claude::events::BatchBuilder;
use claude_metered::model::Event;
use claude_metered::otlp::{json, protobuf};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use rcgen::{CertificateParams, CertifiedIssuer, Issuer, KeyPair, SigningKey};
use rustls::SupportedProtocolVersion;
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::net::{TcpListener, TcpStream};

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Received {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// What it holds, in whichever encoding it came.
    pub fn events(&self) -> Vec<Event> {
        let mut body = self.body.clone();
        if self.header("content-encoding") == "gzip" {
            body = super::events::gunzip(&body).into();
        }
        let batches = match self.header("content-type") {
            _ if !self.path.to_lowercase().contains("logs") => Vec::new(),
            "application/json" => json::decode::<BatchBuilder>(&body).unwrap(),
            "application/grpc" => protobuf::decode::<BatchBuilder>(body.slice(5..)).unwrap(),
            _ => protobuf::decode::<BatchBuilder>(body).unwrap(),
        };
        batches.into_iter().flat_map(|batch| batch.events).collect()
    }
}

#[derive(Clone, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
    pub delay: Duration,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    pub fn after(self, seconds: f64) -> Self {
        Self { delay: Duration::from_secs_f64(seconds), ..self }
    }
}

type Script = Arc<dyn Fn(&Received) -> Reply + Send + Sync>;

pub struct Server {
    pub url: String,
    pub port: u16,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Server {
    /// A collector that accepts everything, over gRPC too.
    pub fn collector() -> Self {
        Self::start(accept)
    }

    pub fn start(script: impl Fn(&Received) -> Reply + Send + Sync + 'static) -> Self {
        Self::bind(0, None, Arc::new(script))
    }

    pub fn collector_on(port: u16) -> Self {
        Self::bind(port, None, Arc::new(accept))
    }

    /// A port that nothing listens on yet.
    pub fn free_port() -> u16 {
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
    }

    pub fn secure_collector(identity: &Identity) -> Self {
        Self::secure_on(0, identity, accept)
    }

    pub fn secure_on(
        port: u16,
        identity: &Identity,
        script: impl Fn(&Received) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::bind(port, Some(identity.server.clone().into()), Arc::new(script))
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    fn bind(port: u16, tls: Option<tokio_rustls::TlsAcceptor>, script: Script) -> Self {
        let received = Arc::new(Mutex::new(Vec::new()));
        let log = received.clone();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let service = service_fn(move |request| answer(request, script.clone(), log.clone()));
        let port = listen(port, move |stream| {
            let (service, tls) = (service.clone(), tls.clone());
            async move {
                let server = Builder::new(TokioExecutor::new());
                let _ = match tls {
                    None => server.serve_connection(TokioIo::new(stream), service).await,
                    Some(tls) => match tls.accept(stream).await {
                        Ok(stream) => server.serve_connection(TokioIo::new(stream), service).await,
                        Err(_) => return,
                    },
                };
            }
        });
        Self { url: format!("{scheme}://127.0.0.1:{port}"), port, received }
    }
}

fn accept(_: &Received) -> Reply {
    Reply::status(200).header("grpc-status", "0")
}

async fn answer(
    request: Request<Incoming>,
    script: Script,
    log: Arc<Mutex<Vec<Received>>>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let path = head.uri.path_and_query().unwrap().to_string();
    let received = Received { path, headers: head.headers, body };
    let reply = script(&received);
    log.lock().unwrap().push(received);
    tokio::time::sleep(reply.delay).await;
    let response = Response::builder().status(reply.status);
    let response = reply.headers.iter().fold(response, |r, (name, value)| r.header(*name, value));
    Ok(response.body(reply.body.into()).unwrap())
}

fn listen<F>(port: u16, serve: impl Fn(TcpStream) -> F + Send + 'static) -> u16
where
    F: Future<Output = ()> + Send + 'static,
{
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind(("127.0.0.1", port))).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        runtime.block_on(async {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream));
            }
        })
    });
    port
}

/// A proxy that joins every tunnel to one port on loopback, whatever it asks for.
pub struct Proxy {
    pub port: u16,
    /// The heads of the requests that it got.
    pub heads: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let heads = Arc::new(Mutex::new(Vec::new()));
        let log = heads.clone();
        let port = listen(0, move |mut stream| {
            let log = log.clone();
            async move {
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") {
                    let Ok(byte) = stream.read_u8().await else { return };
                    head.push(byte.into());
                }
                log.lock().unwrap().push(head);
                let mut onward = TcpStream::connect(("127.0.0.1", target)).await.unwrap();
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                let _ = tokio::io::copy_bidirectional(&mut stream, &mut onward).await;
            }
        });
        Self { port, heads }
    }
}

/// A server's certificate for the names that tests use, and what a client must trust for it.
pub struct Identity {
    pub authority_pem: String,
    server: Arc<rustls::ServerConfig>,
}

impl Identity {
    pub fn from_private_authority() -> Self {
        Self::new(false, |_| {})
    }

    /// As `openssl req -x509` makes it: the authority is the server's own certificate.
    pub fn self_signed(adjust: impl Fn(&mut CertificateParams)) -> Self {
        Self::new(true, adjust)
    }

    fn new(is_self_signed: bool, adjust: impl Fn(&mut CertificateParams)) -> Self {
        let names = ["collector.test", "localhost", "api.anthropic.com", "platform.claude.com"]
            .map(String::from);
        let leaf = CertificateParams::new(names).unwrap();
        let mut root = leaf.clone();
        root.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        root.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
        adjust(&mut root);
        let (root_key, leaf_key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let authority = root.self_signed(&root_key).unwrap();
        let (certificate, key) = match is_self_signed {
            true => (authority.clone(), &root_key),
            false => (leaf.signed_by(&leaf_key, &Issuer::new(root, &root_key)).unwrap(), &leaf_key),
        };
        Self::serving(authority.der(), vec![certificate.der().clone()], key, rustls::ALL_VERSIONS)
    }

    /// As `openssl x509 -req` makes it without extensions, before OpenSSL 3.2.
    pub fn version_1(case: Version1, tls: &'static SupportedProtocolVersion) -> Self {
        let new_key = || KeyPair::generate().unwrap();
        let named = |name: &str| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(rcgen::DnType::CommonName, name);
            params
        };
        let authority = |name: &str, limited_in: Version1| {
            let mut params = named(name);
            params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
            if case == limited_in {
                params.name_constraints = Some(rcgen::NameConstraints {
                    permitted_subtrees: vec![rcgen::GeneralSubtree::DnsName("team.test".into())],
                    excluded_subtrees: Vec::new(),
                });
            }
            params
        };
        let root = authority("root", Version1::FromLimitedAuthority);
        let root = CertifiedIssuer::self_signed(root, new_key()).unwrap();
        let middle = authority("middle", Version1::FromLimitedIntermediate);
        let middle = CertifiedIssuer::signed_by(middle, new_key(), &root).unwrap();

        let (mut leaf, key) = (named("localhost"), new_key());
        match case {
            Version1::Expired => leaf.not_after = rcgen::date_time_ymd(2001, 1, 1),
            Version1::NotYetValid => leaf.not_before = rcgen::date_time_ymd(2999, 1, 1),
            Version1::Misnamed => leaf = named("elsewhere"),
            _ => {}
        }
        let own = to_version_1(leaf.self_signed(&key).unwrap().der(), &key);
        let from = |issuer: &Issuer<KeyPair>, signer: &KeyPair| {
            to_version_1(leaf.signed_by(&key, issuer).unwrap().der(), signer)
        };
        let chain = match case {
            Version1::SelfSigned | Version1::Untrusted => vec![own.clone()],
            Version1::FromIntermediate | Version1::FromLimitedIntermediate => {
                vec![from(&middle, middle.key()), middle.der().clone()]
            }
            Version1::BadSignature => vec![from(&root, &new_key())],
            _ => vec![from(&root, root.key())],
        };
        let trusted = if case == Version1::SelfSigned { &own } else { root.der() };
        let key = if case == Version1::WrongKey { new_key() } else { key };
        Self::serving(trusted, chain, &key, &[tls])
    }

    fn serving(
        authority: &[u8],
        chain: Vec<CertificateDer<'static>>,
        key: &KeyPair,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Self {
        #[allow(deprecated)]
        let builder = rustls::ServerConfig::builder_with_protocol_versions(versions);
        let key = key.serialize_der().try_into().unwrap();
        let key = builder.crypto_provider().key_provider.load_private_key(key).unwrap();
        // `with_single_cert` would refuse the odd certificates.
        let resolver = SingleCertAndKey::from(CertifiedKey::new(chain, key));
        let mut server = builder.with_no_client_auth().with_cert_resolver(Arc::new(resolver));
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let text = BASE64_STANDARD.encode(authority);
        let lines = textwrap::fill(&text, 64);
        let authority_pem =
            format!("-----BEGIN CERTIFICATE-----\n{lines}\n-----END CERTIFICATE-----\n");
        Self { authority_pem, server: Arc::new(server) }
    }
}

/// A certificate in X.509 version 1 for `localhost`, or what is wrong with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version1 {
    SelfSigned,
    FromAuthority,
    FromIntermediate,
    Untrusted,
    BadSignature,
    Expired,
    NotYetValid,
    Misnamed,
    /// Its name constraints allow only another domain.
    FromLimitedAuthority,
    FromLimitedIntermediate,
    WrongKey,
}

impl Version1 {
    /// Each case, and whether Claude Code accepts it.
    pub const CASES: [(Self, bool); 11] = [
        (Self::SelfSigned, true),
        (Self::FromAuthority, true),
        (Self::FromIntermediate, true),
        (Self::Untrusted, false),
        (Self::BadSignature, false),
        (Self::Expired, false),
        (Self::NotYetValid, false),
        (Self::Misnamed, false),
        (Self::FromLimitedAuthority, false),
        (Self::FromLimitedIntermediate, false),
        (Self::WrongKey, false),
    ];
}

/// Keeps the six fields between the version and the extensions, and signs them.
fn to_version_1(certificate: &[u8], signer: &KeyPair) -> CertificateDer<'static> {
    let split = |der: &[u8]| {
        yasna::parse_der(der, |list| list.collect_sequence_of(|item| item.read_der())).unwrap()
    };
    let join = |items: &[Vec<u8>]| {
        yasna::construct_der(|der| {
            der.write_sequence(|list| list.next().write_der(&items.concat()))
        })
    };
    let parts = split(certificate);
    let body = join(&split(&parts[0])[1..7]);
    let bits = signer.sign(&body).unwrap();
    let signature = yasna::construct_der(|der| der.write_bitvec_bytes(&bits, bits.len() * 8));
    join(&[body, parts[1].clone(), signature]).into()
}
