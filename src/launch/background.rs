//! Finds the work that a launch leaves running, and follows it to its end.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::claims::Owner;
use super::meter::Meter;
use crate::claude::client::Client;
use crate::claude::service::{self, Pane, Service, Session};
use crate::model::Note;
use crate::process;

/// Within this time a new session exports or enters the roster, and so shows whose it is.
const TIME_TO_SHOW: Duration = Duration::from_millis(1500);

/// Where no process id tells that a session has ended, the client is asked at this slow pace.
const CHECKS_PER_QUESTION: u64 = 12;

#[derive(Default, Serialize, Deserialize)]
pub struct Remains {
    /// Our background sessions that still run.
    sessions: Vec<Session>,
    panes: Vec<Pane>,
    /// The short id of every background session that was ours, running or not.
    handed_on: BTreeMap<String, String>,
    /// The client did not list its sessions when it was last asked.
    pub is_unsure: bool,
    /// How many times `check` has run.
    checks: u64,
    /// Whether the service may use our endpoint for as long as it lives.
    pub holds_service: bool,
}

impl Remains {
    /// Whether anything can still export to our port.
    pub fn need_the_port(&self) -> bool {
        self.holds_service || self.is_working()
    }

    fn is_working(&self) -> bool {
        self.is_unsure || !self.sessions.is_empty() || !self.panes.is_empty()
    }

    pub fn find_panes(&mut self, launch_id: &str) {
        self.panes = service::tmux_panes(launch_id);
    }

    /// Asks the client for its sessions, and takes those that are ours. With `must_have_one`, the
    /// launch is known to have handed work on, so a session that may be ours will do.
    pub fn find_sessions(&mut self, meter: &Meter, client: &Client, must_have_one: bool) {
        let listed = service::sessions(client);
        self.is_unsure = listed.is_none();
        let Some(mut candidates) = listed else { return self.holds_service = true };
        let owner = |session: &Session| meter.claims(|claims| claims.owner_of_listed(session));
        let recently = (Timestamp::now() - TIME_TO_SHOW).as_millisecond();
        let may_yet_show =
            |s: &Session| s.started_at > recently && owner(s) == Some(Owner::Unknown);
        let deadline = Instant::now() + TIME_TO_SHOW;
        while Instant::now() < deadline && candidates.iter().any(may_yet_show) {
            thread::sleep(Duration::from_millis(10));
        }

        candidates.retain(|session| owner(session) != Some(Owner::Others));
        let ids = candidates.iter().map(|session| session.session_id.clone());
        meter.claims(|claims| claims.expect_only(ids));
        let (ours, unknown): (Vec<Session>, _) =
            candidates.into_iter().partition(|session| owner(session) == Some(Owner::Us));
        let is_presumed = |session: &Session| {
            (must_have_one && ours.is_empty()) || self.handed_on.contains_key(&session.session_id)
        };
        let presumed: Vec<Session> = unknown.into_iter().filter(is_presumed).collect();
        self.sessions = [ours, presumed].concat();

        self.handed_on.extend(self.sessions.iter().map(|s| (s.session_id.clone(), s.id.clone())));
        self.holds_service |=
            !self.sessions.is_empty() || meter.claims(|claims| claims.has_workers()) == Some(true);
    }

    /// Checks on what was found. It runs the client only when something has ended.
    pub fn check(&mut self, meter: &Meter, client: &Client, service: &Service) {
        let panes = self.panes.len();
        self.panes.retain(|pane| process::is_alive(pane.pid));
        // A session in tmux may have moved on to the service.
        let may_have_moved = self.panes.len() < panes && service.seems_running();
        let is_gone = |session: &Session| !session.pid.is_some_and(process::is_alive);
        if self.holds_service && !service.is_running(client) {
            (self.holds_service, self.is_unsure) = (false, false);
        }
        self.checks += 1;
        let is_due = self.checks.is_multiple_of(CHECKS_PER_QUESTION);
        let is_in_doubt = |session: &Session| is_gone(session) && (session.pid.is_some() || is_due);
        let has_question = (self.is_unsure && is_due) || self.sessions.iter().any(is_in_doubt);
        if may_have_moved || (self.holds_service && has_question) {
            self.find_sessions(meter, client, false);
        } else if !self.holds_service {
            self.sessions.retain(|session| !is_gone(session));
        }
    }

    /// Gives up on work that can't be followed.
    pub fn abandon(&mut self) {
        *self = Self { handed_on: std::mem::take(&mut self.handed_on), ..Self::default() };
    }

    /// Notes this work on the launch. `launch` is its id, if the figures will reach history.
    pub fn describe(&self, meter: &Meter, launch: Option<String>) {
        let is_outdated = |n: &Note| matches!(n, Note::Background { .. } | Note::Unreached { .. });
        meter.books().own.launch.remove_notes(is_outdated);
        if self.is_working() {
            let sessions = self.sessions.iter().map(|session| session.id.clone()).collect();
            let panes = self.panes.iter().map(|pane| pane.session.clone()).collect();
            return meter.note(Note::Background { sessions, panes, launch });
        }
        let is_heard = |session: &str| meter.claims(|claims| claims.heard.contains(session));
        let silent = self.handed_on.iter().filter(|(session, _)| is_heard(session) != Some(true));
        let sessions: Vec<String> = silent.map(|(_, short_id)| short_id.clone()).collect();
        if !sessions.is_empty() {
            meter.note(Note::Unreached { sessions });
        }
    }
}
