//! Totals, cache rebuilds, rates, findings, verdicts and advice. No I/O.

pub mod advice;
mod compaction;
mod ledger;
pub mod rates;
pub mod rebuilds;
pub mod report;
pub mod spending;
pub mod summary;

pub use compaction::WORTH_COMPACTING;
pub use ledger::{Ledger, Seen};
