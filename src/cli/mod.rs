//! Resolves the command line and our variables, once, into a plain value.

mod definitions;
pub mod split;
mod when;

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;
use clap::error::{ContextKind, ErrorKind};

pub use definitions::*;
pub use when::When;

use crate::claude::arguments::Arguments;
use crate::claude::client::{Handling, Trail};
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::variables::{INTERNAL, is_truthy};
use crate::claude::{client, finding};
use crate::launch::Metering;

pub enum Invocation {
    Launch(Options, Call),
    /// A call that starts no session.
    PassThrough(Call),
    Help(Call),
    /// A call that another launcher has seen to, and that has come back to us through a shim.
    Return(Call),
    /// One of the client's own processes: its program and arguments.
    Process(PathBuf, Vec<OsString>),
    /// The call is what came before `meter`, from an alias or a script.
    Meter(Command, Options, Call),
    Internal(Internal),
}

/// What the command line holds for Claude Code.
pub struct Call {
    pub client: Option<PathBuf>,
    pub arguments: Arguments,
}

#[derive(Debug, Default)]
pub struct Options {
    pub mitigations: Vec<&'static Mitigation>,
    pub summary: SummaryMode,
    pub json: Option<PathBuf>,
    pub metering: Metering,
    /// Our flags as they were typed.
    pub words: Vec<OsString>,
}

pub fn parse(command_line: Vec<OsString>) -> Result<Invocation, clap::Error> {
    if command_line.first().is_some_and(|first| first == INTERNAL) {
        return Internal::try_parse_from(command_line).map(Invocation::Internal);
    }
    let handling = Trail::find().map(|trail| trail.handling);
    // After `claude`, such words are a prompt. So is a line that has more than our command takes.
    if handling.is_none()
        && !finding::is_called_claude()
        && let Some(line) = split::with_meter(&command_line)
    {
        match parse(line) {
            Err(error) if error.kind() == ErrorKind::UnknownArgument => {}
            parsed => return parsed,
        }
    }
    let split::Parts { mut ours, client, theirs, is_lone_help } = split::split(&command_line);
    if let Some(program) = &client
        && !ours.iter().any(|word| word == "meter")
        && finding::is_process_wrapper(theirs.first().and_then(|word| word.to_str()))
    {
        let arguments = command_line.into_iter().skip_while(|word| word != program).skip(1);
        return Ok(Invocation::Process(program.clone(), arguments.collect()));
    }
    let call = Call { client, arguments: Arguments::new(theirs) };
    if let Some(Handling::Open(flags)) = &handling
        && !ours.iter().any(|word| word == "meter")
    {
        ours.extend(flags.iter().cloned());
    }
    let Cli { flags, word } = parse_ours(ours.clone())?;
    // A slip in one of our variables stops only what would have used it.
    Ok(match word {
        Some(Word::Meter(
            command @ (Command::Doctor { .. } | Command::Demo | Command::Advice { .. }),
        )) => Invocation::Meter(command, resolve(flags)?, call),
        Some(Word::Meter(command @ Command::Report(_))) => {
            Invocation::Meter(command, resolve(flags).unwrap_or_default(), call)
        }
        Some(Word::Meter(command)) => Invocation::Meter(command, Options::default(), call),
        None if handling == Some(Handling::Done) => Invocation::Return(call),
        None if is_lone_help => Invocation::Help(call),
        None if call.arguments.passes_through() => Invocation::PassThrough(call),
        None => Invocation::Launch(Options { words: ours, ..resolve(flags)? }, call),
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
        words: Vec::new(),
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
