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
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};
use xxhash_rust::xxh3::xxh3_64;

use super::MAX_BODY_BYTES;
use super::collector::{Attempt, Collector, Connection};
use super::http::{self, Answer, Encoding};

const PATIENCE: Duration = Duration::from_millis(500);
/// The client's own limit for all that is pending at exit, and its own pauses between retries.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Deliveries in progress share this many bytes. Each takes at least a 64th, for its connection.
const BUDGET: u32 = MAX_BODY_BYTES as u32;

/// What one collector has and has not taken. It can pass from one receiver to the next, but it
/// holds secrets and content, so it may never be stored.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Account {
    pub collector: Collector,
    pub exports: u64,
    /// Hashes of the exports that the collector lacks. A retry has the same bytes.
    pub missing: HashSet<u64>,
    pub last_failure: Option<String>,
    pub(super) unsent: Vec<Parcel>,
}

impl Account {
    /// Moves the exports that may yet arrive to an account of their own.
    pub fn split_off_unsent(&mut self) -> Self {
        let unsent = mem::take(&mut self.unsent);
        let missing: HashSet<u64> = unsent.iter().map(|export| xxh3_64(&export.body)).collect();
        self.missing.retain(|hash| !missing.contains(hash));
        Self { exports: missing.len() as u64, missing, unsent, ..self.clone() }
    }
}

/// An export on its way to the collector.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Parcel {
    headers: Vec<(String, Vec<u8>)>,
    body: Bytes,
    /// Until its next attempt, and until it is given up.
    pause: Duration,
    time_left: Duration,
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
        unsent.into_iter().for_each(|parcel| _ = relay.dispatch(parcel));
        relay
    }

    pub async fn pass_on(self: Arc<Self>, headers: HeaderMap, body: Bytes) -> Answer {
        let encoding = Encoding::of(&headers);
        let recoded = self.collector.encoding.and_then(|to| http::recode(&headers, &body, to));
        let is_recoded = recoded.is_some();
        let (headers, body) = recoded.unwrap_or((headers, body));
        let headers = headers.iter().map(|(n, v)| (n.to_string(), v.as_bytes().into())).collect();
        self.note_arrival(&body);
        // Bare, an event can wait out the timeout of the export before it, and then its own.
        let (pause, time_left) = (Duration::ZERO, 2 * self.collector.timeout);
        let Some(answer) = self.dispatch(Parcel { headers, body, pause, time_left }) else {
            let cause = "it fell too far behind";
            self.account().last_failure = Some(cause.to_owned());
            return encoding.answer(StatusCode::SERVICE_UNAVAILABLE, cause);
        };
        match timeout(PATIENCE, answer).await {
            // The client reads the body of a success, and expects its own encoding there.
            Ok(Ok(answer)) if !(is_recoded && answer.status().is_success()) => answer,
            _ => encoding.answer(StatusCode::OK, ""),
        }
    }

    /// Starts a delivery, unless the collector is too far behind. Its first answer comes back.
    fn dispatch(self: &Arc<Self>, parcel: Parcel) -> Option<oneshot::Receiver<Answer>> {
        let share = (parcel.body.len() as u32).max(BUDGET / 64);
        let share = self.budget.clone().try_acquire_many_owned(share).ok()?;
        let (relay, (reply, answer)) = (self.clone(), oneshot::channel());
        tokio::spawn(async move {
            relay.deliver(parcel, Some(reply)).await;
            drop(share);
        });
        Some(answer)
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

    async fn deliver(&self, mut parcel: Parcel, mut reply: Option<oneshot::Sender<Answer>>) {
        let (deadline, mut backoff) = (Instant::now() + parcel.time_left, Duration::ZERO);
        let (mut stopping, mut is_last) = (self.is_stopping.subscribe(), false);
        while parcel.pause < parcel.time_left {
            if is_last {
                return self.account().unsent.push(parcel);
            }
            // At exit, the client cuts a pause short for a last try.
            is_last = !parcel.pause.is_zero()
                && timeout(parcel.pause, stopping.wait_for(|is| *is)).await.is_ok();
            let attempt = timeout_at(deadline, self.attempt(&parcel)).await;
            let Attempt { answer, retry_after, .. } = attempt.unwrap_or_default();
            // A client that gets the collector's answer retries by itself.
            let is_told = reply.take().zip(answer).is_some_and(|(to, it)| to.send(it).is_ok());
            if is_told || retry_after.is_none() {
                return;
            }
            backoff = (backoff * 3 / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            parcel.pause = backoff.max(retry_after.unwrap_or_default());
            parcel.time_left = deadline - Instant::now();
        }
    }

    async fn attempt(&self, Parcel { headers, body, .. }: &Parcel) -> Attempt {
        let headers = HeaderMap::from_iter(headers.iter().filter_map(|(n, v)| http::header(n, v)));
        let encoding = Encoding::of(&headers);
        let connect = || Connection::to(&self.collector).map_err(|error| error.to_string());
        let sent = match self.connection.get_or_init(connect) {
            Ok(connection) => connection.send(headers, body.clone()).await,
            Err(cause) => Err(cause.clone()),
        };
        // The client retries neither a broken connection nor a gRPC error. Nor does it a 500.
        let attempt = sent.unwrap_or_else(|cause| {
            let answer = encoding.answer(StatusCode::INTERNAL_SERVER_ERROR, &cause);
            Attempt { answer: Some(answer), failure: Some(cause), retry_after: None }
        });
        match &attempt.failure {
            None => _ = self.account().missing.remove(&xxh3_64(body)),
            Some(cause) => self.account().last_failure = Some(cause.clone()),
        }
        attempt
    }

    /// Waits as long as the client would have, and returns the account as it then stands.
    pub async fn finish(self: Arc<Self>) -> Account {
        self.is_stopping.send_replace(true);
        let waited = self.waiting_since.borrow().map(|since| since.elapsed());
        // An export that long ago was no part of the client's exit.
        let waited = waited.filter(|waited| *waited < 3 * PATIENCE).unwrap_or_default();
        let _ = timeout(EXIT_TIMEOUT - waited, self.budget.acquire_many(BUDGET)).await;
        self.account().clone()
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
