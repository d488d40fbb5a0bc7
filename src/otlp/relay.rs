//! Passes each export on to the user's own collector, and its answer back.
//!
//! The client sends one export at a time, and at exit gives up on the rest after 2 s. A collector
//! that stalls would thus cost us requests, so past `PATIENCE` we answer in its place, and the
//! delivery goes on by itself.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use hyper::{HeaderMap, StatusCode};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::answer::{self, Answer};
use super::route::{Failure, Route};
use super::{Collector, MAX_BODY_BYTES};

const PATIENCE: Duration = Duration::from_millis(500);
/// The client's own limits for one export, and for all that is pending at exit.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Deliveries in progress share this many bytes. Each takes at least a 64th, for its connection.
const BUDGET: u32 = MAX_BODY_BYTES as u32;

pub struct Relay {
    collector: Collector,
    /// Set up at the first export, because loading certificates takes milliseconds.
    route: OnceLock<Result<Route, String>>,
    budget: Arc<Semaphore>,
    log: Mutex<Log>,
}

/// What the collector did not take.
pub struct Trouble {
    /// Without credentials.
    pub address: String,
    pub lost: u64,
    pub exports: u64,
    pub cause: String,
}

#[derive(Default)]
struct Log {
    attempts: u64,
    accepted: u64,
    last_failure: Option<String>,
    /// When the client would stop waiting, if the latest export was its last.
    exit_deadline: Option<Instant>,
}

impl Relay {
    pub fn new(collector: Collector) -> Self {
        let budget = Arc::new(Semaphore::new(BUDGET as usize));
        Self { collector, route: OnceLock::new(), budget, log: Mutex::default() }
    }

    pub async fn pass_on(self: &Arc<Self>, headers: HeaderMap, body: Bytes) -> Answer {
        let stand_in = answer::accepted(&headers);
        self.log().attempts += 1;
        // Behind a delivery that is still going on, the client has waited up to `PATIENCE` already.
        let is_behind = self.budget.available_permits() < BUDGET as usize;
        let waited = if is_behind { PATIENCE } else { Duration::ZERO };
        self.log().exit_deadline = Some(Instant::now() + EXIT_TIMEOUT - waited);
        let share = (body.len() as u32).max(BUDGET / 64);
        let Ok(permit) = self.budget.clone().try_acquire_many_owned(share) else {
            self.log().last_failure = Some("it fell too far behind".to_owned());
            return answer::plain(StatusCode::SERVICE_UNAVAILABLE);
        };
        let (reply, answer) = oneshot::channel();
        let relay = self.clone();
        tokio::spawn(timeout(EXPORT_TIMEOUT, async move {
            relay.deliver(&headers, body, reply).await;
            drop(permit);
        }));
        timeout(PATIENCE, answer).await.ok().and_then(Result::ok).unwrap_or(stand_in)
    }

    async fn deliver(&self, headers: &HeaderMap, body: Bytes, reply: oneshot::Sender<Answer>) {
        let Err(mut unheard) = reply.send(self.attempt(headers, body.clone()).await) else {
            return;
        };
        // The client has had our answer and won't resend, so its retries fall to us.
        while matches!(unheard.status().as_u16(), 429 | 502 | 503 | 504) {
            sleep(RETRY_PAUSE).await;
            unheard = self.attempt(headers, body.clone()).await;
        }
    }

    async fn attempt(&self, headers: &HeaderMap, body: Bytes) -> Answer {
        let result = match self.route.get_or_init(|| Route::to(&self.collector)) {
            Ok(route) => route.send(headers, body).await,
            Err(cause) => Err(Failure::unanswered(cause.clone())),
        };
        match result {
            Ok(answer) => {
                self.log().accepted += 1;
                answer
            }
            Err(Failure { cause, answer }) => {
                self.log().last_failure = Some(cause);
                *answer
            }
        }
    }

    /// Waits for deliveries in progress, as long as the client would have.
    pub async fn finish(&self) {
        let deadline = self.log().exit_deadline;
        if let Some(deadline) = deadline {
            let _ = timeout_at(deadline, self.budget.acquire_many(BUDGET)).await;
        }
    }

    pub fn trouble(&self) -> Option<Trouble> {
        let Log { attempts, accepted, last_failure, .. } = &*self.log();
        let cause = last_failure.as_deref().unwrap_or("it did not answer in time");
        (accepted < attempts).then(|| Trouble {
            address: self.collector.to_string(),
            lost: attempts - accepted,
            exports: *attempts,
            cause: cause.to_owned(),
        })
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
