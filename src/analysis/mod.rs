//! Totals, cache rebuilds, rates, findings, verdicts and advice. No I/O.

pub mod advice;
mod ledger;
pub mod rates;
pub mod rebuilds;
pub mod report;
pub mod spending;
pub mod summary;

pub use advice as steps;
pub use ledger::{Ledger, Seen};

use std::collections::BTreeMap;

/// Like `BTreeMap::entry`, but copies the key only when it is new.
fn entry<'a, V: Default>(map: &'a mut BTreeMap<String, V>, key: &str) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), V::default());
    }
    map.get_mut(key).expect("the key is present")
}
