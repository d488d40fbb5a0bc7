//! The result of a launch, as it is printed and written as JSON.

use super::{Coverage, Launch, Tally, Totals};

#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub launch: Launch,
    /// The costliest first.
    pub rows: Vec<Row>,
    pub tally: Tally,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub source: String,
    pub model: String,
    pub totals: Totals,
}

impl Summary {
    pub fn totals_of(&self, wanted: impl Fn(&str) -> bool) -> Totals {
        self.rows.iter().filter(|row| wanted(&row.source)).map(|row| row.totals).sum()
    }

    /// The launch was watched throughout, made no request and calls for no remark.
    pub fn is_uneventful(&self) -> bool {
        let Launch { coverage, notes, .. } = &self.launch;
        *coverage == Coverage::Complete && self.rows.is_empty() && notes.is_empty()
    }
}
