//! The prompt cache as the client uses it.

use super::sources::{AGENT_SUMMARY, AWAY_SUMMARY, COMPACT, PROMPT_SUGGESTION};
use crate::model::Cause;

/// How long an entry lasts from its last use.
pub const SHORT_LIFETIME_MS: i64 = 5 * 60 * 1000;
pub const HOUR_LIFETIME_MS: i64 = 60 * 60 * 1000;

/// Some models cache nothing below this size.
pub const MIN_CACHED_TOKENS: u64 = 4_096;

/// The client's `cache_outcome` for the first request after a compaction.
pub const AFTER_COMPACTION: &str = "expected";

/// The `speed` of a request in fast mode.
pub const FAST: &str = "fast";

/// The client's cause after `/rewind`, which loses nothing. No event tells that from other rewrites.
pub fn is_rewrite(cause: &Cause) -> bool {
    matches!(cause, Cause::Other(name) if name == "messages_rewritten")
}

/// The causes that come of changing the client's set-up during a session.
pub const SET_UP_CHANGES: [&str; 2] = ["tools_changed", "system_prompt_changed"];

/// What a `cache_miss_cause` means. It is a list, and the set is open.
pub fn causes_named(list: &str) -> impl Iterator<Item = Cause> {
    list.split(',').filter_map(|name| match name.trim() {
        "" | "unknown" => None,
        "model_changed" => Some(Cause::Model),
        "effort_changed" => Some(Cause::Effort),
        "fast_mode_changed" => Some(Cause::FastMode),
        name if name.starts_with("ttl_expired") => Some(Cause::Expired),
        name => Some(Cause::named(name)),
    })
}

/// The client's own requests that can read a conversation's cache, and so keep it alive.
pub const KEEP_ALIVE: [&str; 3] = [PROMPT_SUGGESTION, AWAY_SUMMARY, AGENT_SUMMARY];

/// Whether the user asked for such a request, which sends the conversation without adding to it.
pub fn is_aside(source: &str) -> bool {
    matches!(source, COMPACT | "side_question")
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
