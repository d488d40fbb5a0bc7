//! What the prompt cache lost, and what a longer lifetime is worth.

use std::ops::AddAssign;

use super::Usd;

/// A kind of conversation. Each kind has its own cache lifetime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thread {
    Main,
    Subagent,
}

impl Thread {
    pub const ALL: [Self; 2] = [Self::Main, Self::Subagent];

    /// Its name in JSON and in history.
    pub fn code(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Subagent => "subagent",
        }
    }
}

/// Why context that was cached had to be written again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Expired,
    Model,
    Effort,
    Changed,
    /// Nothing is being cached at all.
    Uncached,
    /// Any other cause that the client names.
    Other(String),
}

impl Cause {
    /// Its name in JSON and in history.
    pub fn code(&self) -> &str {
        match self {
            Self::Expired => "expired",
            Self::Model => "model",
            Self::Effort => "effort",
            Self::Changed => "changed",
            Self::Uncached => "uncached",
            Self::Other(code) => code,
        }
    }

    pub fn from_code(code: &str) -> Self {
        let known = [Self::Expired, Self::Model, Self::Effort, Self::Changed, Self::Uncached];
        let found = known.into_iter().find(|cause| cause.code() == code);
        found.unwrap_or_else(|| Self::Other(code.to_owned()))
    }
}

/// One rebuild, or the sum of several that are alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rebuilds {
    pub thread: Thread,
    pub cause: Cause,
    pub count: u64,
    pub tokens: u64,
    /// What writing the tokens cost beyond reading them, for those that could be priced.
    pub cost: Usd,
    pub unpriced: u64,
}

impl Rebuilds {
    pub fn known_cost(&self) -> Option<Usd> {
        (self.unpriced < self.count).then_some(self.cost)
    }

    /// Adds these to their like among `sums`.
    pub fn add_to(self, sums: &mut Vec<Self>) {
        let is_alike = |sum: &&mut Self| sum.thread == self.thread && sum.cause == self.cause;
        let Some(sum) = sums.iter_mut().find(is_alike) else { return sums.push(self) };
        sum.count += self.count;
        sum.tokens = sum.tokens.saturating_add(self.tokens);
        sum.cost += self.cost;
        sum.unpriced += self.unpriced;
    }
}

/// What a cache that lasts an hour is worth to some requests, against one of five minutes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HourCache {
    /// Net, on the requests that had five minutes.
    pub would_save: Usd,
    /// Net, on the requests that had an hour.
    pub has_saved: Usd,
    /// The requests behind these figures, and those that are left out for want of a price.
    pub priced: u64,
    pub unpriced: u64,
}

impl AddAssign for HourCache {
    fn add_assign(&mut self, other: Self) {
        self.would_save += other.would_save;
        self.has_saved += other.has_saved;
        self.priced += other.priced;
        self.unpriced += other.unpriced;
    }
}
