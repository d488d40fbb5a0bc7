//! The figures of a launch and of each background session, and their way into history.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, mem};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::analysis::{Ledger, Seen};
use crate::claude::repository;
use crate::history::{self, Entry, Recorder};
use crate::model::{Choice, Event, Launch, LaunchKind, Note, Progress, Summary, Work};
use crate::process;

const HISTORY_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default, Serialize, Deserialize)]
pub struct Ledgers {
    by_id: BTreeMap<String, Ledger>,
    seen: Seen,
    /// The database, unless history is off.
    history: Option<PathBuf>,
    #[serde(skip)]
    recorder: Option<Result<Recorder>>,
    /// What history has not been given yet.
    #[serde(skip)]
    unsaved: BTreeMap<String, Work>,
    /// What the launch's own client has done, for its summary.
    #[serde(skip)]
    own_work: Work,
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

    /// Its project is the main checkout of the folder's repository. A home folder that is itself a
    /// repository, for its dot files, is not the project of all that lies in it.
    pub fn set_folder(&mut self, id: &str, folder: &Path) {
        let home = env::home_dir().and_then(|home| home.canonicalize().ok());
        let found = repository::find(folder).filter(|found| Some(&found.root) != home.as_ref());
        let project = found.map_or(folder.to_owned(), |found| found.main_checkout);
        let launch = self.launch(id);
        launch.folder = Some(folder.to_string_lossy().into_owned());
        launch.project = Some(project.to_string_lossy().into_owned());
    }

    /// False for an event that the client has sent before.
    pub fn is_new(&mut self, event: &Event) -> bool {
        self.seen.insert(event.fingerprint)
    }

    /// Whether the event carries on the numbering of a process that this ledger has heard.
    pub fn is_continued_by(&self, id: &str, event: &Event) -> bool {
        self.by_id[id].is_continued_by(event)
    }

    pub fn record(&mut self, id: &str, event: Event, version: &str) {
        self.ledger(id).record(&event, version);
        if !self.unsaved.contains_key(id) {
            self.unsaved.insert(id.to_owned(), Work::default());
        }
        let time_ms = event.time_ms.unwrap_or_else(|| Timestamp::now().as_millisecond());
        self.unsaved.get_mut(id).expect("it was just added").add(event, time_ms);
    }

    pub fn record_unreadable(&mut self, id: &str, records: u64) {
        self.ledger(id).record_unreadable(records);
    }

    pub fn record_refusal(&mut self, id: &str, cause: &str) {
        self.ledger(id).record_refusal(cause.to_owned());
    }

    pub fn standing(&self, id: &str, progress: Progress) -> Launch {
        self.by_id[id].standing(progress)
    }

    pub fn save_requests(&mut self) {
        for (id, work) in mem::take(&mut self.unsaved) {
            if work.is_empty() {
                continue;
            }
            let entry = Entry { launch: self.standing(&id, Progress::running_here()), work };
            self.store(&entry);
            if entry.launch.kind != LaunchKind::Background {
                self.own_work.append(entry.work);
            }
        }
    }

    pub fn save(&mut self, launch: Launch) {
        self.store(&Entry { launch, work: Work::default() });
    }

    /// Of the launch's own work. History adds to it, unless its disk does not answer.
    pub fn summarise(&mut self, launch: Launch) -> Summary {
        let work = Arc::new(mem::take(&mut self.own_work));
        let path = self.history.clone().filter(|_| launch.counted > 0);
        let (same_launch, same_work) = (launch.clone(), work.clone());
        let with_history = move || history::summarise(path.as_deref(), same_launch, &same_work);
        process::within(HISTORY_PATIENCE, with_history)
            .unwrap_or_else(|| history::summarise(None, launch, &work))
    }

    /// What does not travel with the ledgers: the own client's work, and whether we have a journal.
    pub fn own_share(&mut self) -> (Work, bool) {
        (mem::take(&mut self.own_work), self.recorder.is_some())
    }

    /// For ledgers that have come back from a keeper, which heard `own_work`.
    pub fn carry_on(&mut self, before: &mut Self, own_work: Work) {
        self.recorder = before.recorder.take();
        self.own_work = mem::take(&mut before.own_work);
        self.own_work.append(own_work);
    }

    /// Ends the journal, and returns the database that it is for.
    pub fn close(&mut self) -> Result<Option<PathBuf>, Note> {
        let Some(recorder) = self.recorder.take() else { return Ok(None) };
        match recorder.and_then(Recorder::finish) {
            Ok(()) => Ok(self.history.clone()),
            Err(error) => Err(history::as_note(&error)),
        }
    }

    fn store(&mut self, entry: &Entry) {
        if let (None, Some(path)) = (&self.recorder, &self.history) {
            self.recorder = Some(Recorder::start(path).map_err(Into::into));
        }
        if let Some(Ok(recorder)) = &self.recorder {
            recorder.record(entry);
        }
    }

    fn ledger(&mut self, id: &str) -> &mut Ledger {
        self.by_id.get_mut(id).expect("the ledger is open")
    }
}
