//! The little that we keep of the client's log events. An empty string means "not given".

use super::Request;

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
    },
    /// Auto mode asked its classifier about a tool.
    Classified,
    AgentFinished {
        duration_ms: u64,
    },
    SlashCommand(String),
    Other,
}
