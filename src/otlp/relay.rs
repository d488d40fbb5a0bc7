//! Passes each export on to the user's own collector, and its answer back.
//!
//! The client sends one export at a time, and at exit gives up on the rest after 2 s. A collector
//! that stalls would thus cost us requests, so past `PATIENCE` we answer in its place. The client
//! then won't resend, and its retries fall to us.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, StatusCode};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};
use xxhash_rust::xxh3::xxh3_64;

use super::answer::{self, Answer};
use super::route::{Attempt, Fate, Route};
use super::{Collector, MAX_BODY_BYTES};

const PATIENCE: Duration = Duration::from_millis(500);
/// The client's own limit for all that is pending at exit, and its own pauses between retries.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Deliveries in progress share this many bytes. Each takes at least a 64th, for its connection.
const BUDGET: u32 = MAX_BODY_BYTES as u32;

/// What the collector did not take.
pub struct Trouble {
    pub collector: Collector,
    pub lost: u64,
    pub exports: u64,
    pub cause: String,
}

pub struct Relay {
    pub collector: Collector,
    /// Set up at the first export, because loading certificates takes milliseconds.
    route: OnceLock<Result<Route, String>>,
    budget: Arc<Semaphore>,
    is_exiting: watch::Sender<bool>,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    exports: u64,
    /// Hashes of the exports that the collector lacks. A retry has the same bytes.
    missing: HashSet<u64>,
    last_failure: Option<String>,
    /// Since when the client has been waiting, if the latest export was its last.
    waiting_since: Option<Instant>,
}

struct Pending {
    headers: HeaderMap,
    body: Bytes,
    hash: u64,
}

impl Relay {
    pub fn new(collector: Collector) -> Self {
        Self {
            collector,
            route: OnceLock::new(),
            budget: Arc::new(Semaphore::new(BUDGET as usize)),
            is_exiting: watch::Sender::new(false),
            log: Mutex::default(),
        }
    }

    pub async fn pass_on(self: &Arc<Self>, headers: HeaderMap, body: Bytes) -> Answer {
        let export = Pending { hash: xxh3_64(&body), headers, body };
        self.note_arrival(&export);
        let share = (export.body.len() as u32).max(BUDGET / 64);
        let Ok(permit) = self.budget.clone().try_acquire_many_owned(share) else {
            let cause = "it fell too far behind";
            self.log().last_failure = Some(cause.to_owned());
            return answer::refused(&export.headers, StatusCode::SERVICE_UNAVAILABLE, cause);
        };
        let accepted = answer::accepted(&export.headers);
        let (reply, answer) = oneshot::channel();
        let relay = self.clone();
        // Bare, an event can wait out the timeout of the export before it, and then its own.
        let deadline = Instant::now() + 2 * self.collector.timeout;
        tokio::spawn(timeout_at(deadline, async move {
            relay.deliver(&export, reply, deadline).await;
            drop(permit);
        }));
        match timeout(PATIENCE, answer).await {
            Ok(Ok(answer)) => answer,
            _ => accepted,
        }
    }

    fn note_arrival(&self, export: &Pending) {
        let mut log = self.log();
        if log.missing.insert(export.hash) {
            log.exports += 1;
        }
        // Behind a delivery that is still going on, the client has waited up to `PATIENCE` already.
        let is_behind = self.budget.available_permits() < BUDGET as usize;
        let waited = if is_behind { PATIENCE } else { Duration::ZERO };
        log.waiting_since = Instant::now().checked_sub(waited);
    }

    async fn deliver(&self, export: &Pending, reply: oneshot::Sender<Answer>, deadline: Instant) {
        let Attempt { answer, mut outcome } = self.attempt(export).await;
        match answer {
            Some(answer) if !reply.is_closed() => return drop(reply.send(answer)),
            _ => drop(reply),
        }
        let mut exiting = self.is_exiting.subscribe();
        let mut backoff = FIRST_PAUSE;
        while let Fate::Later { pause, .. } = outcome {
            let pause = pause.max(backoff);
            if pause >= deadline.duration_since(Instant::now()) {
                return;
            }
            // At exit, the client cuts a pause short for a last try.
            let is_last = timeout(pause, exiting.wait_for(|is_exiting| *is_exiting)).await.is_ok();
            outcome = self.attempt(export).await.outcome;
            if is_last {
                return;
            }
            backoff = LONGEST_PAUSE.min(backoff * 3 / 2);
        }
    }

    async fn attempt(&self, export: &Pending) -> Attempt {
        let attempt = match self.route.get_or_init(|| Route::to(&self.collector)) {
            Ok(route) => route.send(&export.headers, export.body.clone()).await,
            Err(cause) => Attempt::lost(&export.headers, cause.clone()),
        };
        match &attempt.outcome {
            Fate::Taken => {
                self.log().missing.remove(&export.hash);
            }
            Fate::Later { cause, .. } | Fate::Lost { cause } => {
                self.log().last_failure = Some(cause.clone());
            }
        }
        attempt
    }

    /// Waits for deliveries in progress, as long as the client would have.
    pub async fn finish(&self) {
        self.is_exiting.send_replace(true);
        let waited = match self.log().waiting_since.map(|since| since.elapsed()) {
            Some(waited) if waited < 3 * PATIENCE => waited,
            // An export that long ago was no part of the client's exit.
            _ => Duration::ZERO,
        };
        let _ = timeout(EXIT_TIMEOUT - waited, self.budget.acquire_many(BUDGET)).await;
    }

    pub fn trouble(&self) -> Option<Trouble> {
        let log = self.log();
        (!log.missing.is_empty()).then(|| Trouble {
            collector: self.collector.clone(),
            lost: log.missing.len() as u64,
            exports: log.exports,
            cause: log.last_failure.as_deref().unwrap_or("it did not answer in time").to_owned(),
        })
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
