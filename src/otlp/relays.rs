//! The relays of one receiver, whose senders need not all have the same collector.

use std::sync::{Arc, Mutex, PoisonError};

use tokio::task::JoinSet;

use super::relay::{Relay, Stop};
use super::{Account, Collector};

pub struct Relays(Mutex<Vec<Arc<Relay>>>);

impl Relays {
    pub fn start(accounts: Vec<Account>) -> Self {
        Self(Mutex::new(accounts.into_iter().map(Relay::start).collect()))
    }

    pub fn to(&self, collector: Collector) -> Arc<Relay> {
        let mut relays = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(relay) = relays.iter().find(|relay| relay.collector == collector) {
            return relay.clone();
        }
        relays.push_mut(Relay::start(Account::new(collector))).clone()
    }

    /// Lets all finish at once, so that the exit waits no longer than for one.
    pub async fn finish(&self, stop: Stop) -> Vec<Account> {
        let finishing = self.all().into_iter().map(|relay| async move { relay.finish(stop).await });
        JoinSet::from_iter(finishing).join_all().await
    }

    pub async fn idle(&self) {
        for relay in self.all() {
            relay.idle().await;
        }
    }

    fn all(&self) -> Vec<Arc<Relay>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
