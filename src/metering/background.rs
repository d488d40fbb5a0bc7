//! Finds the work that a launch leaves running, and follows it to its end.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::claims::Owner;
use super::{Claims, Meter};
use crate::claude::client::Client;
use crate::claude::service::{self, Pane, Service, Session};
use crate::ledger::{Circumstances, Note};
use crate::process;

/// A new session exports within this time, and so shows whether it is ours.
const FIRST_EXPORT: Duration = Duration::from_millis(1500);

#[derive(Default, Serialize, Deserialize)]
pub struct Remains {
    /// Our background sessions that still run.
    sessions: Vec<Session>,
    panes: Vec<Pane>,
    /// Every background session that was ours, running or not.
    handed_on: Vec<Session>,
    /// Whether the service may use our endpoint for as long as it lives.
    pub holds_service: bool,
}

impl Remains {
    /// Whether anything can still export to our port.
    pub fn need_the_port(&self) -> bool {
        self.holds_service || self.is_working()
    }

    pub fn is_working(&self) -> bool {
        !self.sessions.is_empty() || !self.panes.is_empty()
    }

    pub fn find_panes(&mut self, launch_id: &str) {
        self.panes = service::tmux_panes(launch_id);
    }

    /// Asks the client for its sessions, unless the roster rules out that any is ours.
    pub fn find_sessions(&mut self, meter: &Meter, client: &Client) {
        let Some((started_ms, hints)) = with_claims(meter, |claims| {
            let workers = claims.service.workers();
            let owners = workers.map(|workers| {
                workers.iter().map(|w| (w.session_id.clone(), claims.owner(w))).collect::<Vec<_>>()
            });
            (claims.started_ms, owners)
        }) else {
            return;
        };
        let owner = |session: &Session| {
            let hint = hints.iter().flatten().find(|(id, _)| *id == session.session_id);
            hint.map_or(Owner::Unknown, |(_, owner)| *owner)
        };
        let owners = || hints.iter().flatten().map(|(_, owner)| *owner);
        self.holds_service |= owners().any(|owner| owner == Owner::Us);
        let is_ruled_out = hints.is_some() && owners().all(|owner| owner == Owner::Others);
        let mut candidates =
            if is_ruled_out { None } else { service::sessions(client) }.unwrap_or_default();
        candidates
            .retain(|session| session.started_at >= started_ms && owner(session) != Owner::Others);

        let is_heard = |s: &Session| with_claims(meter, |c| c.heard.contains(&s.session_id));
        let is_ours = |s: &Session| owner(s) == Owner::Us || is_heard(s) == Some(true);
        let recently = (Timestamp::now() - FIRST_EXPORT).as_millisecond();
        let deadline = Instant::now() + FIRST_EXPORT;
        while Instant::now() < deadline
            && candidates.iter().any(|session| session.started_at > recently && !is_ours(session))
        {
            thread::sleep(Duration::from_millis(10));
        }

        let ids: BTreeSet<String> = candidates.iter().map(|s| s.session_id.clone()).collect();
        with_claims(meter, |claims| claims.expected.get_or_insert(ids).len());
        candidates.retain(is_ours);
        self.holds_service |= !candidates.is_empty();
        let is_new = |new: &&Session| !self.handed_on.iter().any(|old| old.id == new.id);
        let new: Vec<Session> = candidates.iter().filter(is_new).cloned().collect();
        self.handed_on.extend(new);
        self.sessions = candidates;
    }

    /// Checks on what was found. It runs the client only when something has ended.
    pub fn check(&mut self, meter: &Meter, client: &Client, service: &Service) {
        let panes = self.panes.len();
        self.panes.retain(|pane| process::is_alive(pane.pid));
        // A session in tmux may have moved on to the service.
        let may_have_moved = self.panes.len() < panes && service.seems_running();
        let is_gone = |session: &Session| !session.pid.is_some_and(process::is_alive);
        if self.holds_service && !service.is_running(client) {
            self.holds_service = false;
        }
        if may_have_moved || (self.holds_service && self.sessions.iter().any(is_gone)) {
            self.find_sessions(meter, client);
        } else if !self.holds_service {
            self.sessions.retain(|session| !is_gone(session));
        }
    }

    /// Gives up on work that can't be followed.
    pub fn abandon(&mut self) {
        *self = Self { handed_on: std::mem::take(&mut self.handed_on), ..Self::default() };
    }

    /// The launch's circumstances, with this work in them. `outlook` says where its figures go.
    pub fn describe(&self, meter: &Meter, base: &Circumstances, outlook: &str) -> Circumstances {
        let mut circumstances = base.clone();
        if self.is_working() {
            let sessions = self.sessions.iter().map(|s| format!("background session {}", s.id));
            let panes = self.panes.iter().map(|pane| format!("tmux session {}", pane.session));
            let names: Vec<String> = sessions.chain(panes).collect();
            let text = format!("Still running: {}. {outlook}", names.join(", "));
            circumstances.unfinished = Some(Note::new("background", text));
            return circumstances;
        }
        let is_silent =
            |s: &&Session| with_claims(meter, |c| c.heard.contains(&s.session_id)) != Some(true);
        let silent: Vec<&str> = self.handed_on.iter().filter(is_silent).map(|s| &*s.id).collect();
        if !silent.is_empty() {
            let text =
                format!("Work moved to background session {}, unmetered.", silent.join(", "));
            circumstances.losses.push(Note::new("unreached", text));
        }
        circumstances
    }
}

fn with_claims<T>(meter: &Meter, read: impl FnOnce(&mut Claims) -> T) -> Option<T> {
    meter.books().claims.as_mut().map(read)
}
