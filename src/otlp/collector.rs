//! Where the relay sends exports, and how.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;

use hyper::Uri;
use hyper::header::HeaderValue;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The user's own collector. It holds secrets, so only `Display` may be shown.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collector {
    pub url: String,
    pub transport: Transport,
    /// How long the client would keep at one export.
    pub timeout: Duration,
    /// An HTTP proxy to tunnel through.
    pub proxy: Option<String>,
    /// PEM files of authorities to trust.
    pub authorities: Vec<OsString>,
    /// Whether the system's and the bundled authorities are trusted too.
    pub trusts_public: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// The client's own headers and encoding pass through.
    Http,
    /// The client reads its headers differently for gRPC, so they come from the configuration.
    Grpc { metadata: BTreeMap<String, String> },
}

/// Where one export goes.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub collector: Collector,
    /// With `None`, the export goes on as it came.
    pub encoding: Option<Encoding>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    Json,
    Protobuf,
}

impl Encoding {
    pub(super) fn content_type(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/x-protobuf",
        })
    }
}

/// Without user name, password, path or query, any of which can be a credential.
impl std::fmt::Display for Collector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let uri: Uri = self.url.parse().unwrap_or_default();
        let address = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        write!(f, "{}://{}", uri.scheme_str().unwrap_or_default(), address.unwrap_or_default())
    }
}

impl Collector {
    /// Tells it from another, without its secrets.
    pub fn fingerprint(&self) -> String {
        format!("{:x}", xxh3_64(serde_json::json!(self).to_string().as_bytes()))
    }

    pub fn protocol(&self) -> &'static str {
        if self.is_grpc() { "grpc" } else { "http" }
    }

    pub fn is_grpc(&self) -> bool {
        self.transport != Transport::Http
    }
}
