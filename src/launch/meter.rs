//! A receiver that feeds the sessions' ledgers. A launcher runs one, and so does its keeper.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::sessions::Sessions;
use crate::claude::events::BatchBuilder;
use crate::model::Note;
use crate::otlp::{Address, Receiver, Sockets, Stopped};

pub struct Meter {
    sessions: Arc<Mutex<Sessions>>,
    receiver: Option<Receiver>,
}

impl Meter {
    pub fn new(sessions: Sessions) -> Self {
        Self { sessions: Arc::new(Mutex::new(sessions)), receiver: None }
    }

    pub fn listen(&mut self, sockets: Sockets, address: &Address) -> io::Result<()> {
        let sessions = self.sessions.clone();
        let deliver = move |delivery| lock(&sessions).accept(delivery);
        self.receiver = Some(Receiver::start::<BatchBuilder>(sockets, address, deliver)?);
        Ok(())
    }

    /// Stops the receiver, notes what went wrong with it, and returns its sockets.
    pub fn stop_listening(&mut self) -> Option<Sockets> {
        let Some(Stopped { sockets, troubles }) = self.receiver.take()?.stop() else {
            self.sessions().note_for_all(&Note::ReceiverFailed);
            return None;
        };
        troubles.into_iter().for_each(|trouble| self.sessions().note_trouble(trouble));
        sockets
    }

    pub fn sessions(&self) -> MutexGuard<'_, Sessions> {
        lock(&self.sessions)
    }
}

/// A panic while counting is reported as a lost export, and the ledgers stay usable.
fn lock(sessions: &Mutex<Sessions>) -> MutexGuard<'_, Sessions> {
    sessions.lock().unwrap_or_else(PoisonError::into_inner)
}
