//! Adds up what was spent. Summaries, reports, lists and advice all count with this.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::rebuilds::{AN_HOUR, Assessment, PAUSES};
use crate::claude::{cache, sources};
use crate::model::report::Cell;
use crate::model::{Bill, Cause, Finding, Purpose, Step, Subject, Thread, Totals, Usd};

#[derive(Debug, Default)]
pub struct Spending {
    pub bill: Bill,
    pub by_source: BTreeMap<String, Totals>,
    pub rebuilds: Vec<Finding>,
    /// As in an `Assessment`.
    pub savings: BTreeMap<String, Usd>,
    /// The requests that could be examined for rebuilds.
    pub examined: Totals,
    /// The models whose price the client may have guessed.
    pub guessed: BTreeSet<String>,
}

impl Spending {
    /// Returns what the cell adds to the bill.
    pub fn add(&mut self, cell: &Cell) -> Bill {
        let Cell { totals, split, rebuilds, unknown, .. } = *cell;
        let mut bill = Bill { total: totals, ..Bill::default() };
        match sources::purpose(cell.source) {
            Purpose::AgentSummary => (bill.summaries, bill.own_requests) = (totals, totals.cost),
            Purpose::Unasked => bill.own_requests = totals.cost,
            _ => (bill.split, bill.rebuilds, bill.unknown) = (split, rebuilds, unknown),
        }
        if cache::is_guessed(cell.model) {
            bill.guessed = totals.cost;
            self.guessed.insert(cell.model.to_owned());
        }
        if unknown < totals.requests {
            self.examined += totals;
        }
        match self.by_source.get_mut(cell.source) {
            Some(sum) => *sum += totals,
            None => _ = self.by_source.insert(cell.source.to_owned(), totals),
        }
        self.bill += bill;
        bill
    }

    /// Adds all but its cell.
    pub fn add_findings(&mut self, assessment: &Assessment) {
        if let Some(rebuild) = assessment.rebuild.clone() {
            rebuild.add_to(&mut self.rebuilds);
        }
        assessment.savings.iter().for_each(|(key, saving)| self.add_saving(key, *saving));
    }

    pub fn merge(&mut self, other: &Self) {
        self.bill += other.bill;
        for (source, totals) in &other.by_source {
            *self.by_source.entry(source.clone()).or_default() += *totals;
        }
        other.rebuilds.iter().for_each(|rebuilds| rebuilds.clone().add_to(&mut self.rebuilds));
        other.savings.iter().for_each(|(key, saving)| self.add_saving(key, *saving));
        self.examined += other.examined;
        self.guessed.extend(other.guessed.iter().cloned());
    }

    pub fn add_saving(&mut self, key: &str, saving: Usd) {
        match self.savings.get_mut(key) {
            Some(sum) => *sum += saving,
            None => _ = self.savings.insert(key.to_owned(), saving),
        }
    }

    pub fn saving(&self, key: &str) -> Usd {
        self.savings.get(key).copied().unwrap_or_default()
    }

    /// What a cache of an hour would save. `None` if no request of the thread has a price.
    pub fn an_hour(&self, thread: Thread) -> Option<Usd> {
        self.savings.get(AN_HOUR[thread as usize]).copied()
    }

    /// What these requests cost, less the rebuilds that they prevented.
    pub fn net_cost_of(&self, source: &str) -> Usd {
        self.by_source.get(source).map_or(Usd(0), |totals| totals.cost) + self.saving(source)
    }

    /// What the user can do about a rebuild, if we know its cause and that would have paid.
    pub fn habit(&self, finding: &Finding) -> Option<Step> {
        match &finding.subject {
            Subject::Rebuilds(thread, Cause::Expired) => {
                let pauses = PAUSES.into_iter().filter(|pause| pause.0 == *thread);
                let (thread, lifetime_ms, key) = pauses.max_by_key(|pause| self.saving(pause.2))?;
                let saves = self.saving(key);
                (saves.0 > 0).then_some(Step::Pauses { thread, lifetime_ms, saves })
            }
            Subject::Rebuilds(_, Cause::Changed) => None,
            Subject::Rebuilds(_, Cause::Other(name))
                if !cache::SET_UP_CHANGES.contains(&&**name) =>
            {
                None
            }
            _ => Some(Step::Habit(finding.clone())),
        }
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
            if sources::is_own(source) {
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
