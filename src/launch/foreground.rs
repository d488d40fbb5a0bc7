//! What the launch's own client has done.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::claude::service::Listed as Session;
use crate::model::{Event, Kind};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Foreground {
    pub launch: String,
    /// Its process, if the session ends with that.
    pub pid: Option<u32>,
    /// False if it only shows or starts the sessions of the service.
    pub runs_session: bool,
    pub sessions: BTreeSet<String>,
    /// Whether it made a request or got `/exit`, and so was more than a way to the agent view.
    pub was_used: bool,
    /// Whether it got `/tui`, which moves its settings into its environment.
    pub has_restarted: bool,
    /// Whether we got to one of its exports only after it had ended. It waits for each answer,
    /// so it gave up on us, and dropped what it had not sent yet.
    pub was_heard_late: bool,
}

impl Foreground {
    /// A session is unlisted when it is a spare, or has ended or changed its id since the event.
    pub fn may_have_sent(&self, event: &Event, listed: Option<&Session>) -> bool {
        match listed {
            Some(session) => !session.is_background(),
            None => self.runs_session && (self.sessions.is_empty() || event.sequence != Some(0)),
        }
    }

    pub fn take_in(&mut self, event: &Event) -> String {
        self.sessions.insert(event.session.clone());
        match &event.kind {
            Kind::Request(_) => self.was_used = true,
            Kind::SlashCommand(name) if name == "exit" => self.was_used = true,
            Kind::SlashCommand(name) if name == "tui" => self.has_restarted = true,
            _ => {}
        }
        self.launch.clone()
    }
}
