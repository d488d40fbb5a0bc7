//! Passes each export on to the user's own collector, and its answer back.
//!
//! The client sends one export at a time, and at exit gives up on the rest after 2 s. A collector
//! that stalls would thus cost us requests, so past `PATIENCE` we answer in its place. The client
//! then won't resend, and its retries fall to us.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::account::{Account, Pending, Unsent};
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

/// Why a receiver stops.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Exit,
    /// Another receiver is sure to go on in its place.
    Pause,
}

pub struct Relay {
    pub collector: Collector,
    /// Set up at the first export, because loading certificates takes milliseconds.
    route: OnceLock<Result<Route, String>>,
    budget: Arc<Semaphore>,
    stop: watch::Sender<Option<Stop>>,
    log: Mutex<Log>,
}

struct Log {
    account: Account,
    /// Since when the client has been waiting, if the latest export was its last.
    waiting_since: Option<Instant>,
}

impl Relay {
    /// Goes on with the exports that the account has waiting.
    pub fn start(mut account: Account) -> Arc<Self> {
        let unsent = mem::take(&mut account.unsent);
        let relay = Arc::new(Self {
            collector: account.collector.clone(),
            route: OnceLock::new(),
            budget: Arc::new(Semaphore::new(BUDGET as usize)),
            stop: watch::Sender::new(None),
            log: Mutex::new(Log { account, waiting_since: None }),
        });
        for export in unsent {
            relay.resume(export);
        }
        relay
    }

    fn resume(self: &Arc<Self>, unsent: Unsent) -> Option<()> {
        let (due, deadline) = (Instant::now() + unsent.pause, Instant::now() + unsent.time_left);
        let export = unsent.unpack()?;
        let (permit, relay) = (self.reserve(&export)?, self.clone());
        tokio::spawn(timeout_at(deadline, async move {
            relay.retry(&export, due, deadline).await;
            drop(permit);
        }));
        Some(())
    }

    fn reserve(&self, export: &Pending) -> Option<OwnedSemaphorePermit> {
        let share = (export.body.len() as u32).max(BUDGET / 64);
        self.budget.clone().try_acquire_many_owned(share).ok()
    }

    pub async fn pass_on(self: &Arc<Self>, headers: HeaderMap, body: Bytes) -> Answer {
        let export = Pending::new(headers, body);
        self.note_arrival(&export);
        let Some(permit) = self.reserve(&export) else {
            let cause = "it fell too far behind";
            self.log().account.last_failure = Some(cause.to_owned());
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
        if log.account.missing.insert(export.hash) {
            log.account.exports += 1;
        }
        // Behind a delivery that is still going on, the client has waited up to `PATIENCE` already.
        let is_behind = self.budget.available_permits() < BUDGET as usize;
        let waited = if is_behind { PATIENCE } else { Duration::ZERO };
        log.waiting_since = Instant::now().checked_sub(waited);
    }

    async fn deliver(&self, export: &Pending, reply: oneshot::Sender<Answer>, deadline: Instant) {
        let Attempt { answer, outcome } = self.attempt(export).await;
        match answer {
            Some(answer) if !reply.is_closed() => return drop(reply.send(answer)),
            _ => drop(reply),
        }
        if let Fate::Later { pause, .. } = outcome {
            self.retry(export, after(pause.max(FIRST_PAUSE), deadline), deadline).await;
        }
    }

    async fn retry(&self, export: &Pending, mut due: Instant, deadline: Instant) {
        let mut stopping = self.stop.subscribe();
        let mut backoff = FIRST_PAUSE;
        while due < deadline {
            let _ = timeout_at(due, stopping.wait_for(Option::is_some)).await;
            let stop = *stopping.borrow();
            // At exit, the client cuts a pause short for a last try.
            if stop != Some(Stop::Pause) {
                let Fate::Later { pause, .. } = self.attempt(export).await.outcome else { return };
                backoff = LONGEST_PAUSE.min(backoff * 3 / 2);
                due = after(pause.max(backoff), deadline);
            }
            if stop.is_some() && due < deadline {
                let now = Instant::now();
                let unsent = Unsent::pack(export, due - now, deadline - now);
                return self.log().account.unsent.push(unsent);
            }
        }
    }

    async fn attempt(&self, export: &Pending) -> Attempt {
        let attempt = match self.route.get_or_init(|| Route::to(&self.collector)) {
            Ok(route) => route.send(&export.headers, export.body.clone()).await,
            Err(cause) => Attempt::lost(&export.headers, cause.clone()),
        };
        match &attempt.outcome {
            Fate::Taken => {
                self.log().account.missing.remove(&export.hash);
            }
            Fate::Later { cause, .. } | Fate::Lost { cause } => {
                self.log().account.last_failure = Some(cause.clone());
            }
        }
        attempt
    }

    /// Waits for deliveries in progress, as long as the client would have.
    pub async fn finish(&self, stop: Stop) {
        self.stop.send_replace(Some(stop));
        let waited = match self.log().waiting_since.map(|since| since.elapsed()) {
            Some(waited) if waited < 3 * PATIENCE => waited,
            // An export that long ago was no part of the client's exit.
            _ => Duration::ZERO,
        };
        let _ = timeout(EXIT_TIMEOUT - waited, self.budget.acquire_many(BUDGET)).await;
    }

    pub fn account(&self) -> Account {
        self.log().account.clone()
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A collector can ask for any pause.
fn after(pause: Duration, deadline: Instant) -> Instant {
    Instant::now().checked_add(pause).unwrap_or(deadline)
}
