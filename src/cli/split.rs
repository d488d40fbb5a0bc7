//! Takes our flags and commands out of a command line and leaves everything else as it is.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::Subcommand;

use super::Command;
use crate::claude::arguments::{Arguments, Takes};
use crate::claude::client::names_the_client;
use crate::shell::ALIAS_END;

const WITH_VALUE: [&str; 3] = ["--mitigate", "--meter-summary", "--meter-json"];

pub struct Parts {
    /// Our flags with their values, and then `meter` with all that follows it.
    pub ours: Vec<OsString>,
    /// The path of the client, if that came before its arguments.
    pub client: Option<PathBuf>,
    pub theirs: Vec<OsString>,
    /// Whether `--help` is all that was typed after the flags of an alias.
    pub is_lone_help: bool,
}

/// The client has subcommands of these names too, and keeps them.
const THE_CLIENTS_TOO: [&str; 2] = ["doctor", "import"];

/// The line with `meter` put in, if it is one of our commands without that word.
pub fn with_meter(command_line: &[OsString]) -> Option<Vec<OsString>> {
    let Parts { mut ours, client, theirs, .. } = split(command_line);
    let (name, rest) = theirs.split_first()?;
    let is_ours = |name: &str| Command::has_subcommand(name) && !THE_CLIENTS_TOO.contains(&name);
    if client.is_some() || command_line.contains(&ALIAS_END.into()) || has_meter(&ours) {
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

pub fn has_meter(ours: &[OsString]) -> bool {
    ours.iter().any(|word| word == "meter")
}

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
