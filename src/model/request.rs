//! The little that we keep of the client's log events: requests, and what explains their cost.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Totals, Usd};

pub const LATELY_MS: i64 = 10 * 60 * 1000;

/// The events of one client process in one export.
#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    pub version: String,
    pub events: Vec<Event>,
    /// Records so malformed that they may have been requests.
    pub unreadable: u64,
}

#[derive(Debug, PartialEq)]
pub struct Event {
    pub session: String,
    pub time_ms: Option<i64>,
    pub sequence: Option<u64>,
    /// The same for an event and its resent copy, in either encoding.
    pub fingerprint: u64,
    /// The cost was missing, or a number could not be read and counts as zero.
    pub is_flawed: bool,
    pub kind: Kind,
}

#[derive(Debug, PartialEq)]
pub enum Kind {
    Request(Request),
    RequestFailed,
    Compacted {
        agent: String,
        /// The size of the conversation, if the client compacted it unasked.
        automatic_at: Option<u64>,
    },
    /// Auto mode asked its classifier about a tool.
    Classified,
    AgentFinished {
        duration_ms: u64,
    },
    SlashCommand(String),
    Other,
}

/// One billed API request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// When it ended.
    pub time_ms: i64,
    pub sequence: Option<u64>,
    pub fingerprint: u64,
    pub tags: Arc<Tags>,
    pub totals: Totals,
    /// How many of the tokens that it wrote to the cache stay for an hour.
    pub hour_tokens: Option<u64>,
    pub duration_ms: Option<u64>,
    /// The same for all requests that one prompt led to.
    pub turn: Option<u32>,
}

impl Request {
    /// Its place in time, which is the same for a copy of it.
    pub fn key(&self) -> (i64, Option<u64>, u64) {
        (self.time_ms, self.sequence, self.fingerprint)
    }

    pub fn started_ms(&self) -> i64 {
        self.time_ms - self.duration_ms.unwrap_or(0).cast_signed()
    }
}

/// What many requests have in common. An empty string means "not given".
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tags {
    pub session: String,
    pub agent: String,
    pub source: String,
    pub model: String,
    pub effort: String,
    pub speed: String,
    /// Why the client says that the cache missed. `None` for a request from format 1 of history.
    pub miss_cause: Option<String>,
}

/// What a request was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Conversation,
    Subagent,
    AgentSummary,
    /// Any other request that the client makes by itself.
    Unasked,
    Other,
}

/// A kind of conversation. Each kind has its own cache lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Thread {
    Main,
    Subagent,
}

/// A conversation was replaced by a summary of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compaction {
    pub session: String,
    pub agent: String,
    pub time_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub requests: Vec<Request>,
    pub compactions: Vec<Compaction>,
}

impl Work {
    /// Keeps the event if it is a request or a compaction. One without a time happened `now_ms`.
    pub fn add(&mut self, event: Event, now_ms: i64) {
        let time_ms = event.time_ms.unwrap_or(now_ms);
        match event.kind {
            Kind::Request(request) => self.requests.push(Request { time_ms, ..request }),
            Kind::Compacted { agent, .. } => {
                self.compactions.push(Compaction { session: event.session, agent, time_ms });
            }
            _ => {}
        }
    }

    pub fn append(&mut self, other: Self) {
        self.requests.extend(other.requests);
        self.compactions.extend(other.compactions);
    }

    /// What the last ten minutes cost.
    pub fn cost_lately(&self, now_ms: i64) -> Usd {
        let recent = self.requests.iter().filter(|r| (r.time_ms - now_ms).abs() <= LATELY_MS);
        recent.map(|request| request.totals.cost).sum()
    }

    /// The cost of an hour like the last ten minutes, or like all of the work if it is younger.
    pub fn pace(&self, now_ms: i64) -> Usd {
        let first_ms = self.requests.iter().map(Request::started_ms).min().unwrap_or(now_ms);
        self.cost_lately(now_ms).per_hour((now_ms - first_ms).min(LATELY_MS))
    }
}
