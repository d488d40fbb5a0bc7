//! Detects lost events.
//!
//! Each client process numbers its events from 0 without gaps. However many processes export,
//! number n therefore never arrives more often than n - 1, unless something was lost.

use std::collections::btree_map::{BTreeMap, Entry};

use serde::{Deserialize, Serialize};

/// Past this many loose ends there is loss beyond doubt, and tracking stops.
const MAX_STEPS: usize = 100_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sequences {
    /// Arrivals of n minus arrivals of n - 1, where they differ: one entry for an unbroken run.
    steps: BTreeMap<u64, i64>,
}

impl Sequences {
    pub fn insert(&mut self, number: u64) {
        if self.steps.len() < MAX_STEPS {
            self.step(number, 1);
            self.step(number.saturating_add(1), -1);
        }
    }

    fn step(&mut self, number: u64, change: i64) {
        match self.steps.entry(number) {
            Entry::Occupied(step) if *step.get() == -change => _ = step.remove(),
            entry => *entry.or_default() += change,
        }
    }

    pub fn has_gap(&self) -> bool {
        self.steps.range(1..).any(|(_, step)| *step > 0)
    }

    /// Whether some process would send this number next.
    pub fn expects(&self, number: u64) -> bool {
        self.steps.get(&number).is_some_and(|step| *step < 0)
    }
}
