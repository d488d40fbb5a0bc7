//! The figures of a launch and of each background session, and their way into history.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::analysis::{Ledger, Seen};
use crate::history::{self, Entry, Recorder};
use crate::model::{Choice, Event, Kind, Launch, Note, Progress, Summary};

#[derive(Default, Serialize, Deserialize)]
pub struct Ledgers {
    by_id: BTreeMap<String, Ledger>,
    seen: Seen,
    /// The database, unless history is off.
    history: Option<PathBuf>,
    #[serde(skip)]
    recorder: Option<Result<Recorder>>,
    /// The requests that history has not been given yet.
    #[serde(skip)]
    unsaved: BTreeMap<String, Vec<Event>>,
}

impl Ledgers {
    /// Ledgers that go to the user's history, if that is on.
    pub fn stored() -> Self {
        match history::is_on().then(history::path) {
            Some(Err(error)) => Self { recorder: Some(Err(error)), ..Self::default() },
            path => Self { history: path.and_then(Result::ok), ..Self::default() },
        }
    }

    pub fn is_stored(&self) -> bool {
        self.history.is_some()
    }

    pub fn open(&mut self, launch: Launch, choices: Vec<Choice>) {
        self.by_id.insert(launch.id.clone(), Ledger::new(launch, choices));
    }

    pub fn launch(&mut self, id: &str) -> &mut Launch {
        &mut self.ledger(id).launch
    }

    /// False for an event that the client has sent before.
    pub fn is_new(&mut self, event: &Event) -> bool {
        self.seen.insert(event.fingerprint)
    }

    /// Whether the event carries on the numbering of a process that this ledger has heard.
    pub fn is_continued_by(&self, id: &str, event: &Event) -> bool {
        self.by_id[id].is_continued_by(event)
    }

    pub fn record(&mut self, id: &str, mut event: Event, version: &str) {
        self.ledger(id).record(&event, version);
        if let Kind::Request(request) = &mut event.kind {
            request.time_ms.get_or_insert_with(|| Timestamp::now().as_millisecond());
            self.unsaved.entry(id.to_owned()).or_default().push(event);
        }
    }

    pub fn record_unreadable(&mut self, id: &str, records: u64) {
        self.ledger(id).record_unreadable(records);
    }

    pub fn record_refusal(&mut self, id: &str, cause: &str) {
        self.ledger(id).record_refusal(cause.to_owned());
    }

    pub fn summary(&self, id: &str, progress: Progress) -> Summary {
        self.by_id[id].summary(progress)
    }

    pub fn save_requests(&mut self) {
        while let Some((id, events)) = self.unsaved.pop_first() {
            let launch = self.summary(&id, Progress::running_here()).launch;
            self.store(Entry { launch, events });
        }
    }

    pub fn save(&mut self, launch: Launch) {
        self.store(Entry { launch, events: Vec::new() });
    }

    /// Waits until all is stored, and returns the database if anything went there.
    pub fn close(&mut self) -> Result<Option<PathBuf>, Note> {
        let Some(recorder) = self.recorder.take() else { return Ok(None) };
        match recorder.and_then(Recorder::finish) {
            Ok(()) => Ok(self.history.clone()),
            Err(error) => Err(Note::History { error: history::explain(&error) }),
        }
    }

    fn store(&mut self, entry: Entry) {
        if let (None, Some(path)) = (&self.recorder, &self.history) {
            self.recorder = Some(Recorder::start(path.clone()).map_err(Into::into));
        }
        if let Some(Ok(recorder)) = &self.recorder {
            recorder.intake()(entry);
        }
    }

    fn ledger(&mut self, id: &str) -> &mut Ledger {
        self.by_id.get_mut(id).expect("the ledger is open")
    }
}
