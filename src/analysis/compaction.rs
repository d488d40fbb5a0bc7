//! What compacting sooner would have saved, by a cautious replay of a conversation.

use super::rates::{Rates, Token};
use crate::claude::mitigations::COMPACTS_AT;
use crate::model::Usd;

const SUMMARY_TOKENS: u64 = 15_000;
/// Real compactions leave at most 36,000 beyond the prefix. The rest is for files that are read again.
const FRESH_TOKENS: u64 = 85_000;
/// A larger first request is mostly a conversation that was resumed.
const MAX_PREFIX_TOKENS: u64 = 60_000;
/// Below about this size, a compaction costs more than the rebuild that it would shrink.
pub const WORTH_COMPACTING: u64 = 200_000;

/// One request of a conversation, as it really was.
#[derive(Clone, Copy)]
pub struct Turn {
    pub size: u64,
    pub prefix: u64,
    /// The tokens that it had to write again.
    pub lost: u64,
    /// How it writes to the cache.
    pub write: Token,
    pub rates: Option<Rates>,
}

impl Turn {
    fn price(&self, token: Token, count: u64) -> Option<Usd> {
        self.rates?.price(token, count)
    }

    fn kept_prefix(&self) -> u64 {
        self.prefix.min(MAX_PREFIX_TOKENS)
    }

    /// The summary, and the new start after it.
    fn compaction(&self) -> Option<Usd> {
        let summary = self.price(Token::Output, SUMMARY_TOKENS)?;
        let prefix = self.price(Token::Read, self.kept_prefix())?;
        Some(summary + prefix + self.price(self.write, FRESH_TOKENS)?)
    }

    /// What `/compact` before the pause would have saved, given what the rebuild after it cost.
    pub fn saving_before_pause(&self, rebuild: Usd) -> Option<Usd> {
        if self.size < WORTH_COMPACTING {
            return None;
        }
        // The prefix expires all the same.
        let prefix = self.rates?.difference(self.write, Token::Read, self.kept_prefix())?;
        Some(rebuild - prefix - self.compaction()?)
    }
}

/// A conversation as it would have gone with the `compact` switch.
#[derive(Default)]
pub struct Replay {
    /// The real size of the last turn, and how much smaller it would have been.
    size: u64,
    cut: u64,
}

impl Replay {
    /// What the turn would have cost less.
    pub fn take(&mut self, turn: Turn) -> Option<Usd> {
        // It was really compacted. A smaller drop, as when old thinking goes, is no new start.
        if turn.size < self.size / 3 * 2 || turn.size < self.cut + turn.kept_prefix() {
            self.cut = 0;
        }
        self.size = turn.size;
        let is_due = turn.size - self.cut > COMPACTS_AT;
        if self.cut == 0 && !is_due {
            return None;
        }
        let unwritten = self.cut.min(turn.lost);
        let saving =
            turn.price(turn.write, unwritten)? + turn.price(Token::Read, self.cut - unwritten)?;
        if !is_due {
            return Some(saving);
        }
        // The request for the summary sends what this turn would have.
        let cost = turn.compaction()?;
        self.cut = turn.size - turn.kept_prefix() - FRESH_TOKENS;
        Some(saving - cost)
    }
}
