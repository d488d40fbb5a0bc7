//! Adds up what was spent. Summaries, reports, lists and advice all count with this.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::claude::{cache, sources};
use crate::model::report::Cell;
use crate::model::{Bill, Cause, Finding, HourCache, Purpose, Subject, Totals};

#[derive(Debug, Default)]
pub struct Spending {
    pub bill: Bill,
    pub by_source: BTreeMap<String, Totals>,
    pub rebuilds: Vec<Finding>,
    /// By `Thread`.
    pub hour_cache: [HourCache; 2],
    /// The requests that could be examined for rebuilds.
    pub examined: Totals,
    /// The models whose price the client may have guessed.
    pub guessed: BTreeSet<String>,
}

impl Spending {
    /// Returns what the cell adds to the bill.
    pub fn add(&mut self, cell: &Cell) -> Bill {
        let Cell { totals, rebuilds, unknown, .. } = *cell;
        let mut bill = Bill { total: totals, ..Bill::default() };
        match sources::purpose(cell.source) {
            Purpose::AgentSummary => (bill.summaries, bill.own_requests) = (totals, totals.cost),
            Purpose::Unasked => bill.own_requests = totals.cost,
            Purpose::Conversation | Purpose::Subagent => {
                (bill.rebuilds, bill.unknown) = (rebuilds, unknown)
            }
            Purpose::Other => {}
        }
        if cache::is_guessed(cell.model) {
            bill.guessed = totals.cost;
            self.guessed.insert(cell.model.to_owned());
        }
        if unknown < totals.requests {
            self.examined += totals;
        } else if let Some(thread) = sources::thread(cell.source) {
            self.hour_cache[thread as usize].unpriced += unknown;
        }
        match self.by_source.get_mut(cell.source) {
            Some(sum) => *sum += totals,
            None => _ = self.by_source.insert(cell.source.to_owned(), totals),
        }
        self.bill += &bill;
        bill
    }

    pub fn merge(&mut self, other: &Self) {
        self.bill += &other.bill;
        for (source, totals) in &other.by_source {
            *self.by_source.entry(source.clone()).or_default() += *totals;
        }
        other.rebuilds.iter().for_each(|rebuilds| rebuilds.clone().add_to(&mut self.rebuilds));
        self.hour_cache.iter_mut().zip(other.hour_cache).for_each(|(sum, more)| *sum += more);
        self.examined += other.examined;
        self.guessed.extend(other.guessed.iter().cloned());
    }

    /// Only an interactive session makes the requests that a switch stops.
    pub fn is_interactive(&self) -> bool {
        self.by_source.keys().any(|source| sources::is_interactive(source))
    }

    pub fn is_headless(&self) -> bool {
        self.by_source.contains_key(sources::HEADLESS)
    }

    /// The largest first. A cache that is not in use at all outweighs anything, priced or not.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.rebuilds.clone();
        for (source, totals) in &self.by_source {
            if matches!(sources::purpose(source), Purpose::AgentSummary | Purpose::Unasked) {
                let subject = Subject::Requests(source.clone());
                let (count, tokens, cost) = (totals.requests, totals.tokens(), Some(totals.cost));
                findings.push(Finding { subject, count, tokens, cost, unpriced: 0 });
            }
        }
        findings.sort_by_cached_key(|finding| {
            let is_uncached = matches!(finding.subject, Subject::Rebuilds(_, Cause::Uncached));
            (Reverse((is_uncached, finding.cost, finding.tokens)), finding.subject.clone())
        });
        findings
    }
}
