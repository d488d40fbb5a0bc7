//! Counts each event once: for the launch, or for the background session that sent it.
//!
//! Every session of a service reports to the launch that started it, whoever started the session.
//! So while a service may know our port, the client is asked what each new session is.

use std::collections::BTreeMap;
use std::mem;

use hyper::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::foreground::Foreground;
use super::ledgers::Ledgers;
use super::log;
use super::port::Port;
use super::routes::{First, Routes};
use crate::claude::client::Client;
use crate::claude::service::{self, Listed as Session};
use crate::model::{Batch, Code, Event, Kind, Launch, LaunchKind, Note, Progress};
use crate::otlp::{Account, Delivery, Target, Trouble};
use crate::process;

#[derive(Serialize, Deserialize)]
pub struct Sessions {
    pub ledgers: Ledgers,
    #[serde(skip, default = "located")]
    pub client: Client,
    /// `None` for a launch that receives nothing itself.
    pub port: Option<Port>,
    /// `None` once the launch's own work has ended.
    pub own: Option<Foreground>,
    pub routes: Routes,
    /// Those of the relays, while no receiver runs.
    pub accounts: Vec<Account>,
    /// The background sessions, by the id of their ledgers.
    workers: BTreeMap<String, Worker>,
    /// The ledger of each background session id. `/clear` gives one session several.
    ledger_ids: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Worker {
    /// The service starts some ahead of need. History does not show them.
    Spare,
    Working {
        pid: Option<u32>,
    },
}

impl Sessions {
    pub fn new(
        ledgers: Ledgers,
        client: Client,
        port: Option<Port>,
        own: Option<Foreground>,
    ) -> Self {
        Self {
            ledgers,
            client: client,
            port,
            own,
            routes: Routes::default(),
            accounts: Vec::new(),
            workers: [].into(),
            ledger_ids: [].into(),
        }
    }

    /// Counts an export, and says which collector would have got it.
    pub fn accept(&mut self, delivery: Delivery<Batch>, headers: &HeaderMap) -> Option<Target> {
        // An export comes from one process, and so from one session.
        let first = delivery.iter().flatten().find_map(|batch| batch.events.first());
        let sender = first.map(|event| event.session.clone());
        match delivery {
            Ok(batches) => batches.into_iter().for_each(|batch| self.accept_batch(batch, headers)),
            Err(cause) => {
                log::write(format_args!("refused an export: {cause}"));
                for id in self.open_ledgers() {
                    self.ledgers.record_refusal(&id, cause);
                }
            }
        }
        self.ledgers.save_requests();
        match sender {
            Some(session) => self.routes.of(self.ledger_ids.get(&session).map_or("", |id| id)),
            None => self.routes.common(),
        }
    }

    fn accept_batch(&mut self, Batch { version, events, unreadable }: Batch, headers: &HeaderMap) {
        log::write(format_args!("export: {} events, {unreadable} unreadable", events.len()));
        let has_ended =
            self.own.as_ref().and_then(|own| own.pid).is_some_and(|pid| !process::is_alive(pid));
        for event in events {
            if self.ledgers.is_new(&event) {
                let id = self.ledger_for(&event);
                if let Some(own) = self.own.as_mut().filter(|own| has_ended && own.launch == id) {
                    own.was_heard_late = true;
                }
                if self.workers.contains_key(&id) {
                    self.find_route(&id, First { event: &event, headers });
                }
                self.ledgers.record(&id, event, &version);
            }
        }
        if unreadable > 0 {
            for id in self.open_ledgers() {
                self.ledgers.record_unreadable(&id, unreadable);
            }
        }
    }

    /// Each process reads its settings when it starts.
    fn find_route(&mut self, id: &str, first: First) {
        if first.event.sequence != Some(0) && self.routes.knows(id) {
            return;
        }
        if let Err(note) = self.routes.find(id, first, &self.client) {
            let launch = self.ledgers.launch(id);
            launch.remove_notes(|other| *other == note);
            launch.add_note(note);
        }
    }

    pub fn note_for_all(&mut self, note: &Note) {
        for id in self.open_ledgers() {
            self.ledgers.launch(&id).add_note(note.clone());
        }
    }

    /// Tells each session what its collector has missed. With `has_keeper`, what still waits for
    /// another attempt is left to that.
    pub fn settle_accounts(&mut self, has_keeper: bool) {
        for mut account in mem::take(&mut self.accounts) {
            if has_keeper {
                self.accounts.push(account.split_off_unsent());
            }
            let Some(Trouble { lost, exports, cause }) = account.trouble() else { continue };
            let (address, exports) =
                (&account.collector, crate::model::figures::counted(exports, "export"));
            let text =
                format!("Your collector at {address} did not take {lost} of {exports}: {cause}.");
            let note = Note::new(Code::Collector, text);
            for id in self.workers.keys().chain(self.own.iter().map(|own| &own.launch)) {
                if self.routes.of(id).is_some_and(|to| to.collector == account.collector) {
                    self.ledgers.launch(id).add_note(note.clone());
                }
            }
        }
    }

    /// Makes this process the one that history has as receiving. That must come before the last
    /// one lets go of its journal, or its rows would read as killed.
    pub fn claim_rows(&mut self) {
        let own = self.own.iter().filter(|own| own.runs_session);
        let own = own.map(|own| self.ledgers.standing(&own.launch, Progress::running_here()));
        let rows: Vec<Launch> = own.chain(self.background(Some(std::process::id()))).collect();
        for row in rows {
            self.ledgers.save(row);
        }
    }

    /// The ledgers that a lost export may have been meant for.
    fn open_ledgers(&self) -> Vec<String> {
        let open = self.workers.iter().filter(|(_, worker)| worker.is_alive() != Some(false));
        open.map(|(id, _)| id).chain(self.own.iter().map(|own| &own.launch)).cloned().collect()
    }

    /// Whether background work may still report. A session can outlive its service.
    pub fn needs_port(&mut self) -> bool {
        self.port.as_mut().is_some_and(Port::is_needed)
            || self.workers.values().any(|worker| worker.is_alive() == Some(true))
    }

    /// How each background session stands. `keeper` is the process that goes on receiving.
    pub fn background(&self, keeper: Option<u32>) -> Vec<Launch> {
        let working = self.workers.iter().filter(|(_, worker)| **worker != Worker::Spare);
        let launches = working.map(|(id, worker)| {
            let progress = match (keeper, worker.is_alive()) {
                (None, _) | (_, Some(false)) => Progress::Ended,
                (Some(pid), _) => Progress::Running { pid },
            };
            self.ledgers.standing(id, progress)
        });
        launches.collect()
    }

    fn ledger_for(&mut self, event: &Event) -> String {
        let is_request = matches!(event.kind, Kind::Request(_));
        let known = self.ledger_ids.get(&event.session).cloned();
        if let Some(id) = known {
            // A spare has been put to work, or a session has got a new process.
            if event.sequence == Some(0) || (is_request && self.workers[&id] == Worker::Spare) {
                self.update_worker(&id, self.look_up(event), is_request);
            }
            return id;
        }

        let is_known = self.own.as_ref().is_some_and(|own| own.sessions.contains(&event.session));
        let may_be_background = match &mut self.port {
            Some(port) if !is_known => port.look_for_service(),
            _ => false,
        };
        let listed = if may_be_background { self.look_up(event) } else { None };
        let continued = self.continued_by(event, listed.as_ref()).filter(|_| may_be_background);
        if let (Some(own), None) = (&mut self.own, &continued)
            && (!may_be_background || own.may_have_sent(event, listed.as_ref()))
        {
            return own.take_in(event);
        }

        let id = continued.unwrap_or_else(|| self.open_worker(&event.session));
        log::write(format_args!("background session {id} has been heard"));
        self.ledger_ids.insert(event.session.clone(), id.clone());
        self.update_worker(&id, listed, is_request);
        id
    }

    fn look_up(&self, event: &Event) -> Option<Session> {
        let listed = service::sessions(&self.client)?.into_iter();
        // An ended background session can go on in a terminal, under the same id.
        listed.filter(|s| s.session_id == event.session).max_by_key(|s| s.pid.is_some())
    }

    /// The background session that has only changed its id.
    fn continued_by(&self, event: &Event, listed: Option<&Session>) -> Option<String> {
        let continues = |id: &&String| match listed {
            Some(session) => session.is_background() && id.starts_with(&session.id),
            None => self.ledgers.is_continued_by(id, event),
        };
        self.workers.keys().find(continues).cloned()
    }

    fn open_worker(&mut self, session: &str) -> String {
        let now = Timestamp::now();
        // The user can turn session ids off.
        let id =
            if session.is_empty() { Launch::id_from(&now.to_string()) } else { session.into() };
        let launch = Launch::new(id.clone(), LaunchKind::Background, now.as_millisecond());
        self.ledgers.open(launch, Vec::new());
        self.workers.insert(id.clone(), Worker::Spare);
        id
    }

    fn update_worker(&mut self, id: &str, listed: Option<Session>, is_request: bool) {
        if listed.is_none() && !is_request {
            return;
        }
        let (pid, folder) = listed.map_or((None, None), |session| (session.pid, session.cwd));
        self.workers.insert(id.to_owned(), Worker::Working { pid });
        if let Some(folder) = folder.filter(|_| self.ledgers.launch(id).folder.is_none()) {
            self.ledgers.set_folder(id, folder.as_ref());
        }
        self.ledgers.save(self.ledgers.standing(id, Progress::running_here()));
        if let Some(port) = &mut self.port {
            port.confirm();
        }
    }
}

impl Worker {
    /// `None` if the client did not name its process.
    fn is_alive(self) -> Option<bool> {
        match self {
            Self::Working { pid } => pid.map(process::is_alive),
            Self::Spare => None,
        }
    }
}

fn located() -> Client {
    Client::at(std::env::args_os().nth(3).unwrap_or_default().into())
}
