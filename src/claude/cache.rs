//! The prompt cache as the client uses it.

use super::sources::{AGENT_SUMMARY, AWAY_SUMMARY, PROMPT_SUGGESTION};
use crate::model::Cause;

/// How long an entry lasts from its last use.
pub const SHORT_LIFETIME_MS: i64 = 5 * 60 * 1000;
pub const HOUR_LIFETIME_MS: i64 = 60 * 60 * 1000;

/// Some models cache nothing below this size.
pub const MIN_CACHED_TOKENS: u64 = 4_096;

/// The client's `cache_outcome` for the first request after a compaction.
pub const AFTER_COMPACTION: &str = "expected";

/// What a `cache_miss_cause` means. The set is open.
pub fn cause_named(name: &str) -> Option<Cause> {
    match name {
        "" | "unknown" => None,
        "model_changed" => Some(Cause::Model),
        "effort_changed" => Some(Cause::Effort),
        _ if name.starts_with("ttl_expired") => Some(Cause::Expired),
        _ => Some(Cause::from_code(name)),
    }
}

/// Whether such a request can read a conversation's cache, and so keep it alive.
pub fn shares_cache(source: &str) -> bool {
    matches!(source, PROMPT_SUGGESTION | AWAY_SUMMARY | AGENT_SUMMARY | "side_question")
}

/// The client prices any other model by a guess, at about the rate of Opus.
pub fn is_claude(model: &str) -> bool {
    // Reports ask this of every sum, so the usual case comes first.
    model.starts_with("claude")
        || ["claude", "opus", "sonnet", "haiku"].iter().any(|family| model.contains(family))
}

/// Whether the client may have guessed this model's price.
pub fn is_guessed(model: &str) -> bool {
    !model.is_empty() && !is_claude(model)
}
