//! Recognises resent events in bounded memory.

use std::collections::HashSet;
use std::mem;

use serde::{Deserialize, Serialize};

/// The client resends within seconds, and so within far fewer events than this.
const GENERATION: usize = 200_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl Seen {
    /// Remembers a fingerprint, and tells whether it is new.
    pub fn insert(&mut self, fingerprint: u64) -> bool {
        if self.newer.len() == GENERATION {
            mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        !self.older.contains(&fingerprint) && self.newer.insert(fingerprint)
    }
}
