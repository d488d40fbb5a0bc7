//! Exact sums of requests, tokens and money.

use std::iter::Sum;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// A request that sends this many tokens holds more than a short note.
const LARGE_REQUEST_TOKENS: u64 = 4_000;

/// US dollars in whole picodollars, so that a sum is exact and does not depend on its order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Usd(pub u128);

impl Usd {
    const PER_DOLLAR: f64 = 1e12;

    pub fn from_dollars(dollars: f64) -> Self {
        Self((dollars * Self::PER_DOLLAR).round() as u128)
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / Self::PER_DOLLAR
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

    pub fn sent_tokens(&self) -> u64 {
        let cached = self.cache_read_tokens.saturating_add(self.cache_creation_tokens);
        self.input_tokens.saturating_add(cached)
    }

    pub fn tokens(&self) -> u64 {
        self.sent_tokens().saturating_add(self.output_tokens)
    }

    pub fn share_of(&self, whole: &Self) -> Share {
        let ratio = |part: u128, whole: u128| (whole > 0).then(|| part as f64 / whole as f64);
        Share {
            cost: ratio(self.cost.0, whole.cost.0),
            tokens: ratio(self.tokens().into(), whole.tokens().into()),
            requests: ratio(self.requests.into(), whole.requests.into()),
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
        self.cost.0 += other.cost.0;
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

/// A total and the part of it that `agent_summary` took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub total: Totals,
    pub summaries: Totals,
}

impl Tally {
    pub fn add(&mut self, purpose: Purpose, totals: Totals) {
        self.total += totals;
        if purpose == Purpose::AgentSummary {
            self.summaries += totals;
        }
    }

    pub fn share(&self) -> Share {
        self.summaries.share_of(&self.total)
    }

    pub fn form(&self) -> Option<Form> {
        let Totals { requests, large_requests, .. } = self.summaries;
        let form = if large_requests * 2 < requests { Form::Short } else { Form::Transcript };
        (requests > 0).then_some(form)
    }
}
