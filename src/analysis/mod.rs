//! Totals, cache rebuilds, rates, findings, verdicts and advice. No I/O.

pub mod advice;
pub mod findings;
mod least_squares;
mod ledger;
pub mod list;
pub mod rates;
pub mod rebuilds;
pub mod report;
mod seen;
mod sequences;
pub mod steps;
pub mod summary;
pub mod track_record;
mod verdict;

pub use ledger::Ledger;
pub use seen::Seen;

use std::collections::BTreeMap;

/// Like `BTreeMap::entry`, but copies the key only when it is new.
fn entry<'a, V: Default>(map: &'a mut BTreeMap<String, V>, key: &str) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), V::default());
    }
    map.get_mut(key).expect("the key is present")
}
