//! What a launch or an import hands to history.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::ledger::{Coverage, Event, Kind, Note, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LaunchKind {
    /// Started by the user.
    Direct,
    /// Started by one of Claude Code's tools.
    Nested,
    /// A session that inherited a launch's endpoint from the background service.
    Background,
    /// A session from a file.
    Import,
}

impl LaunchKind {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Nested => "nested",
            Self::Background => "background",
            Self::Import => "import",
        }
    }
}

/// What is known of a launch when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub id: String,
    pub kind: LaunchKind,
    pub started_ms: i64,
    pub project: Option<String>,
    pub mitigations: String,
}

impl Launch {
    /// Twelve hex digits: short enough to type, and unique without asking history.
    pub fn id_from(seed: &str) -> String {
        format!("{:012x}", xxh3_64(seed.as_bytes()) >> 16)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub outcome: Outcome,
    /// The process that is still receiving for the launch. If it dies, the launch is partial.
    pub receiver_pid: Option<u32>,
}

/// News of one launch. Each entry stands alone, so none is lost with an earlier one.
#[derive(Debug)]
pub struct Entry {
    pub launch: Launch,
    pub version: String,
    /// Only the requests among them are stored.
    pub events: Vec<Event>,
    pub state: Option<State>,
}

impl Entry {
    /// Requests from a file. Each session counts as a launch.
    pub fn imported(session: &str, version: String, events: Vec<Event>) -> Self {
        let times = events.iter().filter_map(|event| match &event.kind {
            Kind::Request(request) => request.time_ms,
            _ => None,
        });
        let launch = Launch {
            id: Launch::id_from(&format!("{session} {version}")),
            kind: LaunchKind::Import,
            started_ms: times.min().unwrap_or_default(),
            project: None,
            mitigations: String::new(),
        };
        let outcome = Outcome {
            coverage: Coverage::Partial,
            notes: vec![Note::new(
                "imported",
                "It was imported, and the file may not hold it all.",
            )],
            version: None,
            mitigations: Vec::new(),
            model_pin: None,
            counted: 0,
        };
        Self { launch, version, events, state: Some(State { outcome, receiver_pid: None }) }
    }
}
