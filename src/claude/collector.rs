//! Where and how the client would export its logs, so that the relay can do the same. No I/O.

use std::net::IpAddr;
use std::time::Duration;

use hyper::header::HeaderValue;
use hyper::{HeaderMap, Uri};
use percent_encoding::{percent_decode, percent_decode_str};

use super::config::{Config, IMPORT, Obstacle, Origin, Setting};
use super::variables::{HEADERS_HELPER, LOGS_ENDPOINT};
use crate::model::Code;
use crate::otlp::{Collector, ENDPOINT_PREFIX};

const GRPC_METHOD: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";
const DEFAULT_TIMEOUT_MS: u32 = 10_000;

/// What an HTTP client may send whatever its configuration.
const PLAIN_HEADERS: [&str; 9] = [
    "accept",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "host",
    "transfer-encoding",
    "user-agent",
];

/// Options that change a connection in ways that the relay does not reproduce.
const TLS_OPTIONS: [&str; 4] = [
    "CLAUDE_CODE_CLIENT_CERT",
    "NODE_TLS_REJECT_UNAUTHORIZED",
    "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE",
    "OTEL_EXPORTER_OTLP_LOGS_CLIENT_CERTIFICATE",
];

/// The error says why the relay could not be faithful.
pub fn from_config(config: &Config) -> Result<Collector, Obstacle> {
    let is_grpc = match config.logs_option("PROTOCOL") {
        Some(protocol) if protocol.value.trim() == "grpc" => true,
        Some(protocol) if !is_http_protocol(protocol.value) => {
            return Err(cannot_relay(protocol, " to a protocol that we don't know"));
        }
        _ => false,
    };
    let uri = match config.logs_option("ENDPOINT") {
        Some(endpoint) if is_grpc => grpc_uri(config, endpoint)?,
        Some(endpoint) => http_uri(endpoint)?,
        None if is_grpc => format!("http://localhost:4317{GRPC_METHOD}").parse().expect("a URL"),
        None => Uri::from_static("http://localhost:4318/v1/logs"),
    };
    let mut collector = Collector {
        url: uri.to_string(),
        grpc_headers: is_grpc.then(|| header_pairs(config).filter_map(grpc_header).collect()),
        timeout: timeout(config),
        proxy: proxy(config, &uri, is_grpc)?,
        ..Collector::default()
    };
    if uri.scheme_str() != Some("https") {
        return Ok(collector);
    } else if let Some(option) = config.first_of(&TLS_OPTIONS) {
        return Err(cannot_relay(option, ", which the relay can't reproduce"));
    }
    // Only gRPC heeds the OpenTelemetry variable, and then trusts nothing else.
    let only = if is_grpc { config.logs_option("CERTIFICATE") } else { None };
    let extra = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"].map(|name| config.get(name));
    collector.distrusts_public = only.is_some();
    for file in if only.is_some() { [only, None] } else { extra }.into_iter().flatten() {
        collector.authorities.push(config.folder.join(users_own(file)?).into());
    }
    Ok(collector)
}

fn timeout(config: &Config) -> Duration {
    let settings = [config.logs_option("TIMEOUT"), config.get("OTEL_EXPORTER_OTLP_TIMEOUT")];
    let mut numbers = settings.iter().flatten().flat_map(|s| s.value.trim().parse::<f64>());
    let valid = numbers.find(|milliseconds| milliseconds.is_finite() && *milliseconds > 0.0);
    Duration::from_millis(valid.map_or(DEFAULT_TIMEOUT_MS, |valid| valid as u32).into())
}

fn cannot_relay(Setting { name, layer, .. }: Setting, why: &str) -> Obstacle {
    Obstacle::new(Code::CannotRelay, format!("{} sets {name}{why}. {IMPORT}", layer.place))
}

pub fn is_http_protocol(protocol: &str) -> bool {
    ["http/json", "http/protobuf"].contains(&protocol.trim())
}

/// A repository's settings apply only once it is trusted, which we can't see.
fn users_own(setting: Setting<'_>) -> Result<&str, Obstacle> {
    if setting.layer.origin == Origin::Project {
        return Err(cannot_relay(setting, ", and the relay takes no route from a project"));
    }
    Ok(setting.value)
}

fn http_uri(endpoint: Setting) -> Result<Uri, Obstacle> {
    let url = endpoint.value.trim();
    match endpoint.name {
        LOGS_ENDPOINT => checked_uri(endpoint, url),
        _ => checked_uri(endpoint, &format!("{}/v1/logs", url.strip_suffix('/').unwrap_or(url))),
    }
}

fn grpc_uri(config: &Config, endpoint: Setting) -> Result<Uri, Obstacle> {
    let insecure = config.logs_option("INSECURE").map_or("", |setting| setting.value.trim());
    let url = endpoint.value.trim();
    let implied = if insecure.eq_ignore_ascii_case("true") { "http" } else { "https" };
    let (scheme, rest) = url.split_once("://").unwrap_or((implied, url));
    let authority = rest.split('/').next().unwrap_or(rest);
    let uri = checked_uri(endpoint, &format!("{scheme}://{authority}{GRPC_METHOD}"))?;
    // gRPC's default port is 443 even without TLS.
    if uri.port().is_none() && scheme == "http" {
        return Err(cannot_relay(endpoint, " to a gRPC address without a port"));
    }
    Ok(uri)
}

fn checked_uri(setting: Setting<'_>, url: &str) -> Result<Uri, Obstacle> {
    let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    match url.parse::<Uri>().ok().filter(is_web) {
        Some(uri) if uri.path().starts_with(ENDPOINT_PREFIX) => {
            Err(cannot_relay(setting, " to another claude-metered, which counts these requests"))
        }
        Some(uri) => Ok(uri),
        None => Err(cannot_relay(setting, " to something other than an http or https URL")),
    }
}

fn header_pairs(config: &Config) -> impl Iterator<Item = &str> {
    let lists = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_LOGS_HEADERS"];
    lists.into_iter().filter_map(|name| config.get(name)).flat_map(|s| s.value.split(','))
}

/// Whether a client with this configuration could have sent these headers.
pub fn explains_headers(config: &Config, sent: &HeaderMap) -> bool {
    let decoded = |text: &[u8]| percent_decode(text.trim_ascii()).collect::<Vec<u8>>();
    let pairs: Vec<(&str, &str)> = header_pairs(config).filter_map(|p| p.split_once('=')).collect();
    let has_helper = config.files.iter().any(|file| file.has_key(HEADERS_HELPER));
    let is_configured = |name: &str, value: &HeaderValue| {
        let mut named = pairs.iter().filter(|pair| pair.0.trim().eq_ignore_ascii_case(name));
        named.any(|pair| decoded(pair.1.as_bytes()) == decoded(value.as_bytes()))
    };
    let mut own = sent.iter().filter(|(name, _)| !PLAIN_HEADERS.contains(&name.as_str()));
    has_helper || own.all(|(name, value)| is_configured(name.as_str(), value))
}

/// The client reads these as W3C baggage: it cuts a pair at `;`, and drops an empty or broken one.
fn grpc_header(pair: &str) -> Option<(String, String)> {
    let decode = |text: &str| {
        let is_escape = |rest: &str| rest.bytes().take_while(u8::is_ascii_hexdigit).count() >= 2;
        let is_valid = !text.is_empty() && text.split('%').skip(1).all(is_escape);
        let decoded = percent_decode_str(text).decode_utf8().ok()?;
        is_valid.then(|| decoded.into_owned())
    };
    let (name, value) = pair.split(';').next()?.split_once('=')?;
    Some((decode(name.trim())?.to_lowercase(), decode(value.trim())?))
}

/// The client's HTTP and gRPC exporters each have their own rules, and neither looks at the scheme.
fn proxy(config: &Config, target: &Uri, is_grpc: bool) -> Result<Option<String>, Obstacle> {
    let (proxies, exceptions): (&[&str], _) = if is_grpc {
        let exceptions = [config.first_of(&["no_grpc_proxy", "no_proxy"]), None];
        (&["grpc_proxy", "https_proxy", "http_proxy"], exceptions)
    } else {
        let exceptions = [config.get("no_proxy"), config.get("NO_PROXY")];
        (&["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"], exceptions)
    };
    let Some(proxy) = config.first_of(proxies) else { return Ok(None) };
    let host = target.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let address = host.parse::<IpAddr>().ok();
    if !is_grpc && (host == "localhost" || address.is_some_and(|address| address.is_loopback())) {
        return Ok(None);
    }

    let default_port = if target.scheme_str() == Some("https") { 443 } else { 80 };
    let with_port = format!("{host}:{}", target.port_u16().unwrap_or(default_port));
    let exempts = |entry: &str| match entry.strip_prefix('.') {
        _ if is_grpc => host.ends_with(entry),
        Some(domain) => host == domain || host.ends_with(entry),
        None => entry == host || entry == with_port,
    };
    let mut unclear = None;
    for list in exceptions.into_iter().flatten() {
        let text = list.value.to_lowercase();
        let mut entries = text.split([',', ' ']).filter(|entry| !entry.is_empty());
        if (text == "*" && !is_grpc) || entries.any(exempts) {
            return Ok(None);
        }
        if text.contains('*') || (address.is_some() && text.contains('/')) {
            unclear = Some(list);
        }
    }
    if let Some(list) = unclear {
        return Err(cannot_relay(list, " with a pattern that the relay may read differently"));
    }
    Ok(Some(checked_uri(proxy, users_own(proxy)?.trim())?.to_string()))
}
