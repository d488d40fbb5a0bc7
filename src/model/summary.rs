//! The result of a launch, as it is printed and written as JSON.

use super::advice::Step;
use super::{Cause, Launch, Rebuilds, Tally, Thread, Totals, Usd};

#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub launch: Launch,
    /// The costliest first.
    pub rows: Vec<Row>,
    pub tally: Tally,
    pub rebuilds: Vec<Rebuilds>,
    /// Each part of the hidden cost, the largest first.
    pub findings: Vec<Finding>,
    /// What would help against the findings that matter, in their order.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub source: String,
    pub model: String,
    pub totals: Totals,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub subject: Subject,
    pub count: u64,
    pub tokens: u64,
    /// `None` for rebuilds that could not be priced.
    pub cost: Option<Usd>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// Requests of this source, which the client makes by itself.
    Requests(String),
    Rebuilds(Thread, Cause),
}

/// Why a launch cost what it did.
#[derive(Debug, Default)]
pub struct Detail {
    pub split: Split,
    /// The most tokens that one request sent.
    pub peak_context: u64,
    /// Each rebuild with its time. In these three lists the dearest comes first.
    pub rebuilds: Vec<(i64, Rebuilds)>,
    pub turns: Vec<Turn>,
    pub agents: Vec<Agent>,
}

/// Cost by kind of token.
#[derive(Debug, Default)]
pub struct Split {
    pub cache_reads: Usd,
    pub cache_writes: Usd,
    pub input: Usd,
    pub output: Usd,
    /// Of the requests whose rates are not known.
    pub unknown: Usd,
}

/// All the requests that one prompt led to.
#[derive(Debug)]
pub struct Turn {
    pub started_ms: i64,
    pub totals: Totals,
}

#[derive(Debug, Default)]
pub struct Agent {
    pub id: String,
    /// Such as `general-purpose`.
    pub type_name: String,
    pub totals: Totals,
}
