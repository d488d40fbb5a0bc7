//! What the user could do about hidden cost.

use super::report::Report;
use super::{Finding, HourCache, Totals, Usd, Version};

/// Something that would help.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// A newer client sends shorter summaries.
    Update,
    Switch {
        mitigation: &'static str,
        saves: Usd,
        /// The days of history that it was weighed on, in place of the launch.
        days: Option<u16>,
        /// What to give `--mitigate`. `None` if the switch would not pay.
        list: Option<String>,
    },
    /// No switch helps against this.
    Habit(Finding),
}

/// Why summaries send whole transcripts.
#[derive(Debug, PartialEq)]
pub enum TranscriptCause {
    OldClient(Version),
    ModelPin(String),
}

/// What recent history says about a longer cache lifetime.
#[derive(Clone, Debug, Default)]
pub struct Outlook {
    pub since_ms: i64,
    /// Of the requests that could be examined for rebuilds.
    pub total: Totals,
    /// By `Thread`.
    pub hour_cache: [HourCache; 2],
}

impl Outlook {
    pub fn since(since_ms: i64) -> Self {
        Self { since_ms, ..Self::default() }
    }
}

/// Every mitigation, weighed on history.
#[derive(Debug)]
pub struct Advice {
    /// The history that they were weighed on.
    pub report: Report,
    /// The largest saving first.
    pub ratings: Vec<Rating>,
    /// What is worth doing, the best first.
    pub steps: Vec<Step>,
}

#[derive(Debug)]
pub struct Rating {
    pub mitigation: &'static str,
    /// Net, had every launch used it. `None` where that can't be priced.
    pub saves: Option<Usd>,
    /// An estimate for the launches that did use it.
    pub has_saved: Option<Usd>,
    pub counsel: Counsel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counsel {
    Use,
    Keep,
    Drop(Reason),
    Leave(Reason),
}

/// What speaks against a mitigation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    SavesLittle,
    CostsMore,
    TooFewRequests,
    Unpriced,
    Failed,
    NeedsVersion(Version),
    /// A newer client does nearly as much, and takes nothing away.
    UpdateInstead,
    /// The cache lasts an hour without it, as with a subscription.
    HasAnHour,
    /// This other mitigation stops the same requests.
    Covered(&'static str),
    /// The requests were dear only on a client or a set-up that is no longer in use.
    Outdated,
}

impl Counsel {
    pub fn is_recommended(self) -> bool {
        matches!(self, Self::Use | Self::Keep)
    }

    pub fn is_in_use(self) -> bool {
        matches!(self, Self::Keep | Self::Drop(_))
    }
}
