//! What one collector has and has not taken. It can pass from one receiver to the next, with the
//! exports that still wait for another attempt.

use std::collections::HashSet;
use std::mem;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hyper::HeaderMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Collector;

/// It holds secrets and content, so it may never be stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub collector: Collector,
    pub(super) exports: u64,
    /// Hashes of the exports that the collector lacks. A retry has the same bytes.
    pub(super) missing: HashSet<u64>,
    pub(super) last_failure: Option<String>,
    pub(super) unsent: Vec<Unsent>,
}

/// What the collector did not take.
pub struct Trouble {
    pub lost: u64,
    pub exports: u64,
    pub cause: String,
}

impl Account {
    pub(super) fn new(collector: Collector) -> Self {
        Self { collector, exports: 0, missing: [].into(), last_failure: None, unsent: Vec::new() }
    }

    /// Moves the exports that may yet arrive to an account of their own.
    pub fn split_off_unsent(&mut self) -> Self {
        let unsent = mem::take(&mut self.unsent);
        let missing: HashSet<u64> = unsent.iter().map(|export| export.hash).collect();
        self.missing.retain(|hash| !missing.contains(hash));
        Self { exports: missing.len() as u64, missing, unsent, ..self.clone() }
    }

    pub fn trouble(&self) -> Option<Trouble> {
        (!self.missing.is_empty()).then(|| Trouble {
            lost: self.missing.len() as u64,
            exports: self.exports,
            cause: self.last_failure.as_deref().unwrap_or("it did not answer in time").to_owned(),
        })
    }
}

/// An export on its way to the collector.
pub(super) struct Pending {
    pub headers: HeaderMap,
    pub body: Bytes,
    pub hash: u64,
}

impl Pending {
    pub fn new(headers: HeaderMap, body: Bytes) -> Self {
        Self { hash: xxh3_64(&body), headers, body }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Unsent {
    headers: Vec<(String, Vec<u8>)>,
    body: String,
    hash: u64,
    /// Until its next attempt, and until it is given up.
    pub pause: Duration,
    pub time_left: Duration,
}

impl Unsent {
    pub fn pack(export: &Pending, pause: Duration, time_left: Duration) -> Self {
        let pairs = export.headers.iter();
        let headers = pairs.map(|(name, value)| (name.to_string(), value.as_bytes().into()));
        let body = BASE64_STANDARD.encode(&export.body);
        Self { headers: headers.collect(), body, hash: export.hash, pause, time_left }
    }

    pub fn unpack(self) -> Option<Pending> {
        let pairs = self.headers.into_iter();
        let headers = pairs.map(|(name, value)| name.parse().ok().zip(value.try_into().ok()));
        let body = BASE64_STANDARD.decode(self.body).ok()?.into();
        Some(Pending { headers: headers.collect::<Option<_>>()?, body, hash: self.hash })
    }
}
