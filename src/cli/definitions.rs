//! The clap definitions: the source of parsing, help, completions and the man page.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};

use super::when::When;
use crate::claude::mitigations::{self, NONE, OVERHEAD};
use crate::model::Usd;
use crate::model::report::Dimension;
use crate::render::advice::describe;
use crate::shell::Shell;

const USAGE: &str = "claude-metered [OPTIONS] [CLAUDE'S ARGUMENTS]
       claude-metered [meter] <COMMAND>";

const ENVIRONMENT: &str = "Environment (a flag wins over its variable):
  CLAUDE_METERED_MITIGATE       Like --mitigate
  CLAUDE_METERED_ALERT          Like --meter-alert
  CLAUDE_METERED_ALERT_COMMAND  A shell command to run at an alert, with the message as $1
  CLAUDE_METERED_SUMMARY        Like --meter-summary
  CLAUDE_METERED_OFF=1          Like --meter-off
  CLAUDE_METERED_CLAUDE         The path of the real Claude Code
  CLAUDE_METERED_DATA_DIR       Where history lives
  CLAUDE_METERED_HISTORY=0      Store nothing
  CLAUDE_METERED_LOG            A file to write a debug log to";

/// Runs Claude Code and shows its hidden cost: cache rebuilds, and requests such as agent_summary.
///
/// Every argument other than those below reaches Claude Code unchanged.
#[derive(Debug, Parser)]
#[command(name = "claude-metered", override_usage = USAGE, after_help = ENVIRONMENT)]
#[command(disable_help_subcommand = true, args_override_self = true, max_term_width = 100)]
pub struct Cli {
    #[command(flatten)]
    pub flags: Flags,
    #[command(subcommand)]
    pub word: Option<Word>,
}

#[derive(Debug, Default, Args)]
pub struct Flags {
    /// Set official switches that can lower the bill (comma-separated)
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = mitigation_names())]
    pub mitigate: Vec<String>,
    /// Ring the bell each time that the session has spent this many dollars more; 0 is never
    #[arg(long, value_name = "USD", value_parser = dollars)]
    pub meter_alert: Option<Usd>,
    /// How much to print when the session ends
    #[arg(long, value_name = "MODE")]
    pub meter_summary: Option<SummaryMode>,
    /// Also write the summary to this file, as JSON; - is standard output
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub meter_json: Option<PathBuf>,
    /// Run without metering; switches still apply
    #[arg(long)]
    pub meter_off: bool,
}

fn dollars(text: &str) -> Result<Usd, &'static str> {
    match text.trim().trim_start_matches('$').parse() {
        Ok(number @ (0.0 | 0.0001..=1e9)) => Ok(Usd::from_dollars(number)),
        _ => Err("expected a number of dollars, such as 5 or 0.50"),
    }
}

fn mitigation_names() -> PossibleValuesParser {
    let value = |name, help: String| PossibleValue::new(name).help(help);
    let overhead = format!("Short for {}", mitigations::IN_OVERHEAD.join(", "));
    let others = [value(OVERHEAD, overhead), value(NONE, "Cancels the names before it".into())];
    mitigations::ALL.iter().map(|switch| value(switch.name, describe(switch))).chain(others).into()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum SummaryMode {
    /// A table when hidden cost matters, otherwise a line (the default)
    #[default]
    Auto,
    /// Always the table
    Full,
    /// Always a line
    Line,
    /// Nothing
    Off,
}

#[derive(Debug, Subcommand)]
pub enum Word {
    /// History, diagnosis and set-up
    #[command(subcommand, version, display_name = "claude-metered")]
    Meter(Command),
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show what the launch that ended last cost, and why
    Last {
        /// Another launch or a session, by its id or the start of it
        id: Option<String>,
        /// The same as ID
        #[arg(long, value_name = "ID", conflicts_with = "id", hide = true)]
        launch: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// List launches, the running ones first (by default the last 7 days)
    List {
        #[command(flatten)]
        range: RangeOptions,
        /// Only the N costliest
        #[arg(long, value_name = "N")]
        top: Option<NonZeroUsize>,
        #[command(flatten)]
        output: Output,
    },
    /// Show where the money went, and what has changed (by default the last 7 days)
    Report(ReportOptions),
    /// Rank the switches by what they would have saved (by default in the last 30 days)
    Advice {
        #[command(flatten)]
        range: RangeOptions,
        #[command(flatten)]
        output: Output,
    },
    /// Print this launch's figures so far, for the status line of Claude Code
    Status,
    /// Add the files of an OpenTelemetry collector to history
    Import {
        /// Files or folders of exports; - is standard input
        #[arg(required = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
        files: Vec<PathBuf>,
    },
    /// Delete history
    #[group(id = "what", required = true, multiple = false, args = ["before", "all"])]
    Forget {
        /// Everything before this day: a date, or 90d to keep the last 90 days
        #[arg(long, value_name = "DATE", value_parser = bounded)]
        before: Option<When>,
        /// Everything
        #[arg(long)]
        all: bool,
    },
    /// Say what a launch here would do and why, and test the receiver
    Doctor(DoctorOptions),
    /// List the switches that can lower the bill
    Mitigations,
    /// Print the shell code that makes claude run claude-metered
    Init { shell: Shell },
    /// Play a recorded session; needs no Claude Code and stores nothing
    Demo,
}

#[derive(Debug, Args)]
pub struct Output {
    #[arg(long, default_value = "text", default_value_if("json", "true", "json"))]
    pub format: TextOrJson,
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

#[derive(Debug, Args)]
pub struct RangeOptions {
    /// The start: a date, today, yesterday, 30d for the last 30 days, 2w, 5h, or all
    #[arg(long, value_name = "WHEN")]
    pub since: Option<When>,
    /// The last day: a date, today, yesterday, or 7d to leave out the last 7 days
    #[arg(long, value_name = "WHEN")]
    pub until: Option<When>,
    /// Only launches in this folder or below it, or in a folder of this name
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub project: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct ReportOptions {
    /// What to group by
    #[arg(long, default_value = "source")]
    pub by: Dimension,
    #[command(flatten)]
    pub range: RangeOptions,
    /// Only the N costliest groups
    #[arg(long, value_name = "N")]
    pub top: Option<NonZeroUsize>,
    #[arg(long, default_value = "table", default_value_if("json", "true", "json"))]
    pub format: ReportFormat,
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Exit with 1 if agent_summary took more than this share of the cost
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    pub fail_over: Option<f64>,
}

#[derive(Debug, Args)]
pub struct DoctorOptions {
    #[arg(long, default_value = "text")]
    pub format: TextOrJson,
    /// Also show the variables that a launch would set
    #[arg(long)]
    pub verbose: bool,
    /// The arguments that Claude Code would get
    #[arg(last = true, value_name = "ARGUMENT")]
    pub arguments: Vec<OsString>,
}

fn bounded(text: &str) -> Result<When, &'static str> {
    let when = text.parse()?;
    if when == When::Unbounded { Err("to delete everything, use --all") } else { Ok(when) }
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|n| (0.0..=100.0).contains(n)).ok_or("expected a number from 0 to 100")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TextOrJson {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    Table,
    Json,
    Csv,
    Html,
    Markdown,
}

/// Roles in which we run ourselves, behind `--meter-internal`. They are no interface.
#[derive(Debug, Parser)]
pub enum Internal {
    /// Keep receiving for background work
    Keep { client: PathBuf },
    /// Stand in for the client in `meter demo`
    Replay,
    /// Rewrite the user's old alias, for the shell integration
    Alias {
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
}
