//! Which row an event belongs to: the launch's own, or that of a background session. No I/O.
//!
//! Every session of a service reports to the launch that started it, whoever started the session.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::claude::arguments::Mode;
use crate::claude::service::Listed;
use crate::model::{Event, Kind};

/// What the launch's own client has done.
#[derive(Clone, Serialize, Deserialize)]
pub struct Foreground {
    pub mode: Mode,
    pub sessions: BTreeSet<String>,
    /// Whether it made a request or got `/exit`, and so was more than a way to the agent view.
    pub was_used: bool,
    /// Whether it got `/tui`, which moves its settings into its environment.
    pub has_restarted: bool,
}

impl Foreground {
    pub fn new(mode: Mode) -> Self {
        Self { mode, sessions: BTreeSet::new(), was_used: false, has_restarted: false }
    }

    /// False if it only shows or starts the sessions of the service.
    pub fn runs_session(&self) -> bool {
        self.mode != Mode::Service
    }

    /// Whether the event is the first of another process than the one that we have heard.
    pub fn is_second_process(&self, event: &Event) -> bool {
        event.sequence == Some(0) && !self.sessions.is_empty()
    }

    pub fn take_in(&mut self, event: &Event) {
        if !self.sessions.contains(&event.session) {
            self.sessions.insert(event.session.clone());
        }
        match &event.kind {
            Kind::Request(_) => self.was_used = true,
            Kind::SlashCommand(name) if name == "exit" => self.was_used = true,
            Kind::SlashCommand(name) if name == "tui" => self.has_restarted = true,
            _ => {}
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Launch,
    /// The background session whose row has this id, which is the first id that it had.
    Background(String),
}

/// What is known of the first event under a session id.
pub struct Evidence<'a> {
    pub event: &'a Event,
    /// `None` once the launch's own work has ended.
    pub own: Option<&'a Foreground>,
    /// Whether the service's files suggest that its sessions have our address.
    pub is_shared: bool,
    /// A session is not listed when it is a spare, or has ended or changed its id since the event.
    pub listed: Option<&'a Listed>,
    /// Each background row, and whether the event carries on the numbering of its process.
    pub rows: &'a [(&'a str, bool)],
}

pub fn owner(Evidence { event, own, is_shared, listed, rows }: Evidence) -> Owner {
    let only_own_can_send = !is_shared && own.is_some_and(Foreground::runs_session);
    // `/clear` gives a session a new id, but it keeps its process and its short id.
    let earlier = match listed {
        Some(session) if !session.is_background() => None,
        Some(session) => rows.iter().find(|(id, _)| id.starts_with(&session.id)),
        None if only_own_can_send => None,
        None => rows.iter().find(|(_, is_continued)| *is_continued),
    };
    let is_own = own.is_some_and(|own| match listed {
        Some(session) => !session.is_background(),
        None => only_own_can_send || (own.runs_session() && !own.is_second_process(event)),
    });
    match earlier {
        Some((id, _)) => Owner::Background((*id).to_owned()),
        None if is_own => Owner::Launch,
        None => Owner::Background(event.session.clone()),
    }
}
