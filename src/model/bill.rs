//! Exact sums of requests, tokens and money, and the parts that they went on.

use derive_more::{Add, AddAssign, Sub, Sum};
use serde::{Deserialize, Serialize};

use super::Thread;

/// A request that sends this many tokens holds more than a short note.
const LARGE_REQUEST_TOKENS: u64 = 4_000;

/// US dollars in whole picodollars, so that a sum is exact and does not depend on its order.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Add,
    AddAssign,
    Sub,
    Sum,
    Serialize,
    Deserialize,
)]
pub struct Usd(pub i128);

impl Usd {
    const PER_DOLLAR: f64 = 1e12;

    pub fn from_dollars(dollars: f64) -> Self {
        Self((dollars * Self::PER_DOLLAR).round() as i128)
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / Self::PER_DOLLAR
    }

    /// A span under a minute counts as one, since a single request is no pace.
    pub fn per_hour(self, span_ms: i64) -> Self {
        Self(self.0 * 3_600_000 / i128::from(span_ms.max(60_000)))
    }

    pub fn share_of(self, whole: Self) -> Option<f64> {
        (whole.0 > 0).then(|| self.0 as f64 / whole.0 as f64)
    }
}

/// What one request used, or the sum over many. The limits on input keep a sum from overflowing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, AddAssign, Serialize, Deserialize)]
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
    /// The tokens are in the order of `token_counts`.
    pub fn of_request(tokens: [u64; 4], cost: Usd) -> Self {
        let mut totals = Self { requests: 1, cost, ..Self::default() };
        [totals.input_tokens, totals.output_tokens] = [tokens[0], tokens[1]];
        [totals.cache_read_tokens, totals.cache_creation_tokens] = [tokens[2], tokens[3]];
        totals.large_requests = u64::from(totals.sent_tokens() >= LARGE_REQUEST_TOKENS);
        totals
    }

    pub fn token_counts(&self) -> [u64; 4] {
        [self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_creation_tokens]
    }

    pub fn cached_tokens(&self) -> u64 {
        self.cache_read_tokens + self.cache_creation_tokens
    }

    pub fn sent_tokens(&self) -> u64 {
        self.input_tokens + self.cached_tokens()
    }

    pub fn tokens(&self) -> u64 {
        self.sent_tokens() + self.output_tokens
    }
}

/// Where money went. Every dollar is in exactly one part. The hidden ones are at a chart's axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Rebuilds,
    OwnRequests,
    /// Cache reads beyond the prefix.
    Conversation,
    /// Cache reads up to the size of the thread's first request.
    Prefix,
    NewInput,
    Output,
    /// What no rates explain.
    Unsplit,
}

/// The parts that are no hidden cost, as far as rates explain them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, AddAssign)]
pub struct Split {
    pub conversation: Usd,
    pub prefix: Usd,
    pub new_input: Usd,
    pub output: Usd,
}

/// A total, and its parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, AddAssign)]
pub struct Bill {
    pub total: Totals,
    pub summaries: Totals,
    pub split: Split,
    /// All requests that the client made by itself, summaries included.
    pub own_requests: Usd,
    pub rebuilds: Usd,
    /// How many of the requests may hold a rebuild whose cost is not counted here.
    pub unknown: u64,
    /// The cost of the models whose price the client may have guessed.
    pub guessed: Usd,
}

impl Bill {
    /// In the order of `Part`.
    pub fn parts(&self) -> [(Part, Usd); 7] {
        let Split { conversation, prefix, new_input, output } = self.split;
        let known = conversation + prefix + new_input + output + self.rebuilds + self.own_requests;
        [
            (Part::Rebuilds, self.rebuilds),
            (Part::OwnRequests, self.own_requests),
            (Part::Conversation, conversation),
            (Part::Prefix, prefix),
            (Part::NewInput, new_input),
            (Part::Output, output),
            (Part::Unsplit, self.total.cost - known),
        ]
    }

    /// `None` where a zero would only mean that we don't know.
    pub fn known(&self, cost: Usd) -> Option<Usd> {
        (cost.0 > 0 || self.unknown == 0).then_some(cost)
    }

    /// Whether guessed prices would make any share of the cost a guess.
    pub fn is_guess(&self) -> bool {
        self.guessed.share_of(self.total.cost) >= Some(0.1)
    }

    pub fn hidden(&self) -> Option<Usd> {
        self.known(self.own_requests + self.rebuilds)
    }

    pub fn hidden_share(&self) -> Option<f64> {
        self.hidden()?.share_of(self.total.cost)
    }

    /// That of `agent_summary`.
    pub fn share(&self) -> Share {
        let ratio = |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64);
        Share {
            cost: self.summaries.cost.share_of(self.total.cost),
            tokens: ratio(self.summaries.tokens(), self.total.tokens()),
            requests: ratio(self.summaries.requests, self.total.requests),
        }
    }

    pub fn form(&self) -> Option<Form> {
        let Totals { requests, large_requests, .. } = self.summaries;
        let form = if large_requests * 2 < requests { Form::Short } else { Form::Transcript };
        (requests > 0).then_some(form)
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

/// A part of the hidden cost: one rebuild, or the sum of like rebuilds or requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub subject: Subject,
    pub count: u64,
    pub tokens: u64,
    /// Of a rebuild, what writing the tokens cost beyond reading them. `None` if none has a price.
    pub cost: Option<Usd>,
    /// How many are left out of the cost.
    pub unpriced: u64,
}

impl Finding {
    /// Adds it to its like among `sums`.
    pub fn add_to(self, sums: &mut Vec<Self>) {
        match sums.iter_mut().find(|sum| sum.subject == self.subject) {
            Some(sum) => *sum = self.plus(sum.clone()),
            None => sums.push(self),
        }
    }

    pub fn plus(mut self, other: Self) -> Self {
        self.count += other.count;
        self.tokens += other.tokens;
        self.unpriced += other.unpriced;
        self.cost = self.cost.into_iter().chain(other.cost).reduce(|a, b| a + b);
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// Requests of this source, which the client makes by itself.
    Requests(String),
    Rebuilds(Thread, Cause),
}

/// Why context that was cached had to be written again. JSON and history have these names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Expired,
    Model,
    Effort,
    FastMode,
    Changed,
    /// The conversation is sent as plain input each time.
    Uncached,
    /// Any other cause that the client names.
    #[serde(untagged)]
    Other(String),
}

impl Cause {
    pub fn named(name: &str) -> Self {
        Self::deserialize(serde_json::Value::from(name)).expect("any name is a cause")
    }
}
