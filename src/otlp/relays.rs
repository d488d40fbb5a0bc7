//! The relays of one receiver, whose senders need not all have the same collector.

use std::sync::{Arc, Mutex, PoisonError};

use tokio::task::JoinSet;

use super::relay::Relay;
use super::{Collector, Trouble};

#[derive(Default)]
pub struct Relays(Mutex<Vec<Arc<Relay>>>);

impl Relays {
    pub fn to(&self, collector: Collector) -> Arc<Relay> {
        let mut relays = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(relay) = relays.iter().find(|relay| relay.collector == collector) {
            return relay.clone();
        }
        relays.push_mut(Arc::new(Relay::new(collector))).clone()
    }

    /// Lets all finish at once, so that the exit waits no longer than for one.
    pub async fn finish(&self) {
        let finishing = self.all().into_iter().map(|relay| async move { relay.finish().await });
        JoinSet::from_iter(finishing).join_all().await;
    }

    pub fn troubles(&self) -> Vec<Trouble> {
        self.all().iter().filter_map(|relay| relay.trouble()).collect()
    }

    fn all(&self) -> Vec<Arc<Relay>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
