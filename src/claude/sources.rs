//! The values of `query_source`, which says what a request was for. The set is open.

pub const AGENT_SUMMARY: &str = "agent_summary";
pub const PROMPT_SUGGESTION: &str = "prompt_suggestion";
pub const AWAY_SUMMARY: &str = "away_summary";
pub const SESSION_TITLE: &str = "generate_session_title";

/// Whether the client makes such requests by itself.
pub fn is_unasked(source: &str) -> bool {
    matches!(
        source,
        AGENT_SUMMARY
            | PROMPT_SUGGESTION
            | AWAY_SUMMARY
            | SESSION_TITLE
            | "agent_classifier"
            | "agent_namer"
            | "auto_dream"
            | "auto_mode"
            | "extract_memories"
            | "tool_use_summary_generation"
    )
}

/// Whether this is the main conversation of an interactive session.
pub fn is_interactive(source: &str) -> bool {
    source.starts_with("repl_main_thread")
}

/// The name under which people see a source. Several sources can share one.
pub fn label(source: &str) -> &str {
    match source {
        "" => "(no source)",
        _ if source == "sdk" || is_interactive(source) => "main conversation",
        _ if source.starts_with("agent:") => "subagents",
        _ => source,
    }
}
