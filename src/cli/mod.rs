//! Resolves the command line and our variables, once, into a plain value.

mod definitions;
pub mod split;
mod when;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;
use clap::error::ContextKind;

pub use definitions::*;
pub use when::When;

use crate::claude::arguments::Arguments;
use crate::claude::client;
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::variables::is_truthy;
use crate::launch::{INTERNAL, Metering};

pub enum Invocation {
    Launch(Options, Arguments),
    /// A call that starts no session.
    PassThrough(Arguments),
    Help(Arguments),
    /// The arguments are those that came before `meter`, from an alias.
    Meter(Command, Options, Arguments),
    Internal(Internal),
}

#[derive(Debug, Default)]
pub struct Options {
    pub mitigations: Vec<&'static Mitigation>,
    pub summary: SummaryMode,
    pub json: Option<PathBuf>,
    pub metering: Metering,
}

pub fn parse(command_line: Vec<OsString>) -> Result<Invocation, clap::Error> {
    if command_line.first().is_some_and(|first| first == INTERNAL) {
        return Internal::try_parse_from(command_line).map(Invocation::Internal);
    }
    let split::Split { ours, theirs, is_lone_help } = split::split(command_line);
    let arguments = Arguments::new(theirs);
    let Cli { flags, word } = parse_ours(ours)?;
    // A slip in one of our variables stops only what would have used it.
    Ok(match word {
        Some(Word::Meter(
            command @ (Command::Doctor { .. } | Command::Demo | Command::Advice { .. }),
        )) => Invocation::Meter(command, resolve(flags)?, arguments),
        Some(Word::Meter(command @ Command::Report(_))) => {
            Invocation::Meter(command, resolve(flags).unwrap_or_default(), arguments)
        }
        Some(Word::Meter(command)) => Invocation::Meter(command, Options::default(), arguments),
        None if is_lone_help => Invocation::Help(arguments),
        None if arguments.passes_through() => Invocation::PassThrough(arguments),
        None => Invocation::Launch(resolve(flags)?, arguments),
    })
}

/// Most launches have no word of ours, and need not pay for building the parser.
fn parse_ours(words: Vec<OsString>) -> Result<Cli, clap::Error> {
    if words.is_empty() {
        return Ok(Cli { flags: Flags::default(), word: None });
    }
    Cli::try_parse_from([env!("CARGO_PKG_NAME").into()].into_iter().chain(words))
}

fn resolve(mut flags: Flags) -> Result<Options, clap::Error> {
    if flags.mitigate.is_empty() {
        flags.mitigate = from_variable("CLAUDE_METERED_MITIGATE", "--mitigate")?.mitigate;
    }
    // A nested launch inherits the variable, and must not print into a tool's output unasked.
    let summary = match flags.meter_summary {
        Some(mode) => Some(mode),
        None if client::is_nested() => Some(SummaryMode::Off),
        None => from_variable("CLAUDE_METERED_SUMMARY", "--meter-summary")?.meter_summary,
    };
    let is_off = flags.meter_off || env::var("CLAUDE_METERED_OFF").is_ok_and(|v| is_truthy(&v));
    Ok(Options {
        mitigations: mitigations::choose(&flags.mitigate),
        summary: summary.unwrap_or_default(),
        json: flags.meter_json,
        metering: if is_off { Metering::Off } else { Metering::On },
    })
}

/// Reads a variable as the flag that it stands for.
fn from_variable(variable: &str, flag: &str) -> Result<Flags, clap::Error> {
    let value = env::var_os(variable).unwrap_or_default();
    let value = value.to_string_lossy();
    let items = value.split([',', ' ']).filter(|item| !item.is_empty());
    let parsed = parse_ours(items.map(|item| format!("{flag}={item}").into()).collect());
    parsed.map(|cli| cli.flags).map_err(|mut error| {
        error.insert(ContextKind::InvalidArg, clap::error::ContextValue::String(variable.into()));
        error
    })
}
