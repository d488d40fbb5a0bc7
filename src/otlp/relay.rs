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
    /// The hashes of the exports whose delivery goes on.
    under_way: HashSet<u64>,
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
            log: Mutex::new(Log { account, under_way: HashSet::new(), waiting_since: None }),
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
        self.spawn(export.hash, permit, deadline, async move {
            relay.retry(&export, due, deadline).await;
        });
        Some(())
    }

    fn spawn(
        self: &Arc<Self>,
        hash: u64,
        permit: OwnedSemaphorePermit,
        deadline: Instant,
        delivery: impl Future<Output = ()> + Send + 'static,
    ) {
        self.log().under_way.insert(hash);
        let relay = self.clone();
        tokio::spawn(async move {
            let _ = timeout_at(deadline, delivery).await;
            relay.log().under_way.remove(&hash);
            drop(permit);
        });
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
        self.spawn(export.hash, permit, deadline, async move {
            relay.deliver(&export, reply, deadline).await;
        });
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

    /// Returns the account as it stands when the receiver may stop.
    pub async fn finish(&self, stop: Stop) -> Account {
        self.stop.send_replace(Some(stop));
        if stop == Stop::Exit {
            let _ = timeout(self.time_at_exit(), self.idle()).await;
            return self.log().account.clone();
        }
        // By then, each sender has its answer. What a slow collector is still working on is left
        // to run its course here, since to send it again could count it twice.
        let _ = timeout(PATIENCE, self.idle()).await;
        self.stop.send_replace(None);
        let Log { account, under_way, .. } = &mut *self.log();
        account.missing.retain(|hash| !under_way.contains(hash));
        account.clone()
    }

    pub async fn idle(&self) {
        let _ = self.budget.acquire_many(BUDGET).await;
    }

    /// As long as the client would have waited.
    fn time_at_exit(&self) -> Duration {
        let waited = match self.log().waiting_since.map(|since| since.elapsed()) {
            Some(waited) if waited < 3 * PATIENCE => waited,
            // An export that long ago was no part of the client's exit.
            _ => Duration::ZERO,
        };
        EXIT_TIMEOUT - waited
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A collector can ask for any pause.
fn after(pause: Duration, deadline: Instant) -> Instant {
    Instant::now().checked_add(pause).unwrap_or(deadline)
}
