//! A receiver that counts for the sessions. A launcher runs one, and so does its keeper.

use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use hyper::HeaderMap;

use super::routing::{self, First};
use super::sessions::Sessions;
use crate::claude::client::Client;
use crate::claude::events::BatchBuilder;
use crate::claude::service;
use crate::history;
use crate::model::{Batch, Code};
use crate::otlp::{Collector, Counting, Delivery, Receiver, Server};

pub struct Meter {
    pub client: Client,
    sessions: Arc<Mutex<Sessions>>,
    receiver: Option<Receiver>,
}

impl Meter {
    pub fn new(mut sessions: Sessions, client: Client, may_store: bool) -> Self {
        sessions.journal.is_on = may_store && history::is_on();
        Self { client, sessions: Arc::new(Mutex::new(sessions)), receiver: None }
    }

    pub fn sessions(&self) -> MutexGuard<'_, Sessions> {
        lock(&self.sessions)
    }

    pub fn start(&mut self, server: io::Result<Server>) {
        let accounts = mem::take(&mut self.sessions().accounts);
        let (sessions, client) = (self.sessions.clone(), self.client.clone());
        let count = move |delivery, headers: &_| count(&sessions, &client, delivery, headers);
        self.receiver =
            server.and_then(|server| server.start::<BatchBuilder>(accounts, count)).ok();
        if self.receiver.is_none() {
            self.sessions().note_receiver_failure();
        }
    }

    /// Goes on at a port that a receiver has had before.
    pub fn resume(&mut self, listener: TcpListener) {
        let address = self.sessions().port.as_ref().map(|port| port.address.clone());
        self.start(Server::on(listener, address.expect("a listener has a port")));
    }

    /// Returns the port, unless there was no receiver or it has crashed.
    pub fn stop(&mut self) -> Option<TcpListener> {
        let Some((listener, accounts)) = self.receiver.take()?.stop() else {
            self.sessions().note_receiver_failure();
            return None;
        };
        self.sessions().accounts = accounts;
        Some(listener)
    }
}

/// A panic while counting is reported as a lost export, and the ledgers stay usable.
fn lock(sessions: &Mutex<Sessions>) -> MutexGuard<'_, Sessions> {
    sessions.lock().unwrap_or_else(PoisonError::into_inner)
}

fn count(
    shared: &Arc<Mutex<Sessions>>,
    client: &Client,
    delivery: Delivery<Batch>,
    headers: &HeaderMap,
) -> Counting {
    let mut sessions = lock(shared);
    let mut events = delivery.iter().flatten().flat_map(|batch| &batch.events).peekable();
    // An export comes from one process, and so from one session.
    let first = events.peek().map(|event| First::new(event));
    match (first, events.any(|event| sessions.is_in_question(event))) {
        (Some(first), true) => {
            let (shared, client, headers) = (shared.clone(), client.clone(), headers.clone());
            Counting::Slow(Box::new(move || {
                ask_and_count(&shared, &client, delivery, &first, &headers)
            }))
        }
        (first, _) => {
            sessions.count(delivery, &[]);
            Counting::Done(sessions.collector_of(first.as_ref().map(|first| &*first.session)))
        }
    }
}

/// The client takes up to seconds to answer, so no lock is held while it is asked.
fn ask_and_count(
    shared: &Mutex<Sessions>,
    client: &Client,
    delivery: Delivery<Batch>,
    first: &First,
    headers: &HeaderMap,
) -> Option<Collector> {
    let listing = service::sessions(client).unwrap_or_default();
    let mut sessions = lock(shared);
    sessions.count(delivery, &listing);
    let own = sessions.collector.clone();
    let row = match sessions.worker(&first.session) {
        Some(worker) if !worker.is_routed => worker.ledger.launch.id.clone(),
        _ => return sessions.collector_of(Some(&first.session)),
    };
    drop(sessions);

    let found = routing::find(&row, first, headers, own.as_ref(), client);
    let mut sessions = lock(shared);
    let worker = sessions.worker(&first.session)?;
    worker.is_routed = true;
    worker.collector = found.unwrap_or_else(|note| {
        worker.ledger.launch.remove_notes(|old| old.code == Code::Bypassed);
        worker.ledger.launch.add_note(note);
        None
    });
    worker.collector.clone()
}
