//! Totals, coverage, verdicts and advice. No I/O.

pub mod advice;
mod ledger;
mod seen;
mod sequences;
mod verdict;

use std::cmp::Reverse;

pub use ledger::Ledger;
pub use seen::Seen;

use crate::claude::sources;
use crate::model::{Launch, Row, Summary, Tally};

pub fn summarise(launch: Launch, mut rows: Vec<Row>) -> Summary {
    rows.sort_by_key(|row| Reverse(row.totals.cost));
    let mut tally = Tally::default();
    for row in &rows {
        tally.add(sources::purpose(&row.source), row.totals);
    }
    Summary { launch, rows, tally }
}
