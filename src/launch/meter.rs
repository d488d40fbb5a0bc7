//! A receiver that counts for the sessions. A launcher runs one, and so does its keeper.

use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use hyper::HeaderMap;

use super::routing::Sender;
use super::sessions::Sessions;
use crate::claude::events::BatchBuilder;
use crate::claude::{Client, service};
use crate::history;
use crate::model::Batch;
use crate::otlp::{Collector, Counting, Delivery, Receiver, Server};

pub struct Meter {
    pub client: Client,
    sessions: Mutex<Sessions>,
    receiver: Mutex<Option<Receiver>>,
}

impl Meter {
    pub fn new(mut sessions: Sessions, client: Client, may_store: bool) -> Arc<Self> {
        sessions.journal.is_on = may_store && history::is_on();
        Arc::new(Self { client, sessions: sessions.into(), receiver: None.into() })
    }

    /// A panic while counting is reported as a lost export, and the ledgers stay usable.
    pub fn sessions(&self) -> MutexGuard<'_, Sessions> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start(self: &Arc<Self>, server: io::Result<Server>) {
        let (accounts, meter) = (mem::take(&mut self.sessions().accounts), self.clone());
        let count = move |delivery, headers: &_| meter.count(delivery, headers);
        match server.and_then(|server| server.start::<BatchBuilder>(accounts, count)) {
            Ok(receiver) => *self.receiver.lock().expect("nothing panics with it") = Some(receiver),
            Err(_) => self.sessions().note_receiver_failure(),
        }
    }

    /// Goes on at a port that a receiver has had before.
    pub fn resume(self: &Arc<Self>, listener: TcpListener) {
        let address = self.sessions().port.as_ref().map(|port| port.address.clone());
        self.start(Server::on(listener, address.expect("a listener has a port")));
    }

    /// Returns the port, unless there was no receiver or it has crashed.
    pub fn stop(&self) -> Option<TcpListener> {
        let receiver = self.receiver.lock().ok()?.take()?;
        let Some((listener, accounts)) = receiver.stop() else {
            self.sessions().note_receiver_failure();
            return None;
        };
        self.sessions().accounts = accounts;
        Some(listener)
    }

    fn count(self: &Arc<Self>, delivery: Delivery<Batch>, headers: &HeaderMap) -> Counting {
        let mut sessions = self.sessions();
        let events = || delivery.iter().flatten().flat_map(|batch| &batch.events);
        // An export comes from one process, and so from one session.
        let first = events().next();
        if let Some(first) = first
            && events().any(|event| sessions.is_in_question(event))
        {
            let (meter, sender) = (self.clone(), Sender::new(first, headers));
            return Counting::Slow(Box::new(move || meter.ask_and_count(delivery, &sender)));
        }
        let session = first.map(|event| event.session.clone());
        sessions.count(delivery, &[]);
        Counting::Done(sessions.collector_of(session.as_deref()))
    }

    /// The client takes up to seconds to answer, so no lock is held while it is asked.
    fn ask_and_count(&self, delivery: Delivery<Batch>, sender: &Sender) -> Option<Collector> {
        let listing = service::sessions(&self.client).unwrap_or_default();
        let mut sessions = self.sessions();
        sessions.count(delivery, &listing);
        if let Some(worker) = sessions.worker(&sender.session).filter(|worker| !worker.is_routed) {
            let (row, own) = (worker.ledger.launch.id.clone(), sessions.collector.clone());
            drop(sessions);
            let found = sender.route(&row, own.as_ref(), &self.client);
            sessions = self.sessions();
            sessions.worker(&sender.session)?.route(found);
        }
        sessions.collector_of(Some(&sender.session))
    }
}
