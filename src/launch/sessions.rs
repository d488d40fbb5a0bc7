//! The rows that one port counts for, and their way into history.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, mem};

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::attribution::{self, Evidence, Foreground, Owner};
use super::log;
use super::port::{Port, Starter};
use crate::analysis::{Ledger, Seen};
use crate::claude::arguments::Mode;
use crate::claude::repository;
use crate::claude::service::Listed;
use crate::history::{self, Entry, Recorder};
use crate::model::figures::counted;
use crate::model::{Batch, Code, Event, Kind, Launch, LaunchKind, Note, Progress, Work};
use crate::otlp::{Account, Collector, Delivery, Target};
use crate::process;

/// All of it but the journal can move to a keeper.
#[derive(Default, Serialize, Deserialize)]
pub struct Sessions {
    /// `None` for a launch that receives nothing itself.
    pub port: Option<Port>,
    /// `None` once the launch's own work has ended.
    pub own: Option<Own>,
    /// That of the launch's own client.
    pub collector: Option<Collector>,
    /// Those of the relays, while no receiver runs.
    pub accounts: Vec<Account>,
    /// The background sessions, by their first id.
    pub workers: BTreeMap<String, Worker>,
    /// The first id that belongs to each id of a background session.
    first_ids: BTreeMap<String, String>,
    seen: Seen,
    #[serde(skip)]
    pub journal: Journal,
}

/// The launch's own work.
#[derive(Serialize, Deserialize)]
pub struct Own {
    pub ledger: Ledger,
    pub foreground: Foreground,
    pub starter: Starter,
    /// Whether we got to one of its exports only after it had ended. It waits for each answer,
    /// so it gave up on us, and dropped what it had not sent yet.
    pub was_heard_late: bool,
    /// What this process has heard, for the summary.
    #[serde(skip)]
    pub work: Work,
}

impl Own {
    pub fn new(ledger: Ledger, foreground: Foreground, starter: Starter) -> Self {
        Self { ledger, foreground, starter, was_heard_late: false, work: Work::default() }
    }

    pub fn standing(&self, progress: Progress) -> Launch {
        let mut row = self.ledger.standing(progress);
        if !self.foreground.runs_session() {
            row.remove_notes(|note| note.code == Code::NoEvents);
        }
        row
    }
}

/// A session of the background service.
#[derive(Serialize, Deserialize)]
pub struct Worker {
    pub ledger: Ledger,
    /// Where its logs go. `None` until that has been worked out for its present process.
    pub target: Option<Option<Target>>,
    /// The service starts some ahead of need. History does not show them.
    is_spare: bool,
    pid: Option<u32>,
}

impl Worker {
    /// `None` if the client did not name its process.
    pub fn is_alive(&self) -> Option<bool> {
        self.pid.map(process::is_alive)
    }

    /// Whether it has got a new process, or is a spare that has been put to work.
    fn has_changed(&self, event: &Event) -> bool {
        event.sequence == Some(0) || (self.is_spare && matches!(event.kind, Kind::Request(_)))
    }
}

impl Sessions {
    pub fn new(port: Option<Port>, own: Option<Own>, collector: Option<Collector>) -> Self {
        Self { port, own, collector, ..Self::default() }
    }

    /// Whether only the client's list of sessions can tell whose event this is.
    pub fn is_in_question(&mut self, event: &Event) -> bool {
        if let Some(worker) = self.worker(&event.session) {
            return worker.has_changed(event) || worker.target.is_none();
        }
        let Some(Own { foreground, starter, .. }) = &self.own else { return true };
        if foreground.sessions.contains(&event.session) || foreground.mode == Mode::Print {
            return false;
        }
        // The service's files may have moved, so these two signs count without them.
        !foreground.runs_session()
            || (starter.is_exact && foreground.is_second_process(event))
            || self.port.as_mut().is_some_and(Port::is_shared)
    }

    pub fn worker(&mut self, session: &str) -> Option<&mut Worker> {
        self.workers.get_mut(self.first_ids.get(session)?)
    }

    /// Counts each event once, and returns when the journal has it.
    pub fn count(&mut self, delivery: Delivery<Batch>, listing: &[Listed]) {
        let batches = delivery.unwrap_or_else(|cause| {
            log::write(format_args!("refused an export: {cause}"));
            self.open_ledgers().for_each(|ledger| ledger.record_refusal(cause.to_owned()));
            Vec::new()
        });
        let (now_ms, mut news) =
            (Timestamp::now().as_millisecond(), BTreeMap::<Owner, Work>::new());
        for Batch { version, events, unreadable } in batches {
            log::write(format_args!("export: {} events, {unreadable} unreadable", events.len()));
            for event in events {
                if self.seen.insert(event.fingerprint) {
                    let owner = self.record(&event, &version, listing);
                    news.entry(owner).or_default().add(event, now_ms);
                }
            }
            if unreadable > 0 {
                self.open_ledgers().for_each(|ledger| ledger.record_unreadable(unreadable));
            }
        }
        for (owner, work) in news {
            let running = Progress::running_here();
            match (owner, &mut self.own) {
                (Owner::Launch, Some(own)) => {
                    let ends_with_client =
                        matches!(own.foreground.mode, Mode::Print | Mode::Interactive);
                    own.was_heard_late |= ends_with_client && !process::is_alive(own.starter.pid);
                    let entry = Entry { launch: own.ledger.standing(running), work };
                    if own.foreground.runs_session() || !entry.work.is_empty() {
                        self.journal.add(&entry);
                    }
                    own.work.append(entry.work);
                }
                (Owner::Background(id), _) if !self.workers[&id].is_spare => {
                    self.journal
                        .add(&Entry { launch: self.workers[&id].ledger.standing(running), work });
                }
                _ => {}
            }
        }
    }

    fn record(&mut self, event: &Event, version: &str, listing: &[Listed]) -> Owner {
        // An ended background session can go on in a terminal, under the same id.
        let listed = listing.iter().filter(|session| session.session_id == event.session);
        let listed = listed.max_by_key(|session| session.pid.is_some());
        let owner = self.owner_of(event, listed);
        let Owner::Background(id) = &owner else {
            let own = self.own.as_mut().expect("only a launch with own work is an owner");
            own.foreground.take_in(event);
            own.ledger.record(event, version);
            return owner;
        };

        let is_new_id = self.first_ids.insert(event.session.clone(), id.clone()).is_none();
        let worker = self.workers.entry(id.clone()).or_insert_with(|| spare(id));
        if worker.has_changed(event) && (event.sequence == Some(0) || worker.target == Some(None)) {
            worker.target = None;
        }
        let is_working = listed.is_some() || matches!(event.kind, Kind::Request(_));
        if is_working && (is_new_id || worker.has_changed(event)) {
            (worker.is_spare, worker.pid) = (false, listed.and_then(|session| session.pid));
            let row = &mut worker.ledger.launch;
            if let (Some(folder), None) = (listed.and_then(|s| s.cwd.as_ref()), &row.folder) {
                set_folder(row, folder.as_ref());
            }
            self.port.iter_mut().for_each(Port::confirm);
        }
        worker.ledger.record(event, version);
        owner
    }

    fn owner_of(&mut self, event: &Event, listed: Option<&Listed>) -> Owner {
        let own = self.own.as_ref().map(|own| &own.foreground);
        if let Some(id) = self.first_ids.get(&event.session) {
            return Owner::Background(id.clone());
        } else if own.is_some_and(|own| own.sessions.contains(&event.session)) {
            return Owner::Launch;
        }
        let rows =
            self.workers.iter().map(|(id, w)| (id.as_str(), w.ledger.is_continued_by(event)));
        let is_shared = self.port.as_mut().is_some_and(Port::is_shared);
        attribution::owner(Evidence { event, own, is_shared, listed, rows: &Vec::from_iter(rows) })
    }

    /// Where the export of this session goes. One that names none could be anybody's.
    pub fn target_of(&mut self, session: Option<&str>) -> Option<Target> {
        let own = self.collector.clone().map(|collector| Target { collector, encoding: None });
        let Some(session) = session else {
            let is_alike =
                |worker: &Worker| collector_of(&worker.target) == self.collector.as_ref();
            return if self.workers.values().all(is_alike) { own } else { None };
        };
        self.worker(session).map_or(own, |worker| worker.target.clone().flatten())
    }

    /// Those that a lost export may have been meant for.
    fn open_ledgers(&mut self) -> impl Iterator<Item = &mut Ledger> {
        let open = self.workers.values_mut().filter(|worker| worker.is_alive() != Some(false));
        open.map(|worker| &mut worker.ledger).chain(self.own.iter_mut().map(|own| &mut own.ledger))
    }

    pub fn note_receiver_failure(&mut self) {
        self.open_ledgers().for_each(|ledger| ledger.launch.add_note(Code::ReceiverFailed.into()));
    }

    /// Tells each session what its collector has missed. With `goes_on`, what still waits for
    /// another attempt is left to the next receiver.
    pub fn settle_accounts(&mut self, goes_on: bool) {
        for mut account in mem::take(&mut self.accounts) {
            if goes_on {
                self.accounts.push(account.split_off_unsent());
            }
            let (collector, lost) = (&account.collector, account.missing.len());
            let exports = counted(account.exports, "export");
            let cause = account.last_failure.as_deref().unwrap_or("it did not answer in time");
            let text =
                format!("Your collector at {collector} did not take {lost} of {exports}: {cause}.");
            let own = self.own.iter_mut().map(|own| (self.collector.as_ref(), &mut own.ledger));
            let workers =
                self.workers.values_mut().map(|w| (collector_of(&w.target), &mut w.ledger));
            for (_, ledger) in
                own.chain(workers).filter(|(to, _)| lost > 0 && *to == Some(collector))
            {
                ledger.launch.add_note(Note::new(Code::Collector, &text));
            }
        }
    }

    /// A look at the service's sessions is no launch to remember.
    pub fn save_own(&mut self, own: &Own, progress: Progress) {
        let row = own.standing(progress);
        if own.foreground.runs_session() || !row.is_uneventful() {
            self.journal.save(row);
        }
    }

    /// In a keeper, once the processes of the launch's own work have ended.
    pub fn end_own_work(&mut self) {
        let Some(mut own) = self.own.take() else { return };
        let row = &mut own.ledger.launch;
        row.remove_notes(|note| note.code == Code::Background);
        // Only this launch's client has the port's settings file, so any session with it is its.
        let has_file = self.port.as_ref().is_some_and(|port| port.access.is_in_settings);
        let moved: Vec<String> = self.background(false).into_iter().map(|row| row.id).collect();
        if has_file && !moved.is_empty() {
            row.add_note(background_note(&moved, &[], &row.id, true));
        }
        self.save_own(&own, Progress::Ended);
    }

    /// How each background session stands, if this process `goes_on` receiving or not.
    pub fn background(&self, goes_on: bool) -> Vec<Launch> {
        let rows = self.workers.values().filter(|worker| !worker.is_spare).map(|worker| {
            let is_running = goes_on && worker.is_alive() != Some(false);
            worker.ledger.standing(if is_running {
                Progress::running_here()
            } else {
                Progress::Ended
            })
        });
        rows.collect()
    }
}

/// Says where work went on: in these background sessions, or else in these tmux sessions.
pub fn background_note(
    sessions: &[String],
    panes: &[String],
    launch: &str,
    is_stored: bool,
) -> Note {
    let (work, rows) = match (sessions, panes) {
        ([], []) => {
            let text = "Work may have gone to the background: we got no list of the sessions.";
            return Note::new(Code::Background, text);
        }
        ([], _) => (
            format!("Still running: tmux session {}", panes.join(" and ")),
            &[launch.to_owned()][..],
        ),
        _ => (format!("Work went to background session {}", sessions.join(" and ")), sessions),
    };
    if !is_stored {
        return Note::new(
            Code::Background,
            format!("{work}. History is off, so the figures are not kept."),
        );
    }
    let commands = rows.iter().map(|id| format!("`claude-metered meter last --launch {id}`"));
    Note::new(
        Code::Background,
        format!("{work}. For the figures: {}", Vec::from_iter(commands).join(" and ")),
    )
}

fn collector_of(target: &Option<Option<Target>>) -> Option<&Collector> {
    Some(&target.as_ref()?.as_ref()?.collector)
}

fn spare(session: &str) -> Worker {
    log::write(format_args!("background session {session} has been heard"));
    let now = Timestamp::now();
    // The user can turn session ids off.
    let id = if session.is_empty() { Launch::id_from(&now.to_string()) } else { session.into() };
    let row = Launch::new(id, LaunchKind::Background, now.as_millisecond());
    Worker { ledger: Ledger::new(row, Vec::new()), target: None, is_spare: true, pid: None }
}

/// Its project is the main checkout of the folder's repository. A home folder that is itself a
/// repository, for its dot files, is not the project of all that lies in it.
pub fn set_folder(row: &mut Launch, folder: &Path) {
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let found = repository::find(folder).filter(|found| Some(&found.root) != home.as_ref());
    let project = found.map_or(folder.to_owned(), |found| found.main_checkout);
    row.folder = Some(folder.to_string_lossy().into_owned());
    row.project = Some(project.to_string_lossy().into_owned());
}

/// This process's journal, which is made at the first entry.
#[derive(Default)]
pub struct Journal {
    pub is_on: bool,
    recorder: Option<Result<Recorder>>,
    /// What it has been told of each row.
    rows: BTreeMap<String, Launch>,
}

impl Journal {
    pub fn save(&mut self, launch: Launch) {
        self.add(&Entry { launch, work: Work::default() });
    }

    fn add(&mut self, entry: &Entry) {
        let before = self.rows.insert(entry.launch.id.clone(), entry.launch.clone());
        if entry.work.is_empty() && before.as_ref() == Some(&entry.launch) {
            return;
        }
        let start = || Ok(Recorder::start(&history::path()?)?);
        if self.is_on
            && let Ok(recorder) = self.recorder.get_or_insert_with(start)
        {
            recorder.record(entry);
        }
    }

    /// Returns the history that it is for, unless nothing was stored.
    pub fn close(&mut self) -> Result<Option<PathBuf>> {
        let Some(recorder) = self.recorder.take() else { return Ok(None) };
        recorder?.finish()?;
        history::path().map(Some)
    }
}
