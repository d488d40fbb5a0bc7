//! A receiver that feeds the sessions' ledgers. A launcher runs one, and so does its keeper.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use super::sessions::Sessions;
use crate::claude::events::BatchBuilder;
use crate::model::Code;
use crate::otlp::{Receiver, Sockets, Stop, Stopped};

pub struct Meter {
    sessions: Arc<Mutex<Sessions>>,
    receiver: Option<Receiver>,
    stopped: Option<Receiver>,
}

impl Meter {
    pub fn new(sessions: Sessions) -> Self {
        Self { sessions: Arc::new(Mutex::new(sessions)), receiver: None, stopped: None }
    }

    /// At the address of the sessions' port.
    pub fn listen(&mut self, sockets: Sockets) -> io::Result<()> {
        let address = self.sessions().port.as_ref().ok_or(io::ErrorKind::NotFound)?.address.clone();
        let accounts = mem::take(&mut self.sessions().accounts);
        let sessions = self.sessions.clone();
        let deliver = move |delivery, headers: &_| lock(&sessions).accept(delivery, headers);
        let receiver = Receiver::start::<BatchBuilder>(sockets, &address, accounts, deliver)?;
        self.receiver = Some(receiver);
        Ok(())
    }

    /// Stops the receiver, and returns its sockets unless it has crashed.
    pub fn stop_listening(&mut self, stop: Stop) -> Option<Sockets> {
        let receiver = self.stopped.insert(self.receiver.take()?);
        let Some(Stopped { sockets, accounts }) = receiver.stop(stop) else {
            self.sessions().note_for_all(&Code::ReceiverFailed.into());
            return None;
        };
        self.sessions().accounts = accounts;
        sockets
    }

    pub fn await_relays(self) {
        self.stopped.into_iter().for_each(Receiver::await_relays);
    }

    pub fn sessions(&self) -> MutexGuard<'_, Sessions> {
        lock(&self.sessions)
    }
}

/// A panic while counting is reported as a lost export, and the ledgers stay usable.
fn lock(sessions: &Mutex<Sessions>) -> MutexGuard<'_, Sessions> {
    sessions.lock().unwrap_or_else(PoisonError::into_inner)
}
