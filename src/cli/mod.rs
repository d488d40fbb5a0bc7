//! Resolves the command line and our variables, once, into a plain value.

mod definitions;
pub mod split;
mod when;

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, process};

use clap::Parser;
use clap::error::{ContextKind, ErrorKind};

pub use definitions::*;
pub use when::When;

use crate::claude::Arguments;
use crate::claude::client::{self, Handling, Trail};
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::variables::{INTERNAL, is_truthy};
use crate::launch::Metering;

pub enum Invocation {
    Launch(Options, Call),
    /// A call that starts no session, or that has come back through a shim and is metered already.
    PassThrough(Call),
    Help(Call),
    /// One of the client's own processes, which it wants started with nothing changed.
    Process(process::Command),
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
        && !client::is_called_claude()
        && let Some(line) = split::with_meter(&command_line)
    {
        match parse(line) {
            Err(error) if error.kind() == ErrorKind::UnknownArgument => {}
            parsed => return parsed,
        }
    }
    let split::Parts { mut ours, client, theirs, is_lone_help } = split::split(&command_line);
    let is_command = split::has_meter(&ours);
    if let Some(program) = &client
        && !is_command
        && client::is_process_wrapper(theirs.first().and_then(|word| word.to_str()))
    {
        let mut command = process::Command::new(program);
        command.args(command_line.iter().skip_while(|word| *word != program).skip(1));
        return Ok(Invocation::Process(command));
    }
    if !is_command && let Some(Handling::Open(flags)) = &handling {
        ours.extend_from_slice(flags);
    }
    let call = Call { client, arguments: Arguments::new(theirs) };
    let Cli { flags, word } = parse_ours(&ours)?;
    // A slip in one of our variables stops only what would have used it.
    Ok(match word {
        Some(Word::Meter(command)) => {
            let needs_options =
                matches!(command, Command::Doctor(_) | Command::Demo | Command::Advice { .. });
            let options = resolve(flags, ours);
            let options = if needs_options { options? } else { options.unwrap_or_default() };
            Invocation::Meter(command, options, call)
        }
        None if handling == Some(Handling::Done) => Invocation::PassThrough(call),
        None if is_lone_help => Invocation::Help(call),
        None if call.arguments.passes_through() => Invocation::PassThrough(call),
        None => Invocation::Launch(resolve(flags, ours)?, call),
    })
}

/// Most launches have no word of ours, and need not pay for building the parser.
fn parse_ours(words: &[OsString]) -> Result<Cli, clap::Error> {
    if words.is_empty() {
        return Ok(Cli { flags: Flags::default(), word: None });
    }
    Cli::try_parse_from([env!("CARGO_PKG_NAME").into()].iter().chain(words))
}

fn resolve(mut flags: Flags, words: Vec<OsString>) -> Result<Options, clap::Error> {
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
        words,
    })
}

/// Reads a variable as the flag that it stands for.
fn from_variable(variable: &str, flag: &str) -> Result<Flags, clap::Error> {
    let value = env::var_os(variable).unwrap_or_default();
    let value = value.to_string_lossy();
    let items = value.split([',', ' ']).filter(|item| !item.is_empty());
    let parsed = parse_ours(&Vec::from_iter(items.map(|item| format!("{flag}={item}").into())));
    parsed.map(|cli| cli.flags).map_err(|mut error| {
        error.insert(ContextKind::InvalidArg, clap::error::ContextValue::String(variable.into()));
        error
    })
}
