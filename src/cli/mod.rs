//! Resolves the command line and our variables, once, into a plain value.

mod definitions;
mod when;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, process};

use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, Subcommand};

pub use definitions::*;
pub use when::When;

use crate::claude::arguments::{Arguments, Takes};
use crate::claude::client::{self, Handling, Trail, names_the_client};
use crate::claude::mitigations::{self, Mitigation};
use crate::claude::variables::{INTERNAL, is_truthy};
use crate::launch::Metering;
use crate::shell::ALIAS_END;

const WITH_VALUE: [&str; 3] = ["--mitigate", "--meter-summary", "--meter-json"];
/// The client has subcommands of these names too, and keeps them.
const THE_CLIENTS_TOO: [&str; 2] = ["doctor", "import"];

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
        && let Some(line) = with_meter(&command_line)
    {
        match parse(line) {
            Err(error) if error.kind() == ErrorKind::UnknownArgument => {}
            parsed => return parsed,
        }
    }
    let Parts { mut ours, client, theirs, is_lone_help } = split(&command_line);
    let is_command = ours.contains(&"meter".into());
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
    let value = env::var_os(variable).unwrap_or_default().display().to_string();
    let items = value.split([',', ' ']).filter(|item| !item.is_empty());
    let parsed = parse_ours(&Vec::from_iter(items.map(|item| format!("{flag}={item}").into())));
    parsed.map(|cli| cli.flags).map_err(|mut error| {
        error.insert(ContextKind::InvalidArg, clap::error::ContextValue::String(variable.into()));
        error
    })
}

pub struct Parts {
    /// Our flags with their values, and then `meter` with all that follows it.
    pub ours: Vec<OsString>,
    /// The path of the client, if that came before its arguments.
    pub client: Option<PathBuf>,
    pub theirs: Vec<OsString>,
    /// Whether `--help` is all that was typed after the flags of an alias.
    pub is_lone_help: bool,
}

/// The line with `meter` put in, if it is one of our commands without that word.
fn with_meter(command_line: &[OsString]) -> Option<Vec<OsString>> {
    let Parts { mut ours, client, theirs, .. } = split(command_line);
    let (name, rest) = theirs.split_first()?;
    let is_ours = |name: &str| Command::has_subcommand(name) && !THE_CLIENTS_TOO.contains(&name);
    let is_after_claude = client.is_some() || command_line.contains(&ALIAS_END.into());
    if is_after_claude || ours.contains(&"meter".into()) {
        return None;
    }
    ours.push("meter".into());
    match (name.to_str()?, rest) {
        ("help", []) => ours.push("--help".into()),
        ("help", [command]) if Command::has_subcommand(command.to_str()?) => {
            ours.extend([command.clone(), "--help".into()]);
        }
        (name, _) if is_ours(name) => ours.extend(theirs),
        _ => return None,
    }
    Some(ours)
}

/// Takes our flags and commands out of a command line and leaves everything else as it is.
pub fn split(command_line: &[OsString]) -> Parts {
    let (mut ours, mut theirs, mut from_alias) = (Vec::new(), Vec::new(), 0);
    let (mut words, mut client) = (command_line.iter().cloned().peekable(), None);
    while let Some(word) = words.next_if(|word| word != "--") {
        let name = word.as_bytes().split(|byte| *byte == b'=').next().unwrap_or_default();
        let has_value = WITH_VALUE.iter().any(|flag| flag.as_bytes() == name);
        let is_first = theirs.is_empty() && client.is_none();
        if word == ALIAS_END {
            from_alias = theirs.len();
        } else if has_value || name == b"--meter-off" {
            let awaits_value = has_value && name.len() == word.len();
            ours.push(word);
            ours.extend(words.next_if(|value| awaits_value && value != "--"));
        } else if is_first && names_the_client(word.as_ref()) {
            client = Some(word.into());
        } else {
            let awaits =
                matches!(word.to_str().and_then(Takes::of), Some(Takes::One | Takes::Many));
            theirs.push(word);
            theirs.extend(words.next_if(|value| awaits && value != "--" && value != ALIAS_END));
        }
    }
    theirs.extend(words);

    let typed = Arguments::new(theirs[from_alias..].to_vec());
    let first = typed.first_word().unwrap_or_default();
    let start = from_alias + typed.all.iter().take_while(|word| *word != first).count();
    let is_lone_help = (first == "--help" || first == "-h") && start + 1 == theirs.len();
    // Behind the flags of an alias that was written by hand, it takes one of our commands to tell.
    let is_command = |at: &usize| match &typed.all[*at..] {
        [word, name, ..] => word == "meter" && name.to_str().is_some_and(Command::has_subcommand),
        _ => false,
    };
    if first == "meter" {
        ours.extend(theirs.drain(start..));
    } else if let Some(at) = typed.first_operand.filter(is_command)
        && !typed.all.contains(&"--".into())
    {
        ours.extend(theirs.drain(from_alias + at..));
    }
    Parts { ours, client, theirs, is_lone_help }
}
