//! Exact sums of requests, tokens and money.

use std::iter::Sum;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// A request that sends this many tokens holds more than a short note.
const LARGE_REQUEST_TOKENS: u64 = 4_000;

/// US dollars in whole picodollars, so that a sum is exact and does not depend on its order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Usd(pub i128);

impl Usd {
    const PER_DOLLAR: f64 = 1e12;

    pub fn from_dollars(dollars: f64) -> Self {
        Self((dollars * Self::PER_DOLLAR).round() as i128)
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / Self::PER_DOLLAR
    }

    pub fn share_of(self, whole: Self) -> Option<f64> {
        (whole.0 > 0).then(|| self.0 as f64 / whole.0 as f64)
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        Self(parts.map(|part| part.0).sum())
    }
}

/// What one request used, or the sum over many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub requests: u64,
    /// Counting the large requests tells the side of their median without keeping any.
    pub large_requests: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_creation_tokens: u64,
    pub cost: Usd,
}

impl Totals {
    /// These tokens and this cost, as those of a single request.
    pub fn as_one_request(self) -> Self {
        let large_requests = u64::from(self.sent_tokens() >= LARGE_REQUEST_TOKENS);
        Self { requests: 1, large_requests, ..self }
    }

    pub fn cached_tokens(&self) -> u64 {
        self.cache_read_tokens.saturating_add(self.cache_creation_tokens)
    }

    pub fn sent_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.cached_tokens())
    }

    pub fn tokens(&self) -> u64 {
        self.sent_tokens().saturating_add(self.output_tokens)
    }

    pub fn share_of(&self, whole: &Self) -> Share {
        let ratio = |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64);
        Share {
            cost: self.cost.share_of(whole.cost),
            tokens: ratio(self.tokens(), whole.tokens()),
            requests: ratio(self.requests, whole.requests),
        }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.requests, other.requests);
        add(&mut self.large_requests, other.large_requests);
        add(&mut self.input_tokens, other.input_tokens);
        add(&mut self.output_tokens, other.output_tokens);
        add(&mut self.cache_read_tokens, other.cache_read_tokens);
        add(&mut self.cache_creation_tokens, other.cache_creation_tokens);
        self.cost += other.cost;
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

/// Fractions of a whole. Each is `None` when the whole is zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Share {
    pub cost: Option<f64>,
    pub tokens: Option<f64>,
    pub requests: Option<f64>,
}

/// What the median `agent_summary` request sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    Short,
    Transcript,
}

/// What a request was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Conversation,
    Subagent,
    AgentSummary,
    /// Any other request that the client makes by itself.
    Unasked,
    Other,
}

/// What the cache rebuilds among some requests cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rebuilt {
    pub cost: Usd,
    /// How many of the requests may hold a rebuild whose cost is not counted here.
    pub unknown: u64,
}

impl Rebuilt {
    /// `None` where a zero would only mean that we don't know.
    pub fn known_cost(self) -> Option<Usd> {
        (self.cost.0 > 0 || self.unknown == 0).then_some(self.cost)
    }
}

impl AddAssign for Rebuilt {
    fn add_assign(&mut self, other: Self) {
        self.cost += other.cost;
        self.unknown += other.unknown;
    }
}

/// A total, and the parts of it that are hidden cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub total: Totals,
    pub summaries: Totals,
    /// The other requests that the client made by itself.
    pub unasked: Usd,
    pub rebuilt: Rebuilt,
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        self.total += other.total;
        self.summaries += other.summaries;
        self.unasked += other.unasked;
        self.rebuilt += other.rebuilt;
    }
}

impl Tally {
    pub fn add(&mut self, purpose: Purpose, totals: Totals, rebuilt: Rebuilt) {
        self.total += totals;
        match purpose {
            Purpose::AgentSummary => self.summaries += totals,
            Purpose::Unasked => self.unasked += totals.cost,
            Purpose::Conversation | Purpose::Subagent => self.rebuilt += rebuilt,
            Purpose::Other => {}
        }
    }

    /// The cost of all requests that the client made by itself.
    pub fn own_requests(&self) -> Usd {
        Usd(self.summaries.cost.0 + self.unasked.0)
    }

    pub fn hidden(&self) -> Usd {
        Usd(self.own_requests().0 + self.rebuilt.cost.0)
    }

    /// `None` where a zero would only mean that we don't know.
    pub fn known_hidden(&self) -> Option<Usd> {
        Some(self.hidden()).filter(|hidden| hidden.0 > 0 || self.rebuilt.unknown == 0)
    }

    pub fn hidden_share(&self) -> Option<f64> {
        self.known_hidden()?.share_of(self.total.cost)
    }

    /// That of `agent_summary`.
    pub fn share(&self) -> Share {
        self.summaries.share_of(&self.total)
    }

    pub fn form(&self) -> Option<Form> {
        let Totals { requests, large_requests, .. } = self.summaries;
        let form = if large_requests * 2 < requests { Form::Short } else { Form::Transcript };
        (requests > 0).then_some(form)
    }
}
