//! Decides which sessions are the launch's own work.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::analysis::Ledger;
use crate::claude::service::{Service, Session, Worker};
use crate::claude::variables::LAUNCH;
use crate::model::{Event, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Us,
    Others,
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub struct Claims {
    pub service: Service,
    pub launch_id: String,
    pub started_ms: i64,
    /// Whether our `--settings` goes with every session that the launch hands on.
    pub marks_sessions: bool,
    /// Whether a service can have our endpoint in its environment, and so give it to anybody.
    pub shares_endpoint: bool,
    /// The mitigations that such a service gives to its sessions too.
    pub inherited_mitigations: String,
    /// Our sessions that have exported.
    pub heard: BTreeSet<String>,
    /// The sessions that the roster could not place, until their first request.
    pub unproven: BTreeSet<String>,
    /// Set when the launcher exits: the sessions that are ours if they ever export.
    pub expected: Option<BTreeSet<String>>,
}

impl Claims {
    /// Whether the event's session is ours. From its first request on, the answer stays.
    pub fn claim(&mut self, event: &Event, ledger: &Ledger) -> bool {
        let session = &event.session;
        // The roster lags behind a session's first events, so its first request asks again.
        if matches!(event.kind, Kind::Request(_))
            && self.unproven.remove(session)
            && self.owner_by_roster(session) == Owner::Others
        {
            self.heard.remove(session);
            return false;
        }
        if self.heard.contains(session) {
            return true;
        }
        let can_tell = self.shares_endpoint && !session.is_empty();
        let is_ours = !can_tell
            || match self.owner_by_roster(session) {
                Owner::Us => true,
                Owner::Others => false,
                // `/clear` gives a process a new session, and its numbering runs on.
                Owner::Unknown => {
                    self.unproven.insert(session.clone());
                    self.expected.as_ref().is_none_or(|expected| expected.contains(session))
                        || ledger.is_continued_by(event)
                }
            };
        if is_ours {
            self.heard.insert(session.clone());
        }
        is_ours
    }

    /// From now on, a session that the roster can't place is ours only if it is among these.
    pub fn expect_only(&mut self, sessions: impl IntoIterator<Item = String>) {
        self.expected.get_or_insert_with(|| sessions.into_iter().collect());
    }

    pub fn owner_of_listed(&self, session: &Session) -> Owner {
        if session.started_at < self.started_ms {
            Owner::Others
        } else {
            match self.owner_by_roster(&session.session_id) {
                Owner::Unknown if self.heard.contains(&session.session_id) => Owner::Us,
                owner => owner,
            }
        }
    }

    /// Whether a process of the service has our endpoint, even a spare that is not listed.
    pub fn has_workers(&self) -> bool {
        self.service.workers().iter().any(|worker| self.owner(worker) == Owner::Us)
    }

    pub fn worker(&self, session: &str) -> Option<Worker> {
        self.service.workers().into_iter().find(|worker| worker.session_id == session)
    }

    fn owner_by_roster(&self, session: &str) -> Owner {
        self.worker(session).map_or(Owner::Unknown, |worker| self.owner(&worker))
    }

    fn owner(&self, worker: &Worker) -> Owner {
        let has_our_parent = worker.parent().map(|parent| self.heard.contains(parent));
        if worker.arguments_mention(&self.launch_id) {
            Owner::Us
        } else if worker.started_at < self.started_ms || worker.arguments_mention(LAUNCH) {
            Owner::Others
        } else if has_our_parent == Some(true) {
            Owner::Us
        } else if self.marks_sessions
            || worker.came_from_shell()
            || (has_our_parent == Some(false) && !self.heard.is_empty())
        {
            Owner::Others
        } else {
            Owner::Unknown
        }
    }
}
