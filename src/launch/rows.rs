//! The two kinds of row that a port counts for, and which row an event belongs to.
//!
//! Every session of a service reports to the launch that started it, whoever started the session.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::port::Starter;
use super::routing::Route;
use crate::analysis::Ledger;
use crate::claude::service::Listed;
use crate::claude::{Mode, repository};
use crate::model::{Code, Event, Kind, Launch, LaunchKind, Progress, Work};
use crate::otlp::Collector;
use crate::process;

/// The work of the launch's own client.
#[derive(Serialize, Deserialize)]
pub struct Own {
    pub ledger: Ledger,
    pub mode: Mode,
    pub starter: Starter,
    /// The processes that do the work: the client, and later perhaps the panes of tmux.
    pub pids: Vec<u32>,
    pub heard: Heard,
    /// What this process has heard of it, for the summary.
    #[serde(skip)]
    pub work: Work,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Heard {
    pub sessions: BTreeSet<String>,
    /// Whether it made a request or got `/exit`, and so was more than a way to the agent view.
    pub was_used: bool,
    /// Whether it got `/tui`, which moves its settings into its environment.
    pub has_restarted: bool,
    /// Whether we got to one of its exports only after it had ended. It waits for each answer,
    /// so it gave up on us, and dropped what it had not sent yet.
    pub is_late: bool,
}

impl Own {
    pub fn record(&mut self, event: &Event, version: &str) {
        if !self.heard.sessions.contains(&event.session) {
            self.heard.sessions.insert(event.session.clone());
        }
        match &event.kind {
            Kind::Request(_) => self.heard.was_used = true,
            Kind::SlashCommand(name) if name == "exit" => self.heard.was_used = true,
            Kind::SlashCommand(name) if name == "tui" => self.heard.has_restarted = true,
            _ => {}
        }
        self.ledger.record(event, version);
    }

    pub fn is_alive(&self) -> bool {
        self.pids.iter().any(|pid| process::is_alive(*pid))
    }

    /// Whether the event is the first of another process than the one that we have heard.
    pub fn is_second_process(&self, event: &Event) -> bool {
        event.sequence == Some(0) && !self.heard.sessions.is_empty()
    }

    pub fn standing(&self, progress: Progress) -> Launch {
        let mut row = self.ledger.standing(progress);
        if self.mode == Mode::Service {
            row.remove_notes(|note| note.code == Code::NoEvents);
        }
        row
    }

    /// `None` for a mere look at the service's sessions, which is no launch to remember.
    pub fn for_history(&self, progress: Progress) -> Option<Launch> {
        let row = self.standing(progress);
        if self.mode == Mode::Service && row.is_uneventful() { None } else { Some(row) }
    }
}

/// A session of the background service.
#[derive(Serialize, Deserialize)]
pub struct Worker {
    pub ledger: Ledger,
    /// Where its logs go, once that has been worked out for its present process.
    pub collector: Option<Collector>,
    pub is_routed: bool,
    /// The service starts some ahead of need. History does not show them.
    is_spare: bool,
    pid: Option<u32>,
}

impl Worker {
    pub fn new(session: &str) -> Self {
        let now = Timestamp::now();
        // The user can turn session ids off.
        let id =
            if session.is_empty() { Launch::id_from(&now.to_string()) } else { session.into() };
        let row = Launch::new(id, LaunchKind::Background, now.as_millisecond());
        let ledger = Ledger::new(row, Vec::new());
        Self { ledger, collector: None, is_routed: false, is_spare: true, pid: None }
    }

    /// Whether it has got a new process, or is a spare that has been put to work.
    pub fn has_changed(&self, event: &Event) -> bool {
        event.sequence == Some(0) || (self.is_spare && matches!(event.kind, Kind::Request(_)))
    }

    /// Returns whether the event shows anew that the service has a session at work.
    pub fn record(&mut self, event: &Event, version: &str, listed: Option<&Listed>) -> bool {
        let has_changed = self.has_changed(event);
        // Each process reads its settings when it starts. Those of a spare may have been unknown.
        if event.sequence == Some(0) || (has_changed && self.collector.is_none()) {
            self.is_routed = false;
        }
        self.ledger.record(event, version);
        let is_at_work = listed.is_some() || matches!(event.kind, Kind::Request(_));
        if !is_at_work || !(has_changed || self.is_spare) {
            return false;
        }
        (self.is_spare, self.pid) = (false, listed.and_then(|session| session.pid));
        let row = &mut self.ledger.launch;
        if let (Some(folder), None) = (listed.and_then(|s| s.cwd.as_ref()), &row.folder) {
            set_folder(row, folder.as_ref());
        }
        true
    }

    pub fn route(&mut self, found: Route) {
        self.is_routed = true;
        self.collector = found.unwrap_or_else(|note| {
            self.ledger.launch.remove_notes(|old| old.code == Code::Bypassed);
            self.ledger.launch.add_note(note);
            None
        });
    }

    /// `None` if the client did not name its process.
    pub fn is_alive(&self) -> Option<bool> {
        self.pid.map(process::is_alive)
    }

    pub fn for_history(&self, progress: Progress) -> Option<Launch> {
        (!self.is_spare).then(|| self.ledger.standing(progress))
    }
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Launch,
    /// The background session that had this id first.
    Background(String),
}

/// What is known of the first event under a session id.
pub struct Evidence<'a> {
    pub session: &'a str,
    /// That of the launch's own client, until its work has ended.
    pub mode: Option<Mode>,
    pub is_second_process: bool,
    /// Whether the service's files suggest that its sessions have our address.
    pub is_shared: bool,
    /// A session is not listed when it is a spare, or has ended or changed its id since the event.
    pub listed: Option<&'a Listed>,
    /// Each background session, and whether the event carries on the numbering of its process.
    pub workers: Vec<(&'a str, bool)>,
}

impl Evidence<'_> {
    pub fn owner(&self) -> Owner {
        let runs_session = self.mode.is_some_and(|mode| mode != Mode::Service);
        // `/clear` gives a session a new id, but it keeps its process and its short id.
        let mut workers = self.workers.iter();
        let (earlier, is_own) = match self.listed {
            Some(session) if !session.is_background() => (None, self.mode.is_some()),
            Some(session) => (workers.find(|(id, _)| id.starts_with(&session.id)), false),
            None if runs_session && !self.is_shared => (None, true),
            None => {
                (workers.find(|(_, goes_on)| *goes_on), runs_session && !self.is_second_process)
            }
        };
        match earlier {
            Some((id, _)) => Owner::Background((*id).to_owned()),
            None if is_own => Owner::Launch,
            None => Owner::Background(self.session.to_owned()),
        }
    }
}
