//! Passes each export on to the user's own collector, and its answer back.
//!
//! The client sends one export at a time, and at exit gives up on the rest after 2 s. A collector
//! that stalls would thus cost us requests, so past `PATIENCE` we answer in its place. The client
//! then won't resend, and its retries fall to us.

use std::collections::HashSet;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};
use xxhash_rust::xxh3::xxh3_64;

use super::connection::{Attempt, Connection};
use super::http::{self, Answer};
use super::{Collector, MAX_BODY_BYTES};

const PATIENCE: Duration = Duration::from_millis(500);
/// The client's own limit for all that is pending at exit, and its own pauses between retries.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Deliveries in progress share this many bytes. Each takes at least a 64th, for its connection.
const BUDGET: u32 = MAX_BODY_BYTES as u32;

/// What one collector has and has not taken. It can pass from one receiver to the next, but it
/// holds secrets and content, so it may never be stored.
#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    pub collector: Collector,
    pub exports: u64,
    /// Hashes of the exports that the collector lacks. A retry has the same bytes.
    pub missing: HashSet<u64>,
    pub last_failure: Option<String>,
    unsent: Vec<Unsent>,
}

impl Account {
    pub(super) fn new(collector: Collector) -> Self {
        Self { collector, exports: 0, missing: [].into(), last_failure: None, unsent: Vec::new() }
    }

    /// Moves the exports that may yet arrive to an account of their own.
    pub fn split_off_unsent(&mut self) -> Self {
        let unsent = mem::take(&mut self.unsent);
        let missing: HashSet<u64> = unsent.iter().map(|export| xxh3_64(&export.body)).collect();
        self.missing.retain(|hash| !missing.contains(hash));
        Self { exports: missing.len() as u64, missing, unsent, ..self.clone() }
    }
}

/// An export that waits for another attempt.
#[derive(Clone, Serialize, Deserialize)]
struct Unsent {
    headers: Vec<(String, Vec<u8>)>,
    body: Vec<u8>,
    /// Until that attempt, and until it is given up.
    pause: Duration,
    time_left: Duration,
}

/// An export on its way to the collector. It ends at its deadline.
struct Parcel {
    headers: HeaderMap,
    body: Bytes,
    deadline: Instant,
    _share: OwnedSemaphorePermit,
}

pub struct Relay {
    pub collector: Collector,
    /// Set up at the first export, because loading certificates takes milliseconds.
    connection: OnceLock<Result<Connection, String>>,
    budget: Arc<Semaphore>,
    is_stopping: watch::Sender<bool>,
    account: Mutex<Account>,
    /// Since when the client has been waiting, if the latest export was its last.
    waiting_since: watch::Sender<Option<Instant>>,
}

impl Relay {
    /// Goes on with the exports that the account has waiting.
    pub fn start(mut account: Account) -> Arc<Self> {
        let unsent = mem::take(&mut account.unsent);
        let relay = Arc::new(Self {
            collector: account.collector.clone(),
            connection: OnceLock::new(),
            budget: Arc::new(Semaphore::new(BUDGET as usize)),
            is_stopping: watch::Sender::new(false),
            account: Mutex::new(account),
            waiting_since: watch::Sender::new(None),
        });
        for Unsent { headers, body, pause, time_left } in unsent {
            let headers =
                headers.into_iter().filter_map(|(n, v)| n.parse().ok().zip(v.try_into().ok()));
            if let Some(parcel) = relay.pack(headers.collect(), body.into(), time_left) {
                let relay = relay.clone();
                tokio::spawn(async move { relay.retry(&parcel, pause).await });
            }
        }
        relay
    }

    pub async fn pass_on(self: Arc<Self>, headers: HeaderMap, body: Bytes) -> Answer {
        self.note_arrival(&body);
        // Bare, an event can wait out the timeout of the export before it, and then its own.
        let Some(parcel) = self.pack(headers.clone(), body, 2 * self.collector.timeout) else {
            let cause = "it fell too far behind";
            self.account().last_failure = Some(cause.to_owned());
            return http::refused(&headers, StatusCode::SERVICE_UNAVAILABLE, cause);
        };
        let (reply, answer) = oneshot::channel();
        tokio::spawn(async move {
            let Attempt { answer, retry_after, .. } = self.attempt(&parcel).await;
            // A client that gets the collector's answer retries by itself.
            let is_told =
                answer.zip(Some(reply)).is_some_and(|(answer, to)| to.send(answer).is_ok());
            if let (Some(pause), false) = (retry_after, is_told) {
                self.retry(&parcel, pause.max(FIRST_PAUSE)).await;
            }
        });
        match timeout(PATIENCE, answer).await {
            Ok(Ok(answer)) => answer,
            _ => http::accepted(&headers),
        }
    }

    /// `None` if the collector is too far behind.
    fn pack(&self, headers: HeaderMap, body: Bytes, time_left: Duration) -> Option<Parcel> {
        let share = (body.len() as u32).max(BUDGET / 64);
        let _share = self.budget.clone().try_acquire_many_owned(share).ok()?;
        Some(Parcel { headers, body, deadline: Instant::now() + time_left, _share })
    }

    fn note_arrival(&self, body: &[u8]) {
        let mut account = self.account();
        if account.missing.insert(xxh3_64(body)) {
            account.exports += 1;
        }
        // Behind a delivery that is still going on, the client has waited up to `PATIENCE` already.
        let is_behind = self.budget.available_permits() < BUDGET as usize;
        let waited = if is_behind { PATIENCE } else { Duration::ZERO };
        self.waiting_since.send_replace(Instant::now().checked_sub(waited));
    }

    async fn retry(&self, parcel: &Parcel, mut pause: Duration) {
        let (mut stopping, mut backoff) = (self.is_stopping.subscribe(), FIRST_PAUSE);
        let time_left = || parcel.deadline - Instant::now();
        while pause < time_left() {
            // At exit, the client cuts a pause short for a last try.
            let is_last = timeout(pause, stopping.wait_for(|is| *is)).await.is_ok();
            let Some(asked) = self.attempt(parcel).await.retry_after else { return };
            backoff = LONGEST_PAUSE.min(backoff * 3 / 2);
            pause = asked.max(backoff);
            if is_last && pause < time_left() {
                let headers =
                    parcel.headers.iter().map(|(n, v)| (n.to_string(), v.as_bytes().into()));
                let (headers, body) = (headers.collect(), parcel.body.to_vec());
                return self.account().unsent.push(Unsent {
                    headers,
                    body,
                    pause,
                    time_left: time_left(),
                });
            }
        }
    }

    async fn attempt(&self, Parcel { headers, body, deadline, .. }: &Parcel) -> Attempt {
        let connect = || Connection::to(&self.collector).map_err(|error| error.to_string());
        let attempt = match self.connection.get_or_init(connect) {
            Ok(connection) => timeout_at(*deadline, connection.send(headers, body.clone())).await,
            Err(cause) => Ok(Attempt::lost(headers, cause.clone())),
        };
        let Ok(attempt) = attempt else { return Attempt::default() };
        match &attempt.failure {
            None => _ = self.account().missing.remove(&xxh3_64(body)),
            Some(cause) => self.account().last_failure = Some(cause.clone()),
        }
        attempt
    }

    /// Waits as long as the client would have, and returns the account as it then stands.
    pub async fn finish(self: Arc<Self>) -> Account {
        self.is_stopping.send_replace(true);
        let waited = match self.waiting_since.borrow().map(|since| since.elapsed()) {
            Some(waited) if waited < 3 * PATIENCE => waited,
            // An export that long ago was no part of the client's exit.
            _ => Duration::ZERO,
        };
        let _ = timeout(EXIT_TIMEOUT - waited, self.budget.acquire_many(BUDGET)).await;
        self.account().clone()
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
