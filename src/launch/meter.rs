//! A running meter: the receiver feeds the books, and the books feed history.
//!
//! A launcher runs one, and so does the keeper that takes over from it.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use super::books::Books;
use super::claims::Claims;
use crate::claude::events::BatchBuilder;
use crate::history::{Entry, Recorder};
use crate::model::Note;
use crate::otlp::{Address, Collector, Receiver, Sockets, Stopped, Trouble};

pub struct Meter {
    books: Arc<Mutex<Books>>,
    receiver: Option<Receiver>,
    /// `None` when history is off.
    recorder: Option<Result<Recorder>>,
}

impl Meter {
    pub fn new(books: Books, history: Option<Result<PathBuf>>) -> Self {
        let recorder = history.map(|path| Ok(Recorder::start(path?)?));
        Self { books: Arc::new(Mutex::new(books)), receiver: None, recorder }
    }

    pub fn listen(
        &mut self,
        sockets: Sockets,
        address: &Address,
        relay: Option<Collector>,
    ) -> io::Result<()> {
        let books = self.books.clone();
        let intake = self.recorder().map(Recorder::intake);
        let deliver = move |delivery| {
            let entries = lock(&books).accept(delivery);
            if let Some(store) = &intake {
                entries.into_iter().for_each(store);
            }
        };
        self.receiver = Some(Receiver::start::<BatchBuilder>(sockets, address, relay, deliver)?);
        Ok(())
    }

    /// Stops the receiver, notes what went wrong with it, and returns its sockets.
    pub fn stop_listening(&mut self) -> Option<Sockets> {
        let Some(Stopped { sockets, relay_trouble }) = self.receiver.take()?.stop() else {
            self.note(Note::ReceiverFailed);
            return None;
        };
        if let Some(Trouble { address, lost, exports, cause }) = relay_trouble {
            self.note(Note::Collector { address, lost, exports, cause });
        }
        sockets
    }

    pub fn note(&self, note: Note) {
        self.books().own.launch.add_note(note);
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.books)
    }

    /// `None` for a launch that can't reach the background service.
    pub fn claims<T>(&self, consult: impl FnOnce(&mut Claims) -> T) -> Option<T> {
        self.books().claims.as_mut().map(consult)
    }

    pub fn store(&self, entries: impl IntoIterator<Item = Entry>) {
        if let Some(recorder) = self.recorder() {
            entries.into_iter().for_each(recorder.intake());
        }
    }

    /// Waits until all is stored. `None` when history is off.
    pub fn close_history(&mut self) -> Option<Result<()>> {
        self.recorder.take().map(|recorder| recorder?.finish())
    }

    fn recorder(&self) -> Option<&Recorder> {
        self.recorder.as_ref()?.as_ref().ok()
    }
}

/// A panic while counting is reported as a lost export, and the books stay usable.
fn lock(books: &Mutex<Books>) -> MutexGuard<'_, Books> {
    books.lock().unwrap_or_else(PoisonError::into_inner)
}
