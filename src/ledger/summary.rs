//! The result of a launch, as it is printed, written as JSON and kept in history.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Tally, Totals};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    Complete,
    /// Known to miss something.
    Partial,
    /// Nothing was measured.
    None,
}

/// Why coverage is not complete, or another caution.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub code: String,
    pub text: String,
}

impl Note {
    pub fn new(code: &str, text: impl Into<String>) -> Self {
        Self { code: code.to_owned(), text: text.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Held,
    Failed,
    Untested,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Judgement {
    pub name: String,
    pub verdict: Verdict,
}

/// Everything about a launch except its figures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub coverage: Coverage,
    /// The reasons for the coverage come first.
    pub notes: Vec<Note>,
    pub version: Option<String>,
    pub mitigations: Vec<Judgement>,
    /// The model variable that brings back whole-transcript summaries, if one was set.
    pub model_pin: Option<String>,
    /// How many requests the launch counted.
    pub counted: u64,
}

impl Outcome {
    pub fn mark_partial(&mut self, cause: Note) {
        self.coverage = Coverage::Partial;
        self.notes.insert(0, cause);
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub source: String,
    pub model: String,
    pub totals: Totals,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub outcome: Outcome,
    /// The costliest first.
    pub rows: Vec<Row>,
    pub tally: Tally,
}

impl Summary {
    pub fn new(outcome: Outcome, mut rows: Vec<Row>) -> Self {
        rows.sort_by_key(|row| Reverse(row.totals.cost));
        let mut tally = Tally::default();
        rows.iter().for_each(|row| tally.add(&row.source, row.totals));
        Self { outcome, rows, tally }
    }

    pub fn totals_of(&self, wanted: impl Fn(&str) -> bool) -> Totals {
        self.rows.iter().filter(|row| wanted(&row.source)).map(|row| row.totals).sum()
    }

    /// The launch was watched throughout, made no request and calls for no remark.
    pub fn is_uneventful(&self) -> bool {
        let Outcome { coverage, notes, .. } = &self.outcome;
        *coverage == Coverage::Complete && self.rows.is_empty() && notes.is_empty()
    }
}
