//! The names of variables, settings and flags that more than one module needs.

use std::env;
use std::path::{self, PathBuf};

pub const ENABLE_TELEMETRY: &str = "CLAUDE_CODE_ENABLE_TELEMETRY";
pub const LOGS_EXPORTER: &str = "OTEL_LOGS_EXPORTER";
pub const METRICS_EXPORTER: &str = "OTEL_METRICS_EXPORTER";
pub const TRACES_EXPORTER: &str = "OTEL_TRACES_EXPORTER";
pub const EXPORTERS: [&str; 3] = [LOGS_EXPORTER, METRICS_EXPORTER, TRACES_EXPORTER];
pub const LOGS_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT";
pub const LOGS_PROTOCOL: &str = "OTEL_EXPORTER_OTLP_LOGS_PROTOCOL";
/// They decide whether and where a client exports its logs.
pub const DIRECTING: [&str; 4] = [ENABLE_TELEMETRY, LOGS_EXPORTER, LOGS_ENDPOINT, LOGS_PROTOCOL];
pub const SESSION_IDS: &str = "OTEL_METRICS_INCLUDE_SESSION_ID";
pub const BETA_TRACING: &str = "ENABLE_BETA_TRACING_DETAILED";
pub const BETA_TRACING_ENDPOINT: &str = "BETA_TRACING_ENDPOINT";

pub const CONFIG_DIR: &str = "CLAUDE_CONFIG_DIR";

/// It names a script that runs before each command of the Bash tool.
pub const ENV_FILE: &str = "CLAUDE_ENV_FILE";
/// How the name of our own such script ends.
pub const OUR_ENV_FILE: &str = ".claude-metered.sh";

/// With an API key, either one brings back whole-transcript summaries on the agent's own model.
pub const MODEL_PINS: [&str; 2] = ["ANTHROPIC_DEFAULT_HAIKU_MODEL", "ANTHROPIC_SMALL_FAST_MODEL"];

/// The setting that names a program which makes the headers of an export.
pub const HEADERS_HELPER: &str = "otelHeadersHelper";
/// The key in `.claude.json` that makes a plain `claude` open the agent view.
pub const AGENTS_VIEW: &str = "defaultToAgentsView";

/// As the first argument, it selects one of the roles in which we run ourselves.
pub const INTERNAL: &str = "--meter-internal";

/// The id of the launch that a tool, hook or status line runs in.
pub const LAUNCH: &str = "CLAUDE_METERED_LAUNCH";
/// The value that we gave `ENABLE_TELEMETRY`, so that a nested launch can tell it from the user's.
pub const ENABLED_BY_US: &str = "CLAUDE_METERED_ENABLED_TELEMETRY";
/// The program that the user names as the client.
pub const OVERRIDE: &str = "CLAUDE_METERED_CLAUDE";
/// How many copies of the launcher lie between the user and this process.
pub const DEPTH: &str = "CLAUDE_METERED_DEPTH";

/// Where the client keeps the user's settings and the background service's files.
pub fn config_dir() -> PathBuf {
    config_dir_or(".claude")
}

/// The folder that `CONFIG_DIR` names, or else this one in the home folder.
pub fn config_dir_or(name: &str) -> PathBuf {
    let chosen = env::var_os(CONFIG_DIR).and_then(|folder| path::absolute(folder).ok());
    chosen.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(name))
}

/// Whether the variable is one of those that set up telemetry.
pub fn is_telemetry(name: &str) -> bool {
    name.starts_with("OTEL_") || name == ENABLE_TELEMETRY
}

/// The client's reading of a switch.
pub fn is_truthy(value: &str) -> bool {
    ["1", "true", "yes", "on"].iter().any(|yes| value.trim().eq_ignore_ascii_case(yes))
}
