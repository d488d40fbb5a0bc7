//! The values of `query_source`, which says what a request was for. The set is open.

use crate::model::{Purpose, Thread, Version};

/// From here on, a summary sends a short note to a small model.
pub const SHORT_SUMMARIES: Version = Version(2, 1, 328);

/// From here on, the requests of auto mode's classifier are reported. 2.1.347 still hides them.
pub const REPORTS_CLASSIFIER: Version = Version(2, 1, 350);

pub const AGENT_SUMMARY: &str = "agent_summary";
pub const PROMPT_SUGGESTION: &str = "prompt_suggestion";
pub const AWAY_SUMMARY: &str = "away_summary";
pub const SESSION_TITLE: &str = "generate_session_title";
pub const COMPACT: &str = "compact";
/// The main conversation of a run without an interface, such as `-p`.
pub const HEADLESS: &str = "sdk";

pub fn purpose(source: &str) -> Purpose {
    match source {
        AGENT_SUMMARY => Purpose::AgentSummary,
        PROMPT_SUGGESTION | AWAY_SUMMARY | SESSION_TITLE => Purpose::Unasked,
        "auto_mode" | "agent_classifier" | "subagent_config_classifier" => Purpose::Unasked,
        "auto_dream" | "extract_memories" | "extract_memories_first_look" => Purpose::Unasked,
        "agent_namer" | "model_validation" | "tool_use_summary_generation" => Purpose::Unasked,
        _ if source == HEADLESS || is_interactive(source) => Purpose::Conversation,
        _ if source.starts_with("agent:") => Purpose::Subagent,
        _ => Purpose::Other,
    }
}

/// Whether the client makes such a request by itself.
pub fn is_own(source: &str) -> bool {
    matches!(purpose(source), Purpose::AgentSummary | Purpose::Unasked)
}

/// The kind of conversation that such a request is a turn of.
pub fn thread(source: &str) -> Option<Thread> {
    match purpose(source) {
        Purpose::Conversation => Some(Thread::Main),
        Purpose::Subagent => Some(Thread::Subagent),
        _ => None,
    }
}

/// Whether this is the main conversation of an interactive session.
pub fn is_interactive(source: &str) -> bool {
    source.starts_with("repl_main_thread")
}

/// The name under which people see a source. Several sources can share one.
pub fn label(source: &str) -> &str {
    match purpose(source) {
        Purpose::Conversation => "main conversation",
        Purpose::Subagent => "subagents",
        _ if source.is_empty() => "(no source)",
        _ => source,
    }
}
